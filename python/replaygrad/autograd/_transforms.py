"""The transforms of `func` that take derivatives."""

from collections.abc import Callable
from typing import Any, TypeAlias

from .._base.publishing import publish
from .._base.pytree import unflatten
from .._base.shapes import integer
from ._derivative import Blocks, Derivative
from ._mode import is_grad_enabled, set_grad_enabled
from ._vmap import held, named_as

Argnums: TypeAlias = int | tuple[int, ...]
Function: TypeAlias = Callable[..., Any]


def _places(op: str, argnums: Argnums, count: int) -> list[int]:
    given = argnums if isinstance(argnums, tuple) else (argnums,)
    places = [integer(op, "argnums", place) for place in given]
    if not all(-count <= place < count for place in places):
        raise ValueError(
            f"{op}: argnums is {argnums}, but the call has {count} positional arguments; pass by "
            "position those to differentiate"
        )
    places = [place % count for place in places]
    if len(set(places)) < len(places):
        raise ValueError(f"{op}: argnums {argnums} names an argument twice")
    return places


def _transformed(
    op: str, func: Function, argnums: Argnums, has_aux: bool, use: Callable[[Derivative], Any]
) -> Function:
    """Returns a function that hands `use` the derivative of `func` by the arguments `argnums`."""
    function = held(op, func)

    def transformed(*args: Any, **kwargs: Any) -> Any:
        places = _places(op, argnums, len(args))

        def of_chosen(*chosen: Any) -> Any:
            own = dict(zip(places, chosen, strict=True))
            return function(*[own.get(place, arg) for place, arg in enumerate(args)], **kwargs)

        return use(Derivative(op, of_chosen, tuple(args[place] for place in places), has_aux))

    return named_as(func, transformed)


def _as_arguments(derivative: Derivative, argnums: Argnums, leaves: list[Any]) -> Any:
    each = unflatten(derivative.argument_structure, iter(leaves))
    return each if isinstance(argnums, tuple) else each[0]


def _gradient(derivative: Derivative, argnums: Argnums) -> Any:
    if derivative.result_structure is not None or derivative.results[0].ndim:
        found = (
            "several" if derivative.result_structure else f"shape {derivative.results[0]._shape}"
        )
        raise ValueError(
            f"grad: the function must return one tensor with no dimensions, and not {found}; "
            "reduce it with sum() or mean(), pass has_aux=True, or use jacrev"
        )
    return _as_arguments(derivative, argnums, derivative.pull([None], is_last=True))


def grad(func: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """Returns a function that gives the gradient of `func`, whose result has no dimensions.

    The gradient is nested and shaped as the argument `argnums` is, or is a tuple for a tuple of
    them. With `has_aux`, `func` returns `(result, aux)`, and the new function `(gradient, aux)`.
    """

    def use(derivative: Derivative) -> Any:
        gradient = _gradient(derivative, argnums)
        return (gradient, derivative.aux()) if has_aux else gradient

    return _transformed("grad", func, argnums, has_aux, use)


def grad_and_value(func: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """As `grad`, but the new function gives the gradient and all that `func` returns."""

    def use(derivative: Derivative) -> Any:
        gradient, value = _gradient(derivative, argnums), derivative.value()
        return gradient, (value, derivative.aux()) if has_aux else value

    return _transformed("grad_and_value", func, argnums, has_aux, use)


def vjp(func: Function, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """Returns `func(*primals)` and a function that multiplies a vector by its Jacobian, and with
    `has_aux` what `func` gives beside its result.

    That function takes cotangents like the result, and returns a tuple like `primals`.
    """
    derivative = Derivative("vjp", held("vjp", func), primals, has_aux)

    def pull(cotangents: Any, retain_graph: bool = True, create_graph: bool | None = None) -> Any:
        vectors = derivative.fitted("cotangents", cotangents, of_results=True)
        with set_grad_enabled(is_grad_enabled() if create_graph is None else create_graph):
            found = derivative.pull(vectors, is_last=not retain_graph)
        return unflatten(derivative.argument_structure, iter(found))

    return derivative.value(), pull, *[derivative.aux()] * has_aux


def _pusher(derivative: Derivative) -> Function:
    push = derivative.pusher()

    def pushed(*tangents: Any) -> Any:
        found = push(derivative.fitted("tangents", tangents, of_results=False))
        return unflatten(derivative.result_structure, iter(found))

    return pushed


def jvp(
    func: Function, primals: Any, tangents: Any, *, strict: bool = False, has_aux: bool = False
) -> tuple[Any, ...]:
    """Returns `func(*primals)` and its derivative along `tangents`, which is like it, and with
    `has_aux` what `func` gives beside its result. `primals` and `tangents` are tuples that are
    alike.

    With `strict`, it raises where a derivative is zero because nothing connects the two.
    """
    if not (isinstance(primals, tuple) and isinstance(tangents, tuple)):
        raise TypeError("jvp: primals and tangents must be tuples, as in jvp(f, (x,), (v,))")
    derivative = Derivative("jvp", held("jvp", func), primals, has_aux, is_strict=strict)
    return derivative.value(), _pusher(derivative)(*tangents), *[derivative.aux()] * has_aux


def linearize(func: Function, *primals: Any) -> tuple[Any, Function]:
    """Returns `func(*primals)`, and a function that gives its derivative along any tangents, as
    `jvp` does, without calling `func` again."""
    derivative = Derivative("linearize", held("linearize", func), primals)
    return derivative.value(), _pusher(derivative)


def _jacobian(
    op: str, func: Function, argnums: Argnums, has_aux: bool, blocks: Callable[[Derivative], Blocks]
) -> Function:
    def use(derivative: Derivative) -> Any:
        rows = (_as_arguments(derivative, argnums, row) for row in blocks(derivative))
        jacobian = unflatten(derivative.result_structure, rows)
        return (jacobian, derivative.aux()) if has_aux else jacobian

    return _transformed(op, func, argnums, has_aux, use)


def jacrev(
    func: Function, argnums: Argnums = 0, *, has_aux: bool = False, chunk_size: int | None = None
) -> Function:
    """Returns a function that gives the Jacobian of `func` by reverse mode, which suits few
    results.

    It is nested as the results are, and within each as the arguments `argnums`. Each block has the
    shape of its result and then that of its argument. With `chunk_size`, so many rows are computed
    at a time. `has_aux` is as in `grad`.
    """
    chunk = None if chunk_size is None else integer("jacrev", "chunk_size", chunk_size, 1)
    return _jacobian("jacrev", func, argnums, has_aux, lambda derivative: derivative.rows(chunk))


def jacfwd(
    func: Function, argnums: Argnums = 0, has_aux: bool = False, *, randomness: str = "error"
) -> Function:
    """As `jacrev`, by forward mode, which suits few arguments. `func` runs once, so all columns see
    the same random numbers, and `randomness="different"` is refused."""
    if randomness not in ("error", "same"):
        raise ValueError(
            f"jacfwd: randomness is 'error' or 'same', not {randomness!r}; for other draws in each "
            "column, use vmap of jvp"
        )
    return _jacobian("jacfwd", func, argnums, has_aux, Derivative.columns)


def hessian(func: Function, argnums: Argnums = 0) -> Function:
    """Returns a function that gives the second derivatives of `func`, as `jacfwd(jacrev(func))`."""
    return jacfwd(jacrev(func, argnums), argnums)


publish("replaygrad.func", grad, grad_and_value, vjp, jvp, linearize, jacrev, jacfwd, hessian)
