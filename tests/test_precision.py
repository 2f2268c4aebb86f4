"""The settings for the precision of products, and which ops follow them.

Whether a plan allows rounding does not depend on the CPU, so all of this runs on any. What a matrix
unit then computes is in `test_matrix_units.py`.
"""

import contextlib
import copy
import functools
import pickle
import re
import threading
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import replaygrad as rg
from op_table import ROWS
from op_table.check import derivatives, leaves
from replaygrad import nn, optim
from replaygrad.nn import functional as F

X, Y = np.sin(np.arange(32, dtype=np.float32)).reshape(8, 4), np.arange(8) % 3
pytestmark = pytest.mark.usefixtures("restored_precision")


def is_on():
    return rg.is_autocast_enabled("cpu")


def may_round(compiled):
    return compiled._plans[0].plan.allows_rounding()


def traced(function, *args):
    compiled = rg.compile(function)
    compiled(*args)
    return compiled


def precisions(compiled):
    """That of each matrix product in the latest graph."""
    graph = compiled.explain().partition("\nplan")[0]
    return [name or "highest" for name in re.findall(r"= matmul[^<(]*(?:<(\w+)>)?", graph)]


def new_step(model=None):
    rg.manual_seed(0)
    model = model or nn.Linear(4, 3)
    return rg.TrainStep(model, F.cross_entropy, optim.Adam(model.parameters()))


class Autocasting(nn.Linear):
    def __init__(self):
        super().__init__(4, 3)
        self.region = rg.autocast("cpu")

    def forward(self, x):
        with self.region:
            return super().forward(x)


def test_the_setting_is_highest_until_it_is_set_for_all_threads():
    assert rg.get_float32_matmul_precision() == "highest"
    for name in "high", "medium", "highest":
        rg.set_float32_matmul_precision(name)
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(rg.get_float32_matmul_precision).result() == name
        assert precisions(traced(lambda x: x @ x.T, rg.tensor(X))) == [name]


@pytest.mark.parametrize(
    ("given", "kind"), [("low", ValueError), (2, TypeError), (None, TypeError)]
)
def test_an_unknown_precision_is_refused(given, kind):
    with pytest.raises(kind, match="'highest', 'high' or 'medium'"):
        rg.set_float32_matmul_precision(given)


def test_a_trace_cannot_set_the_precision():
    with pytest.raises(rg.TraceError, match="do that outside"):
        traced(lambda: rg.set_float32_matmul_precision("medium"))
    assert rg.get_float32_matmul_precision() == "highest"


def test_each_setting_selects_a_plan():
    step = new_step()
    for _ in range(2):
        for name in "highest", "medium", "high":
            rg.set_float32_matmul_precision(name)
            step(X, Y)
            assert set(precisions(step)) == {name}
        with rg.autocast("cpu"):
            step(X, Y)
        assert set(precisions(step)) == {"medium"}
    assert step.stats().traces == 4
    assert "autocast or the precision of products changed" in step.explain()


def test_autocast_nests_is_reusable_and_ends_with_an_error():
    on, off = rg.amp.autocast("cpu", rg.bfloat16), rg.autocast("cpu", enabled=False)
    for _ in range(2):
        with pytest.raises(KeyError), on as entered:
            with off:
                with on:
                    assert is_on() and entered is on
                assert not is_on()
            assert is_on() and rg.get_float32_matmul_precision() == "highest"
            raise KeyError
        assert not is_on()


def test_autocast_decorates_functions_methods_modules_and_compiled_functions():
    @rg.autocast("cpu")
    def recursive(depth):
        """Kept."""
        return is_on() and (not depth or recursive(depth - 1)) and is_on()

    class Model(nn.Linear):
        @rg.autocast(device_type="cpu", dtype=rg.bfloat16, cache_enabled=False)
        def forward(self, x):
            return super().forward(x)

    assert recursive(2) and recursive.__doc__ == "Kept." and not is_on()
    inner = rg.compile(nn.Linear(4, 3))
    with rg.no_grad():
        rg.autocast("cpu")(inner)(X)
        assert may_round(inner) and may_round(traced(Model(4, 3), X))
        assert may_round(traced(rg.autocast("cpu")(nn.Linear(4, 3)), X))
    with pytest.raises(TypeError, match="with autocast"):
        rg.autocast("cpu")(3)


