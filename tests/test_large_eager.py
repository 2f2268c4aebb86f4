"""On large tensors eager mode fuses, overwrites and works in slabs. None of that may show."""

import numpy as np
import pytest

import replaygrad as rg
from replaygrad.nn import functional as F

# Past the sizes from which eager mode does each of those. It is odd, to leave a ragged end.
SIDE = 901
# The rows of a piece that is small enough to run op by op.
BAND = 53


def normals(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape or (SIDE, SIDE)).astype(np.float32)


BY_ROWS = {
    "hardswish": lambda x, y: F.hardswish(x) * y,
    "gelu": lambda x, y: F.gelu(x) + F.softshrink(y),
    "lerp": lambda x, y: x.lerp(y, y.sigmoid()),
    "twice the same": lambda x, y: x.addcmul(x, x, value=0.5) + y,
    "logaddexp": lambda x, y: x.logaddexp(y),
    "clamp": lambda x, y: x.clamp(-y.abs(), y.abs()),
    "logsumexp": lambda x, y: (x * y).logsumexp(1),
    "nanmean": lambda x, y: x.where(y > -1, np.nan).nanmean(1) + y.amax(1),
    "loss": lambda x, y: F.binary_cross_entropy_with_logits(x, y.sigmoid(), reduction="none"),
}


@pytest.mark.parametrize("function", BY_ROWS.values(), ids=BY_ROWS)
def test_a_fused_op_and_two_derivatives_equal_those_of_small_pieces(function):
    def results(rows):
        inputs = [rg.tensor(normals(seed)[rows], requires_grad=True) for seed in (0, 1)]
        value = function(*inputs)
        plain = rg.autograd.grad(value.sum(), inputs, retain_graph=True)
        first = rg.autograd.grad(value.square().sum(), inputs, create_graph=True)
        second = rg.autograd.grad((first[0] * first[1]).sum(), inputs)
        return [it.detach().numpy() for it in (value, *plain, *first, *second)]

    pieces = [results(slice(top, top + BAND)) for top in range(0, SIDE, BAND)]
    for found, expected in zip(results(slice(None)), zip(*pieces, strict=True), strict=True):
        whole = np.concatenate(expected)
        np.testing.assert_allclose(found, whole, rtol=1e-4, atol=1e-5 * np.abs(whole).max())


def test_a_fused_op_keeps_its_input_for_backward_through_a_later_write():
    leaf = rg.tensor(normals(0), requires_grad=True)
    x = leaf * 1
    result = F.leaky_relu(x, 0.25)
    x.zero_()
    result.sum().backward()
    np.testing.assert_array_equal(leaf.grad.numpy(), np.where(normals(0) > 0, 1, 0.25))


@pytest.mark.parametrize("make", [rg.tensor, rg.from_numpy])
def test_a_fused_op_sees_a_write_through_data_and_no_other(make):
    for through_data in False, True:
        x, factor = rg.ones(SIDE, SIDE, requires_grad=True), make(normals(0))
        result = x.addcmul(x, factor).sum()
        (factor.data if through_data else factor).mul_(2)
        result.backward()
        np.testing.assert_allclose(x.grad, 1 + normals(0) * (1 + through_data), atol=1e-6)


@pytest.mark.parametrize("seed", range(40))
def test_a_triangle_is_zeroed_in_any_view_and_nothing_else_is(seed):
    rng = np.random.default_rng(seed)
    shape = (2, *rng.integers(2, [9, SIDE][seed % 2], 2))
    array = rng.integers(1, 9, shape).astype(rng.choice(["bool", "float32", "int64"]))
    order, step, diagonal = rng.permutation(3), int(rng.integers(1, 3)), int(rng.integers(-9, 9))
    tensor, name = rg.tensor(array), rng.choice(["tril", "triu"])
    earlier, before = tensor.clone(), array.copy()
    getattr(tensor.permute(*order)[1:, :, ::step], f"{name}_")(diagonal)
    part = array.transpose(order)[1:, :, ::step]
    part[...] = getattr(np, name)(part, diagonal)
    np.testing.assert_array_equal(tensor, array)
    np.testing.assert_array_equal(earlier, before)


