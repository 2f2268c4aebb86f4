"""A whole module is saved as data, and loads only as a class that the caller allows."""

import collections
import io
import sys

import pytest

import replaygrad as rg
from layer_cases import CASES
from replaygrad import nn
from replaygrad._checkpoint import container
from replaygrad.nn import functional as F
from replaygrad.serialization import safe_globals
from test_checkpoints import described, loaded, saved


def halved(x):
    return x / 2


class Tied(nn.Module):
    made = 0

    def __init__(self, last=rg.tanh):
        super().__init__()
        Tied.made += 1
        self.table, self.head = nn.Embedding(5, 4), nn.Linear(4, 5)
        self.head.weight = self.table.weight
        layer = nn.TransformerEncoderLayer(4, 2, 8)
        self.layers = nn.Sequential(layer, layer, nn.BatchNorm1d(4))
        self.register_buffer("shift", rg.rand(4), persistent=False)
        self.settings = [last, rg.device("cuda:1"), rg.float16, rg.Size([2])]

    def forward(self, x):
        return self.head(self.settings[0](self.layers(self.table(x)) + self.shift))


def test_a_model_comes_back_with_its_ties_and_trains_to_the_same_bits():
    model, x = Tied(), rg.tensor([0, 3, 4])
    made = Tied.made
    with safe_globals([Tied]):
        twin = loaded(saved({"model": model}))["model"]
    assert (type(twin), Tied.made, repr(twin)) == (Tied, made, repr(model))
    assert twin.head.weight is twin.table.weight and twin.layers[0] is twin.layers[1]
    assert repr(twin.settings) == repr(model.settings)
    assert [p._order for p in twin.parameters()] == [p._order for p in model.parameters()]
    for each in model, twin:
        rg.manual_seed(1)
        step = rg.TrainStep(each, F.cross_entropy, rg.optim.Adam(each.parameters()))
        step(x, x), step(x, x)
    assert described(twin.state_dict()) == described(model.state_dict())


def test_our_layers_load_with_no_list():
    for case in CASES:
        layer = case.build(rg)
        twin = loaded(saved(layer))
        assert (type(twin), repr(twin)) == (type(layer), repr(layer))
        assert described(twin.eval()(*case.arrays())) == described(layer.eval()(*case.arrays()))


def test_the_users_classes_and_functions_load_only_if_allowed():
    content = saved(Tied(halved))
    with safe_globals([Tied]), pytest.raises(ValueError, match=r"function '\w+:halved'"):
        loaded(content)
    with pytest.raises(ValueError, match=r"class '\w+:Tied'.*safe_globals"):
        loaded(content)
    with safe_globals([halved]):
        assert rg.load(io.BytesIO(content), weights_only=False).settings[0] is halved


def test_a_class_can_be_allowed_for_good(monkeypatch):
    monkeypatch.setattr("replaygrad._checkpoint.allowed._listed", [])
    rg.serialization.add_safe_globals([Tied])
    with safe_globals([Tied]):
        pass
    assert type(loaded(saved(Tied()))) is Tied


@pytest.mark.parametrize(
    "outline",
    [
        ["module", 0, "this:Module", {}],
        ["module", 0, "collections:Counter", {}],
        ["module", 0, "replaygrad.nn:Parameter", {}],
        ["function", "os.path:join"],
        ["function", "replaygrad:save"],
        ["same", 3],
        ["member", 0, ["tensor", "w", False], [1, 1], True],
    ],
)
def test_a_file_can_name_nothing_else_and_imports_nothing(outline):
    content = b"".join(container.pack(outline, {"w": rg.ones(2, 2).numpy()}, 2))
    with pytest.raises(ValueError, match=r"holds a module|structure"):
        rg.load(io.BytesIO(content), weights_only=False)
    assert "this" not in sys.modules


class Restored(nn.Module):
    def __setstate__(self, state):
        vars(self).update(state)


def hooked():
    layer = nn.ReLU()
    layer.register_forward_hook(print)
    return layer


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Tied(lambda x: x), r"\['settings'\]\[0\] is a function"),
        (lambda: Tied(collections.defaultdict(list)), "plain container"),
        (lambda: type("Local", (nn.Module,), {})(), "top of a file"),
        (lambda: rg.compile(nn.ReLU()), "data, not objects"),
        (Restored, "its own way"),
        (hooked, "is a Hook"),
    ],
)
def test_a_module_that_would_not_come_back_the_same_is_refused(make, cause):
    with pytest.raises(TypeError, match=rf"{cause}.*state_dict\(\)"):
        saved(make())


def test_only_a_file_with_a_module_needs_format_2():
    assert b'"replaygrad.version":"2"' in saved([nn.ReLU()])
    assert b'"replaygrad.version":"1"' in saved(nn.Linear(1, 1).state_dict())


def test_wrappers_and_ops_that_load_on_first_use_need_no_list():
    model = rg.optim.swa_utils.AveragedModel(nn.parallel.DataParallel(nn.Linear(2, 2)))
    model.op, x = rg.lgamma, rg.randn(3, 2)
    copy = loaded(saved(model))
    assert copy.op is rg.lgamma and copy(x).equal(model(x))
