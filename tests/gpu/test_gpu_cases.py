"""Sizes, numbers and inputs that GPU libraries are known to get wrong."""

import contextlib

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import replaygrad as rg
from replaygrad import nn
from replaygrad.nn import functional as F

# More terms than a loop may run on some drivers, or than one dimension of workgroups.
LONG = 70_000


@pytest.fixture(params=["eager", "compiled"])
def run(request):
    return rg.compile if request.param == "compiled" else lambda function: function


def gpu(data, **options):
    return rg.tensor(data, device="gpu", **options)


def read(tensor):
    assert tensor.device.type == "gpu"
    return tensor.numpy()


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def assert_close(tensor, expected):
    assert_allclose(read(tensor), expected, 0, 2e-5 * np.nanmax(np.abs(expected)))


def with_gradient(function):
    def both(x):
        result = function(x)
        return result, rg.autograd.grad(result.sum(), x)[0]

    return both


def test_more_workgroups_than_one_dimension_holds(run):
    numbers = np.arange(65_536 * 256 + 77, dtype=np.float32) % 1021
    doubled, largest = run(lambda x: (x * 2 + 1, x.amax()))(gpu(numbers))
    assert np.array_equal(read(doubled), numbers * 2 + 1)
    assert largest.item() == 1020


def test_more_rows_than_one_dimension_holds(run):
    rows = normal(LONG, 2, 2)
    products, sums = run(lambda x: (x @ x, x.sum((1, 2))))(gpu(rows))
    assert_close(products, rows @ rows)
    assert_close(sums, rows.sum((1, 2)))


def test_the_mean_of_twenty_million_ones_is_one():
    assert_allclose(read(rg.ones(20_000_000, 1, device="gpu").expand(-1, 2).mean(0)), 1, 1e-6)


OVER_A_LONG_ROW = {
    "sum": lambda x: x.sum(1),
    "variance": lambda x: x.var(1),
    "argmax": lambda x: x.argmax(1),
    "matmul": lambda x: x @ x.T,
    "tiled matmul": lambda x: x.repeat(9, 1) @ x.repeat(9, 1).T,
    "softmax": lambda x: x.softmax(1),
    "cross_entropy": lambda x: F.cross_entropy(x, [LONG - 1, 0]),
    "cumsum": lambda x: x.cumsum(1),
    "scatter_add": lambda x: x.new_zeros(2, 3).scatter_add(1, (x > 1).long(), x),
    "scatter": lambda x: x.scatter(1, np.tile(np.arange(LONG)[::-1], (2, 1)), x),
    "argsort": lambda x: x.argsort(1),
    "conv1d": lambda x: F.conv1d(x[:, None], x[:, None]),
    "max_pool1d": lambda x: F.max_pool1d(x, LONG),
}


@pytest.mark.parametrize("op", OVER_A_LONG_ROW.values(), ids=OVER_A_LONG_ROW)
def test_all_of_70000_terms_count(op, run):
    rows = normal(2, LONG) + 1
    rows[0, -1] = 9
    found, expected = run(op)(gpu(rows)), op(rg.tensor(rows).double()).numpy()
    if found.is_floating_point():
        assert_close(found, expected)
    else:
        assert_array_equal(read(found), expected)


NAN_KEEPERS = {
    "relu": rg.relu,
    "relu in a chain": lambda x: (x * 2 - 1).relu() + 1,
    "relu after linear": lambda x: F.linear(x, normal(5, 4), normal(5)).relu(),
    "relu after a tiled linear": lambda x: F.linear(x.repeat(32, 1), normal(70, 4)).relu(),
    "relu after conv": lambda x: F.conv1d(x[:, None], normal(3, 1, 2), normal(3)).relu(),
    "max": lambda x: x.max(1).values,
    "amin": lambda x: x.amin(1),
    "maximum": lambda x: rg.maximum(x, 0),
    "clamp": lambda x: x.clamp(0, 1),
    "max_pool": lambda x: F.max_pool1d(x, 2),
    "tanh": rg.tanh,
}


@pytest.mark.parametrize("op", NAN_KEEPERS.values(), ids=NAN_KEEPERS)
def test_nan_comes_out_where_it_went_in(op, run):
    rows = np.array([[1, np.nan, -2, 3], [-1, 2, 0.5, -4]], np.float32)
    expected = op(rg.tensor(rows)).numpy()
    assert np.isnan(expected).any()
    assert_close(run(op)(gpu(rows)), expected)


def test_a_fused_op_takes_twenty_inputs(run):
    arrays = normal(20, 33)
    total = run(lambda *xs: sum((i + 1) * x for i, x in enumerate(xs)))(*map(gpu, arrays))
    assert_close(total, np.arange(1.0, 21) @ arrays)


