"""The one question about CUDA with which PyTorch scripts choose their device."""

__all__ = ["is_available"]


def is_available() -> bool:
    """Returns False: replaygrad does not use CUDA."""
    return False
