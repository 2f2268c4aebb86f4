"""A compiled step leaves PyTorch's parameters, gradients and optimizer state as an eager one
does."""

import copy
import io
import math
import pickle
import subprocess
import sys
import warnings
from collections import UserDict

import numpy as np
import pytest
import torch
from bridge_pairs import agree, assert_close, batches, mlp, state_of, usual_step
from torch import nn, optim
from torch.nn import functional as F

import replaygrad as rg
import replaygrad.torch as rt


class Signed(optim.Optimizer):
    """An optimizer as people write them, with a count in Python and writes through `data`."""

    def __init__(self, params, lr):
        super().__init__(params, {"lr": lr, "beta": 0.9})

    def step(self):
        for group in self.param_groups:
            for p in group["params"]:
                state = self.state[p]
                if len(state) == 0:
                    state["step"], state["mean"] = 0, torch.zeros_like(p.data)
                state["step"] += 1
                state["mean"].mul_(group["beta"]).add_(p.grad.data, alpha=1 - group["beta"])
                p.data *= 1 - group["lr"] / math.sqrt(state["step"])
                p.data.add_(state["mean"].tanh(), alpha=-group["lr"])


class Clamped(optim.Adam):
    def step(self, closure=None):
        super().step(closure)
        with torch.no_grad():
            for p in self.param_groups[0]["params"]:
                p.clamp_(-0.3, 0.3)


FUSED = {
    "sgd": (optim.SGD, {}),
    "momentum": (optim.SGD, {"momentum": 0.9, "nesterov": True, "weight_decay": 0.1}),
    "adam": (optim.Adam, {"weight_decay": 0.1, "maximize": True}),
    "amsgrad": (optim.Adam, {"amsgrad": True, "foreach": True}),
    "adamw": (optim.AdamW, {"fused": True}),
    "rmsprop": (optim.RMSprop, {"centered": True, "momentum": 0.5}),
    "adagrad": (optim.Adagrad, {"lr_decay": 0.1, "initial_accumulator_value": 2.0}),
    "adadelta": (optim.Adadelta, {}),
    "subclass": (Clamped, {}),
}
FOLLOWED = {
    "dampened": (optim.SGD, {"momentum": 0.9, "dampening": 0.5}),
    "nadam": (optim.NAdam, {}),
    "nadam for each": (optim.NAdam, {"foreach": True}),
    "radam": (optim.RAdam, {}),
    "radam for each": (optim.RAdam, {"foreach": True}),
    "adamax": (optim.Adamax, {}),
    "adamax for each": (optim.Adamax, {"foreach": True}),
    "rprop": (optim.Rprop, {}),
    "asgd": (optim.ASGD, {}),
    "own": (Signed, {}),
}


@pytest.mark.parametrize("name", FUSED | FOLLOWED)
def test_optimizer_follows_pytorch_under_a_schedule(name):
    cls, settings = (FUSED | FOLLOWED)[name]

    def program(compile):
        model = mlp(nn.BatchNorm1d(6, affine=False))
        model[0].bias.requires_grad_(False)
        optimizer = cls([p for p in model.parameters() if p.requires_grad], lr=0.05, **settings)
        step, scheduler = (
            compile(usual_step(model, optimizer)),
            optim.lr_scheduler.StepLR(optimizer, 1, 0.9),
        )
        return [
            (step(*batch), scheduler.step(), state_of(model, optimizer)) for batch in batches(10)
        ]

    # NAdam and ASGD keep factors in float32.
    (step,) = agree(program, 1e-6 if name.startswith(("nadam", "asgd")) else 1e-9)
    assert step.stats().traces <= (1 if name in FUSED else 3)
    assert ("adam" in step.stats().instructions) == (name in ("adam", "adamw", "subclass"))


def test_clipping_and_a_scheduler_are_part_of_the_step():
    def program(compile):
        model, norms = mlp(), []
        optimizer = optim.AdamW(
            [
                {"params": model[0].parameters(), "weight_decay": 0},
                {"params": model[2].parameters()},
            ]
        )
        scheduler = optim.lr_scheduler.OneCycleLR(optimizer, 0.1, 10)

        @compile
        def step(x, y):
            F.cross_entropy(model(x), y).backward()
            norms.append(nn.utils.clip_grad_norm_(model.parameters(), 0.1).item())
            nn.utils.clip_grad_value_(model[0].weight, 0.01)
            optimizer.step()
            model.zero_grad()
            scheduler.step()

        for batch in batches(9):
            step(*batch)
        return norms, state_of(model, optimizer), scheduler.get_last_lr()

    assert agree(program)[0].stats().traces == 1


