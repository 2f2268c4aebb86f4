"""Learns to balance gymnasium's CartPole-v1 by policy gradients. It needs the gymnasium package."""

import argparse
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

import replaygrad as rg
import training
from replaygrad import nn, optim
from replaygrad.distributions import Categorical

MAX_LENGTH = 500
EPISODES_AN_UPDATE = 32
DISCOUNT = 0.99
# Training ends at this mean return, a little above the 475 that counts as solved.
GOAL = 495


def play(
    act: Callable[..., rg.Tensor], episodes: int, seed: int
) -> tuple[NDArray[np.float32], NDArray[np.int64], NDArray[np.float32]]:
    """Plays episodes side by side. Returns their states, (500, episodes, 4), and their actions and
    rewards, (500, episodes). Zeros pad each to the same length, so one plan serves every update."""
    states = np.zeros((MAX_LENGTH, episodes, 4), dtype=np.float32)
    actions = np.zeros((MAX_LENGTH, episodes), dtype=np.int64)
    rewards = np.zeros((MAX_LENGTH, episodes), dtype=np.float32)
    games: Any = gym.make_vec("CartPole-v1", num_envs=episodes)
    state, _ = games.reset(seed=seed)
    playing = np.ones(episodes, dtype=bool)
    for t in range(MAX_LENGTH):
        states[t], actions[t] = state, act(state).numpy()
        state, reward, fell, timed_out, _ = games.step(actions[t])
        rewards[t] = reward * playing
        playing &= ~(fell | timed_out)
        if not playing.any():
            break
    games.close()
    return states, actions, rewards


def advantages_of(rewards: NDArray[np.float32]) -> NDArray[np.float32]:
    """Returns how much more followed each action than followed the others of the same moment."""
    returns = rewards.copy()
    for t in reversed(range(MAX_LENGTH - 1)):
        returns[t] += DISCOUNT * returns[t + 1]
    playing = rewards > 0
    usual = returns.sum(axis=1, keepdims=True) / playing.sum(axis=1, keepdims=True).clip(min=1)
    advantages: NDArray[np.float32] = ((returns - usual) * playing).astype(np.float32)
    return advantages


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    training.add_options(parser, steps=200)
    options = parser.parse_args()

    rg.manual_seed(options.seed)
    policy = nn.Sequential(nn.Linear(4, 64), nn.Tanh(), nn.Linear(64, 2))
    optimizer = optim.Adam(policy.parameters(), lr=1e-2)
    explore = rg.compile(lambda state: Categorical(logits=policy(state)).sample())
    exploit = rg.compile(lambda state: policy(state).argmax(-1))

    @rg.compile
    def update(states: rg.Tensor, actions: rg.Tensor, advantages: rg.Tensor) -> None:
        optimizer.zero_grad()
        log_chances = Categorical(logits=policy(states)).log_prob(actions)
        (-log_chances * advantages / (advantages.std() + 1e-8)).mean().backward()
        optimizer.step()

    seeds = np.random.default_rng(options.seed).integers(2**31, size=options.steps + 1).tolist()
    for count in range(1, options.steps + 1):
        states, actions, rewards = play(explore, EPISODES_AN_UPDATE, seeds[count])
        mean_return = rewards.sum(axis=0).mean()
        if count % 5 == 0:
            print(f"step {count}: mean return {mean_return:.1f}", flush=True)
        if mean_return >= GOAL:
            break
        update(states, actions, advantages_of(rewards))

    _, _, rewards = play(exploit, 100, seeds[0])
    print(f"\nmean return over 100 new episodes: {rewards.sum(axis=0).mean():.1f} (475 solves it)")


if __name__ == "__main__":
    main()
