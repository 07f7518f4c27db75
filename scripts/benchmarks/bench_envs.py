"""10,000 steps through `gym.make`, resets included, beside FrozenLake."""

from collections.abc import Iterator

import gymnasium as gym
import numpy as np

from autonomy_gym.envs import ENVIRONMENTS
from scripts.benchmarks.harness import Row, best_time

LARGE = {
    "RepeatingPattern-v0": {"pattern": tuple(range(1, 31))},
    "FoodGrid-v0": {"size": 50},
    "TMaze-v0": {"length": 100},
}


def stepping_time(env_id: str, **settings) -> float:
    env = gym.make(env_id, **settings)
    actions = list(np.random.default_rng(0).integers(env.action_space.n, size=10_000))

    def play() -> None:
        env.reset()
        for action in actions:
            _, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                env.reset()

    env.reset(seed=0)
    return best_time(play)


def run() -> Iterator[Row]:
    for name, settings in [*((name, {}) for name in ENVIRONMENTS), *LARGE.items()]:
        seconds = stepping_time(f"autonomy_gym/{name}", **settings)
        case = f"{name}, ten times the size" if settings else name
        yield Row(case, seconds, "FrozenLake-v1", stepping_time("FrozenLake-v1"))