@pytest.mark.parametrize("set_to_none", [True, False])
def test_gradients_add_up_across_compiled_and_plain_passes(set_to_none):
    def program(compile):
        model, seen = mlp(), []
        optimizer = optim.Adam(model.parameters())

        def gather(x, y):
            F.cross_entropy(model(x), y).backward()

        compiled, update = (
            compile(gather),
            compile(lambda: (optimizer.step(), optimizer.zero_grad(set_to_none))),
        )
        for place, batch in enumerate(batches(12)):
            (gather if place % 4 == 1 else compiled)(*batch)
            seen.append(model[0].weight.grad)
            if place % 3 == 2:
                update()
        return seen, state_of(model, optimizer)

    agree(program)


def test_pytorchs_own_tools_work_between_steps():
    def program(compile):
        model, results = mlp(nn.BatchNorm1d(6, affine=False)), []
        model[0].bias.requires_grad_(False)
        optimizer = optim.Adam(model.parameters(), 0.1)
        plain, file = usual_step(model, optimizer), io.BytesIO()
        step = compile(plain)

        def save():
            torch.save((model.state_dict(), optimizer.state_dict(), model[0].weight.grad), file)

        def load():
            weights, state, _ = torch.load(io.BytesIO(file.getvalue()))
            model.load_state_dict(weights)
            optimizer.load_state_dict(state)

        def add_group():
            optimizer.add_param_group({"params": nn.Parameter(torch.ones(1)), "lr": 1.0})

        changes = [save, lambda: plain(*batches()[0]), model.eval, model.train, load, add_group]
        changes += [lambda: model[3].requires_grad_(False), lambda: model.insert(1, nn.Softsign())]
        changes += [lambda: optimizer.state.clear(), lambda: optimizer.param_groups[0].update(lr=1)]
        for change, batch in zip(changes, batches(10), strict=True):
            step(*batch)
            change()
            results.append((step(*batch), state_of(model, optimizer)))
        return results

    agree(program)


def test_state_in_python_goes_on_from_call_to_call():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.cell, self.hidden, self.calls = nn.GRUCell(4, 3).double(), None, 0
            self.register_buffer("mean", torch.zeros(3).double())
            self.register_buffer("count", torch.zeros((), dtype=torch.int32))
            self.total = torch.zeros(()).double()

        def forward(self, x):
            output = self.cell(x, self.hidden)
            self.hidden, self.calls = output.detach(), self.calls + 1
            self.mean = 0.9 * self.mean + output.detach().mean(0) / self.calls
            self.count += 1
            self.total += output.sum()
            return output - self.mean

    def program(compile):
        model = Model()
        step = compile(usual_step(model, optim.SGD(model.parameters(), 0.1)))
        return [step(*batch) for batch in batches(20)], state_of(model), model.calls, model.total

    assert agree(program)[0].stats().traces <= 3


def test_a_batch_may_be_a_list_or_a_mapping():
    class Batch(UserDict):
        pass

    def program(compile):
        model = mlp()
        loss = compile(
            lambda pair, named, device: F.cross_entropy(model(pair[0].to(device)), named["y"])
        )
        return [loss([x, y], Batch(y=y), x.device) for x, y in batches()]

    assert agree(program)[0].stats().traces == 1


def test_a_failed_step_changes_nothing():
    model = mlp(nn.BatchNorm1d(6), nn.Dropout())
    optimizer = optim.Adam(model.parameters())
    step, (x, y) = rt.compile(usual_step(model, optimizer)), batches()[0]
    for _ in range(2):
        before = state_of(model, optimizer), torch.get_rng_state(), len(optimizer.state)
        with pytest.raises(IndexError):
            step(x, y + 3)
        assert_close(
            (state_of(model, optimizer), torch.get_rng_state(), len(optimizer.state)), before, 0
        )
        step(x, y)


def test_a_train_step_is_the_usual_step_with_checks():
    model = mlp(nn.BatchNorm1d(6, affine=False))
    twin = copy.deepcopy(model)
    ours, theirs = (optim.SGD(each.parameters(), 0.1, 0.9) for each in (model, twin))
    step = rt.TrainStep(model, nn.CrossEntropyLoss(), ours, clip_norm=0.1, on_nonfinite="skip")
    theirs.register_step_pre_hook(
        lambda *_: nn.utils.clip_grad_norm_(twin.parameters(), 0.1) is None or None
    )
    for place, (x, y) in enumerate(batches()):
        assert step(x * math.inf, y).isnan()
        given = (x, y) if place % 2 else (x.numpy(), y.numpy())
        assert_close(step(*given), usual_step(twin, theirs)(x, y))
    assert_close(state_of(model, ours), state_of(twin, theirs))
    assert step.skipped == 6
    copied = pickle.loads(pickle.dumps(step))
    assert_close(copied(x, y), step(x, y))
    with pytest.raises(FloatingPointError, match="the loss"):
        rt.TrainStep(model, F.cross_entropy, ours)(x * math.nan, y)