@pytest.mark.parametrize("step", [2, 3, 8, 9])
@pytest.mark.parametrize("shape", [(3, 40), (5, 2047), (2, 2048), (300_001,)])
@pytest.mark.parametrize("dtype", ["float32", "int64", "bool"])
def test_a_reduction_along_a_step_reads_the_right_elements(dtype, shape, step):
    array = (normals(0, *shape) * 3 + 1).astype(dtype)
    part, tensor = array[..., 1::step], rg.tensor(array)[..., 1::step]
    np.testing.assert_allclose(tensor.sum(-1), part.sum(-1, "float64"), 1e-5)
    np.testing.assert_allclose(rg.compile(rg.nansum)(tensor), part.sum(dtype="float64"), 1e-5)
    np.testing.assert_array_equal(tensor.amax(-1), part.max(-1))
    np.testing.assert_array_equal(tensor.amin(-1), part.min(-1))


def test_the_gradient_of_a_product_that_underflows_is_that_of_the_other_factors():
    x = rg.tensor([[1e-30, 1e-30], [2, 0]], requires_grad=True)
    x.prod(1).sum().backward()
    np.testing.assert_allclose(x.grad, [[1e-30, 1e-30], [0, 2]], 1e-6)


def test_a_setting_of_a_fused_op_may_be_a_tensor():
    x = rg.ones(SIDE, SIDE)
    assert F.huber_loss(x, x * 2, delta=rg.tensor(0.5)).item() == pytest.approx(0.375)
    assert x.cumsum_(rg.tensor(0))[-1, 0] == SIDE


def test_nansum_in_two_steps_keeps_the_nan_of_opposite_infinities():
    x = rg.ones(20, 20, 20)
    x[0, 0, :2], x[0, 1, 0] = rg.tensor([np.inf, -np.inf]), np.nan
    np.testing.assert_array_equal(x.nansum((0, 2))[:3], [np.nan, 399, 400])


def test_the_gradient_of_a_product_survives_large_partial_products():
    x = rg.tensor([10.0, 0.1] * 64, requires_grad=True)
    x.prod().backward()
    np.testing.assert_allclose(x.grad, [0.1, 10] * 64, 1e-5)


WRITES = {
    "a loop": (lambda x, y: x.floor_(), lambda x, y: np.floor(x)),
    "a chain": (lambda x, y: x.add_(y, alpha=2), lambda x, y: x + 2 * y),
    "itself": (lambda x, y: x.mul_(x), lambda x, y: x * x),
    "its transpose": (lambda x, y: x.add_(x.T), lambda x, y: x + x.T),
    "its first row": (lambda x, y: x.sub_(x[0]), lambda x, y: x - x[0]),
    "a transposed operand": (lambda x, y: x.mul_(y.T), lambda x, y: x * y.T),
    "a wider operand": (lambda x, y: x.add_(y.double()), lambda x, y: x + y),
    "a mask": (lambda x, y: x.masked_fill_(y > 0, 2), lambda x, y: np.where(y > 0, 2, x)),
    "nothing to do": (lambda x, y: x.mul_(1), lambda x, y: x),
    "an activation": (lambda x, y: F.relu6(x, inplace=True), lambda x, y: x.clip(0, 6)),
    "a triangle": (lambda x, y: x.tril_(2), lambda x, y: np.tril(x, 2)),
    "the other triangle": (lambda x, y: x.triu_(-3), lambda x, y: np.triu(x, -3)),
}
PARTS = {"whole": lambda x: x, "transposed": lambda x: x.T, "gaps": lambda x: x[1::2, :-1:2]}