def test_saturating_activations_stay_finite(run):
    large = np.array([44, 100, 1000, 3e38], np.float32)
    assert_array_equal(read(run(rg.tanh)(gpu(np.r_[large, -large]))), [1] * 4 + [-1] * 4)
    for form in ("none", "tanh"):
        gelu = run(with_gradient(lambda x, form=form: F.gelu(x, approximate=form)))
        for found in gelu(gpu([-13.24, -100], requires_grad=True)):
            assert_allclose(read(found), 0, 0, 1e-6)


@pytest.fixture
def oversize():
    """A column and a row, whose product is just past the binding limit."""
    limit = rg.gpu.info().limits.binding_bytes
    if limit > 1 << 28:
        pytest.skip("a tensor past this adapter's binding limit would take too much memory")
    rows = limit // (4 * 4096) + 3
    return np.arange(rows, dtype=np.float32)[:, None] % 7, np.arange(4096, dtype=np.float32) % 13


def test_matmul_splits_a_tensor_past_the_binding_limit(oversize):
    column, row = oversize
    product = gpu(column) @ gpu(row[None])
    assert np.array_equal(read(product), column * row)
    assert_close(product @ gpu(row), column[:, 0] * (row @ row))
    assert_close(gpu(column.T) @ product, (column.T @ column).astype(float) * row)


def test_an_elementwise_op_takes_a_tensor_past_the_binding_limit(oversize, run):
    column, row = oversize
    assert np.array_equal(read(run(lambda x: x * 2 - 1)(gpu(column * row))), column * row * 2 - 1)


PAST_THE_LIMIT = {
    "sum": lambda x: x.sum(1),
    "amax": lambda x: x.amax(),
    "index": lambda x: x[[0, -1]],
    "column": lambda x: x[:, 5].clone(),
    "pool": lambda x: F.max_pool1d(x, 4096),
}


def test_other_ops_past_the_binding_limit_are_right_or_refused(oversize):
    column, row = oversize
    host = rg.from_numpy(column * row)
    there = host.to("gpu")
    for name, op in PAST_THE_LIMIT.items():
        with contextlib.suppress(rg.DeviceError):
            assert_allclose(read(op(there)), op(host).numpy(), 2e-5, err_msg=name)
    assert (there[-1] + 1).tolist() == (host[-1] + 1).tolist()


def test_an_absurd_shape_is_refused_and_the_device_lives():
    for shape in [(10**14,), (2**40, 2**40)]:
        with pytest.raises((MemoryError, ValueError, rg.DeviceError)):
            rg.ones(shape, device="gpu")
    assert rg.ones(3, device="gpu").sum().item() == 3


def test_a_fully_masked_row_of_attention_gives_zeros(run):
    sees = np.array([[True, False], [False, False]])
    attend = run(with_gradient(lambda x: F.scaled_dot_product_attention(x, x, x, sees)))
    output, gradient = attend(gpu(normal(2, 4), requires_grad=True))
    assert_array_equal(read(output)[1], 0)
    assert np.isfinite(read(gradient)).all()


@pytest.mark.parametrize(
    ("window", "gradient"), [([1, 2, 2, 2], [0, 1, 0, 0]), ([-np.inf] * 4, [1, 0, 0, 0])]
)
def test_the_first_largest_of_a_pooled_window_gets_the_gradient(window, gradient, run):
    pool = run(with_gradient(lambda x: F.max_pool2d(x.view(1, 2, 2), 2)))
    value, found = pool(gpu(window, dtype=rg.float32, requires_grad=True))
    assert (value.item(), found.tolist()) == (max(window), gradient)


@pytest.mark.parametrize(
    ("size", "kernel", "stride"), [((32, 32), (5, 5), 2), ((12, 17), (3, 4), (2, 3))]
)
def test_pixels_that_a_stride_leaves_over_get_no_gradient(size, kernel, stride, run):
    image = normal(1, 2, *size)
    convolve = with_gradient(lambda x: F.conv2d(x, normal(3, 2, *kernel), stride=stride))
    _, found = run(convolve)(gpu(image, requires_grad=True))
    assert_close(found, convolve(rg.tensor(image, requires_grad=True))[1].numpy())
    assert not found[..., -1].any()
    assert not found[..., -1, :].any()


def test_a_second_derivative_is_exact(run):
    curvature = run(
        with_gradient(lambda x: rg.autograd.grad((x**4).sum(), x, create_graph=True)[0])
    )
    assert curvature(gpu([0.5, 1.5, 2.5], requires_grad=True))[1].tolist() == [3, 27, 75]


def test_the_gradient_of_a_norm_at_zero_is_zero(run):
    assert run(with_gradient(rg.norm))(gpu([0.0, 0.0], requires_grad=True))[1].tolist() == [0, 0]


