"""Every row of the op table agrees with finite differences, and compiled with eager."""

import numpy as np
import pytest

import replaygrad as rg
from op_table import ROWS
from op_table.check import assert_same, leaves, objective, run_compiled, run_eagerly, weighted_sum

STEP = 1e-6


def is_differentiable(row):
    return row.smooth and row.function(rg, *leaves(rg, row.arrays("float64"))).requires_grad


def objectives(row, arrays):
    """The two numbers whose gradients are the row's first and second derivatives."""
    results = run_eagerly(rg, row, arrays)
    firsts = [rg.tensor(array) for name, array in results.items() if name.startswith("first")]
    slope = sum(weighted_sum(rg, first) for first in firsts)
    return np.array([objective(rg, rg.tensor(results["value"])).item(), slope.item()])


@pytest.mark.parametrize("name", [name for name, row in ROWS.items() if is_differentiable(row)])
def test_derivatives_equal_finite_differences(name):
    row, rng = ROWS[name], np.random.default_rng(2)
    arrays = row.arrays("float64")
    results = run_eagerly(rg, row, arrays)
    for i in (i for i, array in enumerate(arrays) if array.dtype.kind == "f"):
        direction = rng.standard_normal(arrays[i].shape)
        ahead, behind = (
            objectives(row, [*arrays[:i], np.asarray(arrays[i] + h * direction), *arrays[i + 1 :]])
            for h in (STEP, -STEP)
        )
        found = [np.sum(results.get(f"{k} {i}", 0) * direction) for k in ("first", "second")]
        np.testing.assert_allclose(found, (ahead - behind) / (2 * STEP), rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ROWS)
def test_compiled_equals_eager(name, dtype):
    row = ROWS[name]
    arrays = row.arrays(dtype)
    assert_same(run_compiled(row, arrays), run_eagerly(rg, row, arrays))
