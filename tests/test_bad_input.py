"""Wrong shapes, axes, dtypes and values get ordinary exceptions from everything public."""

import re

import pytest

import replaygrad as rg
from bad_input.search import search
from replaygrad import nn
from replaygrad.nn import functional as F

# What computes on tensors. The rest includes abstract methods, `bfloat16` and `cuda`, which only
# raise.
COMPUTING = re.compile(
    r"rg\.(Tensor|linalg|nn\.functional|nn\.init)\.(?!bfloat16|cuda$)"
    r"|rg\.nn\.(?!Module|Parameter)\w+\.forward"
    r"|rg\.distributions\.(?!Distribution|(Poisson|Mixture|Transformed)\w*\.entropy)"
    r"\w+\.(log_prob|sample|entropy)"
    r"|rg\.optim\.(?!Optimizer)\w+\.step"
    r"|rg\.\w+$"
)


@pytest.fixture(scope="module")
def reports():
    return list(search(seed=0, rounds=16))


def test_bad_input_gets_only_ordinary_exceptions(reports):
    assert [fault for report in reports for fault in report["faults"]] == []


def test_the_spoiled_calls_are_plausible_enough_to_reach_the_engine(reports):
    computing = [report for report in reports if COMPUTING.match(report["target"])]
    assert len(computing) > 650
    # If a new name shows here, give its parameters plausible values in bad_input/values.py.
    assert [report["target"] for report in computing if not report["valid"]] == []
    share = sum(r["accepted"] for r in computing) / sum(r["spoiled"] for r in computing)
    assert 0.2 < share < 0.8


EMPTY, IMAGE = (10**12, 0), (1, 1, 4, 4)
TOO_LARGE = {
    "repeats": lambda: rg.ones(4).repeat_interleave([2**62] * 4),
    "one-repeat": lambda: rg.ones(4).repeat_interleave([2**62]),
    "unbind": lambda: rg.zeros(EMPTY).unbind(),
    "rows": lambda: iter(rg.zeros(EMPTY)),
    "split": lambda: rg.zeros(EMPTY).split(1),
    "chunk": lambda: rg.zeros(0).chunk(10**12),
    "layers": lambda: nn.GRU(2, 2, 10**12),
    "gates": lambda: nn.LSTM(2, 2**62),
    "stack": lambda: nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 4), 10**12),
    "pooled": lambda: F.adaptive_avg_pool2d(rg.ones(IMAGE), 10**7),
    "resized": lambda: F.interpolate(rg.ones(IMAGE), 10**7),
}


@pytest.mark.parametrize("name", TOO_LARGE)
def test_what_no_memory_holds_is_refused_before_any_work(name):
    with pytest.raises(ValueError, match="too large"):
        TOO_LARGE[name]()


def test_differences_of_nothing_take_no_passes():
    assert rg.zeros(EMPTY).diff(10**11, 0).shape == (9 * 10**11, 0)


def test_an_initialiser_asks_for_a_tensor():
    with pytest.raises(TypeError, match=r"normal_.*list"):
        nn.init.normal_([1.0])
