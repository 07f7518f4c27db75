"""What the default callback adds to 100,000 steps of RecurrentPPO with SB3's defaults.

Training is bit-identical with and without the callback, so one run gives both times: that spent
inside the callback, and the rest. This takes about ten minutes a task.
"""

import tempfile
import time
import warnings
from collections.abc import Iterator

import gymnasium as gym
from sb3_contrib import RecurrentPPO
from stable_baselines3.common.callbacks import CallbackList

from autonomy_gym.callbacks import AutonomyCallback
from scripts.benchmarks.harness import Row

TASKS = ("autonomy_gym/RepeatingPattern-v0", "popgym:popgym-RepeatPreviousEasy-v0")
TIMESTEPS = 100_000


class Timed(CallbackList):
    seconds = 0.0

    def _timed(self, hook):
        start = time.process_time()
        result = hook()
        self.seconds += time.process_time() - start
        return result

    def _on_training_start(self):
        self._timed(super()._on_training_start)

    def _on_step(self):
        return self._timed(super()._on_step)

    def _on_training_end(self):
        self._timed(super()._on_training_end)


def run() -> Iterator[Row]:
    warnings.simplefilter("ignore")
    for task in TASKS:
        with tempfile.TemporaryDirectory() as logs:
            model = RecurrentPPO("MlpLstmPolicy", gym.make(task), seed=0, tensorboard_log=logs)
            callback = AutonomyCallback()
            timed = Timed([callback])
            start = time.process_time()
            model.learn(TIMESTEPS, timed)
            training = time.process_time() - start - timed.seconds
        note = f"adds {timed.seconds / training:.1%} for {len(callback.results)} measurements"
        name = task.replace(":", "/").partition("/")[2]
        yield Row(f"default callback on {name}", timed.seconds, "the training", training, note=note)
