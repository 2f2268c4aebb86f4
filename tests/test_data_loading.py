"""Datasets, samplers and the loader, against NumPy's indexing."""

import collections

import numpy as np
import pytest

import replaygrad as rg
from replaygrad.utils import data

X, Y = np.arange(60, dtype=np.float32).reshape(10, 2, 3), np.arange(10)


class Stream(data.IterableDataset):
    def __iter__(self):
        return zip(X, Y, strict=True)


class Rows(data.Dataset):
    def __getitem__(self, index):
        return X[index], int(Y[index])

    def __len__(self):
        return len(X)


def table():
    return data.TensorDataset(X, rg.tensor(Y))


def labels(loader):
    """Returns the labels of each batch, and checks that its inputs belong to them."""
    batches = list(loader)
    for x, y in batches:
        assert (x.dtype, y.dtype, x.tolist()) == (rg.float32, rg.int64, X[y.numpy()].tolist())
    return [y.tolist() for _, y in batches]


@pytest.mark.parametrize("make", [table, Rows, Stream, lambda: list(Stream())])
def test_batches_come_in_order(make):
    loader = data.DataLoader(make(), 4, num_workers=2, pin_memory=True)
    assert labels(loader) == labels(loader) == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9]]
    assert labels(data.DataLoader(make(), 4, drop_last=True)) == [[0, 1, 2, 3], [4, 5, 6, 7]]


def test_lengths():
    sizes = [(4, False), (4, True), (5, True), (11, False), (11, True), (None, False)]
    loaders = [data.DataLoader(table(), size, drop_last=drop) for size, drop in sizes]
    assert [len(x) for x in loaders] == [len(list(x)) for x in loaders] == [3, 2, 2, 1, 0, 10]


def test_shuffling_is_new_each_epoch_and_follows_its_generator():
    def epochs(dataset, generator):
        loader = data.DataLoader(dataset, 10, shuffle=True, generator=generator)
        return labels(loader) + labels(loader)

    state = rg.get_rng_state().tolist()
    first, second = epochs(table(), rg.Generator().manual_seed(1))
    assert rg.get_rng_state().tolist() == state
    assert first != second
    assert sorted(first) == sorted(second) == Y.tolist()
    rg.manual_seed(1)
    assert epochs(Rows(), None) == [first, second]


@pytest.mark.parametrize("indices", [list, np.array, rg.tensor])
def test_subsets_of_tensors_are_sliced_without_a_call_for_each_row(indices, monkeypatch):
    subset = data.Subset(data.Subset(table(), indices([9, 2, -3, 4])), indices([2, 0, -1]))
    assert [subset[place][1].item() for place in range(3)] == [7, 9, 4]
    monkeypatch.setattr(data.TensorDataset, "__getitem__", lambda *_: pytest.fail("one row"))
    assert labels(data.DataLoader(subset, 2)) == [[7, 9], [4]]


def test_a_subclass_of_tensor_dataset_is_asked_for_each_row():
    class Reversed(data.TensorDataset):
        def __getitem__(self, index):
            return super().__getitem__(9 - index)

    assert labels(data.DataLoader(data.Subset(Reversed(X, Y), [0, 1]), 2)) == [[9, 8]]


def test_a_batch_is_a_copy():
    dataset = table()
    for x, _ in data.DataLoader(dataset, 10):
        x.zero_()
    assert dataset.tensors[0].tolist() == X.tolist()


def test_samplers_and_collate_functions():
    assert labels(data.DataLoader(table(), 2, sampler=[3, -1, 3])) == [[3, 9], [3]]
    assert labels(data.DataLoader(table(), batch_sampler=[[1], [5, 0]])) == [[1], [5, 0]]
    assert list(data.DataLoader(table(), 4, collate_fn=len)) == [4, 4, 2]
    nested = data.DataLoader(table(), 2, sampler=[[0, 1], [2, 3]])
    assert labels(nested) == [[[0, 1], [2, 3]]]
    assert labels(data.DataLoader(Stream(), None)) == Y.tolist()
    assert sorted(data.SubsetRandomSampler([7, 3, 5])) == [3, 5, 7]
    assert sorted(data.RandomSampler("ab", num_samples=4)) == [0, 0, 1, 1]
    assert set(data.RandomSampler("abc", True, 99)) == {0, 1, 2}
    drawn = collections.Counter(data.WeightedRandomSampler([1, 0, 3], 2000))
    assert (drawn[1], drawn[2]) == (0, pytest.approx(1500, abs=80))


def test_collating_keeps_the_structure():
    Pair = collections.namedtuple("Pair", "number flag")
    batch = data.default_collate([{"p": Pair(n / 3, n > 0), "s": "ab", "t": (n,)} for n in (0, 1)])
    assert (batch["p"].number.tolist(), batch["p"].flag.dtype) == ([0, 1 / 3], rg.bool)
    assert (batch["s"], [part.tolist() for part in batch["t"]]) == (["ab", "ab"], [[0, 1]])


@pytest.mark.parametrize(
    ("lengths", "sizes"), [([7, 3], [7, 3]), ([0.35, 0.35, 0.3], [4, 3, 3]), ([1.0], [10])]
)
def test_random_split_shares_out_every_sample(lengths, sizes):
    parts = data.random_split(table(), lengths, rg.Generator().manual_seed(0))
    [joined] = labels(data.DataLoader(data.ConcatDataset(parts), 10))
    assert [len(part) for part in parts] == sizes
    assert joined != sorted(joined) == Y.tolist()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: data.TensorDataset(X, Y[:9]), ValueError, r"\(10, 2, 3\), \(9,\)"),
        (lambda: data.TensorDataset(), ValueError, "same number of rows"),
        (lambda: data.DataLoader(table(), 0), ValueError, "batch_size"),
        (lambda: data.DataLoader(table(), shuffle=True, sampler=[0]), ValueError, "only one"),
        (lambda: data.DataLoader(table(), 2, batch_sampler=[[0]]), ValueError, "leave out"),
        (lambda: data.DataLoader(Stream(), shuffle=True), ValueError, "own order"),
        (lambda: data.DataLoader([], shuffle=True), ValueError, "empty"),
        (lambda: data.DataLoader(iter(X)), TypeError, "IterableDataset"),
        (lambda: data.DataLoader(table(), generator=1), TypeError, "Generator"),
        (lambda: len(data.DataLoader(Stream())), TypeError, "__len__"),
        (lambda: list(data.DataLoader(table(), sampler=[10])), IndexError, "10"),
        (lambda: data.random_split(table(), [5, 4]), ValueError, "sum to 10"),
        (lambda: data.random_split(table(), [0.5, 0.6]), ValueError, "sum to 10"),
        (lambda: data.random_split(table(), [11, -1]), ValueError, "at least 0"),
        (lambda: (table() + table())[20], IndexError, "20 samples"),
        (lambda: data.default_collate([X, X[0]]), ValueError, "differ in shape"),
        (lambda: data.default_collate([[1], [1, 2]]), ValueError, "differ in length"),
        (lambda: data.default_collate([None]), TypeError, "NoneType.*collate_fn"),
    ],
)
def test_bad_input_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
