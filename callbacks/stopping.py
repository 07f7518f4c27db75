"""Stopping training once a measure reaches a threshold."""

from stable_baselines3.common.callbacks import BaseCallback

from autonomy_gym._utils.checks import check_integer, check_number
from autonomy_gym.callbacks.periodic import PeriodicCallback, Result
from autonomy_gym.information.measures import FIELDS

# Episodes that were all cut, or never hidden, leave these out of a measurement.
_SOMETIMES_MISSING = ("return", "success", "hidden_success")


class StopTrainingOnThreshold(BaseCallback):
    """Stop training when a value is at or past a threshold. Pass it as `callback_after_eval`.

    Args:
        measure: A field of `Measures`, such as "ntic", or any tag that the parent logs.
        threshold: The value to reach.
        below: Stop at or below the threshold, in place of at or above it.
        in_a_row: The number of consecutive measurements that must reach it.

    Raises:
        ValueError: At the first measurement, if the parent logs no such value or is not one of
            our callbacks.

    Example:
        >>> from stable_baselines3 import A2C
        >>> from autonomy_gym.callbacks import AutonomyCallback, StopTrainingOnThreshold
        >>> stop = StopTrainingOnThreshold("a_m", 0.01, below=True, in_a_row=2)
        >>> callback = AutonomyCallback(eval_freq=10, n_steps=300, callback_after_eval=stop)
        >>> A2C("MlpPolicy", "autonomy_gym/Parity-v0").learn(1000, callback).num_timesteps
        10
    """

    def __init__(
        self, measure: str, threshold: float, *, below: bool = False, in_a_row: int = 1
    ) -> None:
        super().__init__()
        self.measure, self.below = measure, below
        self.threshold = check_number("threshold", threshold)
        self.in_a_row = check_integer("in_a_row", in_a_row)
        self._streak = 0

    def _on_training_start(self) -> None:
        self._streak = 0

    def _on_step(self) -> bool:
        if not isinstance(self.parent, PeriodicCallback):
            raise ValueError(
                "StopTrainingOnThreshold reads another callback's results. Pass it as "
                "AutonomyCallback(callback_after_eval=...)."
            )
        value = self._read(self.parent.results[-1])
        is_reached = value <= self.threshold if self.below else value >= self.threshold
        self._streak = self._streak + 1 if is_reached else 0
        return self._streak < self.in_a_row

    def _read(self, result: Result) -> float:
        if result.measures is not None and self.measure in FIELDS:
            return result.measures.values()[self.measure]
        if self.measure in result.values:
            return result.values[self.measure]
        group, _, name = self.measure.rpartition("/")
        if name in _SOMETIMES_MISSING and f"{group}/reward_per_step" in result.values:
            return float("nan")
        known = [*(FIELDS if result.measures else ()), *result.values]
        raise ValueError(f"measure must be one of {', '.join(known)}, got {self.measure!r}.")
