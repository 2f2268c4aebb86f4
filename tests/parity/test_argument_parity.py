"""A PyTorch tensor that is passed to a compiled function keeps PyTorch's meaning."""

import numpy as np
import pytest
import torch

import replaygrad as rg


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int32", "int64", "float32"])
@pytest.mark.parametrize(
    "function",
    [
        lambda a: a.float().std(),
        lambda a: a.max(1).values + a.size(0),
        lambda a: a + a,
        lambda a: (a[0] * 100).view(2, -1) - 7,
        lambda a: (-a.T).square().sum(0) * 1000,
        lambda a: (a * a * a * a * a) / 255,
        lambda a: a.long() * 1000 + a,
        lambda a: a.clone().mul_(3),
    ],
)
def test_methods_and_overflow_are_pytorchs(function, dtype):
    given = torch.tensor([[100, 120, 3, 0], [127, 64, 90, 1]], dtype=getattr(torch, dtype))
    np.testing.assert_allclose(rg.compile(function)(given).numpy(), function(given), rtol=1e-6)


def test_it_does_not_share_a_plan_with_an_array():
    compiled, array = rg.compile(lambda a: a.std()), np.array([1.0, 2.0, 4.0])
    for given in [array, torch.tensor(array)] * 2:
        assert compiled(given).item() == pytest.approx(float(given.std()))


def test_a_list_of_rows_is_one_batch():
    model, rows = rg.nn.Linear(3, 2), list(torch.rand(4, 3))
    np.testing.assert_allclose(rg.compile(model)(rows).numpy(), model(rows).numpy(), atol=1e-6)


def test_its_mask_of_bytes_is_not_taken_for_positions():
    mask, x = torch.tensor([1, 0, 1], dtype=torch.uint8), rg.arange(3.0)
    for index in lambda x, m: x[m], lambda x, m: x[rg.as_tensor(m)]:
        with pytest.raises(IndexError, match="made from uint8"):
            index(x, mask)
        with pytest.raises(ValueError, match="made from uint8"):
            rg.compile(index)(x, mask)
