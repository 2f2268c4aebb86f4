"""Loop bodies in the usual styles compile as they stand, and train as in eager mode."""

import math
import queue
from collections import defaultdict
from types import SimpleNamespace

import numpy as np
import pytest

import replaygrad as rg
from replaygrad import nn, optim
from replaygrad.distributions import Categorical, Normal
from replaygrad.nn import functional as F

LOOPS = []


def loop(make):
    LOOPS.append(pytest.param(make, id=make.__name__))


def mlp(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, 16), nn.Tanh(), nn.Linear(16, outputs))


@loop
def ppo():
    class Agent(nn.Module):
        def __init__(self):
            super().__init__()
            self.actor, self.critic = mlp(4, 3), mlp(4, 1)

        def evaluate(self, states, actions):
            self.distribution = Categorical(logits=self.actor(states))
            return self.distribution.log_prob(actions), self.critic(states).view(-1)

    args, agent, log = SimpleNamespace(clip=0.2, entropy=0.01), Agent(), defaultdict(list)
    optimizer = optim.Adam(agent.parameters(), lr=0.01)
    updates = 0

    def body(states, noise):
        nonlocal updates
        optimizer.param_groups[0]["lr"] = 0.01 * (1 - updates / 50)
        actions, advantages = (noise[:, 0] > 0).long(), noise[:, 1]
        log_probs, values = agent.evaluate(states, actions)
        ratio = (log_probs + 1.1).exp()
        with rg.no_grad():
            log["clipped"] += [((ratio - 1).abs() > args.clip).float().mean().item()]
        surrogate = rg.max(-advantages * ratio, -advantages * ratio.clamp(0.8, 1 + args.clip))
        entropy = agent.distribution.entropy().mean()
        loss = surrogate.mean() - args.entropy * entropy + F.mse_loss(values, noise[:, 2])
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(agent.parameters(), 0.5)
        optimizer.step()
        log["loss"].append(loss.item())
        updates += 1

    return body, lambda: [*log["loss"], *log["clipped"], updates, agent.distribution.probs.sum()]


@loop
def sac():
    class Learner:
        def __init__(self):
            self.actor, self.critic, self.target = mlp(4, 2), mlp(5, 1), mlp(5, 1)
            self.log_alpha = rg.zeros(1, requires_grad=True)
            self.alpha, self.steps, self.stats = 1.0, 0, {}
            parts = self.actor.parameters(), self.critic.parameters(), [self.log_alpha]
            self.optimizers = [optim.Adam(part, lr=0.01) for part in parts]

        def act(self, states):
            mean, log_std = self.actor(states).chunk(2, -1)
            policy = Normal(mean, log_std.exp())
            action = policy.rsample()
            return action.tanh(), policy.log_prob(action)

        def descend(self, index, loss):
            self.optimizers[index].zero_grad()
            loss.backward()
            self.optimizers[index].step()
            self.stats[f"loss {index}"] = loss.item()

        def update(self, states, noise):
            self.steps += 1
            with rg.no_grad():
                action, log_prob = self.act(states)
                goal = self.target(rg.cat([states, action], 1)) - self.alpha * log_prob
            self.descend(1, F.mse_loss(self.critic(rg.cat([states, noise[:, :1]], 1)), goal))
            if self.steps % 2 == 0:
                action, log_prob = self.act(states)
                value = self.critic(rg.cat([states, action], 1))
                self.descend(0, (self.alpha * log_prob - value).mean())
                self.descend(2, -(self.log_alpha.exp() * (log_prob.detach() - 1)).mean())
                self.alpha = self.log_alpha.exp().item()
            for own, other in zip(self.critic.parameters(), self.target.parameters(), strict=True):
                other.data.copy_(0.05 * own.data + 0.95 * other.data)

    learner = Learner()
    return learner.update, lambda: [*learner.stats.values(), learner.alpha, learner.steps]


