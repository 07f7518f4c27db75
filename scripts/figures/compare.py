"""Draw the comparison in docs/compare.md: python -m scripts.figures.compare"""

from pathlib import Path

import gymnasium as gym
from gymnasium.wrappers import FlattenObservation
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack

import autonomy_gym as ag
from autonomy_gym.agents import RecurrentDQN

IMAGE = Path(__file__).parents[2] / "docs" / "images" / "compare.png"
QUANTITIES = ["success", "peak_action_shift", "a_star", "behavior_a_star"]
SEEDS = range(5)


def make() -> gym.Env:
    return FlattenObservation(gym.make("autonomy_gym/TMaze-v0", length=3))


def stacked(n_frames: int, seed: int) -> PPO:
    env = VecFrameStack(DummyVecEnv([make]), n_frames)
    return PPO("MlpPolicy", env, 3e-3, n_steps=256, n_epochs=4, seed=seed).learn(1_024)


def main() -> None:
    groups = {
        "LSTM": [RecurrentDQN("MlpLstmPolicy", make(), seed=seed).learn(3_000) for seed in SEEDS],
        "4 frames": [stacked(4, seed) for seed in SEEDS],
        "2 frames": [stacked(2, seed) for seed in SEEDS],
    }
    comparison = ag.compare(groups, make, QUANTITIES)
    print(comparison, comparison.table().to_markdown(), sep="\n\n")
    comparison.plot().savefig(IMAGE, dpi=150)


if __name__ == "__main__":
    main()
