"""Arrays of any kind are read as their contiguous copy would be, or refused."""

from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest

import replaygrad as rg
from replaygrad import nn
from replaygrad.nn import functional as F

BASE = np.arange(24, dtype="float32").reshape(4, 6)
LABELS = [2, 0, 1, 2]


class ArrayLike:
    def __init__(self, array):
        self.array = array

    def __array__(self, dtype=None, copy=None):
        return self.array


def unaligned():
    return np.frombuffer(bytearray(b"\0" + BASE.tobytes()), "float32", offset=1).reshape(4, 6)


LAYOUTS = {
    "column": BASE[:, 1],
    "reversed": BASE[::-1],
    "fortran": np.asfortranarray(BASE),
    "broadcast": np.broadcast_to(BASE[0], (3, 6)),
    "unaligned": unaligned(),
    "read-only": np.frombuffer(BASE.tobytes(), "float32"),
    "big-endian": BASE.astype(">f4"),
    "field": np.array([(1, 2.5), (3, 4.5)], [("a", "i1"), ("b", "f4")])["b"],
    "0-d": np.array(2.5, ">f8"),
    "empty": BASE[:0, ::2],
    "objects": np.array([[0.5, True], [1.5, False]], object).T,
}
READERS = {
    "tensor": rg.tensor,
    "as_tensor": rg.as_tensor,
    "from_numpy": rg.from_numpy,
    "from_dlpack": rg.from_dlpack,
    "op": lambda x: rg.add(x, 0),
    "compiled": lambda x: rg.compile(lambda t: t + 0)(x),
}


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_reads_as_its_copy(layout, reader):
    tensor = READERS[reader](LAYOUTS[layout])
    assert (tensor.shape, tensor.tolist()) == (LAYOUTS[layout].shape, LAYOUTS[layout].tolist())


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("mode", ["r", "r+"])
def test_memory_mapped_array_is_read(tmp_path, mode, reader):
    np.save(tmp_path / "a.npy", BASE)
    assert READERS[reader](np.load(tmp_path / "a.npy", mmap_mode=mode)).tolist() == BASE.tolist()


@pytest.mark.parametrize(
    ("data", "dtype"),
    [
        (1.5, rg.float32),
        ([[1, 2.5]], rg.float32),
        ([], rg.float32),
        ((1, 2), rg.int64),
        (range(3), rg.int64),
        ([True], rg.bool),
        (np.float16(1), rg.float32),
        (np.float32(1), rg.float32),
        (np.float64(1), rg.float64),
        (np.ones(2), rg.float64),
        (np.ones(2, "float16"), rg.float32),
        (np.ones(2, "int8"), rg.int64),
        (np.ones(2, "uint64"), rg.int64),
        (ArrayLike(np.ones(2)), rg.float64),
        (np.array([1, True], object), rg.int64),
        (np.array([np.True_, False], object), rg.bool),
        (np.array([1, np.float32(2)], object), rg.float64),
    ],
)
@pytest.mark.parametrize("convert", [rg.tensor, rg.as_tensor, rg.clone, rg.zeros_like])
def test_dtype_follows_the_data(convert, data, dtype):
    assert convert(data).dtype is dtype


@pytest.mark.parametrize(
    "name", [rg.double, "float64", "double", np.float64, np.dtype("f8"), float]
)
def test_dtype_has_many_names_and_python_floats_keep_their_precision(name):
    assert rg.tensor([1 / 3], dtype=name).item() == 1 / 3
    assert rg.full((1,), 1 / 3, dtype=name).item() == 1 / 3
    assert (rg.ones(1).to(name) * [1 / 3]).item() == 1 / 3


@pytest.mark.parametrize(
    "target",
    [
        np.array(LABELS, "int32"),
        np.array(LABELS, "uint8"),
        LABELS,
        ArrayLike(np.array(LABELS)),
        pd.Series(LABELS, index=[7, 3, 1, 0]),
        pd.Series(LABELS, dtype="category"),
        np.eye(3)[LABELS],
        np.eye(3, dtype="uint8")[LABELS],
        np.eye(3, dtype=bool)[LABELS],
    ],
)
@pytest.mark.parametrize("wrap", [lambda f: f, rg.compile], ids=["eager", "compiled"])
def test_every_form_of_labels_gives_the_same_loss(wrap, target):
    logits = rg.randn(4, 3)
    z = logits.numpy().astype("float64")
    expected = np.mean(np.log(np.exp(z).sum(1)) - z[range(4), LABELS])
    loss = wrap(F.cross_entropy)(logits, target)
    assert loss.dtype is rg.float32
    assert loss.item() == pytest.approx(expected, rel=1e-6)


