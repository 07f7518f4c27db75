"""The callback that logs autonomy, closure and their decomposition while an agent trains."""

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback

from autonomy_gym.analysis.autonomy import Observer
from autonomy_gym.analysis.behavior import LIVE
from autonomy_gym.analysis.reliance import interventions
from autonomy_gym.analysis.reliance.horizon import lag_curve
from autonomy_gym.callbacks import tags
from autonomy_gym.callbacks.periodic import PeriodicCallback, Result
from autonomy_gym.estimation import Discretizer, EstimationWarning, Estimator, Trajectories
from autonomy_gym.information.measures import MEASURE_ATOMS, tag
from autonomy_gym.rollouts.agent_state import AgentState
from autonomy_gym.rollouts.budget import DEFAULT_STEPS, ENDLESS_LANES, Budget
from autonomy_gym.rollouts.env_state import EnvState
from autonomy_gym.rollouts.environments.evaluation_envs import Perturbation
from autonomy_gym.rollouts.episodes import Episode, performance
from autonomy_gym.rollouts.evaluation import Evaluation
from autonomy_gym.rollouts.replay import Moments

LIVE_SWAPS = 1_000


class AutonomyCallback(PeriodicCallback):
    """Measure any SB3 agent as it trains, and leave its training exactly as it would have been.

    Results go to the model's logger, to a CSV file and to `results`.

    Args:
        eval_env: An id, a factory, an environment or a vector environment to measure on. By
            default, copies of the training environment.
        eval_freq: Timesteps between measurements. By default there are about 50 in a run.
        perturbations: Wrappers, or functions from an environment to a wrapped one, under each of
            which the success and the return are logged. A dict gives them names.
        behavior: For a recurrent agent, also log the behavioral measures and `action_shift`.
        return_drop: Also log the return lost when the memory is swapped at every step.
        horizon: Also log the memory horizon.
        csv_path: By default autonomy.csv in the logger's folder.
        save_rollouts: A folder in which to keep each measurement's trajectories.
        prefix: Put before every tag, to tell two callbacks of one run apart.
        callback_after_eval: Called after each measurement. If it returns False, training stops.

    The remaining options are those of `measure`.
    """

    name = "autonomy"

    def __init__(
        self,
        eval_env: Any = None,
        eval_freq: int | None = None,
        *,
        n_steps: int = DEFAULT_STEPS,
        n_episodes: int | None = None,
        deterministic: bool = True,
        env_state: EnvState = None,
        agent_state: AgentState = "memory",
        seed: int = 0,
        discretizer: Discretizer | None = None,
        history: int = 0,
        pid: str = "broja",
        burn_in: int = 0,
        condition_on_time: bool = False,
        intervals: bool = True,
        perturbations: Mapping[str, Perturbation] | Iterable[Perturbation] | None = None,
        behavior: bool = True,
        return_drop: bool = False,
        horizon: bool = False,
        csv_path: str | Path | None = None,
        save_rollouts: str | Path | None = None,
        prefix: str = "",
        callback_after_eval: BaseCallback | None = None,
    ) -> None:
        super().__init__(
            eval_freq, csv_path=csv_path, prefix=prefix, callback_after_eval=callback_after_eval
        )
        self.eval_env, self.budget = eval_env, Budget.checked(n_steps, n_episodes)
        self.deterministic, self.seed = deterministic, seed
        if not isinstance(save_rollouts, str | Path | None):
            raise ValueError(f"save_rollouts must be the path of a folder, got {save_rollouts!r}.")
        self.estimator = Estimator(
            discretizer, history, pid, burn_in, condition_on_time, intervals, seed
        )
        self.agent_state, self.env_state = agent_state, env_state
        self.perturbations = _named(perturbations or ())
        self.behavior, self.return_drop, self.horizon = behavior, return_drop, horizon
        self.save_rollouts = None if save_rollouts is None else Path(save_rollouts)
        self._unsaved: Trajectories | None = None
        self._flags_told: set[tuple[bool, bool]] = set()

    def _open(self) -> str:
        self.evaluation = Evaluation(
            self.model, self.eval_env, seed=self.seed, deterministic=self.deterministic
        )
        with self.evaluation.frozen(refresh=False):
            return self._prepare()

    def _close(self) -> None:
        self.evaluation.close()

    def _measure(self, timesteps: int) -> Result:
        with self.evaluation.frozen():
            return self._measure_frozen(timesteps)

    def _prepare(self) -> str:
        if self.horizon:
            self.budget = replace(self.budget, min_lanes=ENDLESS_LANES)
        is_wanted = self.behavior or self.return_drop or self.horizon
        self._probes_memory = is_wanted and self.evaluation.agent.is_recurrent
        self._observer = Observer(
            self.evaluation, self.agent_state, self.env_state, for_probing=self._probes_memory
        )
        return self._observer.description

    def _measure_frozen(self, timesteps: int) -> Result:
        episodes = self._observer.record(self.budget)
        trajectories = self._observer.trajectories(episodes)
        measures = self.estimator(trajectories)
        values = tags.measure_values(measures)
        values |= {f"performance/{name}": value for name, value in performance(episodes).items()}
        for name, perturbation in self.perturbations.items():
            scores = performance(self.evaluation.roll_out(self.budget, perturbation=perturbation))
            values |= {f"perturbed/{name}/{score}": value for score, value in scores.items()}

        behavior = None
        if self._probes_memory:
            values |= self._reliance(episodes)
        if self._probes_memory and self.behavior:
            behavior = measures
            if not self._observer.is_behavioral:
                classes = self._observer.behavioral_trajectories(episodes, LIVE)
                estimator = replace(self.estimator, discretizer=None, intervals=False)
                behavior = estimator(classes)
            values |= tags.behavior_values(behavior)

        self._unsaved = trajectories if self.save_rollouts else None
        labels = {
            "agent_state": measures.agent_state,
            "env_state": measures.env_state,
            "method": self.estimator.method,
        }
        return Result(self.run, timesteps, values, labels, measures, behavior)

    def _reliance(self, episodes: list[Episode]) -> dict[str, float]:
        evaluation, moments = self.evaluation, Moments.of(episodes)
        found = {
            "action_shift": interventions.action_shift(evaluation, moments, "memory", LIVE_SWAPS)
        }
        if self.return_drop:
            found["return_drop"] = interventions.return_drop(
                evaluation, episodes, moments, "memory", "swap"
            )
        values = (
            {"reliance/horizon": float(lag_curve(evaluation, moments).horizon)}
            if self.horizon
            else {}
        )
        for name, (value, interval) in found.items():
            values |= {f"reliance/{name}": value, **tags.interval_values(name, interval)}
        return values

    def _on_result(self, result: Result) -> None:
        if self.save_rollouts and self._unsaved:
            trajectories, self._unsaved = self._unsaved, None
            trajectories.save(_unused_path(self.save_rollouts, f"step_{result.timesteps:09d}"))
        assert result.measures is not None
        diagnostics = result.measures.diagnostics
        flags = (diagnostics.undersampled, diagnostics.under_resolved)
        if diagnostics.advice and flags not in self._flags_told:
            self._flags_told.add(flags)
            advice = f"At timestep {result.timesteps:,}: {diagnostics.advice}"
            warnings.warn(advice, EstimationWarning, stacklevel=1)

    def _headline_tags(self) -> list[str]:
        return [
            *(tag(field, self.estimator.history) for field in MEASURE_ATOMS),
            "performance/return",
        ]

    def _layout(self) -> dict[str, Any]:
        return tags.layout(
            self.estimator.history,
            self.prefix,
            bands=self.estimator.intervals,
            behavior=self._probes_memory and self.behavior,
        )


def _named(perturbations: Any) -> dict[str, Perturbation]:
    named = {}
    if isinstance(perturbations, Mapping):
        named = {str(name): wrap for name, wrap in perturbations.items()}
    else:
        is_list = isinstance(perturbations, Iterable) and not isinstance(perturbations, str)
        for wrap in perturbations if is_list else [perturbations]:
            base = getattr(getattr(wrap, "func", wrap), "__name__", "perturbation").strip("<>")
            names = (f"{base}_{number}" if number > 1 else base for number in count(1))
            named[next(name for name in names if name not in named)] = wrap
    for wrap in named.values():
        if not callable(wrap):
            raise ValueError(
                f"perturbations must hold wrapper classes or functions that wrap an environment, "
                f"such as wrappers.ObservationNoise, got {wrap!r}."
            )
    return named


def _unused_path(folder: Path, stem: str) -> Path:
    paths = (folder / f"{stem}{f'_{n}' if n > 1 else ''}.npz" for n in count(1))
    return next(path for path in paths if not path.exists())
