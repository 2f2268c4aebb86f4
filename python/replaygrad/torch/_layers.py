"""The rows of the functions behind PyTorch's recurrent and attention layers.

Each gives one of our own layers PyTorch's weights for the length of a call, so both make one graph.
"""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any, TypeVar

from .. import nn
from .._core import TraceError
from .._tensors.tensor import Tensor
from ..nn import functional as F
from ..nn._packing import PackedSequence, Padded
from ..nn.functional._lengths import known
from ._packing import padded_parts, still_padded
from ._rows import ROWS, add, find, row

if TYPE_CHECKING:
    from ._dialect import TorchDialect

_L = TypeVar("_L")

_RECURRENT = {
    "lstm": ("LSTM", nn.LSTM, nn.LSTMCell),
    "gru": ("GRU", nn.GRU, nn.GRUCell),
    "rnn_tanh": ("RNN_TANH", nn.RNN, nn.RNNCell),
    "rnn_relu": ("RNN_RELU", nn.RNN, nn.RNNCell),
}


def _layer(cls: type[_L], **attributes: Any) -> _L:
    layer = object.__new__(cls)
    vars(layer).update(attributes)
    return layer


def _stack_of_layers(mode: str, weights: Any, *settings: Any, batch_first: bool = False) -> Any:
    """Returns our recurrent layers with these weights, and the settings of PyTorch's op."""
    has_biases, layers, dropout, training, bidirectional = settings
    kinds = ["weight_ih", "weight_hh", *["bias_ih", "bias_hh"] * has_biases]
    is_projected = len(weights) > len(kinds) * layers * (1 + bidirectional)
    projected, hidden = weights[len(kinds)]._shape if is_projected else (0, weights[1].size(1))
    layer: Any = _layer(
        _RECURRENT[mode.lower()][1],
        **{"mode": mode, "input_size": weights[0].size(1), "hidden_size": hidden},
        **{"bias": has_biases, "proj_size": projected, "num_layers": layers},
        **{"dropout": dropout, "training": training, "bidirectional": bidirectional},
        batch_first=batch_first,
    )
    kinds += ["weight_hr"] * is_projected
    names = [kind + end for i in range(layers) for end in layer._suffixes(i) for kind in kinds]
    vars(layer).update(zip(names, weights, strict=True))
    return layer


def _recurrent(mode: str, input: Tensor, *args: Any) -> Any:
    if isinstance(args[2], list | tuple):
        batch_sizes, hx, *rest = args
        output, state = _stack_of_layers(mode, *rest).forward(
            PackedSequence(input, batch_sizes), hx
        )
        output = output.data
    else:
        hx, *rest, batch_first = args
        output, state = _stack_of_layers(mode, *rest, batch_first=batch_first).forward(input, hx)
    return (output, *state) if mode == "LSTM" else (output, state)


def _cell(
    mode: str, cls: Any, input: Tensor, hx: Any, w_ih: Tensor, w_hh: Tensor, *biases: Any
) -> Any:
    b_ih, b_hh = biases or (None, None)
    sizes = {"input_size": w_ih.size(1), "hidden_size": w_hh.size(1), "proj_size": 0}
    weights = {"weight_ih": w_ih, "weight_hh": w_hh, "bias_ih": b_ih, "bias_hh": b_hh}
    return _layer(cls, mode=mode, bias=b_ih is not None, **sizes, **weights).forward(input, hx)


for _name, (_mode, _, _one_step) in _RECURRENT.items():
    add(_name, functools.partial(_recurrent, _mode))
    add(f"{_name}_cell", functools.partial(_cell, _mode, _one_step))


def _over_padded(mode: str, padded: Any, hx: Any, weights: Any, *settings: Any) -> Any:
    layer = _stack_of_layers(mode, weights, *settings)
    return layer._over_padded(Padded(*padded), hx)