@pytest.mark.parametrize("form", ["tensors", "arrays", "dataset", "loader"])
def test_fit_learns_and_resumes_with_the_same_bits(form, tmp_path):
    x = torch.randn(200, 4, generator=torch.Generator().manual_seed(0))
    y = (x[:, 0] > 0).long()
    dataset = torch.utils.data.TensorDataset(x, y)

    def run(*epochs, **options):
        torch.manual_seed(0)
        for count in epochs:
            model = nn.Sequential(
                nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(0.1), nn.Linear(8, 2)
            )
            step = rt.TrainStep(model, nn.CrossEntropyLoss(), optim.Adam(model.parameters(), 0.03))
            data = {"tensors": (x, y), "arrays": (x.numpy(), y.numpy()), "dataset": dataset}.get(
                form
            )
            history = rg.fit(
                step,
                data or torch.utils.data.DataLoader(dataset, 32, shuffle=True),
                **{"epochs": count, "batch_size": 32, "validation": (x, y), "patience": 9},
                metrics={"accuracy": lambda output, y: (output.argmax(1) == y).float().mean()},
                scheduler=optim.lr_scheduler.ReduceLROnPlateau(step.optimizer),
                **options,
            )
        return dict(history), {name: value.tolist() for name, value in model.state_dict().items()}

    whole = run(4)
    assert whole[0]["val_accuracy"][-1] > 0.93
    assert run(2, 4, checkpoint=tmp_path / "run", resume=True) == whole


def test_a_compiled_module_is_the_module():
    model, x = mlp(nn.BatchNorm1d(6)), batches()[0][0]
    fast, torch_compiled = rt.compile(model), torch.compile(model, backend="eager")
    assert isinstance(fast, nn.Sequential)
    assert (fast[0], list(fast.state_dict()), len(fast[1:])) == (
        model[0],
        list(model.state_dict()),
        3,
    )
    assert not fast.eval().training and not model.training
    assert vars(copy.copy(fast)) is not vars(model)
    assert_close(rt.compile(lambda x: torch_compiled.to("cpu")(x))(x), model(x))
    for copied in (copy.deepcopy(fast), pickle.loads(pickle.dumps(fast))):
        assert copied[0].weight is not model[0].weight
        assert_close(copied(x), model(x))
        assert copied.stats().replays == 1
    outer = nn.Sequential(fast, nn.Softmax(1))
    assert_close(rt.compile(outer)(x), model(x).softmax(1))
    assert fast.stats().traces == 0
    with torch.inference_mode():
        assert_close(fast(x.clone()), model(x))


MIXED = {
    "our module": lambda: rt.compile(rg.nn.ReLU()),
    "our argument": lambda: rt.compile(lambda x: x)(rg.ones(1)),
    "our optimizer": lambda: rt.TrainStep(mlp(), F.mse_loss, rg.optim.SGD([rg.ones(1)])),
    "our layer inside": lambda: rt.compile(lambda x: rg.nn.ReLU()(x))(torch.ones(1)),
    "inside ours": lambda: rg.compile(lambda x: rt.compile(torch.sin)(x))(rg.ones(1)),
    "their module": lambda: rg.compile(mlp()),
    "their module inside ours": lambda: rg.compile(lambda x, model: model(x))(torch.ones(4), mlp()),
    "their step": lambda: rg.TrainStep(mlp(), F.mse_loss, optim.SGD(mlp().parameters())),
}


@pytest.mark.parametrize("name", MIXED)
def test_any_other_mixing_raises_and_names_the_bridge(name):
    with pytest.raises((TypeError, rg.TraceError), match=r"replaygrad\.torch"):
        MIXED[name]()


class Broken(nn.Module):
    def __init__(self, middle):
        super().__init__()
        self.first, self.middle, self.last = (
            mlp(nn.BatchNorm1d(6)),
            middle,
            nn.Linear(3, 3).double(),
        )

    def forward(self, x):
        x = self.first(x)
        x = x * 2 if x.sum() > 0 else x.relu_()
        return self.last(self.middle(x))