def test_threads_share_one_autocast_and_not_its_effect():
    shared, barrier = rg.autocast("cpu"), threading.Barrier(2, timeout=20)

    def other():
        seen = [is_on()]
        with shared:
            barrier.wait()
            barrier.wait()
            seen.append(is_on())
        return [*seen, is_on()]

    with ThreadPoolExecutor(1) as pool, rg.autocast("cpu"):
        with shared:
            found = pool.submit(other)
            barrier.wait()
        is_still_on = is_on()
        barrier.wait()
    assert is_still_on and found.result() == [False, True, False]


@pytest.mark.parametrize("device", ["cuda", "cuda:0", "gpu"])
def test_autocast_for_another_device_changes_nothing(device):
    with rg.autocast(device, dtype="float16"):
        assert not is_on()
    with rg.autocast("cpu"), rg.autocast(device, enabled=False):
        assert is_on() and not rg.is_autocast_enabled(device)


@pytest.mark.parametrize("dtype", [rg.float32, rg.float64, "float16"])
def test_autocast_to_another_dtype_warns_and_is_off(dtype):
    with pytest.warns(UserWarning, match="only to bfloat16"):
        region = rg.autocast("cpu", dtype)
    with rg.autocast("cpu"), region:
        assert not is_on()


@pytest.mark.parametrize("function", [rg.autocast, rg.is_autocast_enabled])
def test_a_wrong_device_type_is_refused(function):
    with pytest.raises(ValueError, match="use 'cpu'"):
        function("tpu")
    with pytest.raises(TypeError, match="`type` of a device"):
        function(rg.device("cpu"))


def test_autocast_covers_its_own_ops_in_a_trace_and_uncovers_the_setting():
    def function(x):
        with rg.autocast("cpu"):
            inside = x @ x.T
            with rg.autocast("cpu", enabled=False):
                uncovered = inside @ x
        return uncovered @ x.T

    compiled = rg.compile(function, check=True)
    for name in "highest", "high", "high":
        rg.set_float32_matmul_precision(name)
        assert compiled(rg.tensor(X)).dtype is rg.float32
        assert precisions(compiled) == ["medium", name, name]


def test_an_autocast_that_a_model_holds_costs_no_trace_and_is_copied():
    step = new_step(Autocasting())
    for each in step, copy.deepcopy(step), pickle.loads(pickle.dumps(step)):
        each(X, Y), each(X, Y)
        assert may_round(each) and each.stats().traces == 1


def test_a_trace_that_leaves_autocast_switched_is_refused_and_undone():
    def fails():
        rg.autocast("cpu").__enter__()
        raise KeyError

    with pytest.raises(rg.TraceError, match="leaves autocast switched"):
        traced(lambda: rg.autocast("cpu").__enter__() and None)
    with pytest.raises(KeyError):
        traced(fails)
    assert not is_on()
    with rg.autocast("cpu"):
        with pytest.raises(rg.TraceError, match="leaves autocast switched"):
            traced(lambda: rg.autocast("cpu", enabled=False).__enter__() and None)
        assert is_on()
    assert not is_on()


class Recomputed(rg.autograd.Function):
    """Runs its forward pass again in the backward pass, as gradient checkpointing does."""

    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x @ x.T

    @staticmethod
    def backward(ctx, grad):
        x = ctx.saved_tensors[0].detach().requires_grad_()
        with rg.enable_grad():
            return rg.autograd.grad(x @ x.T, x, grad)


