"""Every row of the op table in float32, on the GPU against the CPU.

Making shaders takes most of the time, and a plan fuses ops into shaders of its own. So only a
spread of each family is compiled, unless `REPLAYGRAD_GPU_ALL_ROWS=1`.
"""

import functools
import os

import pytest

import replaygrad as rg
from op_table import ROWS, check

BEYOND_THE_GPU = {
    "arranging.arange-dtype": "float64",
    "arranging.type": "float64",
    "contractions.dot-large-int": "32 bits",
    "rarer.float_power": "float64",
    "promotion.double-number": "float64",
    "promotion.int-large": "32 bits",
    "promotion.mean-dtype": "float64",
    "promotion.single-0d-double": "float64",
    "promotion.single-double": "float64",
    "promotion.softmax-dtype": "float64",
    "promotion.sum-dtype": "float64",
}
NAMES = [name for name in ROWS if name not in BEYOND_THE_GPU]
STRIDE = 1 if os.environ.get("REPLAYGRAD_GPU_ALL_ROWS") == "1" else 7


class Making:
    """The library for a row without inputs, whose functions make their tensors on the GPU."""

    zeros_like = staticmethod(rg.zeros_like)

    def __getattr__(self, name):
        found = getattr(rg, name)
        if name.endswith("Tensor"):
            return lambda data: found(data).to("gpu")
        return functools.partial(found, device="gpu") if callable(found) else found


def on_gpu(row):
    return functools.partial(check.derivatives, rg if row.inputs else Making(), row)


def leaves(row, seed=0):
    return check.leaves(rg, row.arrays("float32", seed), "gpu")


def assert_as_on_cpu(row, results):
    assert {name: x.device.type for name, x in results.items()} == dict.fromkeys(results, "gpu")
    expected = check.run_eagerly(rg, row, row.arrays("float32"))
    check.assert_same({name: x.numpy() for name, x in results.items()}, expected)


@pytest.mark.parametrize("name", NAMES)
def test_an_eager_op_equals_the_cpu(name):
    row = ROWS[name]
    assert_as_on_cpu(row, on_gpu(row)(*leaves(row)))


@pytest.mark.parametrize("name", NAMES[::STRIDE])
def test_a_compiled_op_equals_the_cpu(name):
    row = ROWS[name]
    compiled = rg.compile(on_gpu(row))
    compiled(*leaves(row, seed=1))
    assert_as_on_cpu(row, compiled(*leaves(row)))
    assert compiled.stats().traces == 1


def test_the_compiled_rows_come_from_every_family():
    assert {name.split(".")[0] for name in NAMES[::STRIDE]} == {name.split(".")[0] for name in ROWS}


@pytest.mark.parametrize("mode", [lambda f: f, rg.compile], ids=["eager", "compiled"])
@pytest.mark.parametrize(("name", "cause"), BEYOND_THE_GPU.items())
def test_an_op_that_needs_64_bits_is_refused(name, cause, mode):
    row = ROWS[name]
    with pytest.raises(rg.DeviceError, match=cause):
        mode(on_gpu(row))(*leaves(row))["value"].numpy()