def _check_count(batch_sizes: Tensor) -> None:
    """PyTorch's `forward` reads the number of sequences, and would fail with no word of why."""
    if known(batch_sizes[0]) is None:
        raise TraceError(
            "a recurrent layer cannot take a PackedSequence that is an argument of a compiled "
            "function; pass the padded batch and its lengths, and call pack_padded_sequence inside"
        )


def _forward(forward: Any, dialect: TorchDialect, module: Any, input: Any, hx: Any = None) -> Any:
    follower, padded = dialect.recording.follower, padded_parts(input)
    if padded is None:
        if issubclass(type(input), find("nn.utils.rnn.PackedSequence")):
            dialect.translate("a recurrent layer", _check_count, input[1])
        follower.swaps.swap(forward)
        return forward(module, input, hx)
    read = functools.partial(follower.get_attribute, module)
    weights = [read(name) for name in follower.iterate(read("_flat_weights_names"))]
    settings = map(read, ("bias", "num_layers", "dropout", "training", "bidirectional"))
    # A name that starts as that of PyTorch's op gets that op's precision.
    name = f"{read('mode').lower()} over packed sequences"
    steps, state = dialect.translate(
        name, _over_padded, read("mode"), padded, hx, weights, *settings
    )
    return still_padded(steps, padded[1], *input[2:]), state


for _name in ("RNN", "GRU", "LSTM"):
    _theirs = find(f"nn.{_name}.forward")
    add(f"nn._forward_of_{_name}", functools.partial(_forward, _theirs), True, _theirs)

# It calls a function of the user's, which takes PyTorch's tensors, so PyTorch's own code must run.
del ROWS[id(find("nn.functional.triplet_margin_with_distance_loss"))]


@row("nn.functional.multi_head_attention_forward")
def _multi_head_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    embed_dim_to_check: int,
    num_heads: int,
    in_proj_weight: Tensor | None,
    in_proj_bias: Tensor | None,
    bias_k: Tensor | None,
    bias_v: Tensor | None,
    add_zero_attn: bool,
    dropout_p: float,
    out_proj_weight: Tensor,
    out_proj_bias: Tensor | None,
    training: bool = True,
    key_padding_mask: Tensor | None = None,
    need_weights: bool = True,
    attn_mask: Tensor | None = None,
    use_separate_proj_weight: bool = False,
    q_proj_weight: Tensor | None = None,
    k_proj_weight: Tensor | None = None,
    v_proj_weight: Tensor | None = None,
    static_k: Tensor | None = None,
    static_v: Tensor | None = None,
    average_attn_weights: bool = True,
    is_causal: bool = False,
) -> tuple[Tensor, Tensor | None]:
    if static_k is not None or static_v is not None:
        raise TypeError("it takes no static_k or static_v")
    out_proj: Any = functools.partial(F.linear, weight=out_proj_weight, bias=out_proj_bias)
    out_proj.weight = out_proj_weight
    # A layer with `batch_first` has swapped the axes, and swapping them back spares the copies.
    batch_first = query.ndim == 3 and query.transpose(0, 1).is_contiguous()
    layer = _layer(
        nn.MultiheadAttention,
        **{"embed_dim": embed_dim_to_check, "kdim": key.size(-1), "vdim": value.size(-1)},
        **{"num_heads": num_heads, "head_dim": embed_dim_to_check // num_heads},
        **{"dropout": dropout_p, "training": training, "add_zero_attn": add_zero_attn},
        **{"q_proj_weight": q_proj_weight, "k_proj_weight": k_proj_weight},
        **{"v_proj_weight": v_proj_weight, "in_proj_bias": in_proj_bias, "out_proj": out_proj},
        **{"bias_k": bias_k, "bias_v": bias_v, "batch_first": batch_first},
        in_proj_weight=None if use_separate_proj_weight else in_proj_weight,
    )
    query, key, value = (x.transpose(0, 1) if batch_first else x for x in (query, key, value))
    output, weights = layer.forward(
        query,
        key,
        value,
        key_padding_mask,
        need_weights,
        attn_mask,
        average_attn_weights,
        is_causal,
    )
    return output.transpose(0, 1)._as_result() if batch_first else output, weights
