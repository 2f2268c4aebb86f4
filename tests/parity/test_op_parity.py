"""Every row of the op table gives PyTorch's value, first derivative and second derivative."""

import pytest
import torch

import replaygrad as rg
from op_table import ROWS
from op_table.check import assert_same, leaves, run_compiled, run_eagerly


@pytest.mark.filterwarnings(r"ignore:Using backward\(\) with create_graph=True")
@pytest.mark.filterwarnings("ignore:Using padding='same' with even kernel")
@pytest.mark.filterwarnings("ignore:index_reduce.. is in beta")
@pytest.mark.filterwarnings("ignore:This overload of|Using a non-tuple sequence")
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ROWS)
def test_row_equals_pytorch(name, dtype):
    row = ROWS[name]
    arrays = row.arrays(dtype)
    expected = run_eagerly(torch, row, arrays)
    assert_same(run_eagerly(rg, row, arrays), expected)
    assert_same(run_compiled(row, arrays), expected)


# These raise where the difference from a view would show.
GUARDED_COPIES = {"arranging.unfold", "arranging.unfold-gaps", "older.as_strided-overlapping"}


def sharing(lib, row, storage):
    """Which inputs the result is, which it shares memory with, and whether it is a view."""
    tensors = leaves(lib, row.arrays("float64"))
    result = row.function(lib, *tensors)
    same = [result is tensor for tensor in tensors]
    shared = [storage(result) == storage(tensor) for tensor in tensors if result.numel()]
    return same, shared, result._is_view()


@pytest.mark.filterwarnings("ignore:Using padding='same' with even kernel")
@pytest.mark.filterwarnings("ignore:index_reduce.. is in beta")
@pytest.mark.filterwarnings("ignore:This overload of|Using a non-tuple sequence")
@pytest.mark.parametrize("name", [name for name in ROWS if name not in GUARDED_COPIES])
def test_row_shares_what_pytorch_does(name):
    *expected, may_be_view = sharing(torch, ROWS[name], lambda it: it.untyped_storage().data_ptr())
    *found, is_view = sharing(rg, ROWS[name], lambda it: it._storage_id)
    assert found == expected
    # A write into a view goes on its base's history, where a gradient of the view would miss it.
    assert may_be_view or not is_view
