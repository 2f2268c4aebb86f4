"""An op's result stands for uint8 just where PyTorch's is uint8."""

import pytest
import torch

import replaygrad as rg
from replaygrad._tensors.byte_masks import is_marked

# `m` is a uint8 matrix, and `i` an int64 one.
CASES = """
m * m; m + 1; 1 - m; -m; m ** 2; m // 1; m % 2; m & m; ~m; m << 1; m * (i > 0); m * i; i * m
m * i[0, 0]; m[0, 0] * i; m[0, 0] * i[0, 0]; m.clamp(0, 1); m.maximum(i); lib.where(i > 0, m, 0)
lib.where(i > 0, m, i); m.masked_fill(i > 0, 1); m.detach(); m.data; m.T; m.flip(0); m.roll(1)
m.tril(); m.diagonal(); m.repeat(2, 1); m.unbind()[0]; m.unfold(0, 2, 1); m[i]; m[i > 0]
m.gather(0, i); i.gather(0, m.long()); m.scatter(0, i, m); lib.cat([m, m]); lib.cat([m, i])
lib.stack([m, m > 0]); m.amax(0); m.max(0).values; m.max(0).indices; m.sort().values; m.argsort()
m.sum(0); m[:1].prod(0); m.cumsum(0); m.cumprod(0); m.nonzero(); m.count_nonzero(0); m.trace()
m[0].bincount(); lib.nn.functional.pad(m, (1, 1)); lib.nn.utils.rnn.pad_sequence([m, m[:1]])
i.byte(); m.char(); m.short(); m.int(); m.long(); i.to(m); m.to(i); i.type(lib.ByteTensor)
lib.ByteTensor([1]); lib.CharTensor([1]); lib.ShortTensor([1]); lib.IntTensor([1])
"""


def result_of(code, lib):
    m = lib.tensor([[1, 0, 1], [0, 1, 1], [1, 1, 0]], dtype=lib.uint8)
    return eval(code, {"lib": lib, "m": m, "i": lib.tensor([[0] * 3, [1] * 3, [2] * 3])})


@pytest.mark.parametrize("code", CASES.strip().replace("\n", "; ").split("; "))
def test_a_result_is_marked_if_pytorchs_is_uint8(code):
    ours, theirs = result_of(code, rg), result_of(code, torch)
    assert is_marked(ours) == (theirs.dtype is torch.uint8)
    assert (ours % 256).tolist() == theirs.tolist()
