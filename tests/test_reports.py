"""`summary` against counts by hand, and `gradient_report` on networks that are known to be ill."""

import math

import numpy as np
import pytest

import replaygrad as rg
from replaygrad import nn, optim
from replaygrad.nn import functional as F


def test_summary_lists_shapes_parameters_and_flops():
    model = nn.Sequential(nn.Conv2d(2, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(36, 5))
    model[0].requires_grad_(False)
    report = rg.summary(rg.compile(model), np.zeros((7, 2, 5, 5)))
    assert repr(report).splitlines() == [
        "layer          output shape  parameters   FLOPs",
        "-----------------------------------------------",
        "Sequential     (7, 5)               261  11,592",
        "  0 (Conv2d)   (7, 4, 3, 3)          76   9,072",
        "  1 (ReLU)     (7, 4, 3, 3)           0       0",
        "  2 (Flatten)  (7, 36)                0       0",
        "  3 (Linear)   (7, 5)               185   2,520",
        "-----------------------------------------------",
        "261 parameters (185 trainable), 11,592 FLOPs",
    ]


@pytest.mark.parametrize(
    ("make", "shape", "multiply_adds"),
    [
        (lambda: nn.Linear(3, 5), (2, 7, 3), 14 * 15),
        (lambda: nn.Conv1d(4, 6, 3, stride=2, groups=2), (1, 4, 9), 4 * 6 * 2 * 3),
        (lambda: nn.ConvTranspose2d(3, 5, 2, stride=2), (2, 3, 4, 4), 2 * 16 * 3 * 5 * 4),
        (lambda: nn.AvgPool2d(2), (2, 3, 4, 4), 0),
        (lambda: nn.TransformerEncoderLayer(8, 2, 16), (5, 1, 8), 5 * (256 + 256) + 2 * 25 * 8),
    ],
)
def test_flops_are_twice_the_multiply_adds(make, shape, multiply_adds):
    assert rg.summary(make(), rg.randn(shape)).flops == 2 * multiply_adds


class Tangle(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList([rg.compile(nn.Linear(3, 3))])
        self.spare = nn.Linear(3, 1)
        self.norm = nn.BatchNorm1d(3)
        self.register_buffer("seen", rg.zeros(()))

    def forward(self, x, *, is_eager=False):
        self.seen += 1
        x = self.norm(self.blocks[0](self.blocks[0](x.add_(rg.randn(3)))))
        return {"gram": x @ x.T, "rest": (x[x > 0] if is_eager else x, None)}


def test_summary_follows_any_forward_and_changes_nothing():
    model, x = Tangle(), rg.ones(4, 3)

    def state():
        tensors = *model.state_dict().values(), x, rg.get_rng_state()
        return [t.tolist() for t in tensors], [module.training for module in model.modules()]

    before = state()
    assert rg.summary(model, x).layers == [
        ("", "Tangle", [(4, 4), (4, 3)], 22, 2 * 72 + 96, 1),
        ("blocks", "ModuleList", [], 12, 2 * 72, 0),
        ("blocks.0", "Linear", [(4, 3)], 12, 2 * 72, 2),
        ("spare", "Linear", [], 4, 0, 0),
        ("norm", "BatchNorm1d", [(4, 3)], 6, 0, 1),
    ]
    untraceable = rg.summary(model, x, is_eager=True)
    assert [layer.flops for layer in untraceable.layers] == [None, 144, 144, 0, 0]
    assert state() == before


def chain(gain):
    """Eight scalar layers, of which the last multiplies the gradients of the others by `gain`."""
    model = nn.Sequential(*(nn.Linear(1, 1, bias=False) for _ in range(8)))
    for place, layer in enumerate(model):
        layer.weight.data.fill_(1 if place < 7 else gain)
    model(rg.ones(1, 1)).backward()
    return model


@pytest.mark.parametrize(
    ("gain", "status"),
    [(1e-30, "vanishing"), (1e30, "exploding"), (math.nan, "exploding"), (2, "ok")],
)
def test_the_layers_before_a_bad_gain_are_named(gain, status):
    report, before = rg.gradient_report(chain(gain)), list("0123456")
    assert [layer.status for layer in report.layers] == [status] * 7 + ["ok"]
    assert report.layers[0].gradient_norm == pytest.approx(gain, abs=0, rel=1e-6, nan_ok=True)
    assert report.exploding == (before if status == "exploding" else [])
    assert report.vanishing == (before if status == "vanishing" else [])
    assert (f"{status} in 0, 1, 2, 3, 4, 5, 6:" in repr(report)) == (status != "ok")


def test_a_deep_sigmoid_network_vanishes_at_its_start_after_a_compiled_step():
    model = nn.Sequential(*(part for _ in range(12) for part in (nn.Linear(8, 8), nn.Sigmoid())))
    model[10].requires_grad_(False)
    model[0].unused = nn.Linear(1, 1)
    rg.TrainStep(model, F.mse_loss, optim.SGD(model.parameters()))(*rg.randn(2, 4, 8))
    found = {layer.name: layer.status for layer in rg.gradient_report(model).layers}
    expected = {"0": "vanishing", "0.unused": "no gradient", "10": "frozen", "22": "ok"}
    assert found.items() >= expected.items()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: rg.summary(F.relu, rg.ones(1)), TypeError, "nn.Module"),
        (lambda: rg.summary(nn.ReLU(), (1, 28)), TypeError, r"rg\.zeros\(1, 28\)"),
        (lambda: rg.gradient_report(nn.Linear(1, 1)), ValueError, "after backward"),
        (lambda: rg.gradient_report(chain(1), vanish_below=-1), ValueError, "vanish_below"),
    ],
)
def test_bad_input_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
