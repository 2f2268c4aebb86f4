"""Calls from older scripts give what they give in PyTorch."""

import pytest
import torch

import replaygrad as rg
from op_table.check import assert_same, run_compiled, run_eagerly
from op_table.row import Row, flattened


def functional_at_the_top(lib, x):
    rows, kernel = x[0, 0], x[..., :2, :2]
    return [
        *(lib.celu(x, 0.5), lib.selu(x), lib.hardshrink(x, 0.3), lib.threshold(x, 0.1, 2.0)),
        *(lib.prelu(x, x[0, :, 0, 0]), lib.relu_(x * 2), lib.rms_norm(x, [4], rows[0], 0.1)),
        *(lib.conv1d(x[0], kernel[0], None, 2, 1), lib.conv_transpose1d(x[0, :1], x[0, :2])),
        *(lib.conv2d(x, kernel, None, 2, 1), lib.conv_transpose2d(x[:, :1], kernel)),
        *(lib.cosine_similarity(rows, x[0, 1]), lib.pairwise_distance(rows, x[0, 1])),
        *(lib.pixel_shuffle(x, 2), lib.pixel_unshuffle(x, 2), lib.pdist(rows.detach())),
    ]


def loss_flags(lib, x):
    flags, loss = (None, True, False), lib.nn.functional.mse_loss
    return [loss(x, x.detach().sin(), first, second, "sum") for first in flags for second in flags]


def offsets(lib, x):
    return [x.as_strided((2, 3), (9, 2), 5), x.as_strided((3, 2), (1, 1), 28), x.as_strided((), ())]


def constructors(lib, x):
    return [lib.Tensor(x * 2) * x, lib.FloatTensor(x), x.new(x.sin())]


def outs(lib, x):
    values, out = x.detach(), lib.zeros(4, 2, 4)
    lib.maximum(values[0], out, out=out)
    return [x, out, lib.mm(out[0], out[1].T, out=lib.zeros(2, 2))]


@pytest.mark.filterwarnings(r"ignore:Using backward\(\) with create_graph=True|size_average and")
@pytest.mark.parametrize("calls", [functional_at_the_top, loss_flags, offsets, constructors, outs])
def test_calls_equal_pytorchs(calls):
    row = Row(calls.__name__, flattened(calls), (1, 4, 2, 4))
    arrays = row.arrays("float32")
    expected = run_eagerly(torch, row, arrays)
    assert_same(run_eagerly(rg, row, arrays), expected)
    if calls is offsets:
        with pytest.raises(rg.TraceError, match="slice the input instead"):
            run_compiled(row, arrays)
    else:
        assert_same(run_compiled(row, arrays), expected)
