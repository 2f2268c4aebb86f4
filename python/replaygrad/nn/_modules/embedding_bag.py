"""The lookup table that combines each bag of rows."""

from typing import Self

from ..._base.devices import DeviceLike
from ..._base.dtypes import DTypeLike
from ..._base.publishing import publish
from ..._tensors.tensor import Tensor, TensorLike
from ..functional._bags import check_mode, embedding_bag
from ..functional._embedding import refuse_other_gradients
from .embedding import _Table, pretrained


class EmbeddingBag(_Table):
    """Maps bags of indices to the "sum", "mean" or "max" of their rows: (bags, embedding_dim).

    The indices are (bags, size), or a vector in which the bags start at `offsets`. Row
    `padding_idx` starts at zero, and is left out.
    """

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = False,
        _weight: TensorLike | None = None,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        device: DeviceLike | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        refuse_other_gradients("EmbeddingBag", scale_grad_by_freq, sparse)
        check_mode("EmbeddingBag", mode)
        super().__init__(
            "EmbeddingBag", num_embeddings, embedding_dim, padding_idx, _weight, device, dtype
        )
        self.max_norm, self.norm_type = max_norm, norm_type
        self.mode, self.include_last_offset = mode, include_last_offset

    @classmethod
    def from_pretrained(
        cls,
        embeddings: TensorLike,
        freeze: bool = True,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = False,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
    ) -> Self:
        """Makes a layer of `embeddings`, (rows, width), which is not trained if `freeze`."""
        table = pretrained(embeddings)
        options = max_norm, norm_type, scale_grad_by_freq, mode, sparse
        layer = cls(len(table), table.size(1), *options, table, include_last_offset, padding_idx)
        return layer.requires_grad_(not freeze)

    def forward(
        self,
        input: TensorLike,
        offsets: TensorLike | None = None,
        per_sample_weights: TensorLike | None = None,
    ) -> Tensor:
        return embedding_bag(
            input,
            self.weight,
            offsets,
            self.max_norm,
            self.norm_type,
            mode=self.mode,
            per_sample_weights=per_sample_weights,
            include_last_offset=self.include_last_offset,
            padding_idx=self.padding_idx,
        )

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, mode={self.mode!r}"


publish("replaygrad.nn", EmbeddingBag)
