"""Soft actor-critic, with target networks and a learned temperature, steering a point home."""

import collections
import itertools
import random
from copy import deepcopy

import numpy as np
from backend import torch

nn, optim, F = torch.nn, torch.optim, torch.nn.functional
Normal = torch.distributions.Normal

device = torch.device("cpu")
GAMMA, TAU = 0.9, 0.02
BATCH_SIZE, EPISODE_STEPS = 64, 10

Transition = collections.namedtuple("Transition", "state action reward next_state done")


def move(state, action):
    """Returns the point's next position, the reward, and whether it is home."""
    state = np.clip(state + action, -1, 1)
    distance = float(np.linalg.norm(state))
    return state, -distance, distance < 0.05


class Actor(nn.Module):
    def __init__(self, max_action=0.3):
        super().__init__()
        self.hidden = nn.Linear(2, 32)
        self.mean = nn.Linear(32, 2)
        self.log_std = nn.Linear(32, 2)
        self.register_buffer("scale", torch.tensor(max_action, dtype=torch.float32))

    def forward(self, state):
        x = F.relu(self.hidden(state))
        dist = Normal(self.mean(x), self.log_std(x).clamp(min=-5, max=2).exp())
        u = dist.rsample()
        log_prob = dist.log_prob(u).sum(axis=-1, keepdim=True)
        log_prob -= (2 * (np.log(2) - u - F.softplus(-2 * u))).sum(-1, keepdim=True)
        return self.scale * torch.tanh(u), log_prob


class Critic(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(
            nn.Linear(4, 32), nn.ReLU(), nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 1)
        )

    def forward(self, state, action):
        return self.net(torch.cat([state, action], 1))


class Agent:
    def __init__(self, networks):
        self.actor, self.q1, self.q2 = networks
        self.q1_target, self.q2_target = deepcopy(self.q1), deepcopy(self.q2)
        self.q_params = list(itertools.chain(self.q1.parameters(), self.q2.parameters()))
        self.log_alpha = torch.tensor(np.log(0.05), requires_grad=True, device=device)
        self.target_entropy = -2.0
        self.actor_optimizer = optim.Adam(self.actor.parameters(), lr=3e-3)
        self.q_optimizer = optim.Adam(self.q_params, lr=5e-3)
        self.alpha_optimizer = optim.Adam([self.log_alpha], lr=3e-3)

    @property
    def alpha(self):
        return self.log_alpha.exp()

    @torch.no_grad()
    def act(self, state):
        action, _ = self.actor(torch.FloatTensor(state).unsqueeze(0).to(device))
        return action.cpu().numpy()[0]

    def soft_update(self, target, source):
        for old, new in zip(target.parameters(), source.parameters(), strict=True):
            old.data.copy_(old.data * (1.0 - TAU) + new.data * TAU)

    def update(self, batch):
        with torch.no_grad():
            action, log_prob = self.actor(batch.next_state)
            q_next = torch.min(
                self.q1_target(batch.next_state, action), self.q2_target(batch.next_state, action)
            )
            target = batch.reward + GAMMA * (1 - batch.done) * (q_next - self.alpha * log_prob)
        q_loss = sum(F.mse_loss(q(batch.state, batch.action), target) for q in (self.q1, self.q2))
        self.q_optimizer.zero_grad()
        q_loss.backward()
        self.q_optimizer.step()

        # The critics need no gradients while the actor learns.
        for p in self.q_params:
            p.requires_grad = False
        action, log_prob = self.actor(batch.state)
        q = torch.min(self.q1(batch.state, action), self.q2(batch.state, action))
        actor_loss = (self.alpha.detach() * log_prob - q).mean()
        self.actor_optimizer.zero_grad()
        actor_loss.backward()
        self.actor_optimizer.step()
        for p in self.q_params:
            p.requires_grad = True

        alpha_loss = -(self.log_alpha * (log_prob + self.target_entropy).detach()).mean()
        self.alpha_optimizer.zero_grad()
        alpha_loss.backward()
        self.alpha_optimizer.step()

        self.soft_update(self.q1_target, self.q1)
        self.soft_update(self.q2_target, self.q2)
        return q_loss.detach(), actor_loss.detach()


def build():
    return nn.ModuleList([Actor(), Critic(), Critic()]).to(device)


def train(networks, compile=lambda f: f, episodes=60, log_every=10):
    """Returns the mean return of each `log_every` episodes."""
    agent = Agent(networks)
    update = compile(agent.update)
    rng = random.Random(0)
    memory = collections.deque(maxlen=10_000)
    returns, history = [], []
    for episode in range(1, episodes + 1):
        angle = rng.uniform(0, 2 * np.pi)
        state = np.array([np.cos(angle), np.sin(angle)])
        returns.append(0.0)
        for _ in range(EPISODE_STEPS):
            action = agent.act(state)
            next_state, reward, done = move(state, action)
            memory.append(Transition(state, action, [reward], next_state, [done]))
            state = next_state
            returns[-1] += reward
            if len(memory) >= BATCH_SIZE:
                columns = zip(*rng.sample(memory, BATCH_SIZE), strict=True)
                update(Transition(*(torch.from_numpy(np.array(c)).float() for c in columns)))
            if done:
                break
        if episode % log_every == 0:
            history.append(np.mean(returns[-log_every:]))
            print(f"episode {episode}: return {history[-1]:.2f}, alpha {agent.alpha.item():.3f}")
    return history


if __name__ == "__main__":
    torch.manual_seed(0)
    train(build())
