"""What the op table cannot show: shapes that depend on data, draws, and hard numbers."""

import itertools
import math
import pickle

import numpy as np
import pytest

import replaygrad as rg

ARRAY = np.array([[1.0, -2, 0], [-4, 5, 6]])
both_modes = pytest.mark.parametrize("wrap", [lambda f: f, rg.compile], ids=["eager", "compiled"])


def scale_positives(x):
    y = x.clone()
    y[y > 0] *= 2
    return y


DATA_DEPENDENT = {
    "mask": (lambda x: x[x > 0], ARRAY[ARRAY > 0]),
    "mask-of-columns": (lambda x: x[:, x[1] > 0], ARRAY[:, 1:]),
    "scaling": (scale_positives, np.where(ARRAY > 0, ARRAY * 2, ARRAY)),
    "masked_select": (lambda x: x.masked_select(x[0] > 0), ARRAY[:, 0]),
    "nonzero": (rg.nonzero, np.argwhere(ARRAY)),
    "where": (lambda x: rg.stack(rg.where(x < 0)), np.stack(np.where(ARRAY < 0))),
}


@pytest.mark.parametrize("name", DATA_DEPENDENT)
def test_shape_that_depends_on_data_works_eagerly_and_refuses_a_trace(name):
    function, expected = DATA_DEPENDENT[name]
    assert function(rg.tensor(ARRAY)).tolist() == expected.tolist()
    with pytest.raises(rg.TraceError, match="where"):
        rg.compile(function)(rg.tensor(ARRAY))


def test_gradient_flows_through_a_mask():
    x = rg.tensor(ARRAY, requires_grad=True)
    x[x > 0].square().sum().backward()
    assert x.grad.tolist() == (2 * ARRAY.clip(0)).tolist()


def test_repeat_interleave_takes_a_count_for_each_element():
    for counts in ([2, 0, 1], rg.tensor([2, 0, 1])):
        repeated = rg.repeat_interleave(ARRAY, counts, dim=1)
        assert repeated.tolist() == ARRAY.repeat([2, 0, 1], 1).tolist()


def test_distinct_elements_are_listed_and_counted():
    labels = rg.tensor([[3, 0], [3, 1]])
    found = labels.unique(return_inverse=True, return_counts=True)
    assert [part.tolist() for part in found] == [[0, 1, 3], [[2, 0], [2, 1]], [1, 1, 2]]
    assert labels.flatten().bincount(minlength=5).tolist() == [1, 1, 0, 2, 0]
    assert rg.bincount([1, 1, 0], [0.5, 2, 4]).tolist() == [4, 2.5]
    with pytest.raises(rg.TraceError, match="index_add"):
        rg.compile(rg.bincount)(labels[0])


def test_plan_follows_a_captured_mask_and_a_captured_index():
    mask, position = np.array([True, False]), rg.tensor(0)
    pick = rg.compile(lambda x: x[mask, position])
    assert pick(ARRAY).tolist() == [1]
    position += 1
    assert pick(ARRAY).tolist() == [-2]
    mask[:] = True
    assert pick(ARRAY).tolist() == [-2, 5]


@both_modes
def test_ring_buffer_is_written_at_a_tensor_position(wrap):
    buffer, position = rg.zeros(3, 2), rg.tensor(0)

    @wrap
    def push(value):
        buffer[position] = value
        buffer[position].data[1].neg_()
        position.add_(1).remainder_(3)

    for value in (1.0, 2.0, 3.0, 4.0):
        push(value)
    assert buffer.tolist() == [[4, -4], [2, -2], [3, -3]]


def test_write_into_a_traced_selection_of_a_changed_source_is_refused():
    def write(x, i):
        row = x[i]
        x += 1
        row += 1

    with pytest.raises(rg.TraceError, match="index the source again"):
        rg.compile(write)(rg.zeros(2, 2), rg.tensor(0))


def test_index_out_of_range_in_a_replay_changes_nothing():
    table = rg.zeros(3)
    count = rg.compile(lambda index: table.index_add_(0, index, rg.ones(2)))
    count(np.array([0, 0]))
    with pytest.raises(IndexError, match="3"):
        count(np.array([1, 3]))
    assert table.tolist() == [2, 0, 0]


@both_modes
def test_mean_of_twenty_million_ones_is_one(wrap):
    assert wrap(lambda x: x.mean(0))(rg.ones(20_000_000, 2)).tolist() == [1, 1]


@both_modes
@pytest.mark.parametrize(
    "function",
    [
        rg.norm,
        lambda x: x.norm(1),
        lambda x: x.norm(3, dim=1),
        lambda x: x.norm(0.5),
        lambda x: x.norm(math.inf),
        lambda x: rg.cdist(x, x),
        rg.std,
        lambda x: (x - math.inf).logsumexp(1).exp(),
    ],
)
def test_gradient_of_a_norm_at_zero_is_zero(function, wrap):
    x = rg.zeros(2, 3, requires_grad=True)
    wrap(lambda: function(x).sum().backward())()
    assert x.grad.tolist() == [[0, 0, 0]] * 2


