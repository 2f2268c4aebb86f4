"""Importing the package loads what a step runs; the rest loads on first use, unnoticed."""

import ast
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

import replaygrad as rg

PACKAGES = [rg, rg.autograd, rg.cpu, rg.nn, rg.optim]
HEAVY = {"dataclasses", "json", "numpy.ma", "numpy.random", "signal", "traceback", "zlib"} | {
    f"replaygrad.{name}"
    for name in (
        *("_checkpoint", "_training.fit", "_training.reports", "_training.profile"),
        *("amp", "distributions", "utils", "autograd._gradcheck"),
        *("accelerator", "backends", "cpu.amp", "cuda", "random", "nn.modules", "optim.adam"),
        *("nn._modules.distance", "nn._modules.spatial", "serialization"),
        *("nn._modules.recurrent", "nn._modules.transformer", "optim.lr_scheduler"),
        *("_base.foreign.tables", "_base.formats", "_compile.arrays.methods", "_tensors.printing"),
    )
}


def output_of(script, given=b""):
    """Runs a script in a new process, where nothing is loaded yet."""
    return subprocess.check_output([sys.executable, "-c", script], input=given).decode().split()


def test_importing_leaves_the_heavy_modules_unloaded():
    script = """
import sys, numpy
before = set(sys.modules)
from replaygrad import nn, optim
print(*set(sys.modules) - before)
"""
    assert HEAVY.intersection(output_of(script)) == set()


def test_the_first_step_loads_nothing():
    script = """
import sys, numpy as np, replaygrad as rg
from replaygrad import nn
model = nn.Sequential(nn.Conv2d(1, 2, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(2, 2))
step = rg.TrainStep(model, nn.functional.cross_entropy, rg.optim.Adam(model.parameters()))
before = set(sys.modules)
float(step(np.ones((2, 1, 4, 4), np.float32), np.array([0, 1])))
print(*set(sys.modules) - before)
"""
    assert output_of(script) == []


@pytest.mark.parametrize("package", PACKAGES, ids=lambda package: package.__name__)
def test_names_are_listed_before_they_load_and_then_resolve(package):
    script = f"""
import replaygrad
listed = dir({package.__name__})
print(*(n for n in {package.__name__}.__all__ if n in listed and hasattr({package.__name__}, n)))
"""
    assert output_of(script) == package.__all__


@pytest.mark.parametrize("package", PACKAGES, ids=lambda package: package.__name__)
def test_type_checkers_see_the_names_that_are_deferred(package):
    nodes = list(ast.walk(ast.parse(Path(package.__file__).read_text())))
    block = next(node for node in nodes if isinstance(node, ast.If))
    table = ast.literal_eval(next(node for node in nodes if isinstance(node, ast.Dict)))
    imported = {alias.name for statement in block.body for alias in statement.names}
    assert imported == {name for names in table.values() for name in names}


def test_an_unknown_name_is_an_attribute_error():
    with pytest.raises(AttributeError, match=r"module 'replaygrad\.nn' has no attribute 'LTSM'"):
        rg.nn.LTSM  # noqa: B018


def test_a_pickle_loads_the_modules_that_it_needs():
    script = "import pickle, sys; print(pickle.load(sys.stdin.buffer).hidden_size)"
    assert output_of(script, pickle.dumps(rg.nn.GRU(2, 3))) == ["3"]


def test_a_trace_ignores_the_import_hooks_that_a_first_use_runs_and_guards_what_follows():
    script = """
import sys, replaygrad as rg

class Finder:
    asked = 0
    def find_spec(self, *args):
        Finder.asked += 1

def scaled(x):
    return x * scale

@rg.compile
def mean(x):
    return scaled((lambda: rg)().distributions.Normal(x, 1.0).mean)

sys.meta_path.insert(0, Finder())
for scale in (2, 2, 3):
    print(mean(rg.tensor(1.0)).item())
print(mean.stats().traces, Finder.asked > 0)
"""
    assert output_of(script) == ["2.0", "2.0", "3.0", "2", "True"]