@pytest.mark.parametrize("forward_is_inside", [True, False])
@pytest.mark.parametrize(
    "product",
    [lambda x: x @ x.T, Recomputed.apply, lambda x: F.bilinear(x, x, rg.ones(3, 4, 4))],
    ids=["matmul", "function", "bilinear"],
)
def test_gradients_keep_the_precision_of_their_op(product, forward_is_inside):
    def function(x):
        x = x.detach().requires_grad_()
        with rg.autocast("cpu", enabled=forward_is_inside):
            loss = product(x).square().sum()
        with rg.autocast("cpu", enabled=not forward_is_inside):
            return rg.autograd.grad(loss, x)

    found = precisions(traced(function, rg.tensor(X)))
    assert len(found) > 2 and set(found) == {"medium" if forward_is_inside else "highest"}


# The rows of the op table that hold a product for the user.
PRODUCTS = re.compile(
    r"contractions\.|sequences\.|matmul|linear|conv|network|attention|\.(b|add|addb|badd|baddb)?mm"
    # These rows multiply their own operands or results.
    r"|\.matrix_power|\.svd-|\.pinv-low-rank",
    re.I,
)


def test_no_op_but_a_product_may_round():
    rg.set_float32_matmul_precision("medium")
    rounding = [
        name
        for name, row in ROWS.items()
        if may_round(
            traced(functools.partial(derivatives, rg, row), *leaves(rg, row.arrays("float32")))
        )
    ]
    assert len(rounding) > 50
    assert [name for name in rounding if not PRODUCTS.search(name)] == []


EXACT = {
    "avg_pool2d": (lambda x: F.avg_pool2d(x, 3, 1, 1), (2, 16, 8, 8)),
    "adaptive_avg_pool2d": (lambda x: F.adaptive_avg_pool2d(x, 4), (2, 16, 8, 8)),
    "avg_pool1d": (lambda x: F.avg_pool1d(x, 3), (2, 16, 9)),
    "interpolate": (lambda x: F.interpolate(x, (5, 11), mode="bilinear"), (2, 16, 8, 8)),
    "area": (lambda x: F.interpolate(x, (4, 4), mode="area"), (2, 16, 8, 8)),
    "cosine_similarity": (lambda x: F.cosine_similarity(x[:, None], x[None], 2), (40, 30)),
    "cdist": (lambda x: rg.cdist(x, x + 1), (40, 30)),
    "dot": (lambda x: x.dot(x), (40,)),
    "mv": (lambda x: x.mv(x[0]), (40, 30)),
}


@pytest.mark.parametrize("name", EXACT)
def test_what_is_no_product_to_the_user_stays_exact(name):
    function, shape = EXACT[name]
    row = types.SimpleNamespace(function=lambda _, x: function(x))
    with rg.autocast("cpu"):
        compiled = traced(functools.partial(derivatives, rg, row), rg.randn(shape).requires_grad_())
        assert not may_round(compiled)
        assert may_round(traced(lambda x: x @ x.T, rg.tensor(X)))


@pytest.mark.filterwarnings("ignore:numpy.dot received arrays:DeprecationWarning")
def test_numpys_products_stay_exact_in_a_compiled_function():
    rg.set_float32_matmul_precision("medium")
    assert not may_round(traced(lambda a: (a @ a.T, a.dot(a.T), a.dot(a.T[None])), X))
    assert may_round(traced(lambda a, weight: a @ weight, X, rg.ones(4, 2)))


def test_float64_may_never_round():
    rg.set_float32_matmul_precision("medium")
    step = new_step(Autocasting().double())
    step(X, Y)
    assert not may_round(step)


@pytest.mark.parametrize("setting", ["high", "medium", "autocast"])
def test_reports_pickles_and_fit_work_under_any_setting(setting):
    def figures():
        rg.manual_seed(0)
        step = new_step(nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 3)))
        with rg.profile() as profile:
            step(X, Y)
        step = pickle.loads(pickle.dumps(step))
        history = rg.fit(step, (X, Y), epochs=1, batch_size=4, validation=(X, Y))
        counts = profile.kinds["matmul"].flops, rg.summary(step.model, X).flops
        return may_round(step), [*counts, *history["val_loss"]]

    _, expected = figures()
    with contextlib.ExitStack() as stack:
        if setting == "autocast":
            stack.enter_context(rg.autocast("cpu"))
        else:
            rg.set_float32_matmul_precision(setting)
        assert figures() == (True, pytest.approx(expected, rel=1e-2))