def test_objects_that_are_numbers_convert_without_loss():
    cells = np.array([Decimal("1.5"), Fraction(1, 4), np.True_, pd.NA], object)
    np.testing.assert_array_equal(rg.tensor(cells).numpy(), [1.5, 0.25, 1, np.nan])
    assert rg.tensor(np.array([2**62 + 1, True], object)).tolist() == [2**62 + 1, 1]


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        ("7", r"str '7' at \[1, 0\]"),
        (None, r"None at \[1, 0\]; write NaN"),
        (1j, "complex"),
        (np.timedelta64(1, "D"), "timedelta64"),
        (pd.NaT, "NaT"),
        (np.ones(2), "numpy.stack"),
        (2**70, "does not fit int64"),
    ],
    ids=repr,
)
@pytest.mark.parametrize("reader", READERS)
def test_an_object_that_is_no_number_is_named(reader, cell, cause):
    cells = np.ones((2, 2), object)
    cells[1, 0] = cell
    with pytest.raises(TypeError, match=cause):
        READERS[reader](cells)


def test_a_change_of_a_captured_array_of_objects_counts():
    cells = np.array([0.5, True], object)
    scaled = rg.compile(lambda x: x * cells)
    for step in range(9):
        cells[0] += 1
        cells[0] += 1
        assert scaled(rg.ones(2)).tolist() == [2.5 + 2 * step, 1]


def test_images_are_channels_first_even_if_the_width_could_be_the_channels():
    images = np.random.default_rng(0).random((2, 3, 5, 3))
    layer = nn.Conv2d(3, 4, 1, bias=False).double()
    expected = np.einsum("nchw,oc->nohw", images, layer.weight.numpy()[:, :, 0, 0])
    np.testing.assert_allclose(layer(images).numpy(), expected, atol=1e-14)
    with pytest.raises(ValueError, match="channels"):
        layer(images.transpose(0, 2, 3, 1))


def test_float64_arrays_work_with_a_float32_model():
    model = nn.Sequential(nn.Conv2d(1, 2, 3), nn.Flatten(), nn.Linear(2, 1))
    x, y = np.ones((5, 1, 3, 3)), np.ones((5, 1))
    loss = F.mse_loss(model(x), y)
    assert loss.dtype is rg.float32
    assert loss.item() == F.mse_loss(model(x.astype("float32")), y.astype("float32")).item()


def test_from_numpy_shares_memory_and_tensor_does_not():
    array = np.zeros(3)
    shared, copied = rg.from_numpy(array), rg.tensor(array)
    before = shared + 0
    array[0] = 1
    shared[1] = 2
    shared += 1
    assert array.tolist() == shared.tolist() == [2, 3, 1]
    assert copied.tolist() == before.tolist() == [0, 0, 0]


def test_overlapping_shared_arrays_copy_as_if_at_once():
    array = np.arange(100.0)
    rg.from_numpy(array[1:]).copy_(rg.from_numpy(array[:-1]))
    assert array.tolist() == [0, *range(99)]


def test_numpy_result_is_a_snapshot():
    tensor = rg.ones(2)
    array = tensor.numpy()
    tensor.zero_()
    assert array.tolist() == [1, 1]


@pytest.mark.parametrize("left", [np.full(2, 3.0), np.float32(3), np.float64(3), [3, 3]], ids=repr)
def test_array_times_tensor_tracks_the_gradient(left):
    x = rg.ones(2, requires_grad=True)
    (left * x).sum().backward()
    assert x.grad.tolist() == [3, 3]


def test_numpy_refuses_to_cut_a_gradient_silently():
    x = rg.zeros(2, requires_grad=True)
    with pytest.raises(RuntimeError, match="detach"):
        np.exp(x)
    assert np.exp(x.detach()).tolist() == np.exp(x.numpy()).tolist() == [1, 1]


