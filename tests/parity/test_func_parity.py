"""The function transforms give PyTorch's results, in our tensors and through the bridge."""

import pytest
import torch

import replaygrad as rg
import replaygrad.torch as rt
from func_programs import PROGRAMS, assert_same, two_calls

# PyTorch's forward mode loads its decompositions by a function that it has deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.script")


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_gives_pytorchs_results(name):
    expected = two_calls(torch, name)
    assert_same(two_calls(rg, name), expected)
    assert_same(two_calls(torch, name, rt.compile), expected)


def test_the_bridge_keeps_narrow_dtypes_across_a_map():
    def function(x):
        return torch.vmap(lambda row: ((row * 100).long(), row * 100), chunk_size=2)(x)

    x = torch.arange(6, dtype=torch.uint8).reshape(3, 2)
    torch.testing.assert_close(rt.compile(function)(x), function(x))


def test_the_bridge_sees_a_change_behind_a_transform_from_outside():
    settings = {"scale": 2.0}
    slopes = torch.vmap(torch.func.grad(lambda x: x.sin() * settings["scale"]))
    compiled, x = rt.compile(slopes), torch.arange(3.0)
    for settings["scale"] in (2.0, 3.0, 4.0):
        torch.testing.assert_close(compiled(x), slopes(x))


def test_chunks_draw_the_same_through_the_bridge():
    draw = torch.vmap(lambda x: torch.rand(2), randomness="same", chunk_size=2)
    assert len(rt.compile(draw)(torch.ones(5)).unique(dim=0)) == 1


def test_the_bridge_refuses_to_stop_a_tangent():
    with pytest.raises(RuntimeError, match="uses no_grad"):
        rt.compile(torch.func.jacfwd(torch.no_grad()(lambda x: x.sin())))(torch.ones(2))
