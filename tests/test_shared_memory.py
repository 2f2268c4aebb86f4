"""Memory that is shared stays shared, or the call raises."""

import copy

import numpy as np
import pytest

import replaygrad as rg
from replaygrad import nn

modes = pytest.mark.parametrize("wrap", [lambda f: f, rg.compile], ids=["eager", "compiled"])


def write_then_read(first, second):
    first.mul_(5)
    return second * 1


def call(function, tensors, passed):
    """Compiles with the first `passed` tensors as arguments, and the others captured."""
    return rg.compile(lambda *given: function(*given, *tensors[passed:]))(*tensors[:passed])


@pytest.mark.parametrize("passed", [0, 1, 2])
@pytest.mark.parametrize("part", [slice(0, 2), slice(1, 3)], ids=["same", "overlapping"])
@pytest.mark.parametrize("convert", [rg.from_numpy, rg.from_dlpack, lambda array: array])
def test_a_read_after_a_write_of_one_array_is_refused(convert, part, passed):
    array = np.ones(4)
    with pytest.raises(rg.TraceError, match="same NumPy memory"):
        call(write_then_read, [rg.from_numpy(array[:2]), convert(array[part])], passed)
    assert array.tolist() == [1] * 4


@pytest.mark.parametrize("passed", [0, 1, 2])
def test_parts_that_do_not_overlap_and_a_read_before_the_write_are_as_in_eager_mode(passed):
    array = np.ones(4)
    left, right, middle = (rg.from_numpy(array[at : at + 2]) for at in (0, 2, 1))
    assert call(write_then_read, [left, right], passed).tolist() == [1, 1]
    assert call(lambda a, b: (b * 1, a.mul_(2))[0], [left, middle], passed).tolist() == [5, 1]
    assert array.tolist() == [10, 10, 1, 1]


def test_a_plan_for_separate_arrays_is_not_replayed_on_one():
    compiled, array = rg.compile(write_then_read), np.ones(2)
    compiled(rg.from_numpy(np.ones(2)), rg.from_numpy(np.ones(2)))
    with pytest.raises(rg.TraceError, match="same NumPy memory"):
        compiled(rg.from_numpy(array), rg.from_numpy(array))
    assert array.tolist() == [1, 1]


def test_numpy_may_not_read_what_a_compiled_function_writes():
    array = np.ones(4)
    tensor, backwards = rg.from_numpy(array[:2]), array[::-1]
    with pytest.raises(rg.TraceError, match="captured NumPy array"):
        rg.compile(lambda: tensor.mul_(5) + float(backwards.sum()))()
    assert array.tolist() == [1] * 4


@pytest.mark.parametrize("seed", range(100))
def test_any_slice_of_an_array_sees_later_writes(seed):
    rng = np.random.default_rng(seed)
    shape = rng.integers(1, 7, rng.integers(1, 5))
    whole = np.arange(float(shape.prod())).reshape(shape, order="CF"[seed % 2])
    spans = [slice(rng.integers(n), None, rng.integers(1, 4)) for n in shape]
    part = whole[tuple(spans)][..., : rng.integers(1, 7)].transpose(rng.permutation(len(shape)))
    tensor = rg.from_numpy(part)
    doubled = rg.compile(lambda x: x * 2 + tensor.reshape(-1).sum())
    for _ in range(2):
        rg.from_numpy(whole).mul_(3)
        np.testing.assert_array_equal(tensor, part)
        np.testing.assert_array_equal(doubled(tensor), part * 2 + part.sum())


def test_the_tensor_of_an_array_with_gaps_is_copied_where_pytorch_copies_it():
    array = np.zeros((2, 3))
    tensor = rg.from_numpy(array[:, :2])
    copies, view = [tensor.contiguous(), tensor.flatten()], tensor.view(4)
    array += 1
    assert [it.add_(2).sum().item() for it in copies] == [8, 8] and view.sum() == 4
    assert rg.compile(lambda x: x.view(4) + tensor.view(4))(tensor).tolist() == [2] * 4


@pytest.mark.parametrize("part", [np.transpose, lambda array: array[:, 0], np.flipud])
def test_an_array_argument_that_is_converted_counts_as_the_memory_that_it_came_from(part):
    array = np.zeros((2, 2))
    compiled = rg.compile(write_then_read)
    compiled(rg.from_numpy(array), part(np.ones((2, 2))))
    with pytest.raises(rg.TraceError, match="same NumPy memory"):
        compiled(rg.from_numpy(array), part(array))


