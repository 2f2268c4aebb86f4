"""A list that is used as a batch is one input of a plan; any other is Python's own structure."""

import copy

import numpy as np
import pytest

import replaygrad as rg
from replaygrad import nn
from replaygrad.nn import functional as F

BATCHES = {
    "nested": lambda x: x.tolist(),
    "rows": list,
    "rows of tuples": lambda x: list(map(tuple, x.tolist())),
    "rows of scalars": lambda x: [list(row) for row in x],
    "float32 rows": lambda x: list(x.astype("float32")),
    "repeated rows": lambda x: [x[0]] * 2 + list(x[2:]),
}


def data(seed, rows=6):
    generator = np.random.default_rng(seed)
    return generator.standard_normal((rows, 4)), generator.integers(3, size=rows)


def assert_same(found, expected):
    found, expected = rg.as_tensor(found), rg.as_tensor(expected)
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(found.numpy(), expected.numpy(), rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("dtype", [rg.float32, rg.float64])
@pytest.mark.parametrize("form", BATCHES)
def test_a_module_takes_a_list_as_one_array(form, dtype):
    model = nn.Sequential(nn.Flatten(), nn.Linear(4, 3), nn.Tanh()).to(dtype)
    compiled = rg.compile(model)
    for seed in range(3):
        batch = BATCHES[form](data(seed)[0])
        assert_same(compiled(batch), model(batch))
    assert compiled.stats().traces == 1


@pytest.mark.parametrize("form", BATCHES)
def test_a_step_takes_lists_as_the_arrays_that_they_stand_for(form):
    model = nn.Linear(4, 3)
    twin = copy.deepcopy(model)
    step, reference = (
        rg.TrainStep(each, F.cross_entropy, rg.optim.SGD(each.parameters(), 0.1))
        for each in (model, twin)
    )
    for seed in range(3):
        x, y = data(seed)
        batch = BATCHES[form](x)
        assert_same(step(batch, y.tolist()), reference(np.array(batch), y))
    assert step.stats().traces == 1


@pytest.mark.parametrize("form", ["nested", "rows"])
def test_fit_takes_batches_of_lists_and_weighs_them_by_their_rows(form):
    arrays = [(data(seed, rows)[0], data(seed + 9, rows)[0]) for seed, rows in enumerate((6, 6, 2))]
    lists = [tuple(map(BATCHES[form], batch)) for batch in arrays]
    model, histories = nn.Linear(4, 4), []
    for batches in arrays, lists:
        twin = copy.deepcopy(model)
        step = rg.TrainStep(twin, F.mse_loss, rg.optim.SGD(twin.parameters(), 0.1))
        histories.append(rg.fit(step, batches, epochs=2, validation=batches, progress=False))
        assert step.stats().traces == 2
    for name in "loss", "val_loss":
        np.testing.assert_allclose(histories[1][name], histories[0][name], rtol=1e-6)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: F.cross_entropy(x, y) * len(y),
        lambda x, y: rg.tensor(x).std() + rg.as_tensor(y, rg.float64).sum(),
        lambda x, y: rg.ones(4, dtype=rg.float64) * x,
        lambda x, y: rg.ones(2, 6, dtype=rg.float64) @ x,
        lambda x, y: F.embedding(y, rg.eye(3)) + rg.eye(3)[y],
        lambda x, y: rg.tensor(x) * isinstance(x, list),
    ],
)
@pytest.mark.parametrize("form", ["nested", "rows"])
def test_a_function_that_only_hands_its_lists_on_is_traced_once(function, form):
    compiled = rg.compile(lambda batch: function(batch["x"], y=batch["y"]))
    for seed in range(3):
        x, y = BATCHES[form](data(seed)[0]), data(seed)[1].tolist()
        assert_same(compiled({"x": x, "y": y}), function(x, y))
    assert compiled.stats().traces == 1


def matches(x, items):
    match items:
        case [first, _]:
            return x * first
    return x


def swallows(x, items):
    try:
        return x * items[0]
    except BaseException:
        return x


X = rg.tensor(data(0)[0])
PAIR = [data(1)[0], data(2)[0]]


@pytest.mark.parametrize(
    ("function", "items"),
    [
        (lambda x, shape: x.reshape(shape), [3, 8]),
        (lambda x, shape: x.view(*shape) + rg.zeros(shape), [3, 8]),
        (lambda x, dims: x.sum(dims), [0, 1]),
        (lambda x, sizes: x.split(sizes)[1], [2, 4]),
        (lambda x, more: F.pad(x, more + [0, 1]), [1, 2]),  # noqa: RUF005
        (lambda x, mask: x[:, mask], [True, False, True, True]),
        (lambda x, weights: weights[0] * x + sum(weights), [0.25, 2.0]),
        (lambda x, items: x * (items == [1, 2]) * (2 in items), [1, 2]),
        (lambda x, items: x * (type(items) is list), [1, 2]),
        (lambda x, items: x * len(str(items)) * items.index(2), [1, 2]),
        (lambda x, items: x * np.sum(items), [1, 2]),
        (matches, [3, 4]),
        (swallows, [3, 4]),
        (lambda x, pair: x * pair[0] - pair[1].std(), PAIR),
        (lambda x, pair: rg.cat(pair, 1), PAIR),
        (lambda x, pair: rg.stack(pair) + pair, PAIR),
        (lambda x, pair: x * pair[0][:, :1] * pair[1][:, None], list(data(3))),
        (lambda x, parts: rg.cat(parts), [X, X + 1]),
        (lambda x, parts: x + parts, list(X)),
        (lambda x, mixed: x * mixed[0] * mixed[1], [2.0, X]),
        (lambda x, rows: sum(x * row[0] for row in rows), [[1, 2]] * 50),
    ],
)
def test_a_list_that_is_structure_stays_so(function, items):
    compiled = rg.compile(function)
    for _ in range(2):
        assert_same(compiled(X, items), function(X, items))
    assert compiled.stats().traces == 1


def test_the_items_of_a_list_are_inputs_or_select_plans_as_arguments_do():
    compiled = rg.compile(lambda x, weights, shape: (x * weights[1]).reshape(shape))
    for weight, shape in (0.5, [24]), (1.5, [24]), (2.5, [2, 12]):
        assert_same(compiled(X, [1.0, weight], shape), (X * weight).reshape(shape))
    assert compiled.stats().traces == 2


def test_a_pair_of_batches_in_a_list_is_traced_once():
    compiled = rg.compile(lambda pair: F.mse_loss(pair[0], pair[1]))
    for seed in range(3):
        pair = [data(seed)[0].tolist(), data(seed + 5)[0].tolist()]
        assert_same(compiled(pair), F.mse_loss(*pair))
    assert compiled.stats().traces == 1


def test_a_list_is_returned_as_a_list():
    assert rg.compile(lambda items: {"same": items})([1, 2]) == {"same": [1, 2]}


def test_a_bad_batch_raises_and_leaves_later_ones_as_arrays():
    compiled = rg.compile(nn.Linear(4, 3))
    with pytest.raises(ValueError, match="same length"):
        compiled([[1.0] * 4, [1.0] * 3])
    with pytest.raises(ValueError, match="5"):
        compiled([[1.0] * 5])
    for seed in range(3):
        compiled(data(seed)[0].tolist())
    assert compiled.stats().traces == 1
