"""Whatever PyTorch does to a tensor between calls, a plan never reads memory that it has left."""

import gc
import os
import threading
import weakref

import pytest
import torch
from bridge_pairs import agree, assert_close, batches, mlp, state_of, usual_step
from torch import nn, optim

import replaygrad.torch as rt


def set_data(change):
    return lambda layer: setattr(layer.weight, "data", change(layer.weight.data))


def in_place(change):
    return lambda layer: torch.no_grad()(change)(layer.weight)


def reallocate(layer):
    values, storage = layer.weight.detach().clone(), layer.weight.untyped_storage()
    size = storage.nbytes()
    storage.resize_(0)
    storage.resize_(size * 1000)
    layer.weight.data.copy_(values * 2)


CHANGES = {
    "write": lambda layer: layer.weight.data.mul_(2),
    "write through numpy": lambda layer: layer.weight.detach().numpy().fill(0.5),
    "new data": set_data(lambda x: x * 2),
    "transposed": set_data(lambda x: x.T),
    "gaps": set_data(lambda x: torch.cat([x, x * 2], 1)[:, 1::2]),
    "part": set_data(lambda x: torch.cat([x, x * 2])[3:7]),
    "fewer rows": lambda layer: (set_data(lambda x: x[:3])(layer), setattr(layer, "bias", None)),
    "strides": in_place(lambda p: p.as_strided_((4, 4), (1, 4))),
    "set": in_place(lambda p: p.set_(p * 3)),
    "swapped": lambda layer: torch.utils.swap_tensors(layer.weight, nn.Parameter(layer.weight * 3)),
    "reallocated": reallocate,
    "shared": lambda layer: layer.share_memory(),
    "converted": lambda layer: layer.float(),
    "new parameter": lambda layer: setattr(layer, "weight", nn.Parameter(layer.weight * 2)),
    "from a vector": lambda layer: nn.utils.vector_to_parameters(
        torch.rand(20).double(), layer.parameters()
    ),
    "frozen": lambda layer: layer.weight.requires_grad_(False),
    "parametrized": lambda layer: nn.utils.parametrize.register_parametrization(
        layer, "weight", nn.Tanh()
    ),
}


@pytest.mark.parametrize("is_whole", [True, False])
@pytest.mark.parametrize("name", CHANGES)
def test_a_changed_parameter_is_seen(name, is_whole):
    def program(compile):
        layer, results = nn.Linear(4, 4).double(), []
        model = nn.Sequential(layer)
        forward = model if is_whole else compile(model)

        def step(x):
            layer.zero_grad()
            forward(x).sin().sum().backward()
            for p in layer.parameters():
                if p.grad is not None:
                    p.data -= 0.1 * p.grad

        step = compile(step) if is_whole else step
        for place, (x, _) in enumerate(batches(4)):
            if place == 2:
                layer.zero_grad()
                CHANGES[name](layer)
            step(x.to(layer.weight.dtype))
            results.append(state_of(layer))
        return results

    agree(program)


def test_a_parameter_that_keeps_moving_stops_costing_traces():
    def program(compile):
        model = mlp()
        step = compile(usual_step(model, optim.Adam(model.parameters())))
        for batch in batches(20):
            step(*batch)
            model[0].weight.data = model[0].weight.data.clamp(-0.3, 0.3)
        return state_of(model)

    assert agree(program)[0].stats().traces == 3


def test_a_freed_storage_raises():
    layer = rt.compile(nn.Linear(4, 4))
    x = torch.ones(2, 4, requires_grad=True)
    pending = layer(x).sum()
    layer.weight.untyped_storage().resize_(0)
    with pytest.raises(rt.TraceError, match="has been resized"):
        layer(x)
    with pytest.raises(ValueError, match="replaced, resized or converted"):
        pending.backward()


@pytest.mark.parametrize("tie", ["parameter", "data"])
def test_tied_weights_train(tie):
    def program(compile):
        model = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4)).double()
        if tie == "data":
            model[2].weight.data = model[0].weight.data
        else:
            model[2].weight = model[0].weight
        optimizer = optim.Adam(model.parameters(), 0.1)
        step = compile(usual_step(model, optimizer))
        return [step(*batch) for batch in batches()], state_of(model, optimizer)

    agree(program)


def test_a_captured_tensor_or_one_argument_may_come_twice():
    def program(compile):
        weight, other = (torch.randn(3).double().requires_grad_() for _ in range(2))
        step = compile(lambda a, b: ((a * b * weight).sum().backward(), a is b, a is weight))
        pairs = [(other, other), (other, weight), (weight, weight), (weight, other), (other, other)]
        return [(step(*pair), weight.grad.clone(), other.grad.clone()) for pair in pairs]

    agree(program)


