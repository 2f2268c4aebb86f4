"""Times the function transforms against PyTorch's and JAX's, each in a process of its own.

`ensemble` is the step of `examples/ensemble.py`, at several sizes. One source serves replaygrad,
which compiles it, and eager PyTorch. JAX has its own, under `jit`.
"""

import argparse
import functools
import importlib
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

Step = Callable[[], Any]
NETWORKS, BETAS, EPS = 32, (0.9, 0.999), 1e-8
# The kind of step, the sizes of the layers, and the rows of a batch.
ROWS = {
    "ensemble": ("ensemble", (8, 32, 32, 1), 64),
    "ensemble_tiny": ("ensemble", (2, 16, 16, 1), 32),
    "ensemble_wide": ("ensemble", (32, 128, 128, 10), 64),
    "per_sample": ("per_sample", (64, 64, 64, 10), 64),
    "laplacian": ("laplacian", (2, 32, 32, 1), 512),
}
LIBRARIES = "replaygrad", "torch", "jax"


def arrays(name: str) -> tuple[list[Any], Any, Any]:
    """Returns the weights and biases in turn, the inputs and the targets."""
    (kind, sizes, rows), rng = ROWS[name], np.random.default_rng(0)
    stack = (NETWORKS,) if kind == "ensemble" else ()
    shapes = [shape for i, o in zip(sizes, sizes[1:], strict=False) for shape in ((i, o), (o,))]  # noqa: RUF007
    weights = [rng.standard_normal(stack + shape) / shape[0] ** 0.5 for shape in shapes]
    x, y = (rng.standard_normal((rows, size)).astype(np.float32) for size in (sizes[0], sizes[-1]))
    return [each.astype(np.float32) for each in weights], x, y


def forward(lib: Any, weights: list[Any], x: Any) -> Any:
    """Returns the output of a network of tanh layers."""
    for place in range(0, len(weights), 2):
        x = (lib.tanh(x) if place else x) @ weights[place] + weights[place + 1]
    return x


def loss(lib: Any, weights: list[Any], x: Any, y: Any) -> Any:
    """Returns the mean squared error."""
    return ((forward(lib, weights, x) - y) ** 2).mean()


def clipped(lib: Any, func: Any, weights: list[Any], x: Any, y: Any) -> list[Any]:
    """Returns the sum of each row's gradient, clipped to a norm of 1."""

    def of_row(x: Any, y: Any) -> list[Any]:
        grads = func.grad(functools.partial(loss, lib))(weights, x, y)
        scale = lib.clip(sum((grad * grad).sum() for grad in grads) ** -0.5, None, 1.0)
        return [grad * scale for grad in grads]

    return [grads.sum(0) for grads in func.vmap(of_row)(x, y)]


def laplacian(lib: Any, func: Any, weights: list[Any], x: Any, y: Any) -> list[Any]:
    """Returns the gradient of the residual of Poisson's equation."""

    def residual(weights: list[Any]) -> Any:
        curvatures = func.vmap(func.hessian(lambda point: forward(lib, weights, point)[0]))(x)
        return ((curvatures[:, 0, 0] + curvatures[:, 1, 1] - y[:, 0]) ** 2).mean()

    return func.grad(residual)(weights)  # type: ignore[no-any-return]


GRADIENTS = {"per_sample": clipped, "laplacian": laplacian}


def tensor_step(lib: Any, name: str) -> Step:
    """Returns the step of replaygrad or of PyTorch."""
    given, x, y = arrays(name)
    weights, x, y = [lib.tensor(each) for each in given], lib.tensor(x), lib.tensor(y)
    means, squares = ([lib.zeros_like(each) for each in weights] for _ in range(2))
    rates, count = lib.logspace(-4, -2, NETWORKS), lib.zeros(())
    of_all = lib.vmap(lib.func.grad_and_value(functools.partial(loss, lib)), (0, None, None))

    def ensemble(x: Any, y: Any) -> Any:
        grads, losses = of_all(weights, x, y)
        count.add_(1)
        sizes, correction = rates / (1 - BETAS[0] ** count), (1 - BETAS[1] ** count).rsqrt()
        for weight, mean, square, grad in zip(weights, means, squares, grads, strict=True):
            mean.lerp_(grad, 1 - BETAS[0])
            square.lerp_(grad * grad, 1 - BETAS[1])
            size = sizes.view(-1, *[1] * (grad.ndim - 1))
            weight -= size * mean / (square.sqrt() * correction + EPS)
        return [losses]

    kind = ROWS[name][0]
    step: Any = ensemble
    if kind in GRADIENTS:
        step = functools.partial(GRADIENTS[kind], lib, lib.func, weights)
    step = lib.compile(step) if lib.__name__ == "replaygrad" else step
    return lambda: step(x, y)[0]


