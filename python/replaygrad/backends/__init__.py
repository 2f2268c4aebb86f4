"""The switches of PyTorch's kernel libraries. replaygrad uses none of those libraries, so each
switch keeps what it is set to, and changes no result."""

from . import cuda, cudnn, mkl, mkldnn, mps, openmp

__all__ = ["cuda", "cudnn", "mkl", "mkldnn", "mps", "openmp"]