def test_float_argument_of_an_op_needs_no_new_trace():
    def blend(x, w):
        y = x.lerp(x * 2, w).addcmul(x, x, value=w).masked_fill(x > 0, w)
        return y + rg.linspace(0, w, 3) + rg.normal(w, w * 0, (3,)) + x.clone().bernoulli_(w * 0)

    compiled, x = rg.compile(blend), rg.tensor(ARRAY)
    for weight in (0.1, 0.9):
        np.testing.assert_allclose(compiled(x, weight), blend(x, weight), rtol=1e-12)
    assert compiled.stats().traces == 1


def frequencies(draws, count):
    return np.bincount(draws.numpy().ravel().astype(int), minlength=count) / draws.numel()


@both_modes
def test_multinomial_with_replacement_follows_the_weights(wrap):
    rg.manual_seed(0)
    weights = np.array([[0, 1, 0, 3, 6, 0], [5, 0, 0, 0, 0, 5.0]])
    draws = wrap(lambda w: rg.multinomial(w, 20_000, replacement=True))(weights)
    for row, expected in zip(draws, weights / 10, strict=True):
        assert frequencies(row, 6) == pytest.approx(expected, rel=0.08)


@both_modes
def test_multinomial_without_replacement_draws_from_what_is_left(wrap):
    rg.manual_seed(0)
    p = np.array([0.2, 0, 0.3, 0.5])
    draws = wrap(lambda w: w.multinomial(2))(rg.tensor(p).expand(40_000, 4))
    expected = np.outer(p / (1 - p), p) * (1 - np.eye(4))
    assert frequencies(draws[:, 0] * 4 + draws[:, 1], 16) == pytest.approx(expected.ravel(), 0.08)


def test_randperm_gives_every_order_equally():
    rg.manual_seed(0)
    draw = rg.compile(lambda: rg.randperm(3))
    orders = [tuple(draw().tolist()) for _ in range(3000)]
    counts = [orders.count(order) for order in itertools.permutations(range(3))]
    assert counts == pytest.approx([500] * 6, abs=80)


@pytest.mark.parametrize(
    ("draw", "dtype", "mean", "std"),
    [
        (lambda like: rg.randint(-2, 3, like.shape), rg.int64, 0, math.sqrt(2)),
        (lambda like: rg.randint(2, size=like.shape), rg.int64, 0.5, 0.5),
        (lambda like: rg.randint_like(like, 2), rg.float64, 0.5, 0.5),
        (lambda like: like.random_(1, 3), rg.float64, 1.5, 0.5),
        (rg.rand_like, rg.float64, 0.5, math.sqrt(1 / 12)),
        (rg.randn_like, rg.float64, 0, 1),
        (lambda like: rg.normal(like + 3, 0.5), rg.float64, 3, 0.5),
        (lambda like: rg.normal(1, 2, size=like.shape), rg.float32, 1, 2),
        (lambda like: rg.bernoulli(like + 0.2), rg.float64, 0.2, 0.4),
        (lambda like: like.bool().bernoulli_(0.8), rg.bool, 0.8, 0.4),
        (lambda like: like.exponential_(2), rg.float64, 0.5, 0.5),
    ],
)
def test_draws_have_their_moments_and_compile_to_the_same(draw, dtype, mean, std):
    results = []
    for function in (draw, rg.compile(draw)):
        rg.manual_seed(0)
        results.append(function(rg.zeros(50_000, dtype=rg.float64)))
    eager, compiled = results
    assert eager.dtype is dtype and rg.allclose(eager, compiled, atol=1e-6)
    assert (eager.numpy().mean(), eager.numpy().std()) == pytest.approx((mean, std), abs=0.03)


def test_equal_and_allclose_give_python_bools():
    assert rg.equal(ARRAY, ARRAY) is rg.allclose(ARRAY, ARRAY + 1e-9) is True
    assert rg.equal(ARRAY, ARRAY[None]) is rg.allclose(ARRAY, ARRAY + 1e-3) is False


def test_limits_are_those_of_numpy():
    limits, expected = rg.finfo(rg.float32), np.finfo("float32")
    assert (limits.eps, limits.min, limits.tiny) == (expected.eps, expected.min, expected.tiny)
    assert rg.iinfo(rg.long).max == np.iinfo("int64").max


def test_ops_and_their_results_pickle():
    assert pickle.loads(pickle.dumps([rg.tanh, rg.clip])) == [rg.tanh, rg.clip]
    assert pickle.loads(pickle.dumps(rg.max(ARRAY, 0))).indices.tolist() == [0, 1, 1]


@pytest.mark.parametrize("shape", [(2000,), (7, 300), (300, 2, 8), (6, 7, 8, 9)])
def test_a_large_tensor_prints_the_ends_that_numpy_prints(shape):
    array = np.arange(math.prod(shape)).reshape(shape)
    expected = np.array2string(array, separator=", ", prefix="tensor(")
    assert repr(rg.tensor(array)) == f"tensor({expected})"
