"""The lookup table."""

from typing import Self

from ..._base.devices import DeviceLike
from ..._base.dtypes import DTypeLike
from ..._base.publishing import publish
from ..._base.shapes import integer
from ..._tensors.convert import operand
from ..._tensors.tensor import Tensor, TensorLike
from .. import functional as F
from .. import init
from .._parameter import Parameter, new_parameter
from ..functional._embedding import padding_row, refuse_other_gradients
from .module import Module


class _Table(Module):
    """The weight that `Embedding` and `EmbeddingBag` look rows up in."""

    def __init__(
        self,
        op: str,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None,
        weight: TensorLike | None,
        device: DeviceLike | None,
        dtype: DTypeLike | None,
        is_trained: bool = True,
    ) -> None:
        super().__init__()
        self.num_embeddings = integer(op, "num_embeddings", num_embeddings, 0)
        self.embedding_dim = integer(op, "embedding_dim", embedding_dim, 0)
        self.padding_idx = padding_row(op, padding_idx, self.num_embeddings)
        shape = self.num_embeddings, self.embedding_dim
        if weight is None:
            self.weight = new_parameter(shape, device, dtype).requires_grad_(is_trained)
            self.reset_parameters()
        else:
            self.weight = Parameter(weight, is_trained)
        if self.weight._shape != shape:
            raise ValueError(f"{op}: the weight must be {shape}, not {self.weight._shape}")

    def reset_parameters(self) -> None:
        """Draws the weight anew, from the standard normal distribution."""
        init.normal_(self.weight)
        if self.padding_idx is not None:
            init.zeros_(self.weight.detach()[self.padding_idx])

    def extra_repr(self) -> str:
        defaults = {"padding_idx": None, "max_norm": None, "norm_type": 2}
        shown = [self._settings(k) for k, v in defaults.items() if getattr(self, k) != v]
        return ", ".join([str(self.num_embeddings), str(self.embedding_dim), *shown])


def pretrained(embeddings: TensorLike) -> Tensor:
    """Returns the table that `from_pretrained` was given."""
    table = operand(embeddings)
    if table.ndim != 2:
        raise ValueError(f"from_pretrained takes a table (rows, width), not {table._shape}")
    return table


class Embedding(_Table):
    """Maps indices (...) to rows (..., embedding_dim) of a weight with `num_embeddings` rows.

    Row `padding_idx` starts at zero and gets no gradient. With `max_norm`, each row that is looked
    up is first scaled down to that norm, in place.
    """

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        _weight: TensorLike | None = None,
        _freeze: bool = False,
        device: DeviceLike | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        refuse_other_gradients("Embedding", scale_grad_by_freq, sparse)
        sizes = num_embeddings, embedding_dim
        super().__init__("Embedding", *sizes, padding_idx, _weight, device, dtype, not _freeze)
        self.max_norm, self.norm_type = max_norm, norm_type

    @classmethod
    def from_pretrained(
        cls,
        embeddings: TensorLike,
        freeze: bool = True,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
    ) -> Self:
        """Makes a layer of `embeddings`, (rows, width), which is not trained if `freeze`."""
        table = pretrained(embeddings)
        options = padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse
        return cls(table._shape[0], table._shape[1], *options, _weight=table, _freeze=freeze)

    def forward(self, input: TensorLike) -> Tensor:
        return F.embedding(input, self.weight, self.padding_idx, self.max_norm, self.norm_type)


publish("replaygrad.nn", Embedding)