@pytest.mark.parametrize("part", PARTS.values(), ids=PARTS)
@pytest.mark.parametrize("sharing", ["none", "clone", "array"])
@pytest.mark.parametrize(("write", "reference"), WRITES.values(), ids=WRITES)
def test_an_in_place_op_changes_its_own_elements_and_no_copy(write, reference, sharing, part):
    expected, other, array = normals(0), part(normals(1)), normals(0)
    tensor = rg.from_numpy(array) if sharing == "array" else rg.tensor(array)
    copy = tensor.clone() if sharing == "clone" else rg.tensor(array)
    write(part(tensor), rg.tensor(other))
    part(expected)[...] = reference(part(expected), other)
    np.testing.assert_array_equal(array if sharing == "array" else tensor.numpy(), expected)
    np.testing.assert_array_equal(copy.numpy(), normals(0))


@pytest.mark.parametrize(
    ("write", "error"),
    [
        (lambda x: x.floor_divide_(x - 1), "divided by zero"),
        (lambda x: x.mul_(0.5), "cannot hold"),
        (lambda x: x.add_(x.expand(2, -1, -1)), "in-place op gave shape"),
        (lambda x: x[:1].expand(SIDE, -1).add_(1), "expanded"),
    ],
)
def test_a_refused_in_place_op_changes_nothing(write, error):
    ones = rg.ones(SIDE, SIDE, dtype=rg.int64)
    with pytest.raises((TypeError, ValueError), match=error):
        write(ones)
    assert (ones.numpy() == 1).all()


def test_backward_notices_an_overwritten_value():
    weight, x = rg.ones((), requires_grad=True), rg.tensor(normals(0))
    loss = (weight * x).sum()
    x.abs_()
    with pytest.raises(RuntimeError, match="modified by an in-place"):
        loss.backward()


DRAWS = {
    "randn": lambda p: rg.randn(p.shape),
    "normal": lambda p: rg.normal(p, p[0]),
    "uniform_": lambda p: (p * 1).T.uniform_(-1, 2),
    "normal_": lambda p: p.double().normal_(1, 2),
    "bernoulli_": lambda p: (q := p * 1).bernoulli_(q.T),
    "exponential_": lambda p: (p * 1).exponential_(2),
    "random_": lambda p: p.long().random_(-3, 1000),
    "wide random_": lambda p: p.long().random_((1 << 50) + 1),
    "randperm": lambda p: rg.randperm(p.numel()),
    "multinomial": lambda p: p.multinomial(3),
    "with replacement": lambda p: p.multinomial(3, True),
}


@pytest.mark.parametrize("draw", DRAWS.values(), ids=DRAWS)
def test_draws_in_slabs_are_those_of_a_compiled_function(draw):
    probabilities, found = rg.tensor(normals(0)).sigmoid(), []
    for function in (draw, rg.compile(draw)):
        rg.manual_seed(3)
        found.append((function(probabilities).numpy(), rg.get_rng_state().numpy()))
    np.testing.assert_equal(*found)


@pytest.mark.parametrize("count", [0, 1, 2, 7, SIDE * SIDE])
def test_evenly_spaced_numbers_equal_numpy(count):
    np.testing.assert_array_equal(rg.arange(5, 5 - 3 * count, -3), np.arange(5, 5 - 3 * count, -3))
    np.testing.assert_array_equal(rg.arange(0, count / 2, 0.5), np.arange(count) / 2)
    np.testing.assert_allclose(rg.linspace(1, 3, count), np.linspace(1, 3, count), rtol=1e-7)
    np.testing.assert_allclose(rg.logspace(-1, 3, count), np.logspace(-1, 3, count), rtol=1e-7)


@pytest.mark.parametrize("place", [0, SIDE, 17 * SIDE + 5, 18 * SIDE, SIDE * SIDE - 1])
def test_equal_finds_one_difference_anywhere(place):
    x, y = rg.tensor(normals(0)), rg.tensor(normals(0))
    assert x.equal(y)
    y.view(-1)[place] += 1
    assert not x.equal(y)
    assert not x.T.equal(y.T)


