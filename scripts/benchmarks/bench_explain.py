"""`explain` with its defaults, beside SB3's plain evaluation of as many steps."""

import re
import warnings
from collections.abc import Iterator
from functools import partial

from stable_baselines3 import PPO

import autonomy_gym as ag
from scripts.benchmarks.bench_content import lstm, t_maze
from scripts.benchmarks.bench_measure import PATTERN, evaluation_time
from scripts.benchmarks.harness import Row, best_time


def run() -> Iterator[Row]:
    warnings.simplefilter("ignore")
    small = lstm(PATTERN, 32)
    cases = [
        ("32 units, the pattern", small, PATTERN, None),
        ("the same, 10,000 episodes", small, PATTERN, 10_000),
        ("256 units, T-maze of 30", lstm(t_maze(30), 256), t_maze(30), None),
        ("256 units, Pendulum", lstm("Pendulum-v1", 256), "Pendulum-v1", None),
        ("PPO, CartPole", PPO("MlpPolicy", "CartPole-v1", seed=0), "CartPole-v1", None),
    ]
    for case, model, env, n_episodes in cases:
        job = partial(ag.explain, model, n_episodes=n_episodes)
        n_steps = int(re.search(r"([\d,]+) steps", job().method)[1].replace(",", ""))
        seconds = best_time(job, repeats=1, warm_up=False)
        baseline = f"`evaluate_policy`, {n_steps:,} steps"
        yield Row(case, seconds, baseline, evaluation_time(model, env, n_steps))
