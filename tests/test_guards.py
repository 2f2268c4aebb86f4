"""A compiled function follows the Python state that it reads, and accepts ordinary code."""

import contextlib
import copy
import enum
import functools
import logging
import math
import sys
from collections import defaultdict, namedtuple
from dataclasses import dataclass, field, replace
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest

import replaygrad as rg
from replaygrad import nn

X = np.array([[1.0, -2.0], [3.0, 4.0]], np.float32)
WEIGHT = 2.0
CHANGING, ORDINARY = [], []


def listed_in(cases):
    return lambda case: cases.append(pytest.param(case, id=case.__name__)) or case


changing, ordinary = listed_in(CHANGING), listed_in(ORDINARY)


@dataclass
class Config:
    beta: float = 2.0
    sizes: list = field(default_factory=lambda: [1, 2])

    @property
    def doubled(self):
        return 2 * self.beta

    @functools.cached_property
    def root(self):
        return math.sqrt(self.beta)

    def scaled(self, x):
        return x * self.beta


class Scale(nn.Module):
    def __init__(self, factor=2.0):
        super().__init__()
        self.factor = factor

    def forward(self, x):
        return x * self.factor if self.training else x


@changing
def closure_cell():
    beta = 2.0

    def change():
        nonlocal beta
        beta += 1

    return lambda x: x * beta, change


@changing
def named_global():
    return lambda x: x * WEIGHT, lambda: globals().update(WEIGHT=WEIGHT + 1)


def setter(owner, name):
    return lambda: setattr(owner, name, getattr(owner, name) + 1)


def reading_config(name, read):
    def case():
        cfg = Config()
        return lambda x: read(cfg, x), setter(cfg, "beta")

    CHANGING.append(pytest.param(case, id=name))


reading_config("attribute", lambda cfg, x: x * cfg.beta)
reading_config("property", lambda cfg, x: x * cfg.doubled)
reading_config("method", lambda cfg, x: cfg.scaled(x))
reading_config("getattr", lambda cfg, x: x * getattr(cfg, "beta", 0))
reading_config("vars", lambda cfg, x: x * vars(cfg)["beta"])
reading_config("copy", lambda cfg, x: x * copy.copy(cfg).beta)
reading_config("replace", lambda cfg, x: x * replace(cfg, sizes=[]).beta)
reading_config("generator", lambda cfg, x: sum(x * cfg.beta for _ in range(2)))


def reading_dict(name, read, kind=dict):
    def case():
        cfg = kind(beta=2.0)
        return lambda x: x * read(cfg), lambda: cfg.update(beta=cfg["beta"] + 1)

    CHANGING.append(pytest.param(case, id=name))


reading_dict("item", lambda cfg: cfg["beta"])
reading_dict("get", lambda cfg: cfg.get("beta"))
reading_dict("values", lambda cfg: sum(cfg.values()))
reading_dict("keywords", lambda cfg: Config(**cfg).beta)
reading_dict("defaultdict", lambda cfg: cfg["beta"], functools.partial(defaultdict, float))


@changing
def last_of_a_list():
    betas = [1.0]
    return lambda x: x * betas[-1], lambda: betas.append(betas[-1] + 1)


@changing
def class_attribute():
    class Settings:
        beta = 2.0

    return lambda x: x * Settings.beta, setter(Settings, "beta")


@changing
def default_argument():
    cfg = Config()
    return lambda x, *, cfg=cfg: x * cfg.beta, setter(cfg, "beta")


@changing
def array_overwritten():
    array = np.ones(2, np.float32)
    return lambda x: x * array, lambda: np.add(array, 1, out=array)


@changing
def array_read_by_numpy():
    array = np.ones(2, np.float32)
    return lambda x: x * np.sqrt(array[0]), lambda: np.add(array, 1, out=array)


@changing
def array_of_a_module():
    module = Scale(np.ones(2, np.float32))
    return module, lambda: np.add(module.factor, 1, out=module.factor)


