"""Gradients, hooks and custom functions, inside a compiled function and through one."""

import weakref

import pytest
import torch
from autograd_programs import WATCHES, generate, inputs, observe, run
from bridge_pairs import agree, assert_close, batches, mlp, state_of, usual_step
from torch import nn, optim
from torch.autograd import forward_ad
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

import replaygrad.torch as rt


@pytest.mark.parametrize("seed", range(150))
def test_random_program_of_views_writes_and_hooks(seed):
    program = generate(torch, seed)
    tensors = run(torch, program, given := inputs(torch, seed))
    outside = {place for place, tensor in enumerate(tensors) if id(tensor) in map(id, given)}
    program = [step for step in program if not (step[0] in WATCHES and step[1] in outside)]

    def outcome(compile):
        given, passed = inputs(torch, seed), seed % 2 * 3
        step = compile(
            lambda *first: observe(torch, run(torch, program, [*first, *given[passed:]]))
        )
        return step(*given[:passed]), given

    agree(outcome)


class Scaled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, scale):
        ctx.save_for_backward(x)
        ctx.scale = scale
        ctx.mark_non_differentiable(signs := (x > 0).to(torch.uint8))
        return x.sin(), signs

    @staticmethod
    def backward(ctx, grad, _):
        assert ctx.needs_input_grad == (True, False)
        return grad * ctx.saved_tensors[0].cos() * ctx.scale, None


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(x):
        return x.view_as(x)

    @staticmethod
    def setup_context(ctx, inputs, output):
        pass

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx, grad):
        return -grad


class Custom(nn.Module):
    def forward(self, x):
        y, signs = Scaled.apply(x, 3.0)
        return Reversed.apply(y) + signs


def hooked(model, seen):
    model[0].register_forward_pre_hook(lambda module, args: (args[0] * 2,))
    model[1].register_forward_hook(lambda module, args, output: seen.append(output.detach()))
    model[1].register_full_backward_hook(
        lambda module, inputs, outputs: (inputs[0] * 3 + outputs[0],)
    )
    model[2].register_full_backward_pre_hook(lambda module, outputs: (outputs[0] / 2,))
    model[0].weight.register_hook(lambda grad: grad * 5)
    model[0].bias.register_post_accumulate_grad_hook(
        lambda p: p.grad.clamp_(-0.01, 0.01) is None or None
    )


@pytest.mark.parametrize("is_whole", [True, False])
@pytest.mark.parametrize("has_hooks", [True, False])
def test_rules_and_hooks_run_once_in_each_pass(is_whole, has_hooks):
    def program(compile):
        model, seen = mlp(Custom()), []
        optimizer = optim.SGD(model.parameters(), 0.1)
        step = (
            compile(usual_step(model, optimizer))
            if is_whole
            else usual_step(compile(model), optimizer)
        )
        results = [step(*batches()[0])]
        if has_hooks:
            hooked(model, seen)
        return results, [step(*batch) for batch in batches()], seen, state_of(model)

    agree(program)


def test_a_physics_loss_takes_second_derivatives_of_its_argument():
    def program(compile):
        model = mlp()
        optimizer = optim.Adam(model.parameters())

        @compile
        def step(x):
            optimizer.zero_grad()
            (slope,) = torch.autograd.grad(model(x.requires_grad_()).sum(), x, create_graph=True)
            (curve,) = torch.autograd.grad(
                slope[:, 0], x, torch.ones(len(x)).double(), create_graph=True
            )
            (curve - slope).square().mean().backward()
            optimizer.step()

        given = [x.clone() for x, _ in batches(3)]
        for x in given * 2:
            step(x)
        return [(x.requires_grad, x.grad) for x in given], state_of(model, optimizer)

    agree(program)


def test_two_compiled_models_train_against_each_other():
    def program(compile):
        maker = compile(nn.Sequential(nn.Linear(4, 4), nn.Tanh()).double())
        judge = compile(nn.Sequential(nn.ReLU(inplace=False), *mlp(nn.BatchNorm1d(6))))
        first, second = (optim.SGD(each.parameters(), 0.1) for each in (maker, judge))
        for x, y in batches():
            fake = maker(x)
            second.zero_grad()
            (F.cross_entropy(judge(x), y) - judge(fake.detach()).mean()).backward()
            second.step()
            first.zero_grad()
            scores = judge(fake)
            scores /= 2
            scores.mean().backward(retain_graph=True)
            scores.sum().backward()
            first.step()
        return state_of(maker), state_of(judge)

    agree(program)


def test_a_write_into_a_result_does_not_reach_the_backward_pass():
    x = torch.ones(3, requires_grad=True)
    y = rt.compile(torch.exp)(x)
    y.detach().zero_()
    y.sum().backward()
    assert_close(x.grad, x.detach().exp())


def test_a_write_into_a_computed_argument_joins_pytorchs_graph():
    def program(compile):
        weight, results = torch.randn(3).double().requires_grad_(), []
        change = compile(lambda x, plain: (x.relu_() * weight, plain.add_(weight)))
        for _ in range(2):
            x, plain = weight * 2, torch.ones(3).double()
            (change(x, plain)[0] + x * 3 + plain.square()).sum().backward()
            results.append((x, plain, weight.grad.clone()))
        return results

    agree(program)


