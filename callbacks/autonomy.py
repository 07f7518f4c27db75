"""The callback that logs autonomy, closure and their decomposition while an agent trains."""

import sys
import warnings
import weakref
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, Literal

from stable_baselines3.common.callbacks import BaseCallback

from autonomy_gym._utils.checks import check_choice
from autonomy_gym.analysis.options import MeasureOptions, spelled_out
from autonomy_gym.analysis.survey import Survey
from autonomy_gym.callbacks.dashboard import Dashboard
from autonomy_gym.callbacks.illustration import ATOMS_PERIOD, CONTENT_PERIOD, Illustrator
from autonomy_gym.callbacks.periodic import PeriodicCallback, Result
from autonomy_gym.callbacks.provenance import setup_of
from autonomy_gym.callbacks.tags import values_of
from autonomy_gym.estimation import EstimationWarning, Trajectories
from autonomy_gym.estimation.samples import MIN_SAMPLES
from autonomy_gym.information.measures import MEASURE_ATOMS, tag
from autonomy_gym.rollouts.environments.evaluation_envs import UncopyableError
from autonomy_gym.rollouts.environments.layers import EnvLike, Perturbation
from autonomy_gym.rollouts.environments.pickling import CopyError
from autonomy_gym.rollouts.environments.sources import WHAT_TO_PASS
from autonomy_gym.rollouts.episodes import Episode, performance
from autonomy_gym.rollouts.evaluation import Evaluation
from autonomy_gym.rollouts.frozen import FrozenModel
from autonomy_gym.rollouts.listening import Listener


