"""Attention and recurrent layers. `parity/test_sequence_parity.py` has their every option."""

import contextlib

import numpy as np

from .row import Row, mask

# The second query sees nothing.
BLIND = np.array([[1, 0, 1, 1], [0, 0, 0, 0], [0, 1, 0, 0]], bool)


def twice_differentiable(lib):
    """PyTorch's default attention kernel has no second derivative."""
    if lib.__name__ != "torch":
        return contextlib.nullcontext()
    return lib.nn.attention.sdpa_kernel(lib.nn.attention.SDPBackend.MATH)


def attention(name, *inputs, view=lambda x: x, **settings):
    def function(lib, query, *others):
        with twice_differentiable(lib):
            return lib.nn.functional.scaled_dot_product_attention(view(query), *others, **settings)

    return Row(f"attention-{name}", function, *inputs)


def layer(name, args, *inputs, **settings):
    """A module with the same fixed weights in either library, and the first of its outputs."""

    def function(lib, *tensors):
        options = {"dtype": tensors[0].dtype, "device": tensors[0].device}
        module = getattr(lib.nn, name)(*args, **options, **settings)
        for i, weight in enumerate(module.requires_grad_(False).parameters()):
            weight.copy_(lib.tensor(np.cos(np.arange(weight.numel()) ** 2 + i) / 2).view_as(weight))
        with twice_differentiable(lib):
            output = module(*tensors)
        return output[0] if isinstance(output, tuple) else output

    return Row("-".join([name, *settings]), function, *inputs)


HEADS = (2, 2, 3, 5), (2, 2, 4, 5), (2, 2, 4, 3)

ROWS = [
    attention("plain", *HEADS),
    attention("matrices", (3, 5), (4, 5), (4, 2), scale=0.3),
    attention("broadcast", (2, 2, 3, 5), (1, 4, 5), (4, 3)),
    attention("causal", *HEADS, is_causal=True),
    attention("causal-tall", (5, 2), (3, 2), (3, 2), is_causal=True),
    attention("bool-mask", *HEADS, mask(2, 1, 3, 4)),
    attention("float-mask", *HEADS, (3, 4)),
    attention("blind-row", *HEADS, BLIND),
    attention("blind-row-float", *HEADS, np.where(BLIND, 0.5, -np.inf)),
    attention("grouped", (2, 4, 3, 5), (2, 2, 4, 5), (2, 2, 4, 3), enable_gqa=True),
    attention("grouped-mask", (4, 3, 5), (2, 4, 5), (2, 4, 3), (4, 3, 4), enable_gqa=True),
    attention("grouped-rows", (2, 4, 3, 5), *HEADS[1:], mask(2, 1, 3, 4), enable_gqa=True),
    attention("grouped-apart", (6, 3, 5), (2, 4, 5), (3, 4, 3), enable_gqa=True, is_causal=True),
    attention("strided", (2, 3, 2, 5), *HEADS[1:], view=lambda x: x.transpose(1, 2)),
    attention("no-queries", (2, 0, 5), (2, 4, 5), (2, 4, 3)),
    attention("no-keys", (2, 3, 5), (2, 0, 5), (2, 0, 3)),
    layer("MultiheadAttention", (4, 2), (3, 2, 4), (5, 2, 4), (5, 2, 4)),
    layer("MultiheadAttention", (4, 2), (3, 4), (5, 3), (5, 2), kdim=3, vdim=2, add_bias_kv=True),
    layer("TransformerEncoderLayer", (4, 2, 6, 0.0), (3, 2, 4)),
    layer("TransformerEncoderLayer", (4, 2, 6, 0.0, "gelu"), (3, 4), norm_first=True),
    layer("TransformerDecoderLayer", (4, 2, 6, 0.0), (3, 2, 4), (5, 2, 4)),
    layer("RNN", (3, 4), (3, 2, 3), (1, 2, 4)),
    layer("GRU", (3, 4), (3, 2, 3), (1, 2, 4)),
    layer("GRU", (3, 4), (0, 2, 3), batch_first=True),
    layer("LSTM", (3, 4), (3, 2, 3)),
    layer("LSTM", (3, 4), (3, 3), num_layers=2, bidirectional=True),
    *(layer(cell, (3, 4), (2, 3)) for cell in ("RNNCell", "GRUCell", "LSTMCell")),
]
