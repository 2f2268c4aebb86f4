"""Proximal policy optimization on CartPole, with rollout buffers and advantage estimation."""

import gymnasium as gym
import numpy as np
from backend import torch

nn, optim = torch.nn, torch.optim
Categorical = torch.distributions.Categorical

device = torch.device("cpu")
NUM_ENVS, NUM_STEPS, MINIBATCH = 8, 64, 128
GAMMA, LAMBDA, CLIP = 0.99, 0.95, 0.2
LEARNING_RATE = 3e-3


def mlp(outputs, last_gain):
    layers = [nn.Linear(4, 32), nn.Tanh(), nn.Linear(32, 32), nn.Tanh(), nn.Linear(32, outputs)]
    for layer, gain in zip(layers[::2], [np.sqrt(2), np.sqrt(2), last_gain], strict=True):
        torch.nn.init.orthogonal_(layer.weight, gain)
        torch.nn.init.zeros_(layer.bias)
    return nn.Sequential(*layers)


class ActorCritic(nn.Module):
    def __init__(self):
        super().__init__()
        self.actor = mlp(2, 0.01)
        self.critic = mlp(1, 1.0)

    def forward(self, obs):
        return Categorical(logits=self.actor(obs)), self.critic(obs).squeeze(-1)


def build():
    return ActorCritic().to(device)


def estimate_advantages(rewards, values, dones, last_value):
    advantages = torch.zeros_like(rewards)
    running = 0
    for t in reversed(range(NUM_STEPS)):
        following = last_value if t == NUM_STEPS - 1 else values[t + 1]
        alive = 1.0 - dones[t]
        delta = rewards[t] + GAMMA * following * alive - values[t]
        advantages[t] = running = delta + GAMMA * LAMBDA * alive * running
    return advantages


def train(agent, compile=lambda f: f, iterations=12):
    """Returns the mean return of the latest 20 episodes after each iteration."""
    envs = [gym.make("CartPole-v1") for _ in range(NUM_ENVS)]
    rng = np.random.default_rng(0)
    optimizer = optim.Adam(agent.parameters(), lr=LEARNING_RATE, eps=1e-5)

    @compile
    def update(obs, actions, old_log_probs, advantages, returns):
        dist, value = agent(obs)
        log_ratio = dist.log_prob(actions.long()) - old_log_probs
        ratio = log_ratio.exp()
        advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
        clipped = torch.clamp(ratio, 1 - CLIP, 1 + CLIP)
        policy_loss = -torch.min(ratio * advantages, clipped * advantages).mean()
        value_loss = ((value - returns) ** 2).mean()
        loss = policy_loss + 0.05 * value_loss - 0.01 * dist.entropy().mean()
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(agent.parameters(), max_norm=0.5)
        optimizer.step()
        with torch.no_grad():
            return (ratio - 1 - log_ratio).mean(), ((ratio - 1).abs() > CLIP).float().mean()

    observations = torch.zeros((NUM_STEPS, NUM_ENVS, 4)).to(device)
    actions, log_probs, rewards, dones, values = (
        torch.zeros(NUM_STEPS, NUM_ENVS, device=device) for _ in range(5)
    )
    obs = torch.Tensor(np.array([env.reset(seed=i)[0] for i, env in enumerate(envs)])).to(device)
    scores, finished, history = np.zeros(NUM_ENVS), [], []
    for iteration in range(iterations):
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * (1 - iteration / iterations)
        for t in range(NUM_STEPS):
            with torch.no_grad():
                dist, values[t] = agent(obs)
                action = dist.sample()
            observations[t], actions[t], log_probs[t] = obs, action, dist.log_prob(action)
            for i, (env, a) in enumerate(zip(envs, action.cpu().numpy(), strict=True)):
                state, reward, terminated, truncated, _ = env.step(a)
                rewards[t, i], dones[t, i] = reward, terminated or truncated
                scores[i] += reward
                if terminated or truncated:
                    finished.append(scores[i])
                    scores[i] = 0
                    state, _ = env.reset()
                obs[i] = torch.as_tensor(state, dtype=torch.float32)

        with torch.no_grad():
            advantages = estimate_advantages(rewards, values, dones, agent(obs)[1])
        rollout = observations, actions, log_probs, advantages, advantages + values
        batch = [part.flatten(0, 1) for part in rollout]
        for _ in range(4):
            for indices in rng.permutation(NUM_STEPS * NUM_ENVS).reshape(-1, MINIBATCH):
                kl, clip_share = update(*(part[indices] for part in batch))
            if kl > 0.1:
                break
        history.append(np.mean(finished[-20:]))
        print(f"{iteration}: return {history[-1]:.1f}, KL {kl:.4f}, clipped {clip_share:.2f}")
    return history


if __name__ == "__main__":
    torch.manual_seed(0)
    train(build())
