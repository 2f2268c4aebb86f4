"""Random programs with Python state give the results of an eager twin, and leave the same state."""

import random
import warnings
from collections import OrderedDict, deque
from types import FunctionType, SimpleNamespace

import numpy as np
import pytest

import replaygrad as rg

SETUP = """
import collections, contextlib, dataclasses, functools, heapq, math
from types import SimpleNamespace as NS

@dataclasses.dataclass
class Loss:
    weight: float = 1.5
    terms: list = dataclasses.field(default_factory=lambda: [1.0, 2.0])

class Slotted:
    __slots__ = ("count", "last")

class Attributes(dict):
    __getattr__, __setattr__ = dict.__getitem__, dict.__setitem__

class Trainer:
    made = 0
    def __init__(self):
        self._cfg = NS(train=NS(loss=Loss(), warm=3), flags={"on": True})
        self.calls, self.total, self.best, self.unread = 0, 0.0, math.inf, 0
        self.history, self.cache, self.kept, self.seen = [], {}, {}, set()
        self.window = collections.deque(maxlen=3)
        self.stats = collections.defaultdict(int)
        self.pair, self._level = (rg.zeros(3), 1), 1.0
    @property
    def cfg(self): return self._cfg
    @property
    def level(self): return self._level
    @level.setter
    def level(self, value): self._level = value * 0.5
    @functools.cached_property
    def table(self): return rg.arange(3.0) + self.cfg.train.warm
    def mask(self, size):
        if size not in self.cache:
            self.cache[size] = rg.ones(size).cumsum(0)
        return self.cache[size]
    def scales(self):
        for term in self.cfg.train.loss.terms:
            yield term * self.level
    def __getitem__(self, name): return getattr(self, name)

class Net(rg.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.hidden, self.steps = rg.nn.Linear(3, 3), rg.zeros(3), 0
        self.register_buffer("mean", rg.zeros(3))
    def forward(self, x):
        self.steps += 1
        if self.training:
            self.mean = 0.9 * self.mean + 0.1 * x.detach()
        self.attention = (x - self.mean).softmax(0).detach()
        return self.layer(x * self.attention)

def counter():
    count = 0
    def bump(by=1):
        nonlocal count
        count += by
        return count
    return bump

@contextlib.contextmanager
def doubled(loss):
    loss.weight *= 2
    yield
    loss.weight /= 2

rg.manual_seed(0)
t, net, bump, slots, options = Trainer(), Net(), counter(), Slotted(), Attributes(gain=2.0)
net.requires_grad_(False)
net.layer.register_forward_hook(lambda layer, args, out: t.kept.update(out=out))
slots.count, STEP, heap, nested = 0, 0, [3, 5], collections.ChainMap({}, {"scale": 2})
def config(): return t.cfg
"""

STATEMENTS = [
    "x = x * t.cfg.train.loss.weight",
    "x = x + config().train.warm",
    "x = x * options.gain",
    "options.gain = options.gain * 0.5 + 1",
    "x = x * nested['scale']",
    "nested['scale'] += 1",
    "x = x + sum(t.scales())",
    "x = x + t['level']",
    "t.level = t.level + 1",
    "x = x + t.table",
    "x = x * t.mask(3)",
    "t.calls += 1",
    "x = x / math.sqrt(t.calls + 1)",
    "x = x * (1 - 0.9 ** (t.calls + 1))",
    "x = x * min(1.0, t.calls / t.cfg.train.warm)",
    "x = -x if t.calls % 3 == 0 else x",
    "x = x + 1 if t.cfg.flags.get('on') else x",
    "x = x + hasattr(t, 'extra')",
    "t.extra = [x + 1, {'calls': t.calls}]",
    "x = x + 1 / (t.calls - 4)",
    "STEP += 2",
    "x = x + STEP",
    "x = x * 0.5 + bump()",
    "Trainer.made += 1",
    "x = x + t.made",
    "slots.count += 1; slots.last = x * slots.count",
    "t.total += x.sum().item()",
    "t.best = min(t.best, float(x.mean()))",
    "x = x + t.total * 0.01",
    "t.history.append(x.mean().item())",
    "t.history += [t.calls]",
    "x = x + len(t.history)",
    "x = x + (t.history[-1] if t.history else 0)",
    "t.history.clear()",
    "t.history and t.history.pop()",
    "t.window.append(x.mean().item()); x = x + sum(t.window) / len(t.window)",
    "t.stats['n'] += 1; t.stats[t.calls % 2] += 2",
    "x = x + sum(t.stats.values())",
    "t.kept['x'] = x * 1",
    "x = x + t.kept.pop('x', 0)",
    "x = x + t.kept.setdefault('first', x * 2)",
    "x = x + len(t.kept)",
    "t.seen.add(t.calls % 2); x = x + len(t.seen)",
    "t.pair = (t.pair[0] * 0.5 + x, t.pair[1] + 1); x = x + t.pair[0] / t.pair[1]",
    "x = net(x)",
    "net.hidden = (net.hidden + x).tanh(); x = x + net.hidden",
    "net.train(t.calls % 2 == 0)",
    "x = x + net.steps",
    "heapq.heappush(heap, len(heap) % 4); x = x + heapq.heappop(heap)",
    "x = x + sorted(t.cfg.train.loss.terms, key=lambda v: -v * t.level)[0]",
    "t.closure = (lambda y, n: lambda: y * n)(x + 0, t.calls)",
    "with doubled(t.cfg.train.loss): x = x * t.cfg.train.loss.weight",
    "if t.calls == 5: raise KeyError(t.calls)",
    "x = x + rg.arange(3.0)[rg.tensor(1) * (t.calls % 4)]",
]

