"""Writing the result of an op into the tensors that were given as `out`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ... import _core

if TYPE_CHECKING:
    from ..tensor import Tensor


def _check(op: str, result: Tensor, out: Tensor) -> None:
    if _core.is_grad_enabled() and (result.requires_grad or out.requires_grad):
        raise RuntimeError(
            f"{op}: out= carries no gradient, but a tensor here requires grad; call it under "
            f"no_grad(), or write out.copy_({op}(...))"
        )
    # Some of PyTorch's ops would compute in the dtype of `out`, and others would only convert.
    if result.dtype is not out.dtype:
        raise TypeError(
            f"{op}: the result is {result.dtype}, but out is {out.dtype}; to convert it, write "
            f"out.copy_({op}(...))"
        )
    if result._shape != out._shape and (out.numel() or _core.is_tracing()):
        raise ValueError(
            f"{op}: the result has shape {result._shape}, but out has {out._shape}; pass one of "
            "that shape, or in eager mode an empty one"
        )


def written(op: str, result: Any, out: Any) -> Any:
    """Copies a tensor, or each of a tuple, into `out`, and returns that. An empty tensor takes the
    shape of its result."""
    is_several = isinstance(result, tuple)
    results = result if is_several else (result,)
    outs = out if is_several and isinstance(out, tuple | list) else (out,)
    if len(outs) != len(results) or not all(
        isinstance(each, _core.TensorBase) for each in (*results, *outs)
    ):
        wanted = f"a tuple of {len(results)} tensors" if is_several else "one tensor"
        raise TypeError(f"{op}: out must be {wanted}, for a result of the same kind; leave it out")
    for part, target in zip(results, outs, strict=True):
        _check(op, part, target)
    for part, target in zip(results, outs, strict=True):
        if part._shape != target._shape:
            target.data = target.new_empty(part._shape)
        target.copy_(part)
    return getattr(type(result), "_make", tuple)(outs) if is_several else out