def test_tensor_class_takes_data_or_sizes():
    assert rg.Tensor([1, 2]).dtype is rg.float32
    assert rg.Tensor(2, 3).shape == rg.Tensor(np.int64(2), np.int64(3)).shape == (2, 3)
    assert rg.Tensor().shape == (0,)


def test_a_row_that_a_tensor_selects_is_an_ordinary_result_of_a_compiled_function():
    @rg.compile
    def best(x):
        return x[x[:, 0].argmax()], "row"

    for x in rg.tensor([[1.0, 2], [3, 4]]), rg.tensor([[3.0, 4], [1, 2]]):
        row, _ = best(x)
        assert row.detach().view(2, 1).tolist() == [[3], [4]] and vars(row) == {}


def test_integer_tensor_indexes_as_its_number():
    x = rg.tensor([3, 9, 4])
    x[x.argmin()] = 0
    assert (x[x.argmax()].item(), x.tolist()) == (9, [0, 9, 4])


@pytest.mark.parametrize("index", [np.int32(1), np.array(1)], ids=repr)
def test_numpy_integer_indexes_as_its_number(index):
    x = rg.zeros(2)
    x[index] = 5
    assert (x[index].item(), x.tolist()) == (5, [0, 5])


def test_tensor_and_its_shape_behave_as_containers():
    x = rg.ones(2, 3, 4)
    assert (len(x), 1 in x, 2 in x, (x.shape[1:] + x.shape[:1]).numel()) == (2, True, False, 24)


def test_one_element_converts_to_python_numbers():
    x = rg.tensor(2.5)
    assert (float(x), int(x), bool(x), f"{x:.2f}") == (2.5, 2, True, "2.50")


@pytest.mark.parametrize(
    ("tensor", "text"),
    [
        (rg.tensor([1, 2]), "tensor([1, 2])"),
        (rg.tensor([0.5], requires_grad=True), "tensor([0.5], requires_grad=True)"),
        (rg.tensor(0.5, dtype="float64"), "tensor(0.5, dtype=replaygrad.float64)"),
        (rg.zeros(0, 3), "tensor([], size=(0, 3))"),
    ],
)
def test_repr_shows_what_the_elements_do_not(tensor, text):
    assert repr(tensor) == text


def test_dlpack_shares_an_array_and_gives_a_snapshot():
    array = BASE.copy()
    tensor = rg.from_dlpack(array)
    exported = np.from_dlpack(tensor.T)
    array[0, 0] = 7
    assert tensor[0, 0].item() == 7
    assert exported.tolist() == BASE.T.tolist()


def test_list_of_tensors_converts_without_their_history():
    losses = [rg.tensor(1.0, requires_grad=True) * 2, rg.tensor(3.0)]
    for convert in (rg.tensor, rg.compile(rg.tensor)):
        joined = convert(losses)
        assert (joined.tolist(), joined.requires_grad) == ([2, 3], False)
    assert rg.tensor([losses[0].double(), 1 / 3]).tolist() == [2, 1 / 3]


def test_ops_take_lists_and_arrays():
    assert rg.cat([[1, 2], np.array([3], "int8")]).tolist() == [1, 2, 3]
    assert rg.einsum("i,i", [1, 2], np.ones(2, int)).item() == 3
    assert rg.max([[1, 5]], axis=1).indices.tolist() == [1]


def test_from_numpy_shares_a_transposed_array_and_refuses_writes_to_one_with_gaps():
    array = np.zeros((2, 3, 4))
    rg.from_numpy(array.transpose(1, 2, 0))[2, 1, 0] = 5
    assert np.argwhere(array).tolist() == [[0, 2, 1]]
    column = rg.from_numpy(array[0, :, 1])
    assert column.tolist() == [0, 0, 5]
    with pytest.raises(ValueError, match="ascontiguousarray"):
        column.add_(1)


def test_a_write_into_the_array_of_a_grad_is_refused():
    used, unused = (rg.ones(2, requires_grad=True) for _ in range(2))
    (used * unused).sum().backward(inputs=[used])
    assert unused.grad is None
    with pytest.raises(ValueError, match="read-only"):
        used.grad.numpy()[0] = 5
