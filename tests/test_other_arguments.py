"""The arguments of PyTorch's that the op table cannot check: hints, refusals and bounds of
draws."""

import pickle

import numpy as np
import pytest

import replaygrad as rg

X = np.arange(24.0, dtype="float32").reshape(1, 2, 3, 4)


@pytest.mark.parametrize("name", ["preserve_format", "contiguous_format", "channels_last"])
def test_a_memory_format_changes_nothing(name):
    hint, x = {"memory_format": getattr(rg, name)}, rg.tensor(X)
    results = [call(**hint) for call in (x.clone, x.contiguous, x.to, x.cpu, x.double, x.long)]
    results.append(rg.compile(lambda x: rg.zeros_like(x, layout=x.layout, **hint) + x)(x))
    assert all(result.tolist() == X.tolist() for result in results)
    assert pickle.loads(pickle.dumps(hint)) == hint


def test_to_takes_its_flags_by_position():
    x = rg.ones(2)
    assert x.to("cpu", rg.float32, True) is x.to(rg.float32, True, False) is x
    x.to(rg.float32, False, True).zero_()
    assert x.tolist() == [1, 1]


def test_a_product_takes_its_own_dtype_or_one_that_widens_to_it():
    a = rg.tensor(X[0])
    pairs = [(rg.bmm(a, a.mT, rg.float32), 0), (rg.baddbmm(1, a, a.mT, out_dtype=rg.half), 1)]
    pairs.append((rg.stack([rg.addmm(2, b, b.T, out_dtype=rg.float32) for b in a]), 2))
    for found, addend in pairs:
        assert found.tolist() == (X[0] @ X[0].swapaxes(1, 2) + addend).tolist()


def test_counts_alone_repeat_their_positions():
    counts = rg.tensor([2, 0, 1])
    sized = rg.compile(lambda counts: rg.repeat_interleave(counts, output_size=3))
    assert rg.repeat_interleave(counts).tolist() == sized(counts).tolist() == [0, 0, 2]


def test_take_along_dim_counts_from_the_end():
    places = np.array([[[[-1, 0, -4]]]])
    assert rg.take_along_dim(X, places, 3).tolist() == np.take_along_axis(X, places, 3).tolist()


@pytest.mark.parametrize(
    ("dtype", "highest"), [("bool", 1), ("float32", 2**24), ("float64", 2**53), ("int64", 2**63)]
)
def test_random_with_no_bounds_fills_the_exact_integers_of_its_dtype(dtype, highest):
    shares = rg.empty(4000, dtype=dtype).random_().double().numpy() / highest
    assert 0 <= shares.min() < 0.01 and 0.99 < shares.max() <= 1 and abs(shares.mean() - 0.5) < 0.03


def test_the_upper_bound_of_a_draw_has_a_keyword():
    x = rg.empty(500)
    assert x.random_(to=3).unique().tolist() == [0, 1, 2]
    assert x.random_(1, to=3).unique().tolist() == [1, 2]
    assert x.uniform_(2, to=3).floor().unique().tolist() == [2]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda x: x.view(rg.int32), "no tensor can read"),
        (lambda x: x.view(dtype=rg.float16), "no tensor can read"),
        (lambda x: rg.mm(x, x, out_dtype=rg.float64), "out_dtype must be"),
        (lambda x: x.clone(memory_format="rows"), "memory_format is one of"),
        (lambda x: rg.zeros_like(x, layout="sparse_coo"), "every tensor is dense"),
        (lambda x: x.tile(2, dims=(2,)), "by position or as dims="),
        (lambda x: x.repeat(times=(2, 2)), "by position or as repeats="),
    ],
)
def test_what_cannot_be_done_is_refused(call, words):
    with pytest.raises(TypeError, match=words):
        call(rg.ones(2, 2))
