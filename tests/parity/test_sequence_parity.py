"""From one state dict, attention, recurrent and loss modules give PyTorch's results."""

import numpy as np
import pytest
import torch

import replaygrad as rg
from op_table.check import assert_same, weighted_sum

pytestmark = pytest.mark.filterwarnings("ignore:enable_nested_tensor is True")

RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.standard_normal(shape)


def hiding(*shape):
    """A mask that leaves every query its first key."""
    return (RNG.random(shape) < 0.4) & (np.arange(shape[-1]) > 0)


def later(size):
    return np.triu(np.ones((size, size), bool), 1)


def case(name, *args, **settings):
    """Takes a module's arguments, and then those of its call."""
    return lambda *inputs, **options: pytest.param(
        lambda lib: getattr(lib.nn, name)(*converted(lib, args), **converted(lib, settings)),
        inputs,
        options,
        id="-".join([name, *settings, *options]),
    )


def converted(lib, data):
    if isinstance(data, dict):
        return {key: converted(lib, value) for key, value in data.items()}
    if isinstance(data, tuple):
        return tuple(converted(lib, part) for part in data)
    return lib.tensor(data) if isinstance(data, np.ndarray) else data


def flattened(output):
    if isinstance(output, tuple):
        return [tensor for part in output for tensor in flattened(part)]
    return [] if output is None else [output]


QKV, SELF = (normal(3, 2, 6), normal(4, 2, 6), normal(4, 2, 6)), (normal(4, 2, 6),) * 3
ALONE = normal(3, 6), normal(4, 6), normal(4, 6)
MASKS = {"attn_mask": hiding(3, 4), "key_padding_mask": hiding(2, 4)}
STEPS = normal(5, 2, 3)
attention = case("MultiheadAttention", 6, 3)

LAYERS = [
    attention(*QKV),
    attention(*QKV, need_weights=False, **MASKS),
    attention(*QKV, attn_mask=normal(6, 3, 4), key_padding_mask=normal(2, 4)),
    attention(*QKV, attn_mask=hiding(6, 3, 4), average_attn_weights=False),
    attention(*SELF, attn_mask=later(4), is_causal=True),
    attention(*SELF, attn_mask=later(4), is_causal=True, need_weights=False),
    attention(*SELF, attn_mask=later(4), is_causal=True, key_padding_mask=hiding(2, 4)),
    attention(*ALONE, key_padding_mask=hiding(4), attn_mask=hiding(3, 3, 4)),
    case("MultiheadAttention", 6, 2, batch_first=True)(*ALONE, average_attn_weights=False),
    case("MultiheadAttention", 6, 2, batch_first=True, bias=False, kdim=5, vdim=2)(
        normal(2, 3, 6), normal(2, 4, 5), normal(2, 4, 2), **MASKS
    ),
    case("MultiheadAttention", 6, 2, add_bias_kv=True, add_zero_attn=True)(*QKV, **MASKS),
    case("TransformerEncoderLayer", 6, 2, 8, 0.0)(SELF[0], hiding(4, 4), hiding(2, 4)),
    case("TransformerEncoderLayer", 6, 2, 8, 0.0, "gelu", 1e-3, True, norm_first=True, bias=False)(
        normal(2, 4, 6), later(4), is_causal=True
    ),
    case("TransformerDecoderLayer", 6, 2, 8, 0.0, norm_first=True)(*ALONE[:2], later(3)),
    case("Transformer", 6, 2, 2, 2, 8, 0.0)(
        *(QKV[1], QKV[0], hiding(4, 4), later(3), hiding(3, 4)),
        *(hiding(2, 4), hiding(2, 3), hiding(2, 4)),
    ),
    *(case(name, 3, 4)(STEPS) for name in ("RNN", "GRU", "LSTM")),
    *(case(name, 3, 4, bias=False, batch_first=True)(STEPS) for name in ("RNN", "GRU", "LSTM")),
    case("RNN", 3, 4, 2, "relu", bidirectional=True)(STEPS, normal(4, 2, 4)),
    case("GRU", 3, 4, 2, bidirectional=True, batch_first=True)(STEPS, normal(4, 5, 4)),
    case("GRU", 3, 4, 2, batch_first=True)(normal(5, 3), normal(2, 4)),
    case("LSTM", 3, 4, 3, bidirectional=True)(STEPS, (normal(6, 2, 4), normal(6, 2, 4))),
    case("LSTM", 3, 4, 2, proj_size=2)(normal(5, 3), (normal(2, 2), normal(2, 4))),
    case("LSTM", 3, 4, 2, dropout=1.0)(STEPS),
    case("RNNCell", 3, 4, nonlinearity="relu")(STEPS[0], normal(2, 4)),
    case("GRUCell", 3, 4)(normal(3), normal(4)),
    case("GRUCell", 3, 4, bias=False)(STEPS[0]),
    case("LSTMCell", 3, 4)(STEPS[0], (normal(2, 4), normal(2, 4))),
]

