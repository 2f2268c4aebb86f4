"""A small problem that the tests of training share, so that they also share its shaders."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np

import replaygrad as rg
from replaygrad import nn, optim
from replaygrad.nn import functional as F

ROOT = Path(__file__).parents[2]
X = np.random.default_rng(0).standard_normal((8, 4)).astype(np.float32)
Y = np.arange(8) % 3


def linear_step(device, make_optimizer=optim.Adam, **options):
    rg.manual_seed(0)
    model = nn.Linear(4, 3).to(device)
    return rg.TrainStep(model, F.cross_entropy, make_optimizer(model.parameters()), **options)


def stateful_step(device, seed=0, **options):
    """Has running statistics, and draws random numbers."""
    rg.manual_seed(seed)
    layers = nn.Linear(4, 5, bias=False), nn.BatchNorm1d(5), nn.Dropout(0.25), nn.Linear(5, 3)
    model = nn.Sequential(*layers).to(device)
    return rg.TrainStep(model, F.cross_entropy, optim.Adam(model.parameters(), 0.01), **options)


def eager(step):
    def run(x, y):
        step.optimizer.zero_grad()
        loss = step.loss_fn(step.model(x), y)
        loss.backward()
        step.optimizer.step()
        return loss

    return run


def state_of(step):
    """All the tensors that a step changes, but for the gradients."""
    moments = step.optimizer.state_dict()["state"]
    named = {f"{place}.{key}": x for place, state in moments.items() for key, x in state.items()}
    return {**step.model.state_dict(), **named, "random": rg.get_rng_state()}


def bits_of(step):
    return {name: tensor.numpy().tobytes() for name, tensor in state_of(step).items()}


def assert_close(actual, expected):
    if not isinstance(expected, dict):
        return np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-6)
    assert actual.keys() == expected.keys()
    for name in expected:
        np.testing.assert_allclose(actual[name], expected[name], rtol=1e-4, atol=1e-6, err_msg=name)


def counted(action):
    """Returns what an action asks of the GPU."""
    rg.gpu.synchronize()
    before = rg.gpu.counters()
    action()
    return rg.gpu.counters() - before


def run_python(*arguments, **variables):
    """Returns the output of a process that must succeed. A variable that is None is unset."""
    paths = os.pathsep.join([str(Path(__file__).parent), *sys.path])
    merged = {**os.environ, "PYTHONPATH": paths, **variables}
    environment = {name: value for name, value in merged.items() if value is not None}
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    assert "Traceback" not in done.stderr and "panicked" not in done.stderr, done.stderr
    return done.stdout


def run_script(source, **variables):
    start = "import replaygrad as rg\nfrom gpu_training_support import *\n"
    return run_python("-c", start + textwrap.dedent(source), **variables)