def train_with_dynamo(middle):
    torch.compiler.reset()

    def program(compile):
        model = Broken(middle)
        is_compiled = compile(abs) is not abs
        forward = torch.compile(model, backend=rt.backend) if is_compiled else model
        step = usual_step(forward, optim.SGD(model.parameters(), 0.1))
        return [step(x[:rows], y[:rows]) for rows, (x, y) in enumerate(batches(), 3)], state_of(
            model
        )

    agree(program)


@pytest.mark.filterwarnings("ignore:The .grad attribute of a Tensor", "ignore::DeprecationWarning")
def test_dynamos_graphs_run_compiled():
    with rg.profile() as profile:
        train_with_dynamo(torch.sin)
    assert "matmul" in str(profile)
    # Dynamo has now patched the optimizers.
    step = rt.TrainStep(model := mlp(), F.cross_entropy, optim.AdamW(model.parameters()))
    step(*batches()[0])
    assert "adam" in step.stats().instructions


@pytest.mark.filterwarnings("ignore:The .grad attribute of a Tensor", "ignore::DeprecationWarning")
def test_a_graph_that_we_cannot_run_runs_in_pytorch_with_one_warning():
    torch.compiler.reset()
    function = torch.compile(lambda x: torch.fft.rfft(x).real, backend=rt.backend)
    with pytest.warns(
        UserWarning, match="runs in PyTorch, because replaygrad has no torch.fft"
    ) as caught:
        for _ in range(3):
            assert function(torch.ones(2)).tolist() == [2, 0]
    assert sum("runs in PyTorch" in str(each.message) for each in caught) == 1


@pytest.mark.filterwarnings("ignore:The .grad attribute of a Tensor", "ignore::DeprecationWarning")
def test_views_stay_views_across_a_graph_break():
    def function(x, weight):
        whole = weight * torch.ones(2, 2)
        row, left, right, first = whole[0], whole.mul_(2).T[0], whole.T.split(1)[1] * 1, x[:1]
        if x.sum() > 0:
            row += x
            left *= 3
            first += 1
        return whole + right

    outcomes = []
    for way in (function, torch.compile(function, backend=rt.backend)):
        x, weight = torch.ones(2), torch.ones(2, requires_grad=True)
        with warnings.catch_warnings():
            # The graph after the break writes into inputs that share memory, so PyTorch runs it.
            warnings.filterwarnings("ignore", "this graph of torch.compile runs in PyTorch")
            result = way(x, weight)
        outcomes.append((result, x, torch.autograd.grad(result.square().sum(), weight)))
    assert_close(*outcomes)


def test_the_backend_has_a_name_and_the_package_alone_leaves_pytorch_out():
    script = (
        "import sys, replaygrad; assert 'torch' not in sys.modules; import torch;"
        "print(torch.compile(lambda x: x * 2, backend='replaygrad')(torch.ones(1)).item(), "
        "'replaygrad.torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "2.0 True\n"


def test_results_do_not_depend_on_pytorchs_threads():
    torch.manual_seed(0)
    layer, x, earlier = (
        rt.compile(nn.Linear(300, 300)),
        torch.randn(300, 300),
        torch.get_num_threads(),
    )
    results = []
    try:
        for count in (1, 2, 3):
            torch.set_num_threads(count)
            results.append(torch.autograd.grad(layer(x).square().mean(), layer.weight)[0].numpy())
    finally:
        torch.set_num_threads(earlier)
    np.testing.assert_array_equal(results[1:], results[:1] * 2)


def test_a_step_writes_a_vector_into_the_parameters():
    def program(compile):
        model = mlp()

        @compile
        def step(x):
            grads = torch.autograd.grad(model(x).square().mean(), list(model.parameters()))
            vector = nn.utils.parameters_to_vector(model.parameters()).detach()
            change = 0.1 * nn.utils.parameters_to_vector(grads)
            nn.utils.vector_to_parameters(vector - change, model.parameters())

        for x, _ in batches():
            step(x)
        return dict(model.state_dict())

    agree(program)


def test_a_packed_argument_is_refused_with_the_way_round_it():
    layer = nn.GRU(2, 3)
    for is_sorted in True, False:
        sequence = nn.utils.rnn.pack_sequence([torch.ones(3, 2), torch.ones(1, 2)], is_sorted)
        with pytest.raises(rt.TraceError, match="pass the padded batch and its lengths"):
            rt.compile(lambda sequence: layer(sequence)[1])(sequence)


def test_igamma_at_the_ends_of_its_range():
    a, x = torch.cartesian_prod(*[torch.tensor([-1, 0, 1, math.inf])] * 2).unbind(1)
    agree(lambda compile: compile(lambda a, x: torch.igamma(a, x))(a, x))
