"""The calls with which PyTorch scripts choose their device and seed it."""

__all__ = ["is_available", "manual_seed", "manual_seed_all"]


def is_available() -> bool:
    """Returns False: replaygrad does not use CUDA."""
    return False


def manual_seed(seed: int) -> None:
    """Does nothing, as in PyTorch without CUDA; `rg.manual_seed` seeds all that there is."""


manual_seed_all = manual_seed
