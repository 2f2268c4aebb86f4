"""Autocast and the scaler have PyTorch's interface, and round no more than PyTorch's do."""

import inspect
import os
import subprocess
import sys

import pytest
import torch

import replaygrad as rg


def arguments(function):
    return [(p.name, p.default) for p in inspect.signature(function).parameters.values()]


def test_the_signatures_are_pytorchs():
    assert arguments(rg.autocast) == arguments(torch.autocast)
    assert arguments(rg.amp.GradScaler) == arguments(torch.amp.GradScaler)
    for name in (name for name in dir(torch.amp.GradScaler) if name[0] != "_"):
        ours, theirs = (getattr(lib.amp.GradScaler, name) for lib in (rg, torch))
        assert arguments(ours) == arguments(theirs), name


@pytest.mark.filterwarnings("ignore:.*autocast")
def test_regions_nest_as_pytorchs_do():
    def states(lib):
        def visit(regions):
            yield lib.is_autocast_enabled("cpu"), lib.is_autocast_enabled()
            if regions:
                with regions[0]:
                    yield from visit(regions[1:])
                yield lib.is_autocast_enabled("cpu")

        settings = [
            *(("cuda",), ("cpu",), ("cuda", None, False), ("cpu", lib.float32)),
            *(("cpu", torch.bfloat16), ("cpu", lib.bfloat16, False), ("cpu", lib.bfloat16)),
        ]
        return list(visit([lib.autocast(*each) for each in settings]))

    assert states(rg) == states(torch)


@pytest.mark.parametrize("enabled", [True, False])
def test_a_scalers_state_moves_between_the_libraries(enabled):
    ours, theirs = (lib.amp.GradScaler("cpu", enabled=enabled) for lib in (rg, torch))
    ours.load_state_dict(torch.amp.GradScaler("cpu", 8.0, 3.0, 0.25, 5, enabled).state_dict())
    theirs.load_state_dict(ours.state_dict())
    assert ours.state_dict() == theirs.state_dict()
    assert ours.state_dict().get("growth_interval") == (5 if enabled else None)


def test_pytorchs_bfloat16_is_refused_as_ours_is():
    with pytest.raises(TypeError, match="no tensor can hold bfloat16"):
        rg.zeros(2, dtype=torch.bfloat16)


# The libraries take turns, so on a CPU with AMX each must set the tiles up again after the other.
SCRIPT = """
import numpy as np, torch, replaygrad as rg

def results(lib, function, arrays, dtype):
    grad, *operands = (lib.tensor(array, dtype=dtype, requires_grad=True) for array in arrays)
    with lib.autocast("cpu", dtype=lib.bfloat16):
        value = function(lib.nn.functional, *operands).to(dtype)
    return [t.detach().numpy() for t in (value, *lib.autograd.grad(value, operands, grad))]

for function, *shapes in [
    (lambda F, *a: F.linear(*a), (200, 170), (200, 190), (170, 190)),
    (lambda F, *a: F.conv2d(*a, padding=2), *[(2, 64, 12, 12)] * 2, (64, 64, 5, 5)),
    (lambda F, *a: F.scaled_dot_product_attention(*a), *[(1, 2, 200, 64)] * 4),
]:
    rng = np.random.default_rng(0)
    arrays = [rng.standard_normal(shape, np.float32) for shape in shapes]
    expected = results(torch, function, arrays, torch.float64)
    ours, theirs, again = (results(lib, function, arrays, lib.float32) for lib in (rg, torch, rg))
    for own, peer, second, right in zip(ours, theirs, again, expected, strict=True):
        assert np.array_equal(own, second)
        print(np.linalg.norm(own - right) / np.linalg.norm(peer - right))
"""


def test_errors_under_autocast_are_like_pytorchs():
    settings = {"REPLAYGRAD_MATRIX_UNIT": rg.cpu.matrix_unit() or "emulated_amx"} | dict(os.environ)
    output = subprocess.check_output([sys.executable, "-c", SCRIPT], env=settings, text=True)
    ratios = [float(word) for word in output.split()]
    assert len(ratios) == 10 and all(0.1 < ratio < 1.5 for ratio in ratios), ratios
