"""PyTorch's path to the sampler that shares a dataset among processes."""

from ._samplers import DistributedSampler

__all__ = ["DistributedSampler"]