@modes
def test_a_captured_tensor_is_known_to_share_memory_with_its_views(wrap):
    matrix, vector = rg.zeros(2, 2), rg.zeros(3)

    def copies():
        whole, part = copy.deepcopy([vector, vector[:2]])
        whole.add_(1)
        return part

    def gradient(x):
        rg.einsum("ii->i", matrix).add_(x * 2)
        return rg.autograd.grad(matrix.sum() + x.sum(), x)[0]

    assert wrap(copies)().tolist() == [1, 1]
    assert wrap(gradient)(rg.ones(2, requires_grad=True)).tolist() == [3, 3]


@pytest.mark.parametrize("seed", range(60))
def test_any_op_reads_windows_that_overlap_in_memory(seed):
    rng = np.random.default_rng(seed)
    array = rng.normal(size=rng.integers(6, 60, 3)).transpose(rng.permutation(3))
    dim, size, step = int(rng.integers(3)), int(rng.integers(2, 6)), int(rng.integers(1, 4))
    expected = np.lib.stride_tricks.sliding_window_view(array, size, dim)
    expected = rg.tensor(expected[(slice(None),) * dim + (slice(None, None, step),)].copy())
    source, at = rg.from_numpy(array).clone(), rg.tensor([1, 0])
    windows = source.unfold(dim, size, step)

    def uses(x):
        moved = x * 1, x[at], x[at, :, at], x.reshape(-1), x.flip(1), rg.cat([x, x], 2)
        reduced = x.sum(dim), x.amax(-1), x.var(dim), x.softmax(-1), x.cumsum(0), x.sort()[0]
        return *moved, *reduced, x @ x.mT, x.mT @ x, nn.functional.max_pool2d(x, 1, 2), x

    runs = [
        uses(windows),
        uses(copy.deepcopy([windows, windows[0]])[0]),
        rg.compile(uses)(windows),
        rg.compile(lambda: uses(windows))(),
        rg.compile(lambda x: uses(x.unfold(dim, size, step)))(source),
    ]
    for found in runs:
        for tensor, reference in zip(found, uses(expected), strict=True):
            np.testing.assert_allclose(tensor, reference, 1e-11, 1e-12)


@modes
def test_a_contiguous_copy_of_windows_is_an_ordinary_tensor(wrap):
    def copies(x):
        windows = x.unfold(0, 2, 1)
        first, second = windows.contiguous(), windows.reshape(-1)
        x += 10
        return first.add_(1), second

    assert [it.tolist() for it in wrap(copies)(rg.arange(3.0))] == [[[1, 2], [2, 3]], [0, 1, 1, 2]]


def test_windows_take_the_memory_of_their_source():
    series = rg.arange(2.0**20)
    # As a copy they would take a terabyte.
    windows, at = series.unfold(0, 2**19, 1), rg.tensor([3, 2**19])
    inside = rg.compile(lambda at: series.unfold(0, 2**19, 1)[at, -1])
    for found in windows[at, -1], rg.compile(lambda at: windows[at][:, -1])(at), inside(at):
        assert found.tolist() == [2**19 + 2, 2**20 - 1]


def test_a_plan_does_not_read_captured_windows_that_have_gone_stale():
    series = rg.zeros(5)
    windows = series.unfold(0, 3, 1)
    total = rg.compile(lambda: windows.sum())
    assert total() == 0
    series += 1
    with pytest.raises(rg.TraceError, match="source has changed"):
        total()


def test_a_parameter_that_is_made_of_an_array_with_gaps_is_trained_as_a_copy():
    array = np.ones((2, 3), "float32")
    layer = nn.Linear(2, 2)
    layer.weight = nn.Parameter(rg.from_numpy(array[:, :2]))
    layer.bias.data = rg.from_numpy(array[:, 2])
    rg.TrainStep(layer, nn.L1Loss(), rg.optim.SGD(layer.parameters(), 1))(rg.ones(2), rg.zeros(2))
    assert (layer.weight == 0.5).all() and (layer.bias == 0.5).all() and (array == 1).all()


@pytest.mark.parametrize("passed", [0, 1, 2])
def test_writes_into_separate_parts_of_one_array_all_arrive_or_are_refused(passed):
    array = np.ones(4)
    parts = [rg.from_numpy(array)[:2], rg.from_numpy(array)[2:]]
    try:
        call(lambda left, right: (left.mul_(2), right.mul_(3)), parts, passed)
    except rg.TraceError:
        assert array.tolist() == [1] * 4
    else:
        assert array.tolist() == [2, 2, 3, 3]


def test_a_shallow_copy_shares_the_elements():
    parameter = nn.Parameter(rg.ones(2))
    twin = copy.copy(parameter)
    nn.init.zeros_(parameter)
    twin.sum().backward()
    assert (type(twin), twin.tolist(), parameter.grad) == (nn.Parameter, [0, 0], None)


