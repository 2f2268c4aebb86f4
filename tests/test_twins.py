"""Whatever a user does between calls, a compiled model stays equal to its eager twin."""

import math

import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

import replaygrad as rg
from replaygrad import nn, optim
from replaygrad.nn import functional as F

pytestmark = pytest.mark.filterwarnings("ignore:a compiled function has been traced")

# A large eps keeps Adam from blowing up gradients that are only rounding error.
OPTIMIZERS = {
    "adam": lambda parameters: optim.Adam(parameters, 0.01, eps=1e-2),
    "sgd": lambda parameters: optim.SGD(parameters, 0.01, momentum=0.9),
}
seeds = st.integers(0, 99)
batches = st.tuples(seeds, st.sampled_from([5, 8]))


def batch(seed, rows):
    generator = np.random.default_rng(seed)
    tokens, labels = generator.integers(6, size=rows), generator.integers(3, size=rows)
    return tokens, generator.standard_normal((rows, 4)), labels


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.norm = nn.Embedding(6, 4), nn.BatchNorm1d(4)
        self.act, self.drop, self.head = nn.Tanh(), nn.Dropout(0.25), nn.Linear(4, 3)
        self.gain = 1.0

    def forward(self, tokens, x):
        hidden = self.embed(tokens)
        hidden = self.norm(hidden + x.to(hidden.dtype))
        return self.head(self.drop(self.act(hidden))) * self.gain


class Run:
    """A model in training, with a random state of its own."""

    def __init__(self, kind, is_compiled):
        rg.manual_seed(0)
        self.model = Net().double()
        self.optimizer = OPTIMIZERS[kind](self.model.parameters())
        self.scheduler = optim.lr_scheduler.ExponentialLR(self.optimizer, 0.8)
        self.random_state, self.saved = rg.get_rng_state(), None
        self.step, self.accumulate = self.eager_step, self.backward
        self.update, self.predict = self.optimizer.step, self.model
        if is_compiled:
            self.step = rg.TrainStep(self.model, F.cross_entropy, self.optimizer)
            self.accumulate, self.update = rg.compile(self.backward), rg.compile(self.update)
            self.predict = rg.compile(self.model)

    def backward(self, tokens, x, labels):
        loss = F.cross_entropy(self.model(rg.as_tensor(tokens), rg.as_tensor(x)), labels)
        loss.backward()
        return loss.detach()

    def eager_step(self, *data):
        self.optimizer.zero_grad()
        loss = self.backward(*data)
        self.optimizer.step()
        return loss

    def do(self, action):
        rg.set_rng_state(self.random_state)
        try:
            return action(self)
        finally:
            self.random_state = rg.get_rng_state()

    def state(self):
        found = dict(self.model.state_dict())
        found |= {f"{n}.grad": p.grad for n, p in self.model.named_parameters()}
        for number, state in self.optimizer.state_dict()["state"].items():
            found |= {f"{number}.{key}": value for key, value in state.items()}
        arrays = {name: value.numpy() for name, value in found.items() if value is not None}
        return arrays, self.random_state.tolist()


class Twins(RuleBasedStateMachine):
    @initialize(kind=st.sampled_from(list(OPTIMIZERS)))
    def start(self, kind):
        self.runs, self.tolerance = (Run(kind, True), Run(kind, False)), 1e-10

    def both(self, action):
        found, expected = (run.do(action) for run in self.runs)
        if isinstance(expected, rg.Tensor):
            self.assert_close(found.numpy(), expected.numpy(), "the result")

    def assert_close(self, found, expected, name):
        assert found.dtype == expected.dtype, name
        np.testing.assert_allclose(found, expected, self.tolerance, self.tolerance, err_msg=name)

    def change(self, action):
        """A change matters only to a plan that is there already, and shows only in a call."""
        self.step((0, 5))
        self.both(lambda run: (action(run), None)[1])
        self.step((1, 5))

    @rule(data=batches)
    def step(self, data):
        self.both(lambda run: run.step(*batch(*data)))

    @rule(data=batches)
    def step_eagerly(self, data):
        self.both(lambda run: run.eager_step(*batch(*data)))

    @rule(data=batches, count=st.integers(1, 3), update=st.booleans())
    def accumulate(self, data, count, update):
        for _ in range(count):
            self.both(lambda run: run.accumulate(*batch(*data)))
        if update:
            self.both(lambda run: run.update())

    @rule(to_none=st.booleans())
    def clear(self, to_none):
        self.both(lambda run: run.optimizer.zero_grad(to_none))

    @rule(data=batches)
    def predict(self, data):
        self.both(lambda run: run.predict(*map(rg.tensor, batch(*data)[:2])))

    @rule(part=st.sampled_from(["", "norm", "drop"]), training=st.booleans())
    def switch(self, part, training):
        self.change(lambda run: run.model.get_submodule(part).train(training))

    @rule(part=st.sampled_from(["embed", "norm"]), trains=st.booleans())
    def freeze(self, part, trains):
        self.change(lambda run: run.model.get_submodule(part).requires_grad_(trains))

    @rule(key=st.sampled_from(["lr", "weight_decay"]), value=st.sampled_from([0, 0.003, 0.02]))
    def tune(self, key, value):
        self.change(lambda run: run.optimizer.param_groups[0].update({key: value}))

    @rule()
    def schedule(self):
        self.change(lambda run: run.scheduler.step())

    @rule(gain=st.sampled_from([0.5, 1.0]), p=st.sampled_from([0.0, 0.5]))
    def set_attributes(self, gain, p):
        self.change(lambda run: (setattr(run.model, "gain", gain), setattr(run.model.drop, "p", p)))

    @rule(seed=seeds)
    def reseed(self, seed):
        self.change(lambda run: rg.manual_seed(seed))

    @rule()
    def save(self):
        for run in self.runs:
            run.saved = {part: getattr(run, part).state_dict() for part in ("model", "optimizer")}

    @precondition(lambda self: self.runs[0].saved)
    @rule(part=st.sampled_from(["model", "optimizer"]))
    def load(self, part):
        self.change(lambda run: getattr(run, part).load_state_dict(run.saved[part]))

    @rule(dtype=st.sampled_from([rg.float32, rg.float64]))
    def convert(self, dtype):
        self.tolerance = 1e-4 if dtype is rg.float32 else self.tolerance
        self.change(lambda run: run.model.to(dtype))

    @rule(layer=st.sampled_from([nn.Tanh, nn.Softplus, nn.Identity]))
    def replace_activation(self, layer):
        self.change(lambda run: setattr(run.model, "act", layer()))

    @rule()
    def replace_head(self):
        def replace(run):
            run.model.head = nn.Linear(4, 3).to(run.model.embed.weight.dtype)
            run.optimizer.state.clear()
            run.optimizer.param_groups[0]["params"][-2:] = run.model.head.parameters()

        self.change(replace)

    @rule(
        data=batches,
        fault=st.sampled_from(
            [(0, 6, IndexError), (1, math.nan, FloatingPointError), (2, 3, IndexError)]
        ),
    )
    def bad_batch(self, data, fault):
        place, value, error = fault
        arrays = batch(*data)
        arrays[place][-1] = value
        with pytest.raises(error):
            self.runs[0].do(lambda run: run.step(*arrays))

    @invariant()
    def states_are_equal(self):
        (found, random_state), (expected, twin_state) = (run.state() for run in self.runs)
        assert (found.keys(), random_state) == (expected.keys(), twin_state)
        for name in expected:
            self.assert_close(found[name], expected[name], name)


TestTwins = Twins.TestCase
TestTwins.settings = settings(
    max_examples=24,
    stateful_step_count=25,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
