"""When to measure, counted in timesteps so that the number of environments makes no difference."""

from math import ceil

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

from autonomy_gym._utils.private import final_timestep

# By default a run gets a measurement for each of so many timesteps, within these bounds.
TIMESTEPS_FOR_EACH, FEWEST, MOST = 20_000, 10, 50


class Schedule:
    """Due at the first step that reaches each multiple of the period, in one call of `learn`."""

    def __init__(self, model: BaseAlgorithm, period: int | None) -> None:
        self._end = final_timestep(model)
        span = self._end - model.num_timesteps
        if isinstance(model, OnPolicyAlgorithm):
            rollout = model.n_steps * model.n_envs
            span = ceil(span / rollout) * rollout
        n_measurements = min(max(span // TIMESTEPS_FOR_EACH, FEWEST), MOST)
        self._period = period or max(1, ceil(span / n_measurements))
        self._latest = model.num_timesteps
        self._postponed: int | None = None

    def due(self, timesteps: int) -> int | None:
        """The timestep to measure for, if there is one now."""
        # Any step past the end may be the last, and the last is measured after the final update.
        # If another step follows, no update came between, and the postponed point still holds.
        due, self._postponed = self._postponed, None
        if timesteps // self._period > self._latest // self._period:
            self._latest = timesteps
            if timesteps < self._end:
                return timesteps
            self._postponed = timesteps
        return due
