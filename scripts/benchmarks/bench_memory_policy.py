"""RecurrentPPO's `learn` with `MemoryPolicy`, against the stock policy."""

import time
from collections.abc import Iterator
from typing import Any

from sb3_contrib import RecurrentPPO
from stable_baselines3.common.env_util import make_vec_env

from autonomy_gym.agents import MemoryPolicy
from autonomy_gym.agents.cells import CELLS
from autonomy_gym.experiments.presets import build_model, preset_for
from scripts.benchmarks.harness import Row

PATTERN = "autonomy_gym/RepeatingPattern-v0"
# The environments, the network's options, and the rollouts that are timed.
SIZES = {
    "SB3's defaults": (1, {}, 12),
    "8 environments, 64 units": (8, {"lstm_hidden_size": 64}, 6),
}


def seconds_in_turns(models: list[RecurrentPPO], n_rollouts: int) -> list[float]:
    """The models take turns, a rollout and its updates each, so that all meet the same load."""
    seconds = [0.0] * len(models)
    for model in models:
        model.learn(1)
    for _ in range(n_rollouts):
        for index, model in enumerate(models):
            start = time.process_time()
            model.learn(1, reset_num_timesteps=False)
            seconds[index] += time.process_time() - start
    return seconds


def demo() -> Row:
    ours = build_model(PATTERN, anneal=False)
    names = ("learning_rate", "n_steps", "batch_size", "n_epochs", "gamma", "ent_coef", "seed")
    options = {name: getattr(ours, name) for name in (*names, "policy_kwargs")}
    stock = RecurrentPPO("MlpLstmPolicy", build_model(PATTERN).env, **options)
    n_steps = preset_for(PATTERN).timesteps
    seconds, baseline = seconds_in_turns([ours, stock], n_steps // ours.batch_size)
    return Row(f"lstm, the demo's training, {n_steps:,} steps", seconds, "stock LSTM", baseline)


def run() -> Iterator[Row]:
    yield demo()
    for env_id, cells in ((PATTERN, list(CELLS)), ("CartPole-v1", ["lstm"])):
        for size, (n_envs, network, n_rollouts) in SIZES.items():
            choices: list[tuple[Any, dict[str, Any]]] = [("MlpLstmPolicy", network)]
            choices += [(MemoryPolicy, {**network, "cell": cell}) for cell in cells]
            models = [
                RecurrentPPO(policy, make_vec_env(env_id, n_envs), policy_kwargs=options, seed=0)
                for policy, options in choices
            ]
            stock, *ours = seconds_in_turns(models, n_rollouts)
            task, n_steps = env_id.rpartition("/")[2][:-3], n_rollouts * n_envs * models[0].n_steps
            for cell, seconds in zip(cells, ours, strict=True):
                yield Row(
                    f"{cell}, {task}, {size}, {n_steps:,} steps", seconds, "stock LSTM", stock
                )
