"""The job of `autonomy-gym sweep`: what `autonomy-gym train` does, returned as a table."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import pandas as pd
from stable_baselines3.common.logger import Logger

from autonomy_gym._utils.checks import check_choice, check_integer
from autonomy_gym.callbacks import AutonomyCallback
from autonomy_gym.callbacks.periodic import MeasurementFailedWarning
from autonomy_gym.estimation import EstimationWarning
from autonomy_gym.experiments import presets
from autonomy_gym.experiments.agent_settings import AGENTS, checked, fitting_the_cell, split
from autonomy_gym.experiments.training import clusters_with, curve_of
from autonomy_gym.reporting.runs.columns import tags_by_column

_KEPT = (
    *("action_shift", "peak_action_shift", "peak_action_shift_low", "peak_action_shift_high"),
    *("largest_action_shift", "behavior_a_m", "behavior_a_star", "behavior_ntic"),
)
# The callback's tags that the table keeps besides the measures and scores, and their columns.
COLUMNS = {
    "perturbed/ObservationSwap/success": "noise_success",
    "perturbed/ObservationNoise/success": "noise_success",
    "perturbed/PatternChange/success": "change_success",
    **{tags_by_column(0)[column]: column for column in _KEPT},
}


@dataclass(frozen=True)
class TrainingRun:
    """Train with the environment's preset. The two kinds of settings are shared by all runs.

    Among a run's own settings, the agent's are named `agent.NAME`.
    """

    env_id: str
    timesteps: int
    env_settings: Mapping[str, Any] = field(default_factory=dict)
    agent: str = AGENTS[0]
    eval_freq: int | None = None
    env_state: str | None = None
    blur: float | None = None
    agent_settings: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        check_integer("the number of steps", self.timesteps)
        checked(self.agent, self.agent_settings or {})
        check_choice("env_state", self.env_state, (None, "state", "observation"))
        if self.eval_freq is not None:
            check_integer("eval_freq", self.eval_freq)
        clusters_with(self.blur)

    def __call__(self, seed: int, **settings: Any) -> pd.DataFrame:
        of_env, of_agent = split(settings)
        model = presets.build_model(
            self.env_id,
            {**self.env_settings, **of_env},
            agent=self.agent,
            agent_settings=fitting_the_cell({**(self.agent_settings or {}), **of_agent}),
            seed=seed,
        )
        model.set_logger(Logger(None, []))
        callback = AutonomyCallback(
            eval_freq=self.eval_freq,
            env_state=self.env_state,
            seed=seed,
            discretizer=clusters_with(self.blur),
            perturbations=presets.fitting_perturbations(presets.preset_for(self.env_id), model),
        )
        with warnings.catch_warnings():
            # The table carries the flags, and a run with gaps counts as failed.
            warnings.simplefilter("ignore", EstimationWarning)
            warnings.simplefilter("error", MeasurementFailedWarning)
            model.learn(self.timesteps, callback)

        details = [
            {
                "estimator": "default",
                "pid": result.measures.pid,
                **result.labels,
                "undersampled": result.measures.diagnostics.undersampled,
                "under_resolved": result.measures.diagnostics.under_resolved,
                **{name: result.values[t] for t, name in COLUMNS.items() if t in result.values},
            }
            for result in callback.results
            if result.measures is not None
        ]
        return curve_of(callback.results).join(pd.DataFrame(details))
