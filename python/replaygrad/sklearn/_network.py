"""A perceptron's arithmetic on tensors: outputs, loss and gradients, by scikit-learn's rules."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .._base.precision import exactly
from .._tensors.generators import Generator
from .._tensors.ops import matmul, rand_like, tensor, where
from .._tensors.tensor import Tensor
from ..autograd import enable_grad, grad, no_grad

Array: TypeAlias = NDArray[Any]
# A NumPy array, or a SciPy sparse matrix or array.
Matrix: TypeAlias = Any

_FUNCTIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "identity": lambda x: x,
    "logistic": lambda x: x.sigmoid(),
    "tanh": lambda x: x.tanh(),
    "relu": lambda x: x.relu(),
    "exp": lambda x: x.exp(),
    "softmax": lambda x: x.softmax(1),
}


def _product(x: Array | Tensor, weight: Tensor) -> Tensor:
    """An estimator's results depend on its own parameters, and not on the precision of products."""
    return exactly(matmul, x, weight)


class Samples(NamedTuple):
    """Features (N, F), targets (N, outputs) and any weights (N, 1), all of one dtype."""

    x: Matrix
    y: Array
    weights: Array | None

    @property
    def is_sparse(self) -> bool:
        """Whether the features are a sparse matrix."""
        return not isinstance(self.x, np.ndarray)

    def take(self, rows: Array) -> "Samples":
        """Returns a copy of the given rows."""
        x = self.x[rows] if self.is_sparse else self.x.take(rows, 0)
        weights = None if self.weights is None else self.weights.take(rows, 0)
        return Samples(x, self.y.take(rows, 0), weights)


class Design(NamedTuple):
    """All that defines a network and its loss, but for its parameters."""

    activation: str
    out_activation: str
    alpha: float
    dropout: float


def initial_parameters(
    widths: Sequence[int], activation: str, dtype: np.dtype[Any], random: np.random.RandomState
) -> list[Array]:
    """Returns each layer's weight (in, out) and then its bias, drawn as scikit-learn draws them."""
    gain = 2 if activation == "logistic" else 6
    drawn = []
    for shape in pairwise(widths):
        limit = np.sqrt(gain / sum(shape))
        drawn += [random.uniform(-limit, limit, size).astype(dtype) for size in (shape, shape[1])]
    return drawn


class Network:
    """Each layer's weight and then its bias, as tensors.

    The engine has no sparse tensors. For sparse features SciPy makes the two products that read
    them, and the methods here take the first layer's product in place of the features.
    """

    def __init__(self, design: Design, parameters: Sequence[Array]) -> None:
        self.design = design
        self.parameters = [tensor(values, requires_grad=True) for values in parameters]
        self.generator = Generator()

    @no_grad()
    def load(self, parameters: Sequence[Array]) -> None:
        """Overwrites the parameters."""
        for parameter, values in zip(self.parameters, parameters, strict=True):
            parameter.copy_(values)

    def snapshot(self) -> list[Array]:
        """Returns writable copies of the parameters."""
        return [parameter.numpy().copy() for parameter in self.parameters]

    def first_product(self, x: Matrix) -> Array:
        """Returns sparse features times the first weight."""
        return np.asarray(x @ self.parameters[0].numpy())

    @no_grad()
    def predict(self, x: Matrix) -> Array:
        """Returns the outputs (N, outputs), with no dropout."""
        is_dense = isinstance(x, np.ndarray)
        product = _product(x, self.parameters[0]) if is_dense else tensor(self.first_product(x))
        return _FUNCTIONS[self.design.out_activation](self._scores(product, 0)).numpy().copy()

    def gradients(
        self, x: Tensor, y: Tensor, weights: Tensor | None, is_product: bool
    ) -> tuple[Tensor, list[Tensor], Tensor | float]:
        """Returns the loss, the gradients without the penalty's, and the weights' decay.

        If `x` is the first layer's product, the first gradient is that of the product.
        """
        first = x.detach().requires_grad_() if is_product else self.parameters[0]
        with enable_grad():
            scores = self._scores(first if is_product else _product(x, first), self.design.dropout)
        with no_grad():
            outputs = _FUNCTIONS[self.design.out_activation](scores)
            total = len(y) if weights is None else weights.sum()
            shares = 1 / total if weights is None else weights / total
            # Each loss is paired with the output function that gives its gradient this form.
            slopes = grad(scores, [first, *self.parameters[1:]], (outputs - y) * shares)
            # The penalty comes last, where it does not cut the batch's pipeline in two.
            loss = (self._losses(scores, outputs, y) * shares).sum()
            decay = self.design.alpha / total
            if self.design.alpha:
                loss = loss + decay / 2 * sum((w * w).sum() for w in self.parameters[::2])
        return loss, list(slopes), decay

    def _scores(self, product: Tensor, dropout: float) -> Tensor:
        values = product + self.parameters[1]
        for weight, bias in zip(self.parameters[2::2], self.parameters[3::2], strict=True):
            values = _FUNCTIONS[self.design.activation](values)
            if dropout:
                is_kept = rand_like(values, generator=self.generator) >= dropout
                values = where(is_kept, values * (1 / (1 - dropout)), 0)
            values = _product(values, weight) + bias
        return values

    def _losses(self, scores: Tensor, outputs: Tensor, y: Tensor) -> Tensor:
        """Returns terms (N, any) whose sum along a row is that sample's loss."""
        kind = self.design.out_activation
        if kind == "identity":
            return (outputs - y).square() * (0.5 / y.shape[1])
        if kind == "exp":
            return where(y > 0, y * (y.log() - scores - 1), 0) + outputs
        if kind == "softmax":
            likelihoods = (outputs * y).sum(1, keepdim=True)
        else:
            likelihoods = where(y > 0, outputs, 1 - outputs)
        tiny = float(np.finfo(f"f{y.element_size()}").eps)
        return -likelihoods.clamp(tiny, 1 - tiny).log()
