"""Balances a pole with the PPO of `stable-baselines3`, as it is and with three of its methods
compiled. The loop is the library's own, so PyTorch's autograd calls the compiled backward pass."""

import argparse
from collections.abc import Callable

import numpy as np
from stable_baselines3 import PPO

import training
from race import Compile, race


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    training.add_options(parser, steps=40_960)
    options = parser.parse_args()

    def prepare(compile: Compile) -> Callable[[], str]:
        agent = PPO("MlpPolicy", "CartPole-v1", seed=options.seed, device="cpu")
        policy = agent.policy
        policy.forward = compile(policy.forward)
        policy.evaluate_actions = compile(policy.evaluate_actions)
        policy.optimizer.step = compile(policy.optimizer.step)

        def run() -> str:
            agent.learn(options.steps)
            return f"mean return {np.mean([episode['r'] for episode in agent.ep_info_buffer]):.0f}"

        return run

    race(prepare, options.seed)


if __name__ == "__main__":
    main()
