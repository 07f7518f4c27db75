"""`memory_content` with its defaults, beside SB3's plain evaluation of as many steps."""

import warnings
from collections.abc import Iterator
from functools import partial

import gymnasium as gym
from sb3_contrib import RecurrentPPO

import autonomy_gym as ag
from autonomy_gym.agents import RecurrentDQN
from scripts.benchmarks.bench_measure import PATTERN, evaluation_time
from scripts.benchmarks.harness import Row, best_time, peak_bytes

PARITY = "autonomy_gym/Parity-v0"


def t_maze(length: int) -> gym.envs.registration.EnvSpec:
    return gym.make("autonomy_gym/TMaze-v0", length=length).spec


def lstm(env, units: int) -> RecurrentPPO:
    options = {"lstm_hidden_size": units}
    return RecurrentPPO("MlpLstmPolicy", gym.make(env), policy_kwargs=options, seed=0).learn(256)


def run() -> Iterator[Row]:
    warnings.simplefilter("ignore")
    small = lstm(PATTERN, 32)
    cases = [
        ("32 units, the pattern", small, PATTERN, None),
        ("the same, 10,000 episodes", small, PATTERN, 10_000),
        ("256 units, T-maze of 30", lstm(t_maze(30), 256), t_maze(30), None),
        ("64 units, T-maze of 1,000", lstm(t_maze(1000), 64), t_maze(1000), None),
        ("64 units, CartPole", lstm("CartPole-v1", 64), "CartPole-v1", None),
        ("RecurrentDQN, parity", RecurrentDQN("MlpLstmPolicy", PARITY).learn(3000), PARITY, None),
    ]
    for case, model, env, n_episodes in cases:
        job = partial(ag.memory_content, model, None, n_episodes=n_episodes)
        n_steps = int(job().n_episodes.sum())
        seconds = best_time(job, repeats=1, warm_up=False)
        baseline = f"`evaluate_policy`, {n_steps:,} steps"
        yield Row(case, seconds, baseline, evaluation_time(model, env, n_steps), peak_bytes(job))
