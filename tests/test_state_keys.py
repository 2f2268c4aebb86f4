"""State dicts as other programs write them load, or the error says how to make them fit."""

import re

import numpy as np
import pytest

import replaygrad as rg
from replaygrad import nn


def make_model():
    return nn.Sequential(nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3)), nn.Linear(3, 1))


def as_lists(model):
    return {name: tensor.tolist() for name, tensor in model.state_dict().items()}


@pytest.mark.parametrize(
    "make", [lambda: nn.BatchNorm1d(3), lambda: nn.InstanceNorm1d(3, track_running_stats=True)]
)
def test_a_norm_loads_without_its_count_and_keeps_its_own(make):
    model = nn.Sequential(make())
    model[0].num_batches_tracked.fill_(4)
    state = {k: v + 2 for k, v in model.state_dict().items() if "num_batches" not in k}
    assert model.load_state_dict(state) == ([], [])
    assert (model[0].running_var.tolist(), model[0].num_batches_tracked.item()) == ([3] * 3, 4)
    del state["0.running_var"]
    assert model.load_state_dict(state, strict=False) == (["0.running_var"], [])


def test_only_a_norm_may_lack_the_count():
    model = nn.Module()
    model.register_buffer("num_batches_tracked", rg.tensor(0))
    with pytest.raises(ValueError, match="missing keys"):
        model.load_state_dict({})


def test_an_archive_of_contiguous_arrays_loads(tmp_path):
    source, model = make_model(), make_model()
    source(rg.randn(4, 2))
    arrays = {k: np.ascontiguousarray(v.numpy()) for k, v in source.state_dict().items()}
    np.savez(tmp_path / "model.npz", **arrays)
    with np.load(tmp_path / "model.npz") as archive:
        model.load_state_dict(archive)
    assert as_lists(model) == as_lists(source)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda state: {f"module.{k}": v for k, v in state.items()},
        lambda state: {f"_orig_mod.{k}": v for k, v in state.items()},
        lambda state: {f"module._orig_mod.{k}": v for k, v in state.items()},
        lambda state: {f"net.body.{k}": v for k, v in state.items()},
        lambda state: {re.sub(r"^0\.", "0._orig_mod.", k): v for k, v in state.items()},
        lambda state: {"epoch": 3, 7: {}, "state_dict": state},
    ],
)
def test_the_code_that_the_error_gives_makes_the_state_fit(wrap):
    source, model = make_model(), make_model()
    state = wrap(source.state_dict())
    with pytest.raises(ValueError, match="unexpected keys") as caught:
        model.load_state_dict(state)
    code = re.search(r"(?:with|pass) (\{k\..*|state\[.*)$", str(caught.value))[1]
    model.load_state_dict(eval(code, {"state": state}))
    assert as_lists(model) == as_lists(source)


def test_the_state_of_a_part_is_sent_to_that_part():
    model = nn.ModuleDict({"body": make_model(), "head": nn.Linear(1, 1)})
    with pytest.raises(ValueError, match=r"lack the prefix 'body\.'.*submodule 'body'"):
        model.load_state_dict(make_model().state_dict())


def test_the_state_of_another_model_gets_no_prefix():
    with pytest.raises(ValueError, match=r"Build the model as it was"):
        make_model().load_state_dict(nn.LSTM(2, 3).state_dict())
