"""The switches of CUDA's products and attention, which replaygrad does not use."""

from types import SimpleNamespace

__all__ = [
    "enable_cudnn_sdp",
    "enable_flash_sdp",
    "enable_math_sdp",
    "enable_mem_efficient_sdp",
    "is_built",
    "matmul",
]

matmul = SimpleNamespace(
    allow_tf32=False,
    allow_fp16_reduced_precision_reduction=True,
    allow_bf16_reduced_precision_reduction=True,
    fp32_precision="none",
)


def is_built() -> bool:
    """Returns False."""
    return False


def enable_flash_sdp(enabled: bool) -> None:
    """Does nothing: it chooses among CUDA's kernels for attention."""


enable_cudnn_sdp = enable_math_sdp = enable_mem_efficient_sdp = enable_flash_sdp
