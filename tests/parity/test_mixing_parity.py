"""PyTorch's objects among ours are named as PyTorch's, and never silently left untrained."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch.optim import lr_scheduler as theirs

import replaygrad as rg
from replaygrad import nn, optim
from replaygrad.nn import functional as F
from replaygrad.optim import lr_scheduler as ours

X = rg.ones(4, 2)


def layer():
    return torch.nn.Linear(2, 2)


def their_optimizer():
    return torch.optim.SGD(layer().parameters())


def step_with(**changes):
    model = nn.Linear(2, 2)
    parts = {"model": model, "loss_fn": F.mse_loss, "optimizer": optim.SGD(model.parameters())}
    return rg.TrainStep(**parts | changes)


def holding(value):
    module = nn.Module()
    module.part = value
    return module


class Net(torch.nn.Sequential):
    """A class of the user's, which only derives from PyTorch."""


ROUTES = {
    "attribute": lambda: holding(layer()),
    "subclass": lambda: holding(Net(layer())),
    "parameter": lambda: holding(layer().weight),
    "list": lambda: holding([nn.ReLU(), layer()]),
    "nested": lambda: holding({"a": [[layer()]]}),
    "dict": lambda: holding({"a": layer()}),
    "in place of a module": lambda: setattr(holding(nn.ReLU()), "part", layer()),
    "in place of a parameter": lambda: setattr(nn.Linear(2, 2), "weight", layer().weight),
    "register_parameter": lambda: nn.Module().register_parameter("w", layer().weight),
    "Sequential": lambda: nn.Sequential(torch.nn.ReLU()),
    "ModuleList": lambda: nn.ModuleList([layer()]),
    "ModuleDict": lambda: nn.ModuleDict({"a": layer()}),
    "optimizer": lambda: optim.Adam(layer().parameters()),
    "named parameters": lambda: optim.Adam(layer().named_parameters()),
    "group": lambda: optim.Adam([{"params": layer().weight}]),
    "scheduler": lambda: ours.StepLR(their_optimizer(), 1),
    "chain": lambda: ours.ChainedScheduler([theirs.StepLR(their_optimizer(), 1)]),
    "step's model": lambda: step_with(model=Net(layer())),
    "step's loss": lambda: step_with(loss_fn=torch.nn.MSELoss()),
    "step's loss function": lambda: step_with(loss_fn=torch.nn.functional.mse_loss),
    "step's optimizer": lambda: step_with(optimizer=their_optimizer()),
    "from a loss": lambda: step_with(loss_fn=lambda a, b: torch.zeros(()))(X, X),
    "fit": lambda: rg.fit(
        step_with(), [(X, X)], epochs=1, scheduler=theirs.StepLR(their_optimizer(), 1)
    ),
    "compile": lambda: rg.compile(layer()),
    "export": lambda: rg.onnx.export(layer(), X, "never.onnx"),
    "summary": lambda: rg.summary(layer(), X),
    "clipping": lambda: nn.utils.clip_grad_norm_(layer().parameters(), 1),
    "init": lambda: nn.init.zeros_(layer().weight),
}


@pytest.mark.parametrize("route", ROUTES)
def test_what_is_pytorchs_is_refused_as_such(route):
    with pytest.raises(TypeError, match=r"PyTorch's \w+.*use replaygrad's nn"):
        ROUTES[route]()


@pytest.mark.parametrize(
    "column", [lambda a: torch.from_numpy(a)[:, 0], lambda a: pd.Series(a[:, 0], copy=False)]
)
def test_a_column_with_gaps_counts_as_the_memory_that_it_lies_in(column):
    array = np.zeros((3, 2))
    shared = rg.from_numpy(array)
    with pytest.raises(rg.TraceError, match="same NumPy memory"):
        rg.compile(lambda given: shared.add_(1)[:, 1] * given)(column(array))


def test_pytorch_still_reads_our_tensors_as_sequences_and_sizes():
    # A `__torch_function__` on our tensors would improve PyTorch's errors, but it breaks these.
    assert torch.Tensor(rg.ones(2)).tolist() == [1, 1]
    assert torch.zeros(rg.tensor(3)).shape == (3,)


@pytest.mark.parametrize("part", [layer().requires_grad_(False), torch.nn.Dropout()])
def test_a_module_with_nothing_to_train_is_kept_with_a_warning(part):
    with pytest.warns(UserWarning, match=r"Module\.part holds PyTorch's.*state_dict") as caught:
        module = holding(part)
    assert (module.part, caught[0].filename) == (part, __file__)


def test_values_still_cross_both_ways():
    values = torch.arange(2.0)
    assert holding(values).part is values
    assert nn.Parameter(layer().bias.detach().copy_(values)).tolist() == [0, 1]
    assert (values * X[0]).tolist() == (X[0] * values).tolist() == [0, 1]
    assert torch.tensor(X).tolist() == torch.as_tensor(X).tolist() == X.tolist()
    assert rg.tensor([values.bfloat16()] * 2).tolist() == [[0, 1]] * 2
    assert X.to(torch.device("cpu")) is X


def test_dlpack_shares_a_pytorch_tensor():
    values = torch.zeros(2, 3)
    rg.from_dlpack(values.T)[2, 0] = 5
    assert values.tolist() == [[0, 0, 5], [0, 0, 0]]


def test_a_state_dict_without_counts_loads_alike():
    def loaded(library):
        norm = library.nn.BatchNorm1d(2)
        norm(library.ones(3, 2))
        state = {k: v + 1 for k, v in norm.state_dict().items() if k != "num_batches_tracked"}
        return tuple(norm.load_state_dict(state)), norm.num_batches_tracked.item()

    assert loaded(rg) == loaded(torch)
