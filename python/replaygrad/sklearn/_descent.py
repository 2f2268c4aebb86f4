"""The solvers "adam" and "sgd": compiled steps, and an epoch of them."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import _core
from .._base.dtypes import float64
from .._compile.compiled import Compiled
from .._tensors.ops import zeros
from .._tensors.tensor import Tensor
from ..autograd import no_grad
from ..optim._optimizer import new_count, new_moment
from ._network import Array, Design, Network, Samples

# Small batches are gathered this many values at a time: enough to share the cost of the call, and
# few enough to stay in the L2 cache.
_BLOCK_VALUES = 1 << 14
# A fit has two sizes of batch, but each `partial_fit` may bring another.
_SIZES_KEPT = 16


class Rule(NamedTuple):
    """How a gradient becomes an update."""

    solver: str
    momentum: float
    nesterov: bool
    beta_1: float
    beta_2: float
    epsilon: float


class Descent:
    """A network, the solver's moments, and the compiled steps that change them."""

    def __init__(self, design: Design, rule: Rule, parameters: Sequence[Array]) -> None:
        self.network, self.rule = Network(design, parameters), rule
        self._moments = [
            [new_moment(p), new_moment(p), new_count()]
            if rule.solver == "adam"
            else [new_moment(p)]
            for p in self.network.parameters
        ]
        self._total = zeros((), dtype=float64)
        self._compiled: dict[tuple[object, ...], Compiled] = {}

    def state(self) -> dict[str, Any]:
        """Returns what a later epoch needs beside the parameters, as numbers and arrays."""
        return {
            "solver": self.rule.solver,
            "moments": [[moment.numpy() for moment in own] for own in self._moments],
            "random": self.network.generator.get_state().numpy(),
        }

    def load_state(self, state: dict[str, Any]) -> None:
        """Goes back to a `state()`."""
        self.network.generator.set_state(state["random"])
        for own, saved in zip(self._moments, state["moments"], strict=True):
            for moment, values in zip(own, saved, strict=True):
                moment.copy_(values)

    def epoch(self, samples: Samples, order: Array, batch_size: int, rate: float) -> float:
        """Takes a step for each batch of the rows in `order`, and returns the mean loss."""
        self._total.zero_()
        size, step = 0, None
        for x, y, weights in _batches(samples, order, batch_size):
            if step is None or len(y) != size:
                size = len(y)
                step = self._step_for(size, weights is not None, samples.is_sparse)
            step(x, y, weights, rate)
        return float(self._total) / len(order)

    def _step_for(self, size: int, is_weighted: bool, is_sparse: bool) -> Callable[..., object]:
        if is_sparse:
            gradients = self._compile(Descent._gradients, size, is_weighted)
            return functools.partial(self._sparse_step, gradients, self._compile(Descent._update))
        return functools.partial(self._compile(Descent._dense_step, size, is_weighted), self)

    def _compile(self, method: Callable[..., object], *kind: object) -> Compiled:
        """Each kind of batch has a function of its own, so that none warns of retracing."""
        key = method, *kind
        self._compiled[key] = self._compiled.pop(key) if key in self._compiled else Compiled(method)
        if len(self._compiled) > _SIZES_KEPT:
            del self._compiled[next(iter(self._compiled))]
        return self._compiled[key]

    def _dense_step(self, x: Tensor, y: Tensor, weights: Tensor | None, rate: float) -> None:
        self._update(*self._gradients(x, y, weights, False), rate)

    def _sparse_step(
        self, gradients: Compiled, update: Compiled, x: Any, y: Array, weights: Any, rate: float
    ) -> None:
        (first, *rest), decay = gradients(self, self.network.first_product(x), y, weights, True)
        update(self, [x.T @ first.numpy(), *rest], decay, rate)

    def _gradients(
        self, x: Tensor, y: Tensor, weights: Tensor | None, is_product: bool
    ) -> tuple[list[Tensor], Tensor | float]:
        loss, slopes, decay = self.network.gradients(x, y, weights, is_product)
        self._total.add_(loss.double() * len(y))
        return slopes, decay

    @no_grad()
    def _update(self, slopes: list[Tensor], decay: Tensor | float, rate: float) -> None:
        (self._adam if self.rule.solver == "adam" else self._sgd)(slopes, decay, rate)

    def _adam(self, slopes: list[Tensor], decay: Tensor | float, rate: float) -> None:
        rule, parameters = self.rule, self.network.parameters
        # scikit-learn adds epsilon before it corrects the bias, and the kernel adds it after.
        epsilon = rule.epsilon / (1 - rule.beta_2 ** (self._moments[0][2] + 1)).sqrt()
        states = [(p, *own) for p, own in zip(parameters, self._moments, strict=True)]
        for parameter, slope in zip(parameters, slopes, strict=True):
            parameter.grad = slope
        for group, own_decay in (states[::2], decay), (states[1::2], 0.0):
            tuning = rate, rule.beta_1, rule.beta_2, epsilon, own_decay
            _core.adam_step(group, tuning, False, False)
        for parameter in parameters:
            parameter.grad = None

    def _sgd(self, slopes: list[Tensor], decay: Tensor | float, rate: float) -> None:
        """Unlike that of `optim.SGD`, scikit-learn's velocity holds the past learning rates."""
        momentum = self.rule.momentum
        for parameter, slope, (velocity,) in zip(
            self.network.parameters, slopes, self._moments, strict=True
        ):
            push = rate * slope + rate * decay * parameter if parameter.ndim == 2 else rate * slope
            velocity.copy_(momentum * velocity - push)
            parameter.add_(momentum * velocity - push if self.rule.nesterov else velocity)


def _batches(samples: Samples, order: Array, size: int) -> Iterator[tuple[Any, Array, Any]]:
    """Yields the batches that have any weight."""
    width = samples.x.shape[1] + samples.y.shape[1]
    block = size * (1 if samples.is_sparse else max(1, _BLOCK_VALUES // (size * width)))
    for first in range(0, len(order), block):
        x, y, weights = samples.take(order[first : first + block])
        for start in range(0, len(y), size):
            rows = slice(start, start + size)
            if weights is None or np.count_nonzero(weights[rows]):
                yield (
                    x if block == size else x[rows],
                    y[rows],
                    None if weights is None else weights[rows],
                )
