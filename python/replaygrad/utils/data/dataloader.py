"""PyTorch's path to the loader."""

from ._collation import default_collate, default_convert
from ._datasets import Dataset, IterableDataset
from ._loader import DataLoader, get_worker_info
from ._samplers import BatchSampler, RandomSampler, Sampler, SequentialSampler

__all__ = [
    "BatchSampler",
    "DataLoader",
    "Dataset",
    "IterableDataset",
    "RandomSampler",
    "Sampler",
    "SequentialSampler",
    "default_collate",
    "default_convert",
    "get_worker_info",
]
