"""Layers made on the GPU, NumPy arrays beside GPU tensors, and ops whose shapes depend on data."""

import numpy as np
import pytest

import replaygrad as rg
from layer_cases import CASES, Case
from op_table import check
from replaygrad import distributions, nn
from replaygrad.nn import functional as F

STEPS = (3, 2, 4)
LAYERS = [
    *CASES,
    Case("Flatten", STEPS),
    Case("Dropout", STEPS),
    Case("RNN", STEPS, 4, 3),
    Case("GRU", (STEPS, (1, 2, 3)), 4, 3),
    Case("LSTM", STEPS, 4, 3, proj_size=2),
    Case("LSTMCell", (2, 4), 4, 3),
    Case("MultiheadAttention", (STEPS,) * 3, 4, 2, add_bias_kv=True, add_zero_attn=True),
    Case("Transformer", (STEPS,) * 2, 4, 2, 1, 1, 4),
]


def gpu(data):
    return rg.tensor(data, device="gpu")


def assert_as_on_cpu(found, expected):
    assert found.device.type == "gpu"
    expected = expected.float() if expected.is_floating_point() else expected
    check.assert_same({"value": found.numpy()}, {"value": expected.numpy()})


@pytest.mark.parametrize("case", LAYERS, ids=repr)
def test_an_array_of_doubles_passes_through_a_layer_to_the_gpu(case):
    def output(device):
        rg.manual_seed(0)
        layer = case.build(rg)
        if layer.state_dict():
            rg.manual_seed(0)
            layer = getattr(nn, case.name)(*case.args, **case.kwargs, device=device)
        assert {x.device.type for x in layer.state_dict().values()} <= {device}
        result = layer(*case.arrays())
        result = result[0] if isinstance(result, tuple) else result
        return result * rg.ones(1, device=device)

    assert_as_on_cpu(output("gpu"), output("cpu"))


SCORES = np.random.default_rng(0).uniform(0.1, 0.9, (3, 3))
LABELS = np.array([2, 0, 1])
BESIDE_ARRAYS = {
    "target": lambda x: F.mse_loss(x, SCORES.T),
    "prediction": lambda x: F.binary_cross_entropy(SCORES.T, x),
    "logits": lambda x: F.cross_entropy(SCORES.T, x.argmax(1)),
    "class weights": lambda x: nn.CrossEntropyLoss(SCORES[0])(x, LABELS),
    "pos_weight": lambda x: nn.BCEWithLogitsLoss(pos_weight=SCORES[0])(x, SCORES),
    "one_hot": lambda x: x * F.one_hot(LABELS, 3),
    "table": lambda x: F.embedding(x.argmax(1), SCORES),
    "query": lambda x: F.scaled_dot_product_attention(SCORES, x, x, SCORES > 0.3),
    "norm weight": lambda x: F.layer_norm(x, 3, SCORES[0], SCORES[1]),
    "boundaries": lambda x: rg.bucketize(x, np.array([0.3, 0.6])),
    "Normal": lambda x: distributions.Normal(SCORES[0], x).log_prob(SCORES.T),
    "Normal's mean": lambda x: distributions.Normal(0, x).mean,
    "Normal's value": lambda x: distributions.Normal(SCORES[0], 2).log_prob(x),
    "Categorical": lambda x: distributions.Categorical(SCORES).log_prob(x.argmax(1)),
    "a number on the CPU": lambda x: x.index_fill(0, [1], rg.tensor(5.0)),
}


@pytest.mark.parametrize("mode", [lambda f: f, rg.compile], ids=["eager", "compiled"])
@pytest.mark.parametrize("function", BESIDE_ARRAYS.values(), ids=BESIDE_ARRAYS)
def test_any_operand_may_be_an_array_of_doubles(function, mode):
    scores = SCORES.astype(np.float32)
    assert_as_on_cpu(mode(function)(gpu(scores)), function(rg.tensor(scores)))


PRODUCTS = {
    "right": lambda x: x @ SCORES,
    "left": lambda x: SCORES @ x,
    "einsum": lambda x: rg.einsum("ij,jk", x, SCORES),
    "batch": lambda x: rg.matmul_batch([(x, SCORES)])[0],
    "linear": lambda x: F.linear(x, SCORES, SCORES[0]),
    "conv2d": lambda x: F.conv2d(x[None], SCORES[None, None]),
}


@pytest.mark.parametrize("function", PRODUCTS.values(), ids=PRODUCTS)
def test_a_product_takes_an_array_of_doubles(function):
    assert_as_on_cpu(function(gpu(SCORES.astype(np.float32))), function(rg.tensor(SCORES)))


def test_a_buffer_made_from_an_array_is_on_the_cpu_until_it_is_moved():
    module = nn.Module()
    module.register_buffer("offsets", np.ones(3, np.float32))
    with pytest.raises(rg.DeviceError, match="on the CPU"):
        module.offsets + gpu([1.0])
    assert module.to("gpu").offsets.device.type == "gpu"


SHAPED_BY_DATA = {
    "nonzero": lambda x: [x.nonzero(), *rg.where(x > 1)],
    "masked_select": lambda x: [x.masked_select(x > 1)],
    "unique": lambda x: x.unique(return_inverse=True, return_counts=True),
    "unique of NaN": lambda x: (x / x).unique(return_counts=True),
    "unique of nothing": lambda x: x[:0].unique(return_inverse=True, return_counts=True),
    "bincount": lambda x: [x[0].bincount(), x[0].bincount(x[1] / 2), x[0].bincount(np.ones(4))],
    "repeat_interleave": lambda x: [x.repeat_interleave(x[0], 1)],
    "one_hot": lambda x: [F.one_hot(x)],
}


@pytest.mark.parametrize("op", SHAPED_BY_DATA.values(), ids=SHAPED_BY_DATA)
def test_a_result_whose_shape_depends_on_the_data_is_on_the_gpu(op):
    counts = [[3, 0, 1, 3], [2, 0, 7, 1]]
    for found, expected in zip(op(gpu(counts)), op(rg.tensor(counts)), strict=True):
        assert_as_on_cpu(found, expected)