def test_a_pass_frees_what_was_saved_though_the_result_lives():
    function, weight = (
        rt.compile(lambda x: (x * weight).sin().sum()),
        torch.ones(3, requires_grad=True),
    )
    function(torch.ones(3))
    result = function(x := torch.ones(3))
    saved = weakref.ref(x)
    del x
    assert saved() is not None
    result.backward()
    assert saved() is None
    with pytest.raises(RuntimeError, match="second time"):
        result.backward()


OUTER_PASSES = {
    "two passes": lambda f, x: [y.sum().backward() for y in f(x)],
    "checkpoint": lambda f, x: sum(checkpoint(f, x, use_reentrant=True)).sum().backward(),
    "newer checkpoint": lambda f, x: (
        checkpoint(lambda x: sum(f(x)).sin(), x, use_reentrant=False).sum().backward()
    ),
}


@pytest.mark.parametrize("name", OUTER_PASSES)
def test_pytorch_runs_a_compiled_pass_in_its_own_ways(name):
    def program(compile):
        x, a, b = (torch.randn(3).double().requires_grad_() for _ in range(3))
        OUTER_PASSES[name](compile(lambda x: (x * a, x.sin() * b)), x)
        return x.grad, a.grad, b.grad

    agree(program)


@pytest.mark.parametrize("has_pass", [True, False])
def test_a_leaf_that_is_made_inside_stays_one(has_pass):
    def function(x):
        leaf = x.clone().requires_grad_()
        loss = leaf.sin().sum()
        return leaf, loss.backward() if has_pass else loss

    def program(compile):
        leaf, loss = compile(function)(torch.randn(3))
        (leaf.sum() if has_pass else leaf.sum() + loss).backward()
        return leaf.is_leaf, leaf.grad

    agree(program)


WANTS = {
    "hook": lambda h, z: (h.register_hook(torch.neg), (z + h.sum()).backward()),
    "retained": lambda h, z: (h.retain_grad(), z.backward()),
    "grad": lambda h, z: torch.autograd.grad(z + h.sum(), h),
}


@pytest.mark.parametrize("name", WANTS)
def test_the_gradient_of_a_result_that_feeds_another_is_refused(name):
    weight = torch.ones(2, requires_grad=True)
    function = rt.compile(lambda: (h := weight * 2, h.square().sum()))
    h, z = function()
    assert torch.autograd.grad(z + h.sum(), weight)[0].tolist() == [10, 10]
    with pytest.raises(rt.TraceError, match="comes from another result"):
        WANTS[name](*function())


def test_a_grad_that_a_pending_pass_reads_may_change():
    weight, other = (torch.ones(2, requires_grad=True) for _ in range(2))
    other.grad = torch.full((2,), 3.0)
    result = rt.compile(lambda: (weight * other.grad).sum())()
    other.grad.zero_()
    result.backward()
    assert weight.grad.tolist() == [3, 3]


def test_what_would_lose_a_part_of_a_gradient_is_refused():
    weight = torch.ones(2, requires_grad=True)
    for observe_it in (
        lambda x: x.retain_grad(),
        lambda x: x.register_hook(torch.neg),
        lambda x: x.grad,
    ):
        with pytest.raises(rt.TraceError, match="computed outside"):
            rt.compile(observe_it)(weight * 2)
    function = rt.compile(lambda: weight.grad * 2)
    weight.grad = torch.ones(2)
    function()
    weight.grad = weight * 2
    with pytest.raises(rt.TraceError, match="history of its own"):
        function()
    function = rt.compile(torch.sin)
    function(torch.ones(2))
    with forward_ad.dual_level(), pytest.raises(rt.TraceError, match="no forward mode"):
        function(torch.ones(2))
    with pytest.raises(rt.TraceError, match=r"torch\.func cannot"):
        torch.vmap(function)(torch.ones(3, 2))


def test_a_pass_that_cannot_be_right_raises():
    model, x = mlp(), batches()[0][0]
    fast, computed = rt.compile(model), model(x)
    with pytest.raises(rt.TraceError, match="no second derivative"):
        torch.autograd.grad(fast(x).sum(), model[0].weight, create_graph=True)
    with pytest.raises(rt.TraceError, match="graph that PyTorch built outside"):
        rt.compile(lambda given: given.sum().backward())(computed)
    with pytest.raises(rt.TraceError, match="may have computed from it"):
        rt.compile(lambda: torch.autograd.grad(computed.sum() + model(x).sum(), model[0].weight))()

    def step(x):
        output = model(x)
        output.sum().backward()
        return output

    with pytest.raises(RuntimeError, match="compiled function"):
        rt.compile(step)(x).sum().backward()
    seen = []
    model[1].register_full_backward_hook(lambda module, inputs, outputs: seen.append(1))
    with pytest.raises(rt.TraceError, match="compile the whole step"):
        fast(x).sum().backward()


def test_the_other_sides_writes_spoil_a_pending_pass():
    model, (x, y) = mlp(), batches()[0]
    optimizer = optim.SGD(model.parameters(), 0.1)
    for forward, step in (
        (model, rt.compile(usual_step(model, optimizer))),
        (rt.compile(model), usual_step(model, optimizer)),
    ):
        pending = forward(x).sum()
        step(x, y)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            pending.backward()
