"""Every row of the op table gives PyTorch's value, first derivative and second derivative."""

import pytest
import torch

import replaygrad as rg
from op_table import ROWS
from op_table.check import assert_same, run_compiled, run_eagerly


@pytest.mark.filterwarnings(r"ignore:Using backward\(\) with create_graph=True")
@pytest.mark.filterwarnings("ignore:Using padding='same' with even kernel")
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ROWS)
def test_row_equals_pytorch(name, dtype):
    row = ROWS[name]
    arrays = row.arrays(dtype)
    expected = run_eagerly(torch, row, arrays)
    assert_same(run_eagerly(rg, row, arrays), expected)
    assert_same(run_compiled(row, arrays), expected)
