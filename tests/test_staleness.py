"""Less usual places for state: each is followed, or refused with the line that uses it."""

import functools
import inspect
import itertools
import random
import sys
from types import ModuleType

import numpy as np
import pytest

import replaygrad as rg
from replaygrad import nn
from replaygrad.nn import functional as F

X = np.array([[1.0, -2.0], [3.0, 4.0]], np.float32)

PRELUDE = """
import argparse, array, collections, functools
from types import MappingProxyType, SimpleNamespace
class Plain:
    beta = 2.0
    def scaled(self, x): return x * self.beta
    def __call__(self, x): return x * 2
    @property
    def doubled(self): return 2 * self.beta
    @classmethod
    def of_class(cls): return cls.beta
    @staticmethod
    def static(): return 2.0
class Child(Plain): pass
class Slotted:
    __slots__ = ("beta",)
class Dotted(dict):
    __getattr__ = dict.__getitem__
class Table:
    def __init__(self, rows): self.rows = rows
    def __array__(self, dtype=None, copy=None): return np.array(self.rows)
class Net(nn.Module):
    def __init__(self, held=None):
        super().__init__()
        self.held, self.inner = held, nn.Linear(2, 2)
    def helper(self, x): return x * 2
    def forward(self, x): return self.helper(self.inner(x))
a, o, net, labels = np.ones(2), Child(), Net(), np.array([1, 0])
"""

# What is made first, what the function returns, and the change that must count.
CHANGES = [
    ("", "x * o.beta", "Plain.beta = 3.0"),
    ("", "x * o.beta", "o.beta = 3.0"),
    ("", "x * type(o).beta", "Child.beta = 3.0"),
    ("", "x * o.of_class()", "Plain.beta = 3.0"),
    ("", "x * o.of_class()", "Plain.of_class = classmethod(lambda cls: 3)"),
    ("", "x * Plain.static()", "Plain.static = staticmethod(lambda: 3)"),
    ("", "x * o.doubled", "Plain.doubled = property(lambda self: 3)"),
    ("", "o.scaled(x)", "Plain.scaled = lambda self, x: x"),
    ("", "o.scaled(x)", "Child.scaled = lambda self, x: x"),
    ("", "o.scaled(x)", "o.scaled = lambda x: x"),
    ("", "o(x)", "Plain.__call__ = lambda self, x: x"),
    ("m = o.scaled", "m(x)", "o.beta = 3.0"),
    ("", "net(x)", "Net.forward = lambda self, x: x"),
    ("", "net(x)", "Net.helper = lambda self, x: x"),
    ("", "net(x)", "net.forward = lambda x: x"),
    ("", "net(x)", "net.inner.forward = lambda x: x"),
    ("", "net(x)", "net.inner.register_forward_hook(lambda module, args, out: -out)"),
    ("class L(nn.ReLU): pass\nn = L()", "n(x)", "L.forward = lambda self, x: x"),
    ("s = Slotted(); s.beta = 2", "x * s.beta", "s.beta = 3"),
    ("d = Dotted(b=2)", "x * d.b", "d['b'] = 3"),
    ("d = Dotted(a=Dotted(b=2))", "x * d.a.b", "d.a['b'] = 3"),
    ("d = {}", "x * d.get('b', 2)", "d['b'] = 3"),
    ("d = {'b': 2}; get = d.get", "x * get('b')", "d['b'] = 3"),
    ("d = {'b': 2}; v = MappingProxyType(d)", "x * v['b']", "d['b'] = 3"),
    ("d = collections.ChainMap({}, {'b': 2})", "x * d['b']", "d['b'] = 3"),
    ("d = collections.UserDict(b=2)", "x * d['b']", "d['b'] = 3"),
    ("d = collections.UserList([2])", "x * d[0]", "d[0] = 3"),
    ("d = {'b': 2}; v = d.values()", "x * sum(v)", "d['b'] = 3"),
    ("d = array.array('d', [2])", "x * d[0]", "d[0] = 3"),
    ("t = Table([1.0, 2.0])", "x * t", "t.rows[0] = 3.0"),
    ("n = argparse.Namespace(b=2)", "x * n.b", "n.b = 3"),
    ("n = argparse.Namespace()", "x * getattr(n, 'b', 2)", "n.b = 3"),
    ("n = SimpleNamespace()", "x * hasattr(n, 'b')", "n.b = 3"),
    ("n = SimpleNamespace(b=2); get = lambda: n", "x * get().b", "n.b = 3"),
    ("ns = [SimpleNamespace(b=2)]", "sum([x * n.b for n in ns])", "ns[0].b = 3"),
    ("b = 2\ndef g(): yield b", "x * sum(g())", "b = 3"),
    ("b = 2", "x * globals()['b']", "b = 3"),
    ("", "x * abs(-2)", "abs = lambda v: 3"),
    ("n = Net([2])", "x * n.held[0]", "n.held[0] = 3"),
    ("n = Net({'k': [2]})", "x * sum(n.held['k'])", "n.held['k'].append(3)"),
    ("n = Net([nn.ReLU()])", "n.held[-1](x)", "n.held.append(nn.Tanh())"),
    ("g = lambda x, b=2: x * b", "g(x)", "g.__defaults__ = (3,)"),
    ("g = lambda x, *, b=2: x * b", "g(x)", "g.__kwdefaults__['b'] = 3"),
    ("g = lambda x: x * 2", "g(x)", "g.__code__ = (lambda x: x).__code__"),
    ("g = lambda x: x * g.b\ng.b = 2", "g(x)", "g.b = 3"),
    ("g = lambda x, a=a: x * a.sum()", "g(x)", "a[0] = 3"),
    ("g = functools.partial(lambda a, x: x * a.sum(), a)", "g(x)", "a[0] = 3"),
    ("g = functools.partial(rg.clamp, max=2)", "g(x)", "g.keywords['max'] = 3"),
    (
        "w = [1.0, 1.0]; g = functools.partial(F.cross_entropy, weight=w)",
        "g(x, labels)",
        "w[0] = 3.0",
    ),
    ("v = a[::-1]", "x * v", "a[0] = 3"),
    ("pair = (a, 1)", "x * pair[0].sum()", "a[0] = 3"),
    ("s = np.float32(2)", "x * s", "s = np.float32(3)"),
    ("t = rg.from_numpy(a)", "x * t", "a[0] = 3"),
    ("", "x * rg.from_numpy(a)", "a[0] = 3"),
    ("", "x * rg.tensor(a)", "a[0] = 3"),
    ("t = rg.ones(2); t.b = 2", "x * t.b", "t.b = 3"),
    ("", "x * sum(getattr(p, 'b', 1) for p in net.parameters())", "net.inner.bias.b = 3"),
    ("d = {'a': 1, 'b': 2}", "x * [*d.values()][0]", "d['a'] = d.pop('a')"),
    ("class D(dict): pass\nds = [D()]; ds[0].b = 2", "x * ds[-1].b", "ds[0].b = 3"),
    ("n = Net(2)", "x * n.held", "vars(n).update(held=3)"),
    ("", "x * getattr(net, 'b', 2)", "Net.b = 3"),
    ("s = Slotted()", "x * getattr(s, 'beta', 2)", "s.beta = 3"),
    (
        "class K(Plain):\n def scaled(s, x): return super().scaled(x)\nk = K()",
        "k.scaled(x)",
        "Plain.scaled = lambda self, x: x",
    ),
    ("import weakref; r = weakref.ref(o)", "x * r().beta", "o.beta = 3"),
    ("import contextvars; v = contextvars.ContextVar('v')", "x * v.get(2)", "v.set(3)"),
    ("def g():\n match o:\n  case Plain(beta=b): return b", "x * g()", "o.beta = 3"),
    ("import settings", "x * settings.b", "settings.b = 3"),
    ("import settings; k = 'b'", "x * getattr(settings, k)", "settings.b = 3"),
    ("import settings as s\ndef g():\n from settings import b\n return b", "x * g()", "s.b = 3"),
    ("import settings as s\ndef g():\n import settings\n return settings.b", "x * g()", "s.b = 3"),
]


