"""From indices to vectors."""

from ... import _core
from ..._base.dtypes import int64
from ..._base.shapes import integer
from ..._tensors import ops
from ..._tensors.convert import operand
from ..._tensors.ops.conversion import colocated
from ..._tensors.ops.gathering import known_elements
from ..._tensors.ops.ranges import positions
from ..._tensors.tensor import Tensor, TensorLike

__all__ = ["embedding", "one_hot"]


def _indices(op: str, input: TensorLike) -> Tensor:
    indices = operand(input)
    if indices.dtype is not int64:
        raise TypeError(f"{op}: the indices must be integers, not {indices.dtype}; use long()")
    return indices


def padding_row(op: str, padding_idx: int | None, rows: int) -> int | None:
    """Returns the padding's row, counted from the start."""
    if padding_idx is None:
        return None
    if not -rows <= integer(op, "padding_idx", padding_idx) < rows:
        raise ValueError(f"{op}: padding_idx {padding_idx} is not one of the {rows} rows")
    return int(padding_idx) % rows


def refuse_other_gradients(op: str, scale_grad_by_freq: bool, sparse: bool) -> None:
    """Refuses the two options that ask for something other than the dense, true gradient."""
    if scale_grad_by_freq or sparse:
        name = "sparse" if sparse else "scale_grad_by_freq"
        raise ValueError(f"{op}: {name}=True is not supported; leave it out")


def embedding(
    input: TensorLike,
    weight: TensorLike,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """Looks up indices (...) in `weight` (rows, width), and returns (..., width).

    Row `padding_idx` gets no gradient. With `max_norm`, each row that is looked up is first scaled
    down to that norm, in place. A negative index is out of range.
    """
    refuse_other_gradients("embedding", scale_grad_by_freq, sparse)
    indices, table = _indices("embedding", input), colocated(operand(weight), input)
    if table.ndim != 2:
        raise ValueError(f"embedding: the weight must be (rows, width), not {table._shape}")
    count, width = table._shape
    padding = padding_row("embedding", padding_idx, count)
    column = _core.checked_index("embedding", indices, count, False)._reshape([indices.numel(), 1])
    places = column.expand(-1, width)
    if max_norm is not None:
        rows = _core.gather(table.detach(), 0, places)
        norms = rows.norm(norm_type, 1, keepdim=True)
        rows = ops.where(norms > max_norm, rows * (max_norm / (norms + 1e-7)), rows)
        table.detach()._scatter(0, 1, places, rows, False)
    rows = _core.gather(table, 0, places)
    if padding is not None and rows.requires_grad:
        rows = ops.where(column == padding, rows.detach(), rows)
    return rows._reshape([*indices._shape, width])._as_result()


def one_hot(tensor: TensorLike, num_classes: int = -1) -> Tensor:
    """Turns labels (...) into int64 rows (..., num_classes), each with a single 1.

    By default the largest label sets `num_classes`, which a compiled function can do only if the
    labels are the same on every call.
    """
    labels = _indices("one_hot", tensor)
    classes = integer("one_hot", "num_classes", num_classes, -1)
    if classes == -1:
        if not labels.numel():
            raise ValueError("one_hot: there are no labels to count classes in; pass num_classes")
        classes = max(int(known_elements("one_hot", labels.amax(), "pass num_classes")) + 1, 1)
    labels = _core.checked_index("one_hot", labels, classes, False)
    if _core.is_tracing() or not labels.numel():
        return labels.unsqueeze(-1).eq(positions(classes)).long()
    return labels.new_zeros(*labels._shape, classes).scatter_(-1, labels.unsqueeze(-1), 1)
