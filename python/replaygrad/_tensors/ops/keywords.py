"""The arguments that ops treat alike: other names for them, their older order, and `out`."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from ..._core import TensorBase

_F = TypeVar("_F", bound=Callable[..., Any])

_NUMPY_NAMES = {"axis": "dim", "axis0": "dim0", "axis1": "dim1", "keepdims": "keepdim"}
# Where each of PyTorch's overloads has its own name for one argument of ours.
_CUTS = dict.fromkeys(("indices", "sections", "tensor_indices_or_sections"), "indices_or_sections")
_OTHER_NAMES = {
    **dict.fromkeys(("dsplit", "hsplit", "tensor_split", "vsplit"), _NUMPY_NAMES | _CUTS),
    "isin": {"element": "elements", "test_element": "test_elements"},
}


def _translated(op: str, keywords: dict[str, Any]) -> dict[str, Any]:
    for alias, name in _OTHER_NAMES.get(op, _NUMPY_NAMES).items():
        if alias in keywords:
            if name in keywords:
                raise TypeError(f"{op} got both {alias} and {name}; give one of them")
            keywords[name] = keywords.pop(alias)
    return keywords


def _into_out(name: str, op: Callable[..., Any], args: Any, keywords: dict[str, Any]) -> Any:
    from .outputs import written  # Few programs pass `out`.

    out = keywords.pop("out")
    # NumPy's functions pass out=None to the method of their name, whose meaning may be another.
    if not isinstance(out, TensorBase | tuple | list):
        raise TypeError(
            f"{name}: out must be a tensor, not {type(out).__name__}; leave it out, or write "
            f"out.copy_({name}(...)). If a NumPy function made this call, give it tensor.numpy()"
        )
    return written(name, op(*args, **_translated(name, keywords)), out)


def exported(name: str, op: Callable[..., Any]) -> Callable[..., Any]:
    """Returns `op` as the package shows it, and as pickle finds it, under `name`."""

    def function(*args: Any, **kwargs: Any) -> Any:
        if not kwargs:
            return op(*args)
        if "out" in kwargs:
            return _into_out(name, op, args, kwargs)
        return op(*args, **_translated(name, kwargs))

    # `functools.wraps` would slow the import, as this runs for each of the hundreds of ops.
    function.__wrapped__ = op  # type: ignore[attr-defined]
    function.__doc__, function.__annotations__ = op.__doc__, op.__annotations__
    function.__module__ = "replaygrad"
    function.__name__ = function.__qualname__ = name
    return function


def by_name(op: str, names: tuple[str, ...], factors: tuple[Any, ...]) -> dict[str, Any]:
    """Returns the factors that an older call gave before its last tensors, as keywords."""
    if len(factors) > len(names) or any(getattr(factor, "ndim", 0) for factor in factors):
        raise TypeError(f"{op} got too many tensors; pass {' and '.join(names)} by keyword")
    return dict(zip(names, factors, strict=False))


def _factors_first(op: _F, *names: str) -> _F:
    @functools.wraps(op)
    def function(*args: Any, **keywords: Any) -> Any:
        if len(args) <= 3 or not isinstance(args[-1], TensorBase):
            return op(*args, **keywords)
        first, second, *rest = args
        if isinstance(first, int | float) and "beta" in names:
            first, second = second, first
        factors = by_name(op.__name__, names, (second, *rest[:-2]))
        return op(first, *rest[-2:], **factors, **keywords)

    return cast(_F, function)


def value_first(op: _F) -> _F:
    """Lets an op of three tensors take PyTorch's older order too: `addcmul(x, value, a, b)`."""
    return _factors_first(op, "value")


def beta_first(op: _F) -> _F:
    """Lets a sum with a product take PyTorch's older orders too: `x.addmm(beta, alpha, a, b)` and
    `addmm(beta, x, alpha, a, b)`, with or without `alpha`."""
    return _factors_first(op, "beta", "alpha")