def jax_step(jax: Any, name: str) -> Step:
    """Returns JAX's step."""
    (given, x, y), jnp, kind = arrays(name), jax.numpy, ROWS[name][0]
    weights, x, y = [jnp.array(each) for each in given], jnp.array(x), jnp.array(y)
    if kind in GRADIENTS:
        gradients = jax.jit(functools.partial(GRADIENTS[kind], jnp, jax))
        return lambda: jax.block_until_ready(gradients(weights, x, y))[0]

    def of_one(state: Any, rate: Any, x: Any, y: Any) -> Any:
        weights, means, squares, count = state
        value, grads = jax.value_and_grad(functools.partial(loss, jnp))(weights, x, y)
        size, correction = rate / (1 - BETAS[0] ** count), (1 - BETAS[1] ** count) ** -0.5
        means = [m + (1 - BETAS[0]) * (g - m) for m, g in zip(means, grads, strict=True)]
        squares = [s + (1 - BETAS[1]) * (g * g - s) for s, g in zip(squares, grads, strict=True)]
        moments = zip(weights, means, squares, strict=True)
        weights = [w - size * m / (jnp.sqrt(s) * correction + EPS) for w, m, s in moments]
        return (weights, means, squares, count + 1), value

    of_all = jax.jit(jax.vmap(of_one, (0, 0, None, None)), donate_argnums=0)
    zeros = ([jnp.zeros_like(each) for each in weights] for _ in range(2))
    state, rates = (weights, *zeros, jnp.ones(NETWORKS)), jnp.logspace(-4, -2, NETWORKS)

    def step() -> Any:
        nonlocal state
        state, losses = of_all(state, rates, x, y)
        return losses.block_until_ready()

    return step


def measure(library: str, names: list[str], seconds: float) -> dict[str, Any]:
    """Returns, for each row, the result of its tenth step and its median seconds."""
    lib, found = importlib.import_module(library), {}
    for name in names:
        step = (jax_step if library == "jax" else tensor_step)(lib, name)
        result = [step() for _ in range(10)][-1].tolist()
        samples, end = [], time.perf_counter() + seconds
        while (start := time.perf_counter()) < end:
            step()
            samples.append(time.perf_counter() - start)
        found[name] = result, statistics.median(samples)
    return found


def main() -> None:
    """Prints a Markdown table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(ROWS))
    parser.add_argument("--peer-python", default=sys.executable, help="which has PyTorch and JAX")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.5, help="for each row and round")
    parser.add_argument("--worker", choices=LIBRARIES, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker:
        return print(json.dumps(measure(options.worker, options.names, options.seconds)))

    def run(library: str) -> Any:
        python = sys.executable if library == "replaygrad" else options.peer_python
        flags = "--worker", library, "--seconds", str(options.seconds)
        return json.loads(subprocess.check_output([python, __file__, *options.names, *flags]))

    rounds = [[run(library) for library in LIBRARIES] for _ in range(options.rounds)]
    print("| Step | replaygrad, us | PyTorch, us | JAX, us | Against PyTorch | Against JAX |")
    print("| --- " * 6 + "|")
    for name in options.names:
        expected = np.array(rounds[0][1][name][0])
        for found in rounds[0]:
            np.testing.assert_allclose(found[name][0], expected, 0, 1e-3 * abs(expected).max())
        ours, *peers = (
            statistics.median(run[name][1] for run in each) for each in zip(*rounds, strict=True)
        )
        cells = [f"{x * 1e6:.0f}" for x in (ours, *peers)] + [f"{x / ours:.1f}" for x in peers]
        print(f"| `{name}` | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
