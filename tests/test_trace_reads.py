"""Reading, in a trace, numbers that depend on no argument and on nothing that is written."""

import numpy as np
import pytest

import replaygrad as rg
from replaygrad.nn import functional as F


def _write_by_mask(x, t):
    result = x.clone()
    result[t > 1] = x[t > 1] * 2
    return result


READS = {
    "mask": lambda x, t: x[t > 1],
    "write by mask": _write_by_mask,
    "branch": lambda x, t: x + 1 if t[0] < t[1] else x - 1,
    "int": lambda x, t: x[: int(t.sum()) % 4],
    "slice": lambda x, t: x[: t[0]],
    "float": lambda x, t: x * (float(t.float().mean()) // 0.125),
    "nonzero": lambda x, t: x[t.nonzero()[:, 0]],
    "masked_select": lambda x, t: x.masked_select(t.bool()),
    "tolist": lambda x, t: rg.stack([x[i] for i in t.tolist()]),
    "numpy": lambda x, t: x * int(t.numpy().max()),
    "one_hot": lambda x, t: x @ F.one_hot(t).float(),
    "unique": lambda x, t: x[t.unique()],
    "bincount": lambda x, t: t.bincount(x),
    "repeat_interleave": lambda x, t: x.repeat_interleave(t),
    "constants": lambda x, t: x[rg.arange(4) % 2 == 0] * int(t[0]),
}


@pytest.mark.parametrize("is_shared", [False, True])
@pytest.mark.parametrize("name", READS)
def test_a_read_holds_until_its_tensor_changes(name, is_shared):
    array = np.array([1, 2, 0, 2])
    table = rg.from_numpy(array) if is_shared else rg.tensor(array)
    compiled = rg.compile(lambda x: READS[name](x, table))
    for traces in (1, 2):
        for x in rg.randn(2, 4):
            np.testing.assert_allclose(compiled(x).numpy(), READS[name](x, table).numpy(), 1e-6)
        assert compiled.stats().traces == traces
        (array if is_shared else table.data)[0] = 3


def test_a_tensor_that_is_not_behind_the_read_may_change():
    count, weight = rg.tensor(2), rg.ones(3)
    compiled = rg.compile(lambda: weight.add_(1)[: int(count)] * 1)
    assert [compiled().tolist() for _ in range(2)] == [[2, 2], [3, 3]]
    assert compiled.stats().traces == 1


def test_a_loop_may_test_each_of_its_steps():
    start = rg.tensor(2000.0)

    def function(x):
        left, steps = start, 0
        while left > 0:
            left, steps = left - 1, steps + 1
        return x * steps

    assert rg.compile(function)(rg.ones(1)).item() == 2000


REFUSED = {
    "an argument": lambda x, t: bool((x + t).sum() > 0),
    "a draw": lambda x, t: bool(rg.rand(()) < 0.5),
    "written before": lambda x, t: bool(t.add_(1)[0]),
    "written after": lambda x, t: (bool(t[0] * 2), t.add_(1)),
    "written after, through a view": lambda x, t: (bool(t[0]), t.data[1:].zero_()),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_read_of_what_changes_with_each_call_is_refused(name):
    table = rg.ones(3)
    with pytest.raises(rg.TraceError):
        rg.compile(lambda x: REFUSED[name](x, table))(rg.ones(3))
    assert table.tolist() == [1, 1, 1]


def test_a_read_tensor_cannot_be_written_as_an_argument():
    table = rg.ones(3)
    compiled = rg.compile(lambda x: x.add_(int(table[0])) * 1)
    assert compiled(rg.ones(3)).tolist() == [2, 2, 2]
    with pytest.raises(rg.TraceError):
        compiled(table)


def test_numpy_cannot_drop_a_gradient_in_a_trace():
    weight = rg.ones(3, requires_grad=True)
    with pytest.raises(RuntimeError, match="NumPy cannot track"):
        rg.compile(lambda x: x * np.asarray(weight))(rg.ones(3))