@loop
def gan():
    generator, critic, losses, shown = mlp(3, 4), mlp(4, 1), [], queue.Queue()
    optimizers = [optim.Adam(net.parameters(), 0.01, (0.5, 0.999)) for net in (critic, generator)]
    scheduler = optim.lr_scheduler.StepLR(optimizers[0], 3, 0.5)
    running = SimpleNamespace(total=0)

    def error(scores, label):
        return F.binary_cross_entropy_with_logits(scores, rg.full_like(scores, label))

    def body(real, _):
        fake = generator(rg.randn(len(real), 3))
        critic.zero_grad()
        of_critic = error(critic(real), 1.0) + error(critic(fake.detach()), 0.0)
        of_critic.backward()
        optimizers[0].step()
        scheduler.step()
        generator.zero_grad()
        of_generator = error(critic(fake), 1.0)
        of_generator.backward()
        optimizers[1].step()
        losses.append((of_critic.item(), of_generator.item()))
        running.total += of_critic.item() * len(real)
        shown.put(fake.detach().mean())

    return body, lambda: [*np.ravel(losses), running.total, *shown.queue, *scheduler.get_last_lr()]


@loop
def cached_mask():
    class Attention(nn.Module):
        def __init__(self):
            super().__init__()
            self.project, self.mask = nn.Linear(4, 4), None

        def forward(self, x):
            if self.mask is None or self.mask.size(0) != len(x):
                self.mask = rg.full((len(x), len(x)), -math.inf).triu(1)
            self.weights = (self.project(x) @ x.T + self.mask).softmax(-1)
            return self.weights @ x

    model = Attention()
    optimizer = optim.SGD(model.parameters(), 0.1)

    def body(x, y):
        optimizer.zero_grad()
        F.mse_loss(model(x), y).backward()
        optimizer.step()

    return body, lambda: [*model.weights.detach().flatten()]


@loop
def own_adam():
    class Rectified(optim.Optimizer):
        def __init__(self, params):
            super().__init__(params, {"lr": 0.01, "betas": (0.9, 0.99), "eps": 1e-8})

        @rg.no_grad()
        def step(self):
            for group in self.param_groups:
                first, second = group["betas"]
                group["calls"] = group.get("calls", 0) + 1
                for p in group["params"]:
                    state = self.state[p]
                    if len(state) == 0:
                        state.update(step=0, mean=rg.zeros_like(p), square=rg.zeros_like(p))
                    state["step"] += 1
                    state["mean"].mul_(first).add_(p.grad, alpha=1 - first)
                    state["square"] = second * state["square"] + (1 - second) * p.grad**2
                    size = group["lr"] / (1 - first ** state["step"])
                    if state["step"] > 4:
                        root = state["square"].sqrt() / math.sqrt(1 - second ** state["step"])
                        p.addcdiv_(state["mean"], root + group["eps"], value=-size)
                    else:
                        p.add_(state["mean"], alpha=-size)

    model, losses = mlp(4, 4), []
    optimizer = Rectified(model.parameters())

    def body(x, y):
        optimizer.zero_grad()
        loss = F.mse_loss(model(x), y)
        loss.backward()
        optimizer.step()
        losses.append(float(loss))

    return body, lambda: [*losses, optimizer.param_groups[0]["calls"]]


def run(make, wrap):
    rg.manual_seed(0)
    body, summary = make()
    body, data = wrap(body), np.random.default_rng(0)
    for _ in range(20):
        body(*(rg.tensor(data.standard_normal((8, 4), np.float32)) for _ in range(2)))
    return body, [float(number) for number in summary()]


@pytest.mark.parametrize("make", LOOPS)
@pytest.mark.parametrize("check", [None, True])
def test_a_loop_body_compiles_as_it_stands(make, check):
    compiled, found = run(make, rg.compile(check=check))
    np.testing.assert_allclose(found, run(make, lambda body: body)[1], rtol=2e-4, atol=2e-5)
    assert compiled.stats().traces <= 5, compiled.explain()