@pytest.mark.parametrize(("log", "base", "most"), [(rg.log2, 2.0, 126), (rg.log10, 10.0, 37)])
def test_a_power_of_the_base_has_a_whole_logarithm(log, base, most, run):
    exponents = np.arange(-most, most + 1)
    powers = np.r_[base**exponents, 0, -1, np.inf].astype(np.float32)
    assert_array_equal(read(run(log)(gpu(powers))), np.r_[exponents, -np.inf, np.nan, np.inf])


def test_kept_results_are_not_overwritten():
    total = rg.compile(rg.sum)
    kept = [total(gpu([n, n])) for n in (1.0, 2.0, 3.0)]
    assert [result.item() for result in kept] == [2, 4, 6]
    doubled = rg.compile(lambda x: x * 2)
    kept = [doubled(gpu([n, n])) for n in (1.0, 2.0, 3.0)]
    assert [read(result)[0] for result in kept] == [2, 4, 6]


def test_a_plan_traced_on_one_tensor_twice_tells_two_apart():
    difference = rg.compile(lambda a, b: a * 2 - b)
    x, y = gpu([1.0, 2.0]), gpu([5.0, 5.0])
    assert difference(x, x).tolist() == [1, 2]
    assert difference(x, b=y).tolist() == difference(x, y).tolist() == [-3, -1]


def test_captured_values_that_change_count():
    offsets, settings = np.zeros(2), {"scale": 1.0}
    shifted = rg.compile(lambda x: x * settings["scale"] + offsets)
    for step in range(4):
        offsets[:], settings["scale"] = step, step + 0.5
        assert shifted(gpu([2.0, 2.0])).tolist() == [3 * step + 1] * 2


def test_dropout_differs_then_repeats_then_vanishes(run):
    layer, x = nn.Dropout(), rg.ones(200, device="gpu")
    dropped = run(layer)
    rg.manual_seed(0)
    first, second = dropped(x), dropped(x)
    rg.manual_seed(0)
    assert not rg.equal(first, second)
    assert rg.equal(dropped(x), first)
    layer.eval()
    assert rg.equal(dropped(x), x)


@pytest.mark.parametrize("momentum", [0.1, None])
def test_batch_norm_moves_its_statistics_once_a_call(momentum, run):
    here, there = (nn.BatchNorm1d(3, momentum=momentum, device=on) for on in ("cpu", "gpu"))
    normalised = run(there)
    for batch in normal(11, 5, 3):
        assert_close(normalised(batch), here(batch).numpy())
    with pytest.raises(ValueError, match="more than one value"):
        normalised(normal(1, 3))
    assert there.num_batches_tracked.item() == 11
    assert_close(there.running_var, here.running_var.numpy())


def test_branching_on_a_value_cannot_be_compiled():
    with pytest.raises(rg.TraceError, match="test_gpu_cases"):
        rg.compile(lambda x: x if x.sum().item() else -x)(gpu([1.0]))


def test_a_bad_label_is_refused_and_the_next_call_works(run):
    loss, logits = run(F.cross_entropy), rg.zeros(2, 4, device="gpu")
    with pytest.raises(IndexError, match="4"):
        loss(logits, np.array([0, 4]))
    assert loss(logits, np.array([0, 3])).item() == pytest.approx(np.log(4))


def test_labels_of_any_form_give_one_loss(run):
    logits, labels = normal(3, 4), np.array([1, 3, 0])
    expected = F.cross_entropy(logits, labels).item()
    for form in (labels.astype("i4"), labels.astype("u1"), labels.tolist(), np.eye(4)[labels]):
        assert run(F.cross_entropy)(gpu(logits), form).item() == pytest.approx(expected, 2e-5)


def test_an_array_of_any_layout_counts_as_its_copy(run):
    grid, x = normal(4, 4), rg.zeros(4, 4, device="gpu")
    unaligned = np.frombuffer(b"\0" + grid.tobytes(), np.float32, offset=1).reshape(4, 4)
    broadcast = np.broadcast_to(grid[:, 1], (4, 4))
    for array in (grid[::-1], np.asfortranarray(grid), broadcast, unaligned, grid.astype(">f4")):
        assert_array_equal(read(run(rg.add)(x, array)), array)


def test_losses_refuse_unequal_shapes_and_empty_batches(run):
    with pytest.raises(ValueError, match=r"\(100, 1\).*\(100,\)"):
        run(F.mse_loss)(rg.zeros(100, 1, device="gpu"), np.zeros(100))
    with pytest.raises(ValueError, match="no rows"):
        run(F.mse_loss)(rg.zeros(0, 1, device="gpu"), np.zeros((0, 1)))
