"""Jacobians, Hessians and their products with vectors, for functions of one or more tensors.

`inputs` is a tensor or a tuple of them, and so is what `func` returns. Each result is a tensor or a
tuple as those are. With `create_graph`, the results can be differentiated in turn. With `strict`, a
derivative that is zero because nothing connects an input and an output raises.
"""

from collections.abc import Callable
from typing import Any

from .._base.pytree import unflatten
from .._tensors.tensor import Tensor
from ._derivative import Derivative
from ._mode import set_grad_enabled
from ._vmap import held

__all__ = ["hessian", "hvp", "jacobian", "jvp", "vhp", "vjp"]


def _tupled(tensors: Any) -> tuple[Any, ...]:
    return tensors if isinstance(tensors, tuple) else (tensors,)


def _like(inputs: Any, tensors: list[Tensor]) -> Any:
    return tuple(tensors) if isinstance(inputs, tuple) else tensors[0]


def _derivative(
    op: str, func: Any, inputs: Any, create_graph: bool, strict: bool, has_aux: bool = False
) -> Derivative:
    if any(isinstance(each, list | tuple | dict) for each in _tupled(inputs)):
        raise TypeError(f"{op}: inputs must be a tensor or a tuple of them; func takes any nesting")
    return Derivative(op, held(op, func), _tupled(inputs), has_aux, bool(create_graph), strict)


def _vectors(op: str, derivative: Derivative, v: Any, of_results: bool) -> list[Tensor]:
    likes = derivative.results if of_results else derivative.arguments
    if v is not None:
        is_single = of_results and derivative.result_structure is None
        vectors = _tupled(v)
        return derivative.fitted(
            "v", vectors[0] if is_single and len(vectors) == 1 else vectors, of_results
        )
    if len(likes) > 1 or likes[0].numel() != 1:
        side = "result" if of_results else "input"
        raise ValueError(f"{op}: v may be None only for one {side} of one element; pass v")
    return [likes[0].new_ones(likes[0]._shape)]


def vjp(
    func: Callable[..., Any],
    inputs: Any,
    v: Any = None,
    create_graph: bool = False,
    strict: bool = False,
) -> tuple[Any, Any]:
    """Returns `func(*inputs)`, and `v`, which is like that, times its Jacobian."""
    derivative = _derivative("vjp", func, inputs, create_graph, strict)
    with set_grad_enabled(create_graph):
        found = derivative.pull(_vectors("vjp", derivative, v, of_results=True), is_last=True)
    return derivative.value(), _like(inputs, found)


def jvp(
    func: Callable[..., Any],
    inputs: Any,
    v: Any = None,
    create_graph: bool = False,
    strict: bool = False,
) -> tuple[Any, Any]:
    """Returns `func(*inputs)`, and its Jacobian times `v`, which is like the inputs."""
    derivative = _derivative("jvp", func, inputs, create_graph, strict)
    with set_grad_enabled(create_graph):
        found = derivative.pusher(is_forward_mode=False)(
            _vectors("jvp", derivative, v, of_results=False)
        )
    return derivative.value(), unflatten(derivative.result_structure, iter(found))


def _matrix(op: str, derivative: Derivative, inputs: Any, vectorize: bool, strategy: str) -> Any:
    if strategy not in ("reverse-mode", "forward-mode"):
        raise ValueError(
            f"{op}: the strategy is 'reverse-mode' or 'forward-mode', not {strategy!r}"
        )
    is_forward = strategy == "forward-mode"
    blocks = derivative.columns() if is_forward else derivative.rows(None if vectorize else 1)
    return unflatten(derivative.result_structure, (_like(inputs, row) for row in blocks))


def jacobian(
    func: Callable[..., Any],
    inputs: Any,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    strategy: str = "reverse-mode",
) -> Any:
    """Returns the Jacobian, by result and then by input. Each block has the shape of its result and
    then that of its input. With `vectorize`, one backward pass under `vmap` gives all rows."""
    derivative = _derivative("jacobian", func, inputs, create_graph, strict)
    return _matrix("jacobian", derivative, inputs, vectorize, strategy)


def _of_gradient(op: str, func: Any, inputs: Any, create_graph: bool, strict: bool) -> Derivative:
    """Returns the derivative of the gradient of `func`, with the value of that as its aux."""

    def gradient(*tensors: Tensor) -> tuple[Any, Any]:
        first = _derivative(op, func, tensors, True, strict)
        if first.result_structure is not None or first.results[0].numel() != 1:
            raise ValueError(f"{op}: the function must return one tensor of one element; use sum()")
        return _like(inputs, first.pull([None])), first.value()

    return _derivative(op, gradient, inputs, create_graph, strict, has_aux=True)


def hessian(
    func: Callable[..., Any],
    inputs: Any,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    outer_jacobian_strategy: str = "reverse-mode",
) -> Any:
    """Returns the second derivatives of a function that gives one element, as the `jacobian` of its
    gradient."""
    derivative = _of_gradient("hessian", func, inputs, create_graph, strict)
    return _matrix("hessian", derivative, inputs, vectorize, outer_jacobian_strategy)


def vhp(
    func: Callable[..., Any],
    inputs: Any,
    v: Any = None,
    create_graph: bool = False,
    strict: bool = False,
) -> tuple[Any, Any]:
    """Returns `func(*inputs)`, which has one element, and `v` times its Hessian."""
    derivative = _of_gradient("vhp", func, inputs, create_graph, strict)
    with set_grad_enabled(create_graph):
        found = derivative.pull(_vectors("vhp", derivative, v, of_results=False), is_last=True)
    return derivative.aux(), _like(inputs, found)


def hvp(
    func: Callable[..., Any],
    inputs: Any,
    v: Any = None,
    create_graph: bool = False,
    strict: bool = False,
) -> tuple[Any, Any]:
    """Returns `func(*inputs)`, which has one element, and its Hessian times `v`. For a smooth
    function `vhp` gives the same, with one pass less."""
    derivative = _of_gradient("hvp", func, inputs, create_graph, strict)
    with set_grad_enabled(create_graph):
        found = derivative.pusher(is_forward_mode=False)(
            _vectors("hvp", derivative, v, of_results=False)
        )
    return derivative.aux(), _like(inputs, found)