def test_bfloat16_is_a_dtype_that_copies_as_itself():
    kind = rg.bfloat16
    assert isinstance(kind, rg.dtype) and kind.is_floating_point and kind.itemsize == 2
    assert repr(kind) == "replaygrad.bfloat16"
    assert pickle.loads(pickle.dumps(kind)) is copy.deepcopy(kind) is kind


@pytest.mark.parametrize("kind", [rg.bfloat16, "bfloat16"], ids=repr)
@pytest.mark.parametrize(
    "ask",
    [
        lambda kind: rg.zeros(2, dtype=kind),
        lambda kind: rg.tensor([1.0], dtype=kind),
        lambda kind: rg.as_tensor(X, dtype=kind),
        lambda kind: rg.randn(2, dtype=kind),
        lambda kind: rg.arange(2, dtype=kind),
        lambda kind: rg.ones(2).to(kind),
        lambda kind: rg.ones(2).to("cpu", dtype=kind),
        lambda kind: rg.ones(2).type(kind),
        lambda kind: rg.ones(2).sum(dtype=kind),
        lambda kind: rg.ones(2).softmax(0, dtype=kind),
        lambda kind: nn.Linear(2, 2, dtype=kind),
        lambda kind: nn.Linear(2, 2).to(kind),
        lambda _: rg.ones(2).bfloat16(),
        lambda _: nn.Linear(2, 2).bfloat16(),
        rg.set_default_dtype,
    ],
)
def test_a_tensor_of_bfloat16_is_refused_with_the_fix(ask, kind):
    with pytest.raises(TypeError, match=r"no tensor can hold bfloat16.*autocast"):
        ask(kind)


@pytest.mark.parametrize("prepare", [lambda step: step, rg.compile], ids=["eager", "compiled"])
def test_a_scaler_changes_no_bit_of_a_step(prepare):
    def weights(scaler):
        model = new_step().model
        optimizer = optim.SGD(model.parameters(), lr=0.1)

        def step(x, y):
            optimizer.zero_grad()
            with rg.autocast("cpu"):
                loss = F.cross_entropy(model(x), y)
            (scaler.scale(loss) if scaler else loss).backward()
            if scaler:
                scaler.unscale_(optimizer)
            nn.utils.clip_grad_norm_(model.parameters(), 0.1)
            scaler.step(optimizer) if scaler else optimizer.step()
            if scaler:
                scaler.update()

        prepared = prepare(step)
        for _ in range(3):
            prepared(X, Y)
        assert prepared is step or prepared.stats().traces == 1
        return model.weight.tolist()

    assert weights(rg.amp.GradScaler("cpu")) == weights(None)


def test_a_scalers_state_goes_through_a_checkpoint(tmp_path):
    scaler, other = rg.amp.GradScaler(growth_factor=3, growth_interval=7), rg.amp.GradScaler()
    scaler.set_backoff_factor(0.25)
    scaler.update(4.0)
    rg.save(scaler.state_dict(), tmp_path / "scaler")
    other.load_state_dict(rg.load(tmp_path / "scaler"))
    other.load_state_dict(rg.amp.GradScaler(enabled=False).state_dict())
    other = pickle.loads(pickle.dumps(other))
    found = other.get_growth_factor(), other.get_backoff_factor(), other.get_growth_interval()
    assert (*found, other.get_scale(), other.is_enabled()) == (3, 0.25, 7, 1, True)
    with pytest.raises(ValueError, match="lacks"):
        other.load_state_dict({"scale": 2.0})
    with pytest.raises(ValueError, match="over 1"):
        rg.amp.GradScaler(growth_factor=1)