@pytest.mark.parametrize("view", [lambda x: x[1], lambda x: x[:, 0], lambda x: x.T])
def test_a_write_that_another_view_would_see_is_refused(view):
    whole = torch.zeros(3, 3)
    part = view(whole)
    with pytest.raises(rt.TraceError, match="same NumPy memory or PyTorch storage"):
        rt.compile(lambda: whole.add_(1).sum() + part.sum())()
    function = rt.compile(lambda given: (given.sum(), whole.add_(1))[0])
    assert [function(part).item() for _ in range(2)] == [0, part.numel()]


@pytest.mark.parametrize(
    "view", [lambda x: x[1:], lambda x: x[:, ::2], lambda x: x.T, lambda x: x[:0]]
)
def test_an_argument_of_any_strides_is_read_and_written(view):
    def program(compile):
        function, whole = (
            compile(lambda x: x.mul_(2).contiguous().add_(1).sum(0)),
            torch.randn(3, 4),
        )
        return [function(view(whole)) for _ in range(2)], whole, view(whole)._version > 0

    agree(program)


@pytest.mark.parametrize(
    "change", [torch.flatten, lambda x: x.T[1:].reshape(-1), torch.Tensor.contiguous]
)
def test_strides_decide_whether_a_write_reaches_an_argument(change):
    def program(compile):
        function, given = (
            compile(lambda x: change(x).add_(1)),
            [torch.zeros(4, 4) for _ in range(3)],
        )
        return (
            function(given[0]),
            function(given[1][:, ::2]),
            function(given[2].T.contiguous()),
            given,
        )

    agree(program)
    flat = rt.compile(lambda x: x.flatten().add_(1))
    flat(transposed := torch.zeros(3, 4).T)
    assert not transposed.any()


def test_results_and_gradients_are_pytorchs_to_keep_and_change():
    model = nn.Conv2d(2, 3, 3)

    @rt.compile
    def step(x):
        model.zero_grad()
        output = model(x)
        output.sum().backward()
        return output.detach(), x

    kept = []
    for scale in (1.0, 2.0, 3.0):
        output, same = step(x := torch.full((2, 2, 4, 4), scale))
        assert output.is_contiguous() and model.weight.grad.is_contiguous()
        kept.append(model.weight.grad.detach())
        same.zero_()
        assert x.min() == scale
    assert [grad.mean().item() for grad in kept] == [8, 16, 24]


@pytest.mark.parametrize(
    ("tensor", "words"),
    [
        (torch.ones(2, dtype=torch.bfloat16), "no torch.bfloat16"),
        (torch.ones(2, dtype=torch.complex64), "no torch.complex64"),
        (torch.ones(2, device="meta"), "not on meta"),
        (torch.ones(2).to_sparse(), "sparse_coo"),
        (nn.UninitializedParameter(), "lazy module"),
    ],
    ids=range(5),
)
def test_a_tensor_that_no_plan_can_read_is_refused(tensor, words):
    function = rt.compile(lambda x: x + 1)
    function(torch.ones(2))
    for call in (lambda: function(tensor), rt.compile(lambda: tensor + 1)):
        with pytest.raises(rt.TraceError, match=words):
            call()


def test_a_dropped_step_lets_go_of_the_model():
    model = mlp()
    step = rt.compile(usual_step(model, optim.Adam(model.parameters())))
    step(*batches()[0])
    weight = weakref.ref(model[0].weight)
    del model, step
    gc.collect()
    assert weight() is None


def test_threads_take_turns_with_one_function():
    weight = torch.zeros(200_000, requires_grad=True)
    step = rt.compile(lambda: weight.sum().backward())
    threads = [threading.Thread(target=lambda: [step() for _ in range(50)]) for _ in range(3)]
    for action in ("start", "join"):
        for thread in threads:
            getattr(thread, action)()
    assert_close(weight.grad, torch.full_like(weight, 150))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_replays():
    function, x = rt.compile(lambda x: (x @ x).sum()), torch.ones(300, 300)
    expected = function(x).item()
    if (child := os.fork()) == 0:
        os._exit(int(function(x).item() != expected))
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize("is_warm", [False, True])
@pytest.mark.parametrize("written", [0, 1])
def test_a_write_beside_a_computed_tensor_in_its_memory_is_refused(written, is_warm):
    @rt.compile
    def function(*pair):
        pair[written].mul_(2)
        return pair[0].sum() + pair[1].sum()

    whole = torch.ones(4, requires_grad=True) * 1
    if is_warm:
        assert function(whole[:2], whole.detach()[2:].clone()).item() == 6
    before = whole.detach().clone()
    with pytest.raises(rt.TraceError, match="same PyTorch storage"):
        function(whole[:2], whole.detach()[1:3])
    assert torch.equal(whole, before)
