"""RecurrentDQN against RecurrentPPO and stock DQN, and one run of the pattern study."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from statistics import median
from typing import Any

import gymnasium as gym
import popgym  # noqa: F401
from sb3_contrib import RecurrentPPO
from stable_baselines3 import DQN
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.logger import Logger

from autonomy_gym.agents import RecurrentDQN
from scripts.benchmarks.harness import Row, best_time
from scripts.studies.pattern_run import PatternRun

SEEDS = range(5)
MAX_STEPS = 30_000

pattern = partial(gym.make, "autonomy_gym/RepeatingPattern-v0", hide_prob=0.9)
repeat_previous = partial(gym.make, "popgym-RepeatPreviousEasy-v0")


def run() -> Iterator[Row]:
    RecurrentDQN.from_preset("fast", pattern()).learn(200)
    yield from _times_to_solve()
    yield from _update_rates()
    yield _repeat_previous()
    PatternRun(200)(0, 0.9)
    seconds = best_time(lambda: PatternRun()(0, 0.9), repeats=1, warm_up=False)
    yield Row("One run of the pattern study, with its 1,330 estimates", seconds)


class _UntilSolved(BaseCallback):
    """Tries 100 episodes every 240 steps, off the clock, and stops at a success of 0.99."""

    def _on_training_start(self) -> None:
        self._env = make_vec_env(pattern, 100, seed=1000)
        self.seconds, self.is_solved, self._resumed = 0.0, False, time.process_time()

    def _on_step(self) -> bool:
        if self.num_timesteps % 240 == 0:
            self.seconds += time.process_time() - self._resumed
            mean_return: Any = evaluate_policy(self.model, self._env, 100)[0]
            self.is_solved = (mean_return / 30 + 0.9) / 1.9 >= 0.99
            self._resumed = time.process_time()
        return not self.is_solved


def _solve(make: Callable[[int], Any]) -> tuple[float, str]:
    """The median time, in which an unsolved run counts with its time so far, and the steps."""
    watches = [_UntilSolved() for _ in SEEDS]
    for seed, watch in zip(SEEDS, watches, strict=True):
        make(seed).learn(MAX_STEPS, watch)
    steps = (f"{w.num_timesteps:,}" if w.is_solved else "unsolved" for w in watches)
    return median(watch.seconds for watch in watches), "; ".join(steps)


def _tuned_ppo(seed: int) -> RecurrentPPO:
    return RecurrentPPO(
        "MlpLstmPolicy",
        make_vec_env(pattern, 8),
        n_steps=30,
        batch_size=240,
        gamma=0.5,
        learning_rate=3e-3,
        policy_kwargs={"lstm_hidden_size": 32},
        seed=seed,
        device="cpu",
    )


def _times_to_solve() -> Iterator[Row]:
    baseline, baseline_steps = _solve(_tuned_ppo)
    for name, make in {
        "preset `fast`": lambda seed: RecurrentDQN.from_preset("fast", pattern(), seed=seed),
        "defaults": lambda seed: RecurrentDQN("MlpLstmPolicy", pattern(), seed=seed, device="cpu"),
    }.items():
        seconds, steps = _solve(make)
        case = f"To success 0.99 at `hide_prob=0.9`, median of 5 seeds, {name}"
        note = f"steps: {steps} (RecurrentPPO: {baseline_steps})"
        yield Row(case, seconds, "tuned RecurrentPPO", baseline, note=note)


def _update_rates() -> Iterator[Row]:
    """Whole `learn` calls with an update at each step, so acting and storing count too."""
    for name, make_env, batch_size, units, compiled in (
        ("pattern", pattern, 32, 32, True),
        ("CartPole", partial(gym.make, "CartPole-v1"), 32, 64, True),
        ("CartPole", partial(gym.make, "CartPole-v1"), 320, 64, True),
        ("pattern", pattern, 32, 32, False),
    ):
        schedule = {"batch_size": batch_size, "train_freq": 1, "gradient_steps": 1}
        common: Any = {**schedule, "learning_starts": 0, "seed": 0, "device": "cpu"}
        network = {"lstm_hidden_size": units, "compiled": compiled}
        ours = RecurrentDQN.from_preset("paper", make_env(), policy_kwargs=network, **common)
        times = []
        for model in (ours, DQN("MlpPolicy", make_env(), **common)):
            model.set_logger(Logger(None, []))
            times.append(best_time(partial(model.learn, 500), repeats=3) / 500)
        case = f"A step and an update at length 1: {name}, batch {batch_size}, {units} units"
        yield Row(case + ("" if compiled else ", not compiled"), times[0], "stock DQN", times[1])


def _repeat_previous() -> Row:
    returns = []
    for algorithm, policy in ((RecurrentDQN, "MlpLstmPolicy"), (DQN, "MlpPolicy")):
        model = algorithm(policy, repeat_previous(), seed=0, device="cpu").learn(MAX_STEPS)
        returns.append(evaluate_policy(model, make_vec_env(repeat_previous, 20, seed=1), 100)[0])
    note = "return {:.2f}, stock DQN's {:.2f}; the best is 1 and chance -0.5".format(*returns)
    return Row("RepeatPreviousEasy after 30,000 steps, defaults", note=note)
