"""Solves Burgers' equation, u_t + u u_x = v u_xx, with a physics-informed network.

The network sees the solution only at t = 0 and at x = -1 and 1. Everywhere else it learns from the
equation, whose second derivatives are part of the compiled step.
"""

import argparse

import replaygrad as rg
import training
from replaygrad import nn, optim
from replaygrad.nn import functional as F

VISCOSITY = 0.05
INNER_POINTS = 1024
EDGE_POINTS = 64


def exact(x: rg.Tensor, t: rg.Tensor) -> rg.Tensor:
    """A front that falls from 1 to 0, and moves to the right at speed 1/2."""
    return (1 - rg.tanh((x - t / 2) / (4 * VISCOSITY))) / 2


class Solution(nn.Module):
    """From places and times, (N, 1) each, to u, (N, 1)."""

    def __init__(self) -> None:
        super().__init__()
        self.hidden = nn.ModuleList([nn.Linear(2, 32), nn.Linear(32, 32), nn.Linear(32, 32)])
        self.last = nn.Linear(32, 1)

    def forward(self, x: rg.Tensor, t: rg.Tensor) -> rg.Tensor:
        features = rg.cat([x, t], dim=1)
        for layer in self.hidden:
            features = rg.tanh(layer(features))
        u: rg.Tensor = self.last(features)
        return u


def equation_loss(model: Solution) -> rg.Tensor:
    """Returns the mean squared residual at new random points."""
    x = (2 * rg.rand(INNER_POINTS, 1) - 1).requires_grad_()
    t = rg.rand(INNER_POINTS, 1).requires_grad_()
    u = model(x, t)
    # Each u depends on its own point alone, so the gradient of the sum holds every derivative.
    u_x, u_t = rg.autograd.grad(u.sum(), (x, t), create_graph=True)
    (u_xx,) = rg.autograd.grad(u_x.sum(), x, create_graph=True)
    residual: rg.Tensor = u_t + u * u_x - VISCOSITY * u_xx
    return (residual**2).mean()


def edge_loss(model: Solution) -> rg.Tensor:
    """Returns the mean squared error at the start and at the two ends."""
    line, ones = rg.rand(EDGE_POINTS, 1), rg.ones(EDGE_POINTS, 1)
    x, t = rg.cat([2 * line - 1, -ones, ones]), rg.cat([rg.zeros_like(line), line, line])
    return F.mse_loss(model(x, t), exact(x, t))


@rg.no_grad()
def relative_error(model: Solution) -> float:
    """Returns the L2 error over a grid, as a share of the exact solution's norm."""
    grid = rg.meshgrid(rg.linspace(-1, 1, 201), rg.linspace(0, 1, 101), indexing="ij")
    x, t = (axis.reshape(-1, 1) for axis in grid)
    return float((model(x, t) - exact(x, t)).norm() / exact(x, t).norm())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    training.add_options(parser, steps=5000)
    options = parser.parse_args()

    rg.manual_seed(options.seed)
    model = Solution()
    optimizer = optim.Adam(model.parameters(), lr=1e-2)
    scheduler = optim.lr_scheduler.CosineAnnealingLR(optimizer, options.steps)

    @rg.compile
    def step() -> rg.Tensor:
        optimizer.zero_grad()
        loss = equation_loss(model) + edge_loss(model)
        loss.backward()
        optimizer.step()
        return loss

    for count in range(1, options.steps + 1):
        loss = step()
        scheduler.step()
        if count % 500 == 0:
            print(f"step {count}: loss {loss:.2e}", flush=True)
    print(f"\nrelative L2 error against the exact solution: {relative_error(model):.3%}")
    print(f"traces: {step.stats().traces}")


if __name__ == "__main__":
    main()
