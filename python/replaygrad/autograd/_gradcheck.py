"""Checks of gradients against finite differences."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._base.dtypes import float64
from .._base.publishing import publish
from .._tensors.backward import grad
from .._tensors.tensor import Tensor
from ._mode import enable_grad

_Jacobian = NDArray[np.float64]


def _as_tuple(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, tuple | list) else (value,)


def _floats(results: Any) -> list[Tensor]:
    return [x for x in _as_tuple(results) if isinstance(x, Tensor) and x.is_floating_point()]


def _tracked(inputs: tuple[Any, ...]) -> dict[int, Tensor]:
    found = {i: x for i, x in enumerate(inputs) if isinstance(x, Tensor) and x.requires_grad}
    if not found:
        raise ValueError("gradcheck: no input requires grad; call requires_grad_() on one")
    return found


def _numerical(run: Callable[[], list[Tensor]], source: Tensor, rows: int, eps: float) -> _Jacobian:
    """Returns central differences, of shape (rows, source.numel()). It moves `source` itself, which
    the function may reach through a module and not as its argument."""
    data, values = source.detach(), source._numpy()
    jacobian = np.zeros((rows, values.size))

    def at(element: int, shift: float) -> _Jacobian:
        moved = values.copy()
        moved.flat[element] += shift
        data.copy_(moved)
        return np.concatenate([output._numpy().ravel() for output in run()], dtype=np.float64)

    try:
        for element in range(values.size):
            jacobian[:, element] = (at(element, eps) - at(element, -eps)) / (2 * eps)
    finally:
        data.copy_(values)
    return jacobian


def _analytical(output: Tensor, sources: list[Tensor]) -> list[_Jacobian]:
    """Returns for each source a matrix of shape (output.numel(), source.numel())."""
    jacobians = [np.zeros((output.numel(), source.numel())) for source in sources]
    for element in range(output.numel() if output.requires_grad else 0):
        seed = np.zeros(output._shape)
        seed.flat[element] = 1
        grads = grad(output, sources, seed, retain_graph=True, materialize_grads=True)
        for jacobian, found in zip(jacobians, grads, strict=True):
            jacobian[element] = found._numpy().ravel()
    return jacobians


def _index(element: int, tensor: Tensor) -> list[int]:
    return [int(each) for each in np.unravel_index(element, tensor._shape)]


@enable_grad()
def gradcheck(
    func: Callable[..., Any],
    inputs: Tensor | Sequence[Any],
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
) -> bool:
    """Compares the gradients of `func(*inputs)` with central differences of step `eps`, for each
    input that requires grad. Use small float64 inputs.

    Returns True if they agree within `atol + rtol * abs(difference)`. If not, it raises
    `RuntimeError` naming an element, or returns False if `raise_exception` is off.
    """
    args = _as_tuple(inputs)
    sources = _tracked(args)
    if any(source.dtype is not float64 for source in sources.values()):
        message = "gradcheck: float32 is too coarse for it; use double(), on the CPU"
        warnings.warn(message, stacklevel=3)
    everything = _floats(func(*args))
    if not everything:
        raise ValueError("gradcheck: the function returns no floating tensor; return one")
    # Outputs that are marked as not differentiable are left out, unless all are.
    places = [i for i, x in enumerate(everything) if x.requires_grad] or range(len(everything))
    outputs = [everything[place] for place in places]
    analytical = [_analytical(output, list(sources.values())) for output in outputs]
    ends = np.cumsum([output.numel() for output in outputs])

    def run() -> list[Tensor]:
        results = _floats(func(*args))
        return [results[place] for place in places]

    for column, (position, source) in enumerate(sources.items()):
        blocks = np.split(_numerical(run, source, int(ends[-1]), eps), ends[:-1])
        for place, jacobians, expected in zip(places, analytical, blocks, strict=True):
            wrong = np.argwhere(~np.isclose(jacobians[column], expected, rtol=rtol, atol=atol))
            if len(wrong) and not raise_exception:
                return False
            for row, element in wrong:
                raise RuntimeError(
                    f"gradcheck: the derivative of output {place} at "
                    f"{_index(row, everything[place])} by input {position} at "
                    f"{_index(element, source)} is {jacobians[column][row, element]:.8g}, but "
                    f"finite differences give {expected[row, element]:.8g}"
                )
    return True


@enable_grad()
def gradgradcheck(
    func: Callable[..., Any],
    inputs: Tensor | Sequence[Any],
    grad_outputs: Tensor | Sequence[Tensor] | None = None,
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
) -> bool:
    """As `gradcheck`, for second derivatives. `grad_outputs` has a tensor for each output that
    requires grad, of its shape; by default they are fixed arbitrary numbers."""
    args = _as_tuple(inputs)
    sources = list(_tracked(args).values())

    def outputs() -> list[Tensor]:
        return [output for output in _floats(func(*args)) if output.requires_grad]

    if grad_outputs is None:
        draw = np.random.default_rng(0).uniform
        grad_outputs = [_core.to_tensor(draw(-1, 1, x._shape)).requires_grad_() for x in outputs()]
    seeds = _as_tuple(grad_outputs)

    # A gradient that is cut off from the tape must be checked too, so each is tied to a source.
    def gradients(*_: object) -> list[Tensor]:
        grads = grad(outputs(), sources, seeds, create_graph=True, materialize_grads=True)
        return [each + 0 * source for each, source in zip(grads, sources, strict=True)]

    return gradcheck(
        gradients, (*args, *seeds), eps=eps, atol=atol, rtol=rtol, raise_exception=raise_exception
    )


publish("replaygrad.autograd", gradcheck, gradgradcheck)