def script(setup):
    scope = {"__name__": "script", "rg": rg, "nn": nn, "F": F, "np": np}
    exec(PRELUDE + setup, scope)
    return scope


@pytest.mark.parametrize(("setup", "result", "change"), CHANGES)
def test_the_change_counts_and_nothing_else_retraces(setup, result, change, monkeypatch):
    monkeypatch.setitem(sys.modules, "settings", ModuleType("settings"))
    sys.modules["settings"].b = 2
    scope = script(f"{setup}\ndef function(x): return {result}")
    compiled, x = rg.compile(scope["function"]), rg.tensor(X)
    before = [compiled(x).numpy() for _ in range(2)][-1]
    assert compiled.stats().traces == 1
    exec(change, scope)
    expected = scope["function"](x).numpy()
    assert not np.array_equal(expected, before)
    np.testing.assert_allclose(compiled(x).numpy(), expected, rtol=1e-6)


def test_a_loss_function_follows_what_it_holds():
    model, weight = nn.Linear(2, 2), [1.0, 1.0]
    optimizer, y = rg.optim.SGD(model.parameters(), 0.0), np.array([1, 0])
    for loss_fn in (
        lambda out, y: weight[0] * F.cross_entropy(out, y),
        functools.partial(F.cross_entropy, weight=weight),
    ):
        step = rg.TrainStep(model, loss_fn, optimizer)
        for weight[0] in (2.0, 3.0):
            assert step(X, y).item() == pytest.approx(loss_fn(model(X), y).item(), rel=1e-6)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * np.random.RandomState(0).rand(),
        lambda x: x * random.Random(0).random(),
        lambda x: sum(x * scale for scale in iter([1, 2])),
    ],
)
def test_generators_and_iterators_of_its_own_are_accepted(function):
    np.testing.assert_allclose(rg.compile(function)(X).numpy(), function(X), rtol=1e-6)


STREAM, GENERATED = itertools.cycle([1, 2]), (count for count in itertools.count())


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * np.random.default_rng().random(),
        lambda x: x * np.random.default_rng(None).random(),
        lambda x: x * np.random.RandomState().rand(),
        lambda x: x * random.Random().random(),
        lambda x: [x * scale for scale, _ in zip(STREAM, range(1), strict=False)],
        lambda x: x * sum(itertools.islice(GENERATED, 2)),
        lambda x: x * GENERATED.send(None),
        lambda x, total=X.copy(): x * np.add(total, 1, out=total),  # noqa: B008
        lambda x: (rg.set_grad_enabled(False), x)[1],
        lambda x: sys.setprofile(None),
        lambda x: x[x > 0],
        lambda x: x * float(x.sum()),
    ],
)
def test_what_a_replay_cannot_repeat_is_refused_with_its_line(function):
    line = inspect.getsourcelines(function)[1]
    with pytest.raises(rg.TraceError, match=rf"test_staleness\.py:{line}\b"):
        rg.compile(function)(X)
    assert rg.is_grad_enabled()
