"""Seeds repeat, draws follow their distributions, and batches keep rows together."""

import pickle

import numpy as np
import pytest

import replaygrad as rg


@pytest.mark.parametrize("seed", [0, -1, 2**64 - 1, np.int32(5)])
def test_seed_repeats_draws_and_initial_weights(seed):
    def draws(seed):
        rg.manual_seed(seed)
        return rg.rand(3).tolist(), rg.randn(3).tolist(), rg.nn.Linear(2, 2).weight.tolist()

    assert draws(seed) == draws(seed) != draws(1)


def test_state_resumes_a_stream_and_generators_are_independent():
    state, generator = rg.get_rng_state(), rg.Generator().manual_seed(3)
    first = rg.rand(3).tolist()
    assert rg.rand(3).tolist() != first
    rg.set_rng_state(state)
    rg.rand(3, generator=generator)
    assert rg.rand(3).tolist() == first
    twin = pickle.loads(pickle.dumps(generator))
    assert rg.rand(3, generator=twin).tolist() == rg.rand(3, generator=generator).tolist()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_draws_have_their_distributions_quantiles(dtype):
    uniform, normal = (draw(100_000, dtype=dtype).numpy() for draw in (rg.rand, rg.randn))
    levels = [0.02275, 0.15866, 0.5, 0.84134, 0.97725]
    assert uniform.min() >= 0 and uniform.max() < 1
    assert np.quantile(uniform, levels) == pytest.approx(levels, abs=0.01)
    assert np.quantile(normal, levels) == pytest.approx([-2, -1, 0, 1, 2], abs=0.04)


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize(
    ("rows", "drop_last", "sizes"),
    [(10, False, [4, 4, 2]), (10, True, [4, 4]), (8, False, [4, 4]), (3, True, []), (0, False, [])],
)
def test_batches_hold_each_row_once_with_its_target(rows, drop_last, sizes, shuffle):
    x = np.arange(rows)
    epoch = rg.batches(x, rg.tensor(-x), batch_size=4, shuffle=shuffle, drop_last=drop_last)
    batches = list(epoch)
    assert len(epoch) == len(sizes) and [len(a) for a, _ in batches] == sizes
    assert all(a.tolist() == (-b).tolist() for a, b in batches)
    assert len({row for a, _ in batches for row in a}) == sum(sizes)


@pytest.mark.parametrize("seed", [None, 7])
def test_each_epoch_shuffles_anew_and_repeatably(tmp_path, seed):
    np.save(tmp_path / "rows.npy", np.arange(50))

    def two_epochs(global_seed):
        rg.manual_seed(global_seed)
        rows = np.load(tmp_path / "rows.npy", mmap_mode="r")
        epoch = rg.batches(rows, batch_size=50, shuffle=True, seed=seed)
        return [batch.tolist() for _ in range(2) for (batch,) in epoch]

    first, second = two_epochs(0)
    assert first != second and two_epochs(0) == [first, second]
    assert (two_epochs(1) == [first, second]) == (seed is not None)


@pytest.mark.parametrize("high", [3 * 2**60, 2**62 - 1, 5 * 2**40 + 1])
def test_randint_is_uniform_over_a_range_near_that_of_its_bits(high):
    draws = rg.randint(high, (30_000,)).numpy()
    assert draws.min() >= 0 and draws.max() < high
    np.testing.assert_allclose(np.histogram(draws / high, 6, (0, 1))[0], 5000, rtol=0.06)
    np.testing.assert_allclose(np.bincount(draws % 6), 5000, rtol=0.06)


def test_randperm_refuses_a_dtype_in_which_its_integers_would_repeat():
    with pytest.raises(ValueError, match="use int64"):
        rg.randperm(2**24 + 2, dtype=rg.float32)