CHANGES = [
    *["pass"] * 8,
    "t.unread += 1",
    "t.calls += 1",
    "t.calls = 0",
    "STEP = 7",
    "bump(3)",
    "t._cfg.train.loss.weight += 0.25",
    "t._cfg.train.loss.terms.append(0.5)",
    "t._cfg.train.loss.terms[0] -= 1",
    "t._cfg.train = NS(loss=Loss(3.0), warm=5)",
    "t._cfg.flags['on'] ^= True",
    "t.cache.clear()",
    "t.history.append(1.5)",
    "t.kept.clear()",
    "t.total = 0",
    "vars(t).pop('table', None), vars(t).pop('extra', None)",
    "options['gain'] = 3.0",
    "nested.maps[1]['scale'] = 5",
    "Trainer.level = property(lambda self: 3.0, lambda self, value: None)",
    "net.hidden = rg.ones(3)",
    "net.mean.add_(1)",
    "net.train(not net.training)",
]


def state_of(value):
    """Returns nested lists with all that a program can have changed."""
    if isinstance(value, rg.Tensor):
        return ["tensor", *value.flatten().tolist()]
    if isinstance(value, FunctionType):
        return [state_of(cell.cell_contents) for cell in value.__closure__ or ()]
    if isinstance(value, dict | OrderedDict):
        return [[key, state_of(item)] for key, item in value.items() if key != "_hooks"]
    if isinstance(value, list | tuple | deque):
        return [type(value).__name__, *map(state_of, value)]
    if isinstance(value, set):
        return sorted(value)
    if hasattr(value, "__slots__"):
        return [state_of(getattr(value, name, None)) for name in value.__slots__]
    return state_of(vars(value)) if hasattr(value, "__dict__") else value


def whole_state(scope):
    names = "t", "net", "bump", "slots", "options", "STEP", "heap"
    parts = [*map(scope.get, names), scope["nested"].maps, scope["Trainer"].made]
    return state_of(SimpleNamespace(parts=parts))


def assert_alike(found, expected):
    assert type(found) is type(expected), (found, expected)
    if isinstance(found, list):
        assert len(found) == len(expected), (found, expected)
        for pair in zip(found, expected, strict=True):
            assert_alike(*pair)
    elif isinstance(found, float):
        assert found == pytest.approx(expected, rel=2e-4, abs=2e-4)
    else:
        assert found == expected


def outcome(function, x):
    try:
        return state_of(function(rg.tensor(x)))
    except (KeyError, IndexError, ZeroDivisionError) as error:
        return type(error).__name__


@pytest.mark.parametrize("seed", range(150))
def test_a_random_program_equals_its_eager_twin(seed):
    rng = random.Random(seed)
    lines = rng.choices(STATEMENTS, k=rng.randint(1, 8))
    source = "def step(x):\n global STEP\n " + "\n ".join(lines) + "\n return x.tanh(), t.calls"
    print(source)
    ours, twin = ({"__name__": "program", "rg": rg} for _ in range(2))
    for scope in ours, twin:
        exec(SETUP + source, scope)
    compiled = rg.compile(ours["step"], check=rng.choice([None, None, True]))
    for _ in range(10):
        x, before = np.float32([rng.uniform(-1, 1) for _ in range(3)]), whole_state(ours)
        with warnings.catch_warnings(action="ignore"):
            found = outcome(compiled, x)
        assert_alike(found, outcome(twin["step"], x))
        if isinstance(found, str):
            # The eager call stopped half way, and the compiled one has applied nothing.
            assert whole_state(ours) == before
            return
        assert_alike(whole_state(ours), whole_state(twin))
        change = rng.choice(CHANGES)
        print(change)
        for scope in ours, twin:
            exec(change, scope)
