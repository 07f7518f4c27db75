"""What the default callback adds to a whole run with SB3's defaults.

Training is bit-identical with and without the callback, so one run gives both times: that spent
inside the callback and its tap on the environment, and the rest. This takes about half an hour.
"""

import tempfile
import time
import warnings
from collections.abc import Iterator
from unittest.mock import patch

import gymnasium as gym
from sb3_contrib import RecurrentPPO
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import CallbackList

from autonomy_gym.agents import MemoryPolicy
from autonomy_gym.callbacks import AutonomyCallback
from autonomy_gym.rollouts.environments.training_stream import TrainingStream
from scripts.benchmarks.harness import Row

POPGYM = "popgym:popgym-RepeatPreviousEasy-v0"
# The algorithm, its policy, the task, the timesteps and the callback's source.
CASES = [
    (PPO, "MlpPolicy", "CartPole-v1", 100_000, "auto"),
    (PPO, "MlpPolicy", "Acrobot-v1", 100_000, "auto"),
    (PPO, "MlpPolicy", "Hopper-v5", 100_000, "auto"),
    (PPO, "MlpPolicy", "Hopper-v5", 100_000, "training"),
    (RecurrentPPO, MemoryPolicy, "autonomy_gym/RepeatingPattern-v0", 100_000, "auto"),
    (RecurrentPPO, MemoryPolicy, POPGYM, 100_000, "auto"),
    (PPO, "MlpPolicy", "Acrobot-v1", 1_000_000, "auto"),
    (PPO, "MlpPolicy", "Hopper-v5", 1_000_000, "auto"),
]


class Timed(CallbackList):
    seconds = 0.0

    def timed(self, hook, *arguments):
        start = time.process_time()
        result = hook(*arguments)
        self.seconds += time.process_time() - start
        return result

    def _on_training_start(self):
        self.timed(super()._on_training_start)

    def _on_step(self):
        return self.timed(super()._on_step)

    def _on_training_end(self):
        self.timed(super()._on_training_end)


def overhead(algorithm, policy, task: str, timesteps: int, source: str) -> Row:
    callback, hear = AutonomyCallback(source=source), TrainingStream._guarded
    timed = Timed([callback])
    with (
        tempfile.TemporaryDirectory() as logs,
        patch.object(TrainingStream, "_guarded", lambda *heard: timed.timed(hear, *heard)),
    ):
        model = algorithm(policy, gym.make(task), seed=0, tensorboard_log=logs)
        start = time.process_time()
        model.learn(timesteps, timed)
        training = time.process_time() - start - timed.seconds
    agent, name = "PPO" if algorithm is PPO else policy.__name__, model.env.get_attr("spec")[0].name
    case = f"{agent}, {name}, {timesteps:,} steps" + ", listening" * (source == "training")
    note = f"adds {timed.seconds / training:.1%} for {len(callback.results)} measurements"
    return Row(case, timed.seconds, "the training", training, note=note)


def run() -> Iterator[Row]:
    warnings.simplefilter("ignore")
    # So that no case pays for compiling.
    overhead(RecurrentPPO, MemoryPolicy, "CartPole-v1", 128, "auto")
    yield from (overhead(*case) for case in CASES)
