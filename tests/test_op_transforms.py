"""Every row of the op table gives under `vmap` what a loop gives, and forward mode agrees with
reverse."""

import numpy as np
import pytest

import replaygrad as rg
from op_table import ROWS
from op_table.check import assert_same, leaves
from op_table.transformed import looped, run_mapped, vectorized

WITH_INPUTS = [name for name, row in ROWS.items() if row.inputs]


# These write what their second input gives through a detached view of their first, which the
# examples then cannot share.
MOST_ALONE = {"writes.no-grad": 1, "normalization.embedding-max-norm": 1}


def choices(name):
    """Which inputs to map: all of them, and each of the first three alone."""
    count = len(ROWS[name].inputs)
    places = range(min(count, MOST_ALONE.get(name, 3)))
    alone = [tuple(i == place for i in range(count)) for place in places]
    return list(dict.fromkeys([(True,) * count, *alone]))


@pytest.mark.parametrize("name", WITH_INPUTS)
def test_vmap_equals_a_loop(name):
    row = ROWS[name]
    for mapped in choices(name):
        expected = run_mapped(looped, row, mapped)
        assert_same(run_mapped(vectorized, row, mapped), expected)
        if all(mapped):
            assert_same(run_mapped(vectorized, row, mapped, compiled=True), expected)


@pytest.mark.parametrize("name", WITH_INPUTS)
def test_forward_mode_is_the_transpose_of_reverse_mode(name):
    row, rng = ROWS[name], np.random.default_rng(3)
    tensors = leaves(rg, row.arrays("float64"))
    output = row.function(rg, *tensors)
    if not output.requires_grad:
        return
    primals = tuple(tensor for tensor in tensors if tensor.requires_grad)
    *tangents, cotangent = (
        rg.tensor(rng.standard_normal(x.shape)).to(x) for x in (*primals, output)
    )

    def function(*own):
        floats = iter(own)
        return row.function(rg, *[next(floats) if x.requires_grad else x for x in tensors])

    if name == "writes.no-grad":
        with pytest.raises(RuntimeError, match="uses no_grad"):
            rg.func.jvp(function, primals, tuple(tangents))
        return
    _, pushed = rg.func.jvp(function, primals, tuple(tangents))
    pulled = rg.autograd.grad(output, primals, cotangent, materialize_grads=True)
    expected = sum((grad * v).sum().item() for grad, v in zip(pulled, tangents, strict=True))
    tolerance = 1e-10 if output.dtype is rg.float64 else 1e-5
    np.testing.assert_allclose((pushed * cotangent).sum().item(), expected, tolerance, tolerance)
