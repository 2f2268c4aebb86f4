"""Random programs have PyTorch's values, and its gradients with respect to every tensor that they
hold. REPLAYGRAD_TEST_SEEDS sets how many programs there are."""

import os

import numpy as np
import pytest
import torch
from autograd_programs import WATCHES, generate, inputs, observe, run

import replaygrad as rg

SEEDS = range(int(os.environ.get("REPLAYGRAD_TEST_SEEDS", "500")))


def outcome(lib, program, given):
    found = observe(lib, run(lib, program, given))
    return found | {f"input {place}": tensor.detach() for place, tensor in enumerate(given)}


def compiled_outcome(program, given, passed):
    """The first `passed` tensors are arguments, and the others are captured."""
    step = rg.compile(lambda *first: observe(rg, run(rg, program, [*first, *given[passed:]])))
    found = step(*given[:passed])
    return found | {f"input {place}": tensor.detach() for place, tensor in enumerate(given)}


def assert_same(found, expected, what):
    assert found.keys() == expected.keys(), what
    for name, tensor in expected.items():
        np.testing.assert_allclose(
            found[name].numpy(), tensor.numpy(), 1e-10, 1e-10, err_msg=f"{name}, {what}"
        )


def check(program, seed):
    expected = outcome(torch, program, inputs(torch, seed))
    assert_same(outcome(rg, program, inputs(rg, seed)), expected, f"eager run of {program}")

    # A compiled function may not leave a hook on a tensor from outside.
    tensors = run(torch, program, given := inputs(torch, seed))
    outside = {place for place, tensor in enumerate(tensors) if id(tensor) in map(id, given)}
    program = [step for step in program if not (step[0] in WATCHES and step[1] in outside)]
    expected = outcome(torch, program, inputs(torch, seed))
    for passed in (0, 3):
        found = compiled_outcome(program, inputs(rg, seed), passed)
        assert_same(found, expected, f"compiled run with {passed} arguments of {program}")


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_program_follows_pytorch(seed):
    check(generate(torch, seed), seed)
