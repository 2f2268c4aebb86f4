"""Long graphs work, and what is past a limit is refused at once."""

import threading

import numpy as np
import pytest

import replaygrad as rg
from replaygrad._compile.compiled import MAX_PLANS

LENGTH = 100_000


def on_a_small_stack(function):
    """Runs it where recursion on the depth of a graph would overflow."""
    results = []
    earlier = threading.stack_size(512 << 10)
    thread = threading.Thread(target=lambda: results.append(function()))
    thread.start()
    threading.stack_size(earlier)
    thread.join()
    return results[0]


CHAINS = {
    "arithmetic": lambda x, i: x * (1 + 1 / LENGTH),
    "views": lambda x, i: [x.T, x[:], x[None][0], x.flatten().view(2, 2)][i % 4],
    "only views": lambda x, i: [x.T, x.view(2, 1, 2)[:, 0]][i % 2],
    "writes": lambda x, i: x.mul_(1 + 1 / LENGTH),
}


@pytest.mark.parametrize(
    ("chain", "compiled"),
    [
        pytest.param(chain, compiled, marks=[pytest.mark.slow] * (compiled and "views" in chain))
        for chain in CHAINS
        for compiled in (False, True)
    ],
)
def test_a_chain_of_100000_ops_builds_differentiates_and_is_dropped(chain, compiled):
    def slope(start):
        x = start.clone()
        for i in range(LENGTH):
            x = CHAINS[chain](x, i)
        x.sum().backward()
        return start.grad

    def run():
        start = rg.ones(2, 2, dtype=rg.float64, requires_grad=True)
        return (rg.compile(slope) if compiled else slope)(start).numpy()

    expected = 1.0 if "views" in chain else (1 + 1 / LENGTH) ** LENGTH
    np.testing.assert_allclose(on_a_small_stack(run), np.full((2, 2), expected), rtol=1e-10)


def test_a_given_gradient_goes_back_through_100000_views():
    def run():
        view = start = rg.ones(2, 3, requires_grad=True)
        for _ in range(LENGTH):
            view = view.T
        view.backward(rg.ones(2, 3) * 2)
        return start.grad.sum().item()

    assert on_a_small_stack(run) == 12


def test_windows_do_not_keep_what_they_were_cut_from():
    def run():
        series = rg.ones(3)
        for _ in range(LENGTH // 10):
            series = series.unfold(0, 2, 1).reshape(-1)[:3]
        return series.sum().item()

    assert on_a_small_stack(run) == 3


def test_the_rank_may_be_16_and_no_more():
    assert (rg.ones([1] * 15 + [2]) * 2).sum().item() == 4
    with pytest.raises(ValueError, match="at most 16 dimensions"):
        rg.ones([1] * 17)


@pytest.mark.parametrize("shape", [(10**14,), (1 << 31, 1 << 31, 4), (0, 1 << 41)])
def test_a_shape_of_more_than_2_to_the_40_elements_is_refused(shape):
    with pytest.raises(ValueError, match=r"at most 2\^40 elements"):
        rg.zeros(shape)


def test_the_cache_drops_the_plan_that_was_used_longest_ago():
    total = rg.compile(lambda x: x.sum())
    with pytest.warns(UserWarning, match="traced"):
        for size in range(2, MAX_PLANS + 2):
            assert total(np.ones(1)).item() + total(np.ones(size)).item() == size + 1
    traces = total.stats().traces
    assert traces == MAX_PLANS + 1
    total(np.ones(1)), total(np.ones(3))
    assert total.stats().traces == traces
    total(np.ones(2))
    assert total.stats().traces == traces + 1


def test_an_empty_tensor_costs_nothing_however_long_its_other_dimensions():
    assert rg.compile(lambda x: x)(rg.zeros(10**12, 0)).shape == (10**12, 0)


def test_a_convolution_too_large_for_memory_is_refused_before_it_fills_it():
    with pytest.raises(MemoryError):
        rg.nn.functional.conv2d(rg.ones(1, 1, 1, 1), rg.ones(1, 1, 1, 1), padding=500_000)