PAIR, SHARES, CLASSES = (normal(4, 3), normal(4, 3)), RNG.random((2, 4, 3)), np.array([0, 2, 1, 2])
WEIGHT, SIGNS = RNG.random(3), np.array([1, -1, -1, 1])

LOSSES = [
    case("MSELoss", reduction="sum")(*PAIR),
    case("L1Loss", reduction="none")(*PAIR),
    case("HuberLoss", "sum", 0.5)(*PAIR),
    case("SmoothL1Loss", None, None, "sum", 2.0)(*PAIR),
    case("NLLLoss", WEIGHT, None, 1, None, "sum")(PAIR[0], CLASSES),
    case("CrossEntropyLoss")(PAIR[0], CLASSES),
    case("CrossEntropyLoss", WEIGHT, None, 1, None, "sum", 0.1)(PAIR[0], CLASSES),
    case("BCELoss", WEIGHT, reduction="none")(*SHARES),
    case("BCELoss", reduction="sum")(np.array([0, 0, 1, 1, 1e-60]), np.array([0.0, 1, 0, 1, 1])),
    case("BCEWithLogitsLoss", WEIGHT, None, None, "sum", WEIGHT[::-1].copy())(PAIR[0], SHARES[0]),
    case("KLDivLoss", reduction="batchmean", log_target=True)(*PAIR),
    case("PoissonNLLLoss", False, True, None, 0.1, None, "sum")(SHARES[0], 3 * SHARES[1]),
    case("MarginRankingLoss", 0.5, reduction="sum")(normal(4), normal(4), SIGNS),
    case("CosineEmbeddingLoss", -0.5, reduction="sum")(*PAIR, SIGNS),
    case("TripletMarginLoss", 2.0, 1, 0.01, True, reduction="sum")(*PAIR, SHARES[0]),
    case("GaussianNLLLoss", full=True, eps=0.5, reduction="sum")(*PAIR, SHARES[0]),
]


def results(lib, module, inputs, options):
    first = inputs[0].detach().requires_grad_()
    module.zero_grad()
    outputs = flattened(module(first, *inputs[1:], **options))
    sum(weighted_sum(lib, output) for output in outputs).backward()
    grads = {name: p.grad for name, p in [("input", first), *module.named_parameters()]}
    return grads | {f"output {i}": output.detach() for i, output in enumerate(outputs)}


@pytest.mark.parametrize(("make", "inputs", "options"), LAYERS + LOSSES)
def test_module_equals_pytorchs(make, inputs, options):
    torch.manual_seed(0)
    theirs, ours = make(torch).double(), make(rg).double()
    for parameter in theirs.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    ours.load_state_dict({name: x.numpy() for name, x in theirs.state_dict().items()})

    def run(function, lib, module):
        found = function(lib, module, converted(lib, inputs), converted(lib, options))
        return {name: tensor.numpy() for name, tensor in found.items()}

    expected = run(results, torch, theirs)
    assert_same(run(results, rg, ours), expected)
    assert_same(run(rg.compile(results), rg, ours), expected)


@pytest.mark.parametrize(("make", "inputs", "options"), LAYERS)
def test_module_reads_as_pytorchs(make, inputs, options):
    assert repr(make(rg)) == repr(make(torch)).replace("NonDynamicallyQuantizable", "")


@pytest.mark.parametrize(
    "make",
    [
        lambda nn: nn.MultiheadAttention(512, 4, add_bias_kv=True, kdim=16),
        lambda nn: nn.TransformerEncoderLayer(256, 4, 512),
        lambda nn: nn.Transformer(256, 4, 1, 1, 512),
        lambda nn: nn.LSTM(16, 128, proj_size=32),
        lambda nn: nn.GRUCell(16, 128),
    ],
)
def test_weights_start_with_pytorchs_scale(make):
    torch.manual_seed(0)
    found, expected = (
        {name: np.std(x.numpy()) for name, x in make(lib.nn).state_dict().items()}
        for lib in (rg, torch)
    )
    assert found == pytest.approx(expected, rel=0.15)


def test_causal_mask_equals_pytorchs():
    found, expected = (lib.nn.Transformer.generate_square_subsequent_mask(3) for lib in (rg, torch))
    assert_same({"mask": found.numpy()}, {"mask": expected.numpy()})
