"""A loader asks a dataset for whole batches if it can, and samplers draw only what is asked for."""

import itertools

import numpy as np
import pytest

import replaygrad as rg
from replaygrad.utils import data


class Batched(data.Dataset):
    """Sample `n` is `10 * n`, and only batches can be fetched."""

    def __init__(self):
        self.calls = []

    def __getitems__(self, indices):
        self.calls.append(indices)
        return [10 * index for index in indices]

    def __len__(self):
        return 5


def listed(dataset, **options):
    return [batch.tolist() for batch in data.DataLoader(dataset, 2, **options)]


def test_a_batch_is_fetched_in_one_call():
    dataset = Batched()
    assert listed(dataset) == [[0, 10], [20, 30], [40]]
    assert dataset.calls == [[0, 1], [2, 3], [4]]


def test_subsets_pass_a_batch_on():
    dataset = Batched()
    assert listed(data.Subset(data.Subset(dataset, [4, 3, 2, 1]), [0, 2, 3])) == [[40, 20], [10]]
    assert dataset.calls == [[4, 2], [1]]


def test_collate_gets_whatever_the_dataset_gives_for_a_batch():
    class Joined(data.TensorDataset):
        def __getitems__(self, indices):
            return -self.tensors[0][indices]

    subset = data.Subset(Joined(np.arange(3)), [2, 1])
    assert listed(subset, collate_fn=lambda batch: batch) == listed(subset) == [[-2, -1]]


class Shifted(data.Subset):
    def __getitem__(self, index):
        return super().__getitem__(index) + 1


class ShiftedInBatches(Shifted):
    def __getitems__(self, indices):
        return [sample + 1 for sample in super().__getitems__(indices)]


class Forwarding:
    def __init__(self, dataset, indices):
        self.inner = data.Subset(dataset, indices)

    def __getattr__(self, name):
        return getattr(self.inner, name)

    def __getitem__(self, index):
        return self.inner[index] + 1

    def __len__(self):
        return len(self.inner)


@pytest.mark.parametrize("wrapper", [Shifted, ShiftedInBatches, Forwarding])
def test_a_wrapper_changes_each_sample_once(wrapper):
    assert listed(wrapper([0, 10, 20], [2, 0])) == [[21, 1]]


def test_fit_finds_a_last_batch_of_one_row_through_whole_batches():
    class Rows(Batched):
        def __getitems__(self, indices):
            return [(np.full(2, index / 2), np.zeros(2)) for index in indices]

    model = rg.nn.BatchNorm1d(2)
    step = rg.TrainStep(model, rg.nn.MSELoss(), rg.optim.SGD(model.parameters()))
    with pytest.raises(ValueError, match="would have one row"):
        rg.fit(step, Rows(), epochs=1, batch_size=2)


WEIGHTS = np.array([1.0, 0.0, 2.0, 5.0])
# Each sampler, and the one draw that gives all its indices.
SAMPLERS = {
    "uniform": (
        lambda n, source: data.RandomSampler(WEIGHTS, True, n, source),
        lambda n, source: rg.randint(4, (n,), generator=source),
    ),
    "weighted": (
        lambda n, source: data.WeightedRandomSampler(WEIGHTS, n, generator=source),
        lambda n, source: rg.multinomial(WEIGHTS, n, True, generator=source),
    ),
}


@pytest.mark.parametrize("name", SAMPLERS)
@pytest.mark.parametrize("count", [1, 7, 150_001])
@pytest.mark.parametrize("source", [None, rg.Generator()], ids=["default", "own"])
def test_an_epoch_is_one_draw_whatever_else_draws_meanwhile(name, count, source):
    def epoch(indices_of):
        (source or rg).manual_seed(5)
        indices = iter(indices_of(count, source))
        first, noise = next(indices), rg.rand(3, generator=source).tolist()
        return [first, *indices], noise, rg.rand(3, generator=source).tolist()

    sampler, draw = SAMPLERS[name]
    assert epoch(sampler) == epoch(lambda n, source: draw(n, source).tolist())


@pytest.mark.parametrize(
    "sampler",
    [
        data.RandomSampler(WEIGHTS, True, 10**15),
        data.RandomSampler(WEIGHTS, False, 10**15),
        data.WeightedRandomSampler(WEIGHTS + 1, 10**15),
    ],
)
def test_an_endless_sampler_starts_at_once(sampler):
    batches = itertools.islice(data.DataLoader(range(4), 50, sampler=sampler), 3)
    assert {index for batch in batches for index in batch.tolist()} == {0, 1, 2, 3}
