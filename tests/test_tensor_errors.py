"""Bad input raises a built-in error that says what was wrong."""

from operator import setitem

import numpy as np
import pytest

import replaygrad as rg
from replaygrad import nn, ones
from replaygrad.nn import functional as F

HUGE = 1 << 62
TOO_BIG = (MemoryError, ValueError)


def conv(image=(1, 2, 5, 5), weight=(4, 2, 3, 3), **settings):
    return F.conv2d(ones(image), ones(weight), **settings)


CASES = {
    "strings": (lambda: rg.tensor(["a"]), TypeError, "real numbers"),
    "complex": (lambda: ones(1) * 1j, TypeError, "complex"),
    "none": (lambda: ones(1) + None, TypeError, "NoneType"),
    "ragged": (lambda: rg.tensor([[1], [1, 2]]), ValueError, "same length"),
    "masked": (lambda: rg.tensor(np.ma.array([1, 2], mask=[0, 1])), TypeError, "filled"),
    "masked-rows": (lambda: rg.tensor([np.ma.array([1], mask=[1])]), TypeError, "filled"),
    "uint64": (lambda: rg.tensor(np.array([1 << 63], "uint64")), ValueError, "int64"),
    "long-integer": (lambda: ones(1) + 10**30, ValueError, "int64"),
    "dtype": (lambda: ones(1, dtype="complex64"), TypeError, "complex64"),
    "device": (lambda: ones(1).to("cuda"), ValueError, "cuda"),
    "option": (lambda: ones(1, layout=None), TypeError, "layout"),
    "negative-size": (lambda: ones(-1), ValueError, "at least 0"),
    "float-size": (lambda: ones(2.0), TypeError, "integer"),
    "rank": (lambda: ones([1] * 40), ValueError, "40"),
    "huge": (lambda: ones(10**14), TOO_BIG, None),
    "huge-random": (lambda: rg.randn(10**7, 10**7), TOO_BIG, None),
    "huge-layer": (lambda: nn.Linear(10**7, 10**7), TOO_BIG, None),
    "huge-broadcast": (lambda: ones(1).expand(10**7, 10**7).numpy(), TOO_BIG, None),
    "overflowing": (lambda: ones(HUGE, HUGE), TOO_BIG, None),
    "overflowing-word": (lambda: ones(10**30), TOO_BIG, None),
    "overflowing-reshape": (lambda: ones(0).reshape(HUGE, HUGE, 4), TOO_BIG, None),
    "overflowing-expand": (lambda: ones(1).expand(HUGE, HUGE), TOO_BIG, None),
    "overflowing-padding": (lambda: conv(padding=HUGE), TOO_BIG, None),
    "overflowing-dilation": (lambda: conv(dilation=HUGE), TOO_BIG, None),
    "overflowing-same": (
        lambda: conv(weight=(4, 2, 19, 19), dilation=HUGE, padding="same"),
        TOO_BIG,
        None,
    ),
    "overflowing-groups": (lambda: conv(groups=HUGE), ValueError, "conv2d"),
    "broadcast": (lambda: ones(2, 3) + ones(4), ValueError, r"add.*\(2, 3\).*\(4,\)"),
    "matmul": (lambda: ones(2, 3) @ ones(4, 5), ValueError, r"matmul.*\(2, 3\).*\(4, 5\)"),
    "matmul-0d": (lambda: ones(()) @ ones(1), ValueError, "matmul"),
    "reshape": (lambda: ones(6).reshape(4, 2), ValueError, r"\(6,\).*\(4, 2\)"),
    "reshape-twice-free": (lambda: ones(6).reshape(-1, -1), ValueError, "one -1"),
    "view": (lambda: ones(2, 3).T.view(6), ValueError, "reshape"),
    "permute": (lambda: ones(2, 3).permute(0, 0), ValueError, "permute"),
    "expand": (lambda: ones(2).expand(3), ValueError, "expand"),
    "dimension": (lambda: ones(2).sum(1), IndexError, "sum.*out of range"),
    "dimension-twice": (lambda: ones(2, 2).sum((0, -2)), ValueError, "sum"),
    "max-of-nothing": (lambda: ones(0).amax(), (ValueError, IndexError), "max"),
    "argmax-of-nothing": (lambda: ones(0).argmax(), (ValueError, IndexError), "argmax"),
    "mean-of-integers": (lambda: rg.tensor([1]).mean(), TypeError, "mean"),
    "softmax-of-integers": (lambda: rg.tensor([1]).softmax(0), TypeError, "softmax"),
    "condition": (lambda: rg.where(ones(1), 1, 2), TypeError, "bool"),
    "item": (lambda: ones(2).item(), ValueError, r"\(2,\)"),
    "index": (lambda: ones(2)[2], IndexError, "size 2"),
    "index-long": (lambda: ones(2)[10**30], IndexError, "size 2"),
    "index-count": (lambda: ones(2)[0, 0], IndexError, "too many"),
    "index-float": (lambda: ones(2)[0.0], TypeError, "float"),
    "index-backwards": (lambda: ones(2)[::-1], ValueError, "positive"),
    "index-uint8": (lambda: setitem(ones(2), np.ones(2, "uint8"), 0), IndexError, "bool"),
    "write-shape": (lambda: ones(2).copy_(ones(3)), ValueError, r"\(3,\).*\(2,\)"),
    "write-grows": (lambda: ones(2).add_(ones(3, 2)), ValueError, r"\(3, 2\)"),
    "write-narrows": (lambda: rg.tensor([1]).add_(0.5), TypeError, "int64"),
    "write-expanded": (lambda: ones(1).expand(2).zero_(), ValueError, "clone"),
    "integer-grad": (lambda: rg.tensor([1], requires_grad=True), TypeError, "float"),
    "linear-width": (lambda: nn.Linear(3, 2)(ones(5, 4)), ValueError, r"linear.*\(5, 4\)"),
    "linear-bias": (lambda: F.linear(ones(3), ones(2, 3), ones(3)), ValueError, "linear"),
    "linear-0d": (lambda: nn.Linear(1, 2)(1.0), ValueError, "linear"),
    "integer-images": (
        lambda: nn.Conv2d(1, 1, 1)(np.ones((1, 1, 2, 2), "uint8")),
        TypeError,
        "255",
    ),
    "conv-channels-last": (lambda: conv((1, 5, 5, 2)), ValueError, r"conv2d.*\(1, 5, 5, 2\)"),
    "conv-rank": (lambda: conv((5, 5)), ValueError, "conv2d"),
    "conv-weight-rank": (lambda: conv(weight=(3,), padding="same"), ValueError, "conv2d"),
    "conv-small": (lambda: conv((1, 2, 2, 2)), ValueError, "conv2d"),
    "conv-no-filter": (lambda: conv(weight=(4, 2, 0, 3)), ValueError, "conv2d"),
    "conv-bias": (lambda: conv(bias=ones(3)), ValueError, "conv2d"),
    "conv-stride": (lambda: conv(stride=0), ValueError, "stride"),
    "conv-same-strided": (lambda: conv(padding="same", stride=2), ValueError, "stride"),
    "conv-groups": (lambda: nn.Conv2d(3, 4, 1, groups=2), ValueError, "groups"),
    "conv-mode": (lambda: nn.Conv2d(1, 1, 1, padding_mode="reflect"), ValueError, "reflect"),
    "mse-shapes": (
        lambda: F.mse_loss(ones(100, 1), ones(100)),
        ValueError,
        r"\(100, 1\).*\(100,\)",
    ),
    "mse-empty": (lambda: F.mse_loss(ones(0, 1), ones(0, 1)), ValueError, "no rows"),
    "layer-class": (lambda: nn.Sequential(nn.ReLU), TypeError, "instance"),
    "reduction": (lambda: F.mse_loss(ones(1), ones(1), reduction="avg"), ValueError, "avg"),
    "label-high": (lambda: F.cross_entropy(ones(2, 4), [0, 4]), IndexError, "4"),
    "label-negative": (lambda: F.cross_entropy(ones(2, 4), [0, -1]), IndexError, "-1"),
    "label-float": (lambda: F.cross_entropy(ones(2, 4), [0.0, 1.0]), TypeError, "integers"),
    "label-column": (lambda: F.cross_entropy(ones(2, 4), [[0], [1]]), ValueError, r"\(2, 1\)"),
    "label-none": (lambda: F.cross_entropy(ones(0, 4), np.ones(0, int)), ValueError, "no rows"),
    "threads": (lambda: rg.set_num_threads(0), ValueError, "at least 1"),
    "threads-huge": (lambda: rg.set_num_threads(HUGE), ValueError, "threads"),
    "random-integers": (lambda: rg.rand(2, dtype=rg.int64), TypeError, "floats"),
    "batches-rows": (lambda: rg.batches([1, 2], [1], batch_size=1), ValueError, "same number"),
    "batches-size": (lambda: rg.batches([1], batch_size=0), ValueError, "batch_size"),
}


@pytest.mark.parametrize("name", CASES)
def test_bad_input_is_refused(name):
    action, kind, message = CASES[name]
    with pytest.raises(kind, match=message):
        action()
