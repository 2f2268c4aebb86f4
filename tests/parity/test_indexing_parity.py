"""Random mixtures of index kinds read and write what they do in PyTorch."""

import numpy as np
import pytest
import torch

import replaygrad as rg

SHAPE = (3, 3, 3, 3)
ITEMS = [
    *(1, -1, None, slice(None), slice(1, None), slice(None, None, 2), True),
    *map(np.array, ([2, -3], [[0], [1]], [True, False, True], 2)),
    np.arange(9).reshape(3, 3) % 7 == 1,
]


def read_and_write(lib, items, *arrays):
    x, given = lib.arange(81.0).reshape(SHAPE), iter(arrays)
    index = tuple(next(given) if is_tensor(item) else item for item in items)
    read = x[index].clone()
    x[index] = -read
    return read, x


def is_tensor(item):
    return isinstance(item, np.ndarray) and item.dtype != bool


def with_tensor_masks(items):
    """PyTorch counts a NumPy mask as one dimension, whatever its rank."""
    return [torch.tensor(x) if getattr(x, "dtype", None) == np.bool_ else x for x in items]


@pytest.mark.parametrize("seed", range(8))
def test_random_indices_equal_pytorch(seed):
    rng = np.random.default_rng(seed)
    for _ in range(40):
        items = [ITEMS[i] for i in rng.integers(len(ITEMS), size=rng.integers(5))]
        items.insert(rng.integers(len(items) + 1), ...)
        arrays = list(filter(is_tensor, items))
        compiled = rg.compile(lambda *arrays, items=items: read_and_write(rg, items, *arrays))
        try:
            expected = read_and_write(torch, with_tensor_masks(items), *map(torch.tensor, arrays))
        except IndexError:
            with pytest.raises(IndexError):
                compiled(*arrays)
            continue
        for found in (read_and_write(rg, items, *map(rg.tensor, arrays)), compiled(*arrays)):
            assert [t.tolist() for t in found] == [t.tolist() for t in expected], items


def test_dlpack_goes_both_ways():
    tensor = torch.arange(6.0).reshape(2, 3)
    assert torch.from_dlpack(rg.from_dlpack(tensor.T) * 2).tolist() == (tensor.T * 2).tolist()
