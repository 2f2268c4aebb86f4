"""Trains 32 small networks at once, each with its own seed and learning rate, in one plan.

`vmap` turns the gradient of one network into that of all. Adam is written out, because an optimizer
has one learning rate for a whole tensor.
"""

import argparse
from collections.abc import Callable
from typing import Any

import replaygrad as rg
import training
from replaygrad import func, nn
from replaygrad.nn import functional as F

NETWORKS, FEATURES, WIDTH, BATCH_SIZE = 32, 8, 32, 64
BETAS, EPS = (0.9, 0.999), 1e-8


def network(seed: int) -> nn.Module:
    """From (N, 8) to (N, 1)."""
    rg.manual_seed(seed)
    hidden = nn.Linear(FEATURES, WIDTH), nn.Tanh(), nn.Linear(WIDTH, WIDTH), nn.Tanh()
    return nn.Sequential(*hidden, nn.Linear(WIDTH, 1))


def batch(count: int) -> tuple[rg.Tensor, rg.Tensor]:
    """Returns new points, and a smooth function of them."""
    x = rg.randn(count, FEATURES)
    return x, (x[:, :1] * x[:, 1:2]).tanh() + x[:, 2:].mean(1, keepdim=True).sin()


def trainer(models: list[nn.Module], rates: rg.Tensor) -> tuple[Callable[..., Any], ...]:
    """Returns a step for all models, and a function that only evaluates. Both give each one's
    loss."""
    stacked, _ = func.stack_module_state(models)
    weights = {name: stack.detach() for name, stack in stacked.items()}
    means, squares = ({name: rg.zeros_like(x) for name, x in weights.items()} for _ in range(2))
    count = rg.zeros(())

    def loss(weights: dict[str, rg.Tensor], x: rg.Tensor, y: rg.Tensor) -> rg.Tensor:
        return F.mse_loss(func.functional_call(models[0], weights, x), y)

    def step(x: rg.Tensor, y: rg.Tensor) -> Any:
        grads, losses = func.vmap(func.grad_and_value(loss), (0, None, None))(weights, x, y)
        count.add_(1)
        sizes, correction = rates / (1 - BETAS[0] ** count), (1 - BETAS[1] ** count).rsqrt()
        for name, grad in grads.items():
            means[name].lerp_(grad, 1 - BETAS[0])
            squares[name].lerp_(grad * grad, 1 - BETAS[1])
            size = sizes.view(-1, *[1] * (grad.ndim - 1))
            weights[name] -= size * means[name] / (squares[name].sqrt() * correction + EPS)
        return losses

    return rg.compile(step), lambda x, y: func.vmap(loss, (0, None, None))(weights, x, y)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    training.add_options(parser, steps=3000)
    options = parser.parse_args()

    models = [network(options.seed * NETWORKS + index) for index in range(NETWORKS)]
    rates = rg.logspace(-4, -1, NETWORKS)
    step, evaluate = trainer(models, rates)
    for _ in range(options.steps):
        step(*batch(BATCH_SIZE))

    errors = evaluate(*batch(4096))
    print("learning rate   test error")
    for rate, error in zip(rates.tolist(), errors.tolist(), strict=True):
        print(f"{rate:13.1e}   {error:10.4f}")
    print(f"\nbest error: {errors.min():.4f}, at a learning rate of {rates[errors.argmin()]:.1e}")
    print(f"traces: {step.stats().traces}")  # type: ignore[attr-defined]


if __name__ == "__main__":
    main()
