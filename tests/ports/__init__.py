"""Scripts in the styles that PyTorch's users write, which run on either library by one import.

Each has `build()`, which returns its networks as one module, and `train(model, compile, ...)`,
which passes each of its updates through `compile` and returns the figures that it logs.
"""

import importlib.util
import sys
from pathlib import Path
from types import ModuleType, SimpleNamespace

import numpy as np

# Short runs, after which rounding has not yet grown into another course of training.
BRIEF = {
    "vae": {"epochs": 2},
    "gan": {"iterations": 12, "log_every": 1},
    "ppo": {"iterations": 2},
    "sac": {"episodes": 9, "log_every": 1},
    "gpt": {"steps": 12, "log_every": 1},
    "lbfgs_pinn": {"rounds": 1},
}


def load(name: str, library: ModuleType) -> ModuleType:
    """Imports a script afresh, with `library` as its `torch`."""
    spec = importlib.util.spec_from_file_location(name, Path(__file__).with_name(f"{name}.py"))
    script = importlib.util.module_from_spec(spec)
    sys.modules["backend"] = SimpleNamespace(torch=library)
    try:
        spec.loader.exec_module(script)
    finally:
        del sys.modules["backend"]
    return script


def assert_runs_agree(actual, expected):
    """Compares two runs, each a history and a trained model of either library."""
    (history, model), (expected_history, expected_model) = actual, expected
    np.testing.assert_allclose(history, expected_history, rtol=1e-4)
    state, expected_state = model.state_dict(), expected_model.state_dict()
    assert list(state) == list(expected_state)
    for name, value in expected_state.items():
        # One update moves a weight by about its learning rate, which is 1e-3 or more.
        np.testing.assert_allclose(state[name].numpy(), value.numpy(), atol=1e-4, err_msg=name)
