"""The versions of the libraries that PyTorch may be built with. replaygrad uses none of them."""

__all__ = ["cuda", "hip"]

cuda: str | None = None
hip: str | None = None