@changing
def tensor_rebound():
    holder = SimpleNamespace(tensor=rg.ones(2))
    return lambda x: x * holder.tensor, setter(holder, "tensor")


@changing
def module_attribute():
    model = nn.Sequential(nn.Linear(2, 2), Scale())
    return model, setter(model[1], "factor")


@changing
def module_mode():
    model = nn.Sequential(Scale())
    return model, lambda: model.train(not model.training)


@changing
def layer_replaced():
    model = nn.Sequential(nn.Linear(2, 2))
    return model, lambda: model.__setitem__(0, nn.Linear(2, 2))


@changing
def layer_appended():
    model = nn.Sequential(nn.Linear(2, 2))
    return model, lambda: model.append(Scale())


@changing
def data_assigned():
    model = nn.Linear(2, 2)
    return model, lambda: setattr(model.weight, "data", model.weight.data + 1)


@changing
def helper_redefined():
    helpers = {"act": rg.tanh}
    others = iter([rg.sin, rg.cos])
    return lambda x: helpers["act"](x), lambda: helpers.update(act=next(others))


@changing
def keyword_of_a_partial():
    cfg = Config()
    scaled = functools.partial(lambda x, cfg: x * cfg.beta, cfg=cfg)
    return lambda x: scaled(x), setter(cfg, "beta")


@pytest.mark.parametrize("case", CHANGING)
def test_a_change_counts_on_the_next_call(case):
    function, change = case()
    compiled, x = rg.compile(function), rg.tensor(X)
    for _ in range(2):
        before = compiled(x).numpy()
        change()
        assert not np.array_equal(function(x).numpy(), before)
        np.testing.assert_allclose(compiled(x).numpy(), function(x).numpy(), rtol=1e-6)
    assert compiled.stats().traces <= 3


@ordinary
def local_containers(x):
    terms, named, seen = [], {}, set()
    for power in (1, 2):
        terms.append(x**power)
        named[power] = terms[-1] + len(terms)
        seen.add(power)
    return sum(named.values()) + terms.pop() + len(seen)


def gather(x, terms, totals):
    terms += [x * len(terms)]
    totals["count"] = totals.get("count", 0) + 1


@ordinary
def containers_filled_by_a_helper(x):
    terms, totals = [], {}
    for _ in range(3):
        gather(x, terms, totals)
    return sum(terms) * totals["count"]


@ordinary
def comprehensions(x):
    scales = {name: len(name) for name in ("a", "bb")}
    return sum([x * scale for scale in scales.values()]) + next(x * s for s in scales.values())


@ordinary
def local_closure(x):
    total, calls = 0, []

    def add(term):
        nonlocal total
        total = total + term
        calls.append(len(calls))

    add(x), add(x * x)
    return total * len(calls)


def counter():
    count = 0

    def bump():
        nonlocal count
        count += 1
        return count

    return bump


@ordinary
def closure_from_a_factory(x):
    bump = counter()
    return x * bump() * bump()


@ordinary
def modules_made_inside(x):
    model = nn.Sequential(Scale(3.0), nn.ReLU(), nn.Flatten())
    model[0].factor += 1
    return model(x) + model.eval()[:2](x)


@ordinary
def config_made_inside(x):
    cfg = Config(beta=3.0)
    first = cfg.scaled(x)
    cfg.beta += 1
    cfg.sizes.append(3)
    return first + cfg.scaled(x) * len(cfg.sizes)


SHARED, LOG, HISTORY = Config(), logging.getLogger("training"), []
Mode = enum.Enum("Mode", "SUM MEAN")
Pair = namedtuple("Pair", "left right")


@ordinary
def cached_property(x):
    return x * SHARED.root


@ordinary
def printing_and_logging(x):
    print("tracing", x.shape, x, f"{x}")
    LOG.info("shape %s", x.shape)
    LOG.warning("shape %s", x.shape)
    HISTORY.append(x.shape)
    return x + 1


