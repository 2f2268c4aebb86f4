"""Each layer has PyTorch's state, text and initial values, and gives its results."""

import inspect

import numpy as np
import pytest
import torch

import replaygrad as rg
from layer_cases import CASES
from op_table.check import assert_same, leaves, objective

each_case = pytest.mark.parametrize("case", CASES, ids=repr)


def state_of(layer):
    return {name: tensor.numpy() for name, tensor in layer.state_dict().items()}


@each_case
def test_layer_reads_as_pytorchs(case):
    def reading(layer):
        return repr(layer), [(k, v.shape, v.dtype) for k, v in state_of(layer).items()]

    assert reading(case.build(rg)) == reading(case.build(torch))


@pytest.mark.parametrize("name", sorted({case.name for case in CASES}))
def test_layer_takes_pytorchs_arguments(name):
    def arguments(lib):
        parameters = inspect.signature(getattr(lib.nn, name).__init__).parameters.values()
        deprecated = ("min_value", "max_value", "args", "kwargs")
        return [(p.name, p.default) for p in parameters if p.name not in deprecated]

    assert arguments(rg) == arguments(torch)


@each_case
def test_layer_trains_and_evaluates_as_pytorchs(case):
    ours, theirs = case.build(rg).double(), case.build(torch).double()
    for parameter in theirs.parameters():
        torch.nn.init.normal_(parameter)
    ours.load_state_dict(state_of(theirs))

    def results(lib, layer, seed):
        inputs = leaves(lib, case.arrays(seed))
        output = layer(*(x.clone() for x in inputs))
        objective(lib, output).backward()
        sources = [x for x in (*inputs, *layer.parameters()) if x.requires_grad]
        grads = {f"gradient {i}": source.grad.numpy() for i, source in enumerate(sources)}
        return {"output": output.detach().numpy(), **grads, **state_of(layer)}

    for seed, is_training in enumerate([True, True, False]):
        expected = results(torch, theirs.train(is_training), seed)
        assert_same(results(rg, ours.train(is_training), seed), expected)


def test_transposed_convolution_meets_an_output_size():
    ours, theirs = (lib.nn.ConvTranspose2d(2, 3, 3, stride=3, padding=1) for lib in (rg, torch))
    ours.load_state_dict(state_of(theirs))
    x = torch.randn(1, 2, 3, 4)
    for size in [(7, 12), (1, 3, 9, 10)]:
        assert_same({"y": ours(x.numpy(), size).numpy()}, {"y": theirs(x, size).detach().numpy()})


def filled(name, shape, *args, **kwargs):
    return lambda lib: getattr(lib.nn.init, name)(lib.empty(shape), *args, **kwargs)


SAMPLES = {
    "xavier_uniform": filled("xavier_uniform_", (40, 60, 3, 3), 2),
    "xavier_normal": filled("xavier_normal_", (400, 50)),
    "kaiming_uniform": filled("kaiming_uniform_", (400, 50), a=5**0.5),
    "kaiming_normal": filled("kaiming_normal_", (400, 10, 5), 0, "fan_out", "relu"),
    "orthogonal": filled("orthogonal_", (100, 200), 3),
    "sparse": filled("sparse_", (100, 200), 0.3),
    "trunc_normal": filled("trunc_normal_", (20000,), 0.5, 1.2),
    "trunc_normal-wide": filled("trunc_normal_", (20000,), std=0.02),
    "trunc_normal-lopsided": filled("trunc_normal_", (20000,), a=-0.3, b=50),
    "Conv1d": lambda lib: lib.nn.Conv1d(20, 400, 5, groups=2).weight,
    "ConvTranspose2d": lambda lib: lib.nn.ConvTranspose2d(400, 6, 3).weight,
    "Bilinear": lambda lib: lib.nn.Bilinear(10, 50, 40).weight,
    "Embedding": lambda lib: lib.nn.Embedding(400, 50).weight,
}


@pytest.mark.parametrize("name", SAMPLES)
def test_initial_values_are_distributed_as_pytorchs(name):
    def quantiles(lib):
        lib.manual_seed(0)
        return np.quantile(SAMPLES[name](lib).detach().numpy(), np.linspace(0.05, 0.95, 10))

    expected = quantiles(torch)
    np.testing.assert_allclose(quantiles(rg), expected, atol=0.025 * np.ptp(expected))


@pytest.mark.parametrize(
    "make",
    [
        filled("eye_", (3, 5)),
        filled("dirac_", (6, 2, 3, 4), 2),
        lambda lib: lib.nn.PReLU(3).weight,
        lambda lib: lib.cat([t.flatten() for t in lib.nn.BatchNorm2d(2).state_dict().values()]),
        lambda lib: lib.cat(list(lib.nn.LayerNorm(2).parameters())),
        lambda lib: lib.nn.functional.one_hot(lib.tensor([0, 3, 1])),
        lambda lib: lib.nn.functional.pad(lib.tensor([[1, 2]]), (1, 1), value=-100),
        lambda lib: lib.nn.functional.pad(lib.tensor([False]), (1, 0), value=True),
    ],
)
def test_fixed_values_equal_pytorchs(make):
    assert_same(*({"value": make(lib).detach().numpy()} for lib in (rg, torch)))


@pytest.mark.parametrize("name", ["linear", "conv2d", "sigmoid", "tanh", "leaky_relu", "selu"])
def test_gain_equals_pytorchs(name):
    assert rg.nn.init.calculate_gain(name) == pytest.approx(torch.nn.init.calculate_gain(name))