def test_a_long_product_and_its_gradient_do_not_drift():
    factors = 1 + normals(0) / 10_000
    x, exact = rg.tensor(factors, requires_grad=True), factors.prod(dtype=np.float64)
    product = x.prod()
    product.backward()
    np.testing.assert_allclose(product.item(), exact, rtol=1e-7)
    np.testing.assert_allclose(x.grad.numpy(), exact / factors, rtol=1e-5)


def test_a_product_of_integer_matrices_is_exact():
    a, b = (np.random.default_rng(0).integers(-99, 99, shape) for shape in ((90, 70), (70, 300)))
    np.testing.assert_array_equal(rg.tensor(a) @ rg.tensor(b), a @ b)


@pytest.mark.parametrize(
    ("mode", "name"), [("reflect", "reflect"), ("replicate", "edge"), ("circular", "wrap")]
)
def test_padding_many_planes_equals_numpy(mode, name):
    images = normals(0, 5, 4, 9, 30)
    expected = np.pad(images, [(0, 0), (0, 0), (3, 0), (1, 2)], name)
    np.testing.assert_array_equal(F.pad(rg.tensor(images), (1, 2, 3, 0), mode), expected)


@pytest.mark.parametrize(("taps", "stride", "dilation"), [(2, 2, 1), (3, 1, 2), (4, 3, 1)])
def test_max_pooling_of_long_sequences_equals_numpy(taps, stride, dilation):
    signals = normals(0)
    signals[::7, ::11] = np.nan
    windows = np.lib.stride_tricks.sliding_window_view(signals, (taps - 1) * dilation + 1, 1)
    found = F.max_pool1d(rg.tensor(signals), taps, stride, dilation=dilation)
    np.testing.assert_array_equal(found, windows[:, ::stride, ::dilation].max(2))


def test_adaptive_max_pooling_of_many_sequences_equals_numpy():
    signals, ends = normals(0, 30, 30, SIDE), np.arange(8) * SIDE / 7
    bins = zip(np.floor(ends[:-1]).astype(int), np.ceil(ends[1:]).astype(int), strict=True)
    expected = np.stack([signals[..., a:b].argmax(2) + a for a, b in bins], 2)
    values, places = F.adaptive_max_pool1d(rg.tensor(signals), 7, return_indices=True)
    np.testing.assert_array_equal(places, expected)
    np.testing.assert_array_equal(values, np.take_along_axis(signals, expected, 2))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64])
def test_a_long_sort_is_stable(dtype):
    keys = (normals(0).ravel() * 1e5).round().astype(dtype)
    np.testing.assert_array_equal(rg.tensor(keys).argsort(), keys.argsort(kind="stable"))


def test_a_long_permutation_has_each_number_once_and_no_trend():
    rg.manual_seed(0)
    order, rising = rg.randperm(SIDE * SIDE).numpy(), np.arange(SIDE * SIDE)
    np.testing.assert_array_equal(np.sort(order), rising)
    assert abs(np.corrcoef(order, rising)[0, 1]) < 5 / SIDE


def test_the_gradients_of_joined_tensors_can_be_written_independently():
    x, y = (rg.zeros(SIDE, SIDE, requires_grad=True) for _ in range(2))
    given = normals(0, 2 * SIDE, SIDE)
    seed = rg.tensor(given)
    rg.cat([x, y]).backward(seed)
    x.grad.mul_(2)
    y.grad[0] = 0
    np.testing.assert_array_equal(seed, given)
    x.grad = y.grad = None
    rg.cat([x, y]).backward(seed)
    seed.neg_()
    rg.compile(lambda: (x + y).sum().backward())()
    np.testing.assert_array_equal(np.concatenate([x.grad, y.grad]), given + 1)
