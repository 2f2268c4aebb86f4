"""Masks, dropout, training and errors of attention and recurrent layers."""

import numpy as np
import pytest

import replaygrad as rg
from replaygrad import nn
from replaygrad.nn import functional as F

each_mode = pytest.mark.parametrize("wrap", [lambda f: f, rg.compile], ids=["eager", "compiled"])
# It hides every key from the first query.
HIDES = np.array([[1, 1, 1], [0, 1, 0], [0, 0, 0]], bool)
LEFT_PADDED = np.array([[1, 0, 0]], bool)
BLINDING = {
    "bools": {"attn_mask": HIDES},
    "floats": {"attn_mask": np.where(HIDES, -np.inf, 0)},
    "causal-and-padding": {"is_causal": True, "key_padding_mask": LEFT_PADDED},
    "neither-alone": {"attn_mask": HIDES & [False, True, True], "key_padding_mask": LEFT_PADDED},
}


def are_finite(*tensors):
    return all(np.isfinite(tensor.grad.numpy()).all() for tensor in tensors)


@each_mode
@pytest.mark.parametrize("mask", [~HIDES, np.where(HIDES, -np.inf, 0)], ids=["bools", "floats"])
def test_fully_masked_row_gives_zeros(mask, wrap):
    @wrap
    def run(q, k, v):
        output = F.scaled_dot_product_attention(q, k, v, mask, dropout_p=0.1)
        output.exp().sum().backward()
        return output

    inputs = [rg.randn(2, 3, 4, requires_grad=True) for _ in range(3)]
    assert not run(*inputs)[:, 0].numpy().any()
    assert are_finite(*inputs)
    assert not inputs[0].grad[:, 0].numpy().any()


@each_mode
@pytest.mark.parametrize("masks", BLINDING.values(), ids=BLINDING)
def test_fully_masked_row_has_zero_weights_in_every_head(masks, wrap):
    layer, x = nn.MultiheadAttention(4, 2), rg.randn(3, 1, 4, requires_grad=True)
    nn.init.ones_(layer.out_proj.bias)

    @wrap
    def run(x):
        output, weights = layer(x, x, x, average_attn_weights=False, **masks)
        (output.square().sum() + weights.square().sum()).backward()
        return output, weights

    output, weights = run(x)
    np.testing.assert_allclose(weights.sum(-1).numpy(), [[[0, 1, 1]] * 2], rtol=1e-6)
    assert output[0].tolist() == [[1] * 4]
    assert are_finite(x, *layer.parameters())


def test_sequence_that_is_all_padding_trains_a_transformer():
    model, x = nn.Transformer(4, 2, 1, 1, 8), rg.randn(3, 2, 4, requires_grad=True)
    padding = np.array([[1, 1, 1], [0, 0, 1]], bool)
    output = model(x, x, None, None, None, padding, padding, padding)
    output.exp().sum().backward()
    assert are_finite(x, *model.parameters())


def test_is_causal_needs_no_mask():
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8), 2).eval()
    x, mask = rg.randn(3, 2, 4), nn.Transformer.generate_square_subsequent_mask(3)
    assert encoder(x, is_causal=True).tolist() == encoder(x, mask).tolist() != encoder(x).tolist()


def test_dropout_drops_weights_and_rescales_the_rest():
    keys = rg.zeros(100, 2)
    weights = F.scaled_dot_product_attention(keys, keys, np.eye(100), dropout_p=0.2).numpy()
    np.testing.assert_allclose(np.unique(weights), [0, 0.0125], rtol=1e-6)
    assert np.mean(weights == 0) == pytest.approx(0.2, abs=0.02)


LAYERS = {
    "attention": lambda: (nn.MultiheadAttention(4, 2, 0.5), lambda m, x: m(x, x, x)[0]),
    "encoder": lambda: (nn.TransformerEncoderLayer(4, 2, 8, norm_first=True), lambda m, x: m(x)),
    "LSTM": lambda: (nn.LSTM(4, 4, 2, dropout=0.5), lambda m, x: m(x)[0]),
    "GRU": lambda: (nn.GRU(4, 4, 2, dropout=0.5), lambda m, x: m(x, np.ones((2, 2, 4)))[0]),
}
each_layer = pytest.mark.parametrize("make", LAYERS.values(), ids=LAYERS)
STEPS = np.random.default_rng(0).standard_normal((3, 2, 4))


@each_layer
def test_dropout_applies_in_training_alone(make):
    layer, call = make()
    run = rg.compile(call)
    assert run(layer, STEPS).tolist() != run(layer, STEPS).tolist()
    layer.eval()
    assert run(layer, STEPS).tolist() == run(layer, STEPS).tolist()
    assert run.stats().traces == 2


@each_layer
def test_floats_take_the_layers_dtype_and_integers_are_refused(make):
    layer, call = make()
    assert call(layer, STEPS).dtype is rg.float32
    with pytest.raises(TypeError, match="float"):
        call(layer, STEPS.astype(int))


def attend(**options):
    return nn.MultiheadAttention(4, 2)(STEPS, STEPS, STEPS, **options)


def sdpa(*args, **options):
    return F.scaled_dot_product_attention(STEPS, *args, **options)


ERRORS = {
    "must divide embed_dim=5": (lambda: nn.MultiheadAttention(5, 2), ValueError),
    "dropout of GRU": (lambda: nn.GRU(2, 2, dropout=2), ValueError),
    "batch_first": (lambda: nn.MultiheadAttention(4, 2)(STEPS, STEPS[:, :1], STEPS), ValueError),
    r"must have \(2, 3\)": (lambda: attend(key_padding_mask=np.ones((3, 2), bool)), ValueError),
    r"\(3, 3\) or \(4, 3, 3\)": (lambda: attend(attn_mask=np.ones((2, 3, 3))), ValueError),
    "bools or floats": (lambda: attend(attn_mask=np.ones((3, 3), int)), TypeError),
    r"\(3, 2, 3\)": (lambda: sdpa(STEPS[..., :3], STEPS), ValueError),
    "attn_mask has shape": (lambda: sdpa(STEPS, STEPS, np.ones((2, 3, 2, 2))), ValueError),
    "enable_gqa": (lambda: sdpa(STEPS[:2], STEPS[:2], enable_gqa=True), ValueError),
    "'tanh'": (lambda: nn.TransformerEncoderLayer(4, 2, activation="tanh"), ValueError),
    "nonlinearity": (lambda: nn.RNNCell(2, 2, nonlinearity="gelu"), ValueError),
    "proj_size": (lambda: nn.LSTM(2, 2, proj_size=2), ValueError),
    r"\(L, N, 5\)": (lambda: nn.GRU(5, 2)(STEPS), ValueError),
    r"\(N, 4\)": (lambda: nn.GRUCell(4, 2)(STEPS), ValueError),
    "empty": (lambda: nn.RNN(4, 2)(STEPS[:0]), ValueError),
    "a pair": (lambda: nn.LSTM(4, 4)(STEPS, STEPS[:2]), TypeError),
    r"needs \(1, 2, 4\)": (lambda: nn.GRU(4, 4)(STEPS, STEPS[0]), ValueError),
}


@pytest.mark.parametrize("words", ERRORS)
def test_bad_input_is_explained(words):
    call, kind = ERRORS[words]
    with pytest.raises(kind, match=words):
        call()