@ordinary
def enums_and_named_tuples(x):
    pair = Pair(x, Mode.SUM)
    return pair.left.sum() if pair.right is Mode.SUM and Mode["MEAN"].value == 2 else x


@contextlib.contextmanager
def raised(cfg):
    cfg.beta += 1
    yield
    cfg.beta -= 1


@ordinary
def change_that_is_undone(x):
    with raised(SHARED):
        return SHARED.scaled(x)


@functools.cache
def table(size):
    return np.linspace(0, 1, size, dtype=np.float32)


@ordinary
def memoised_helper(x):
    return x * table(2) + np.eye(2, dtype=np.float32)


@ordinary
def local_seeded_generator(x):
    return x * np.random.default_rng(0).random(2, np.float32)


@ordinary
def array_filled_inside(x):
    mask = np.zeros(2, np.float32)
    first = x + mask
    mask[0] = 1
    return first + x * mask


@ordinary
def recursion_and_exceptions(x, depth=2):
    try:
        return {}[depth]
    except KeyError:
        return recursion_and_exceptions(x * 2, depth - 1) if depth else x


@pytest.mark.parametrize("function", ORDINARY)
def test_ordinary_code_is_traced_once(function):
    compiled = rg.compile(function)
    results = [compiled(X + step).numpy() for step in range(3)]
    for step, result in enumerate(results):
        np.testing.assert_allclose(result, function(rg.tensor(X + step)).numpy(), rtol=1e-6)
    # One call fills that cache, and the others find it filled.
    assert compiled.stats().traces == 1 + (function is cached_property)


def test_state_that_is_not_read_causes_no_trace():
    cfg, model = SimpleNamespace(beta=2.0, epoch=0), Scale()
    compiled = rg.compile(lambda x: model(x) * cfg.beta)
    for epoch in range(3):
        cfg.epoch, cfg.beta = epoch, float("2")
        nn.Linear(2, 2)
        np.testing.assert_array_equal(compiled(X).numpy(), X * 4)
    assert compiled.stats().traces == 1


def test_an_attribute_set_on_a_compiled_module_counts():
    compiled = rg.compile(Scale())
    for compiled.factor in (2.0, 3.0):
        np.testing.assert_array_equal(compiled(X).numpy(), X * compiled.factor)


def test_a_users_module_may_have_a_standard_name(tmp_path, monkeypatch):
    module = ModuleType("trace")
    module.__file__ = str(tmp_path / "trace.py")
    exec("def scaled(x): return x * beta", vars(module))
    monkeypatch.setitem(sys.modules, "trace", module)
    compiled = rg.compile(module.scaled)
    for module.beta in (2.0, 3.0):
        np.testing.assert_array_equal(compiled(X).numpy(), X * module.beta)


def test_an_object_argument_is_followed():
    compiled, cfg = rg.compile(lambda x, cfg: x * cfg.beta), Config()
    for cfg.beta in (2.0, 3.0, 2.0):
        np.testing.assert_array_equal(compiled(X, cfg).numpy(), X * cfg.beta)
    assert compiled.stats().traces == 2


def test_check_finds_state_that_guards_cannot_see(tmp_path):
    path = tmp_path / "scale"
    compiled = rg.compile(lambda x: x * float(path.read_text()), check=True)
    path.write_text("2")
    for _ in range(2):
        np.testing.assert_array_equal(compiled(X).numpy(), X * 2)
    path.write_text("3")
    with pytest.raises(rg.TraceError, match="guards cannot see"):
        compiled(X)


@pytest.mark.parametrize("check", [False, True])
def test_a_mode_switch_inside_the_function_is_repeated(check):
    model = nn.Sequential(nn.BatchNorm1d(2), nn.Dropout())

    @rg.compile(check=check)
    def step(x):
        model.train()
        return model(x)

    for calls in range(1, 7):
        model.train(calls % 2 == 0)
        step(np.eye(2))
        assert all(module.training for module in model.modules())
        assert model[0].num_batches_tracked.item() == calls
    assert check or step.stats().traces == 2