class AutonomyCallback(PeriodicCallback):
    """Measure any SB3 agent as it trains, and leave its training as it would have been.

    Results go to the model's logger, to a CSV file and to `results`.

    Args:
        eval_env: An id, a factory, an environment or a vector environment to measure on. By
            default, copies of the training environment.
        eval_freq: Timesteps between measurements. By default a run has one for every 20,000
            timesteps, but at least 10 and at most 50.
        source: "rollouts" plays the frozen policy. "training" steps no environment: it replays the
            latest steps of training through that policy. "auto" does so where it cannot copy.
        tags: "core" gives TensorBoard the few scalars that matter most, and "all" every value.
            The other outputs get every value in either case.
        perturbations: Wrappers, or functions from an environment to a wrapped one, under each of
            which the success and the return are logged. A dict gives them names.
        behavior: For an agent with a state or a frame stack, also log the behavioral measures and
            the action shifts.
        return_drop: Also log the return lost when the memory is swapped at every step.
        horizon: Also log the memory horizon.
        csv_path: By default autonomy.csv in the logger's folder.
        save_rollouts: A folder in which to keep each measurement's trajectories.
        prefix: Put before every tag, to tell two callbacks of one run apart.
        callback_after_eval: Called after each measurement. If it returns False, training stops.
        n_steps: As for `measure`.
        n_episodes: As for `measure`.
        deterministic: As for `measure`.
        env_state: As for `measure`.
        agent_state: As for `measure`.
        seed: As for `measure`.
        discretizer: As for `measure`.
        history: As for `measure`.
        pid: As for `measure`.
        burn_in: As for `measure`.
        condition_on_time: As for `measure`.
        intervals: As for `measure`.

    Attributes:
        results: A `Result` for each measurement.
        failures: The timestep and the error of each measurement that failed.
        failed_outputs: The latest error of each output that could not be written.

    Raises:
        ValueError: If an option is invalid. From `learn`, if the environment does not fit the
            agent, or an option needs rollouts that cannot be had.

    Example:
        >>> from stable_baselines3 import PPO
        >>> from autonomy_gym.callbacks import AutonomyCallback
        >>> callback = AutonomyCallback(eval_freq=64)
        >>> _ = PPO("MlpPolicy", "CartPole-v1", n_steps=64).learn(64, callback)
        >>> [(result.timesteps, result.measures.a_m) for result in callback.results]
        [(0, 0.0), (64, 0.0)]
    """

    name = "autonomy"

    @spelled_out(MeasureOptions)
    def __init__(
        self,
        eval_env: EnvLike | None = None,
        eval_freq: int | None = None,
        *,
        source: Literal["auto", "rollouts", "training"] = "auto",
        tags: Literal["core", "all"] = "core",
        perturbations: Mapping[str, Perturbation] | Iterable[Perturbation] | None = None,
        behavior: bool = True,
        return_drop: bool = False,
        horizon: bool = False,
        csv_path: str | Path | None = None,
        save_rollouts: str | Path | None = None,
        prefix: str = "",
        callback_after_eval: BaseCallback | None = None,
        **options: Any,
    ) -> None:
        super().__init__(
            eval_freq, csv_path=csv_path, prefix=prefix, callback_after_eval=callback_after_eval
        )
        if not isinstance(save_rollouts, str | Path | None):
            raise ValueError(f"save_rollouts must be the path of a folder, got {save_rollouts!r}.")
        self.eval_env = eval_env
        self.source = check_choice("source", source, ("auto", "rollouts", "training"))
        self.tags = check_choice("tags", tags, ("core", "all"))
        self.options = MeasureOptions(**options)
        self.budget = self.options.budget
        self.perturbations = _named(perturbations or ())
        self.behavior, self.return_drop, self.horizon = behavior, return_drop, horizon
        self.save_rollouts = None if save_rollouts is None else Path(save_rollouts)
        self._unsaved: Trajectories | None = None
        self._flags_told: set[tuple[bool, bool]] = set()
        self._frozen: FrozenModel | None = None
        self._first_result: Result | None = None
        if source == "training" and eval_env is not None:
            raise ValueError('source="training" plays no eval_env. Leave one of the two out.')
        if source == "training":
            self._refuse_to_listen('source="training" plays none. Leave one of the two out.')

    def _open(self) -> str:
        if isinstance(self._frozen, Listener) and self._frozen.resume(self.model):
            return self._survey.observer.description
        self._close()
        if self.source != "training":
            try:
                return self._open_rollouts()
            except CopyError as error:
                is_own_env = self.eval_env is None or isinstance(error, UncopyableError)
                if self.source == "rollouts" or not is_own_env:
                    raise
                why = f"the training environment cannot be copied: {error.cause}."
            self._refuse_to_listen(f"{why} {WHAT_TO_PASS}")
            print(f"AutonomyCallback listens to training, since {why}", file=sys.stderr)
        return self._open_listener()

    def _open_rollouts(self) -> str:
        options = self.options
        evaluation = Evaluation(
            self.model, self.eval_env, seed=options.seed, deterministic=options.deterministic
        )
        with evaluation.frozen():
            self._observe(evaluation)
            # Only playing shows for sure that the copies serve.
            episodes = self._survey.record()
            evaluation.envs.check_played_copy()
            self._first_result = self._analyze(evaluation, episodes, self.num_timesteps)
        return self._survey.observer.description

    def _open_listener(self) -> str:
        listener = Listener(self.model, seed=self.options.seed)
        with listener.frozen():
            self._observe(listener)
        listener.start(self.budget, self._survey.observer.recording)
        # `learn` tells no callback when it ends in an error.
        weakref.finalize(self, listener.stream.pause)
        return self._survey.observer.description

    def _refuse_to_listen(self, why: str) -> None:
        for option in ("perturbations", "return_drop"):
            if getattr(self, option):
                raise ValueError(f"The option {option} needs rollouts, but {why}")

    def _observe(self, frozen: FrozenModel) -> None:
        self._frozen = frozen
        self._survey = Survey(
            frozen,
            self.options,
            behavior=self.behavior,
            return_drop=self.return_drop,
            horizon=self.horizon,
        )
        is_reactive = self._survey.observer.is_reactive
        self._dashboard = Dashboard(self.tags == "all", self.options.history, is_reactive)
        self._illustrator = Illustrator(frozen, self.options, self.prefix)

    def _describe_setup(self) -> dict[str, Any]:
        assert self._frozen is not None
        options = self.options
        with self._frozen.frozen():
            return setup_of(
                self.model,
                None if self.eval_env is None else self._frozen.batch(),
                n_steps=options.n_steps,
                n_episodes=options.n_episodes,
                deterministic=options.deterministic,
                perturbations=self.perturbations or None,
            )

    def _close(self) -> None:
        if self._frozen is not None:
            self._frozen.close()

    def _measure(self, timesteps: int) -> Result | None:
        if (first := self._first_result) is not None:
            self._first_result = None
            return replace(first, run=self.run, timesteps=timesteps)
        assert self._frozen is not None
        with self._frozen.frozen():
            episodes = self._survey.record()
            if isinstance(self._frozen, Listener) and not self._has_heard_enough(episodes):
                return None
            return self._analyze(self._frozen, episodes, timesteps)

    def _has_heard_enough(self, episodes: list[Episode]) -> bool:
        skipped = max(self.options.history, self.options.burn_in)
        n_samples = sum(max(episode.length - skipped, 0) for episode in episodes)
        # An episode's first step may be dropped too. With a full budget, waiting would not help.
        is_full = sum(episode.length for episode in episodes) >= self.budget.steps(None)
        return n_samples >= 2 * MIN_SAMPLES or is_full

    def _analyze(self, frozen: FrozenModel, episodes: list[Episode], timesteps: int) -> Result:
        found = self._survey.analyze(episodes)
        measures, values = found.measures, values_of(found)
        if frozen.has_memory is not None:
            values["diagnostics/has_memory"] = int(frozen.has_memory)
        for name, perturbation in self.perturbations.items():
            assert isinstance(frozen, Evaluation)
            scores = performance(frozen.roll_out(self._survey.budget, perturbation=perturbation))
            values |= {f"perturbed/{name}/{score}": value for score, value in scores.items()}
        self._unsaved = found.trajectories if self.save_rollouts else None
        labels = {name: getattr(measures, name) for name in ("agent_state", "env_state", "source")}
        labels["method"] = self.options.method
        return Result(self.run, timesteps, values, labels, measures, found.behavior)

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
            *(tag(field, self.options.history) for field in MEASURE_ATOMS),
            "performance/return",
        ]

    def _described(self, tags: Collection[str]) -> dict[str, str]:
        return self._dashboard.described(tags)

    def _illustrate(self, result: Result, *, is_last: bool) -> None:
        show, n_later = partial(self._outputs.show, step=result.timesteps), self._n_logged - 1
        if not is_last:
            show(self._illustrator.answer(result))
        if not (is_last or n_later):
            self._outputs.set_layout(self._dashboard.layout(self.prefix, result.values))

        def is_due(period: int) -> bool:
            """On schedule, or at the end unless it has just been drawn."""
            return is_last != (n_later > 0 and n_later % period == 0)

        if is_due(ATOMS_PERIOD) and len(curve := self._curve_of(result.run)) > 1:
            show(self._illustrator.atoms(curve))
        if is_due(CONTENT_PERIOD) and self._survey.probes_memory:
            show(self._illustrator.content())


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