def test_an_eager_write_from_an_overlapping_part_reads_it_first():
    array = np.arange(5.0)
    rg.from_numpy(array[1:]).add_(rg.from_numpy(array[:-1]))
    assert array.tolist() == [0, 1, 3, 5, 7]


@modes
def test_a_gradient_that_two_tensors_share_is_one_tensor(wrap):
    p, q = rg.ones(2, requires_grad=True), rg.ones(1, requires_grad=True)

    def share():
        p.grad = None
        p.sum().backward()
        q.grad = p.grad[1:]

    share = wrap(share)
    for _ in range(2):
        share()
        p.grad.mul_(5)
        assert q.grad.tolist() == [5]


def test_deepcopy_keeps_views_with_their_base_and_apart_from_the_original():
    base = rg.arange(6.0).reshape(2, 3)
    column, whole, row = copy.deepcopy([base.T[1], base, base[1].detach()])
    whole += 10
    assert (column.tolist(), row.tolist()) == ([11, 14], [13, 14, 15])
    assert base.tolist() == [[0, 1, 2], [3, 4, 5]]


def test_deepcopy_keeps_weights_that_are_tied_through_a_transpose():
    model = nn.Sequential(nn.Linear(2, 3), nn.Linear(3, 2))
    model[1].weight = nn.Parameter(model[0].weight.T)
    twin = copy.deepcopy(model)
    nn.init.constant_(twin[0].weight, 4)
    assert twin[1].weight.tolist() == [[4] * 3] * 2 and model[1].weight.max() < 1


def test_deepcopy_keeps_the_gradient_of_a_tensor_and_not_that_of_a_parameter():
    tensors = [rg.ones(1, requires_grad=True), nn.Parameter(rg.ones(1))]
    sum(tensors).backward()
    plain, parameter = copy.deepcopy(tensors)
    assert plain.grad.tolist() == [1] and parameter.grad is None


@modes
@pytest.mark.parametrize("offset", [-4, -1, 0, 1])
def test_the_diagonal_of_any_view_is_a_view(wrap, offset):
    array = np.arange(60.0).reshape(3, 4, 5)
    tensor = rg.tensor(array)
    diagonal = tensor.permute(2, 0, 1)[1:, :, ::2].diagonal(offset, 0, 1)
    wrap(lambda: diagonal.mul_(-1))()
    tensor += 1
    places = np.arange(60).reshape(3, 4, 5).transpose(2, 0, 1)[1:, :, ::2].diagonal(offset, 0, 1)
    array.flat[places] *= -1
    np.testing.assert_array_equal(tensor, array + 1)
    np.testing.assert_array_equal(diagonal, array.flat[places] + 1)


@modes
def test_windows_that_just_touch_are_a_view_and_others_cannot_go_stale(wrap):
    def after_write(x, step):
        windows = x.unfold(0, 2, step)
        x += 1
        return windows * 1

    assert wrap(after_write)(rg.zeros(5), 2).tolist() == [[1, 1], [1, 1]]
    with pytest.raises((ValueError, rg.TraceError), match="source has changed"):
        wrap(after_write)(rg.zeros(5), 1)


WRITES = {
    "rows": lambda x, at: x.__setitem__(at, -1),
    "own rows": lambda x, at: x.__setitem__(at, x[:2]),
    "two indices": lambda x, at: x.__setitem__((at, at - 1), x[at, at] * 2),
    "through a transpose": lambda x, at: x.T.__setitem__((slice(1, None), at), -1),
}


@modes
@pytest.mark.parametrize("name", WRITES)
def test_an_indexed_write_reaches_views_and_the_array_but_no_earlier_result(wrap, name):
    shared, expected = np.arange(16.0).reshape(4, 4), np.arange(16.0).reshape(4, 4)
    tensor, at = rg.from_numpy(shared), np.array([1, 3])
    view, earlier = tensor[1:].T, tensor.clone()
    wrap(lambda at: WRITES[name](tensor, at))(rg.tensor(at))
    np.testing.assert_array_equal(earlier, expected)
    if name == "own rows":
        expected[at] = expected[:2].copy()
    else:
        WRITES[name](expected, at)
    np.testing.assert_array_equal(shared, expected)
    np.testing.assert_array_equal(view, expected[1:].T)


@modes
def test_an_indexed_write_with_a_bad_index_changes_nothing(wrap):
    tensor = rg.zeros(3)
    with pytest.raises(IndexError):
        wrap(lambda at: tensor.__setitem__(at, 1))(rg.tensor([0, 3]))
    assert tensor.tolist() == [0, 0, 0]
