"""The life cycle that every measuring callback shares."""

import re
import uuid
import warnings
from abc import abstractmethod
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sb3_contrib import ARS
from stable_baselines3.common.callbacks import BaseCallback, EventCallback

from autonomy_gym._utils.checks import check_integer
from autonomy_gym.callbacks.outputs import Outputs
from autonomy_gym.callbacks.results_file import ResultsFile
from autonomy_gym.callbacks.schedule import Schedule
from autonomy_gym.information.measures import Measures

if TYPE_CHECKING:
    import pandas as pd


class MeasurementFailedWarning(UserWarning):
    """A measurement in mid-run failed. Training goes on, and the curve has a gap."""


@dataclass(frozen=True)
class Result:
    """One measurement. `run` counts the times that training has started from timestep 0."""

    run: int
    timesteps: int
    values: dict[str, float]
    """Everything that was logged, by tag."""
    labels: dict[str, str] = field(default_factory=dict)
    """Text columns of the CSV file."""
    measures: Measures | None = None
    behavior: Measures | None = None
    run_id: str = field(default="", compare=False, repr=False)
    """Random, to tell apart the models that share a file."""


class PeriodicCallback(EventCallback):
    """Measures the frozen policy at the start, on a schedule and at the end, and logs it.

    An error in the first measurement of a `learn` is raised, as it is a mistake in the set-up.
    A later one is reported and leaves a gap.
    """

    name: str
    """Names the CSV file, and begins each line on the console."""

    def __init__(
        self,
        eval_freq: int | None,
        *,
        csv_path: str | Path | None,
        prefix: str,
        callback_after_eval: BaseCallback | None,
    ) -> None:
        if not isinstance(callback_after_eval, BaseCallback | None):
            raise ValueError(
                f"callback_after_eval must be an SB3 callback, got {callback_after_eval!r}. "
                "Put several in a CallbackList."
            )
        if not re.fullmatch(r"(\w[\w.-]*)?", prefix):
            raise ValueError(f"prefix must be a plain word, such as 'observed', got {prefix!r}.")
        super().__init__(callback_after_eval)
        self.eval_freq = None if eval_freq is None else check_integer("eval_freq", eval_freq)
        self.prefix = f"{prefix}/" if prefix else ""
        self.csv_path = self._given_csv_path = None if csv_path is None else Path(csv_path)
        self.results: list[Result] = []
        self.failures: list[tuple[int, str]] = []
        self.run = 0

    @abstractmethod
    def _open(self) -> str:
        """Get ready to measure in this call of `learn`, and say in a sentence what and how."""

    @abstractmethod
    def _measure(self, timesteps: int) -> Result | None:
        """Measure the agent as it is now. None means that there is nothing to measure yet."""

    @abstractmethod
    def _close(self) -> None:
        """Release what `_open` took."""

    @abstractmethod
    def _headline_tags(self) -> list[str]:
        """The few values that the console shows."""

    def _layout(self) -> dict[str, Any]:
        """Charts for TensorBoard's Custom Scalars tab."""
        return {}

    def _on_result(self, result: Result) -> None:
        """Called once a result has been logged."""

    def to_dataframe(self) -> "pd.DataFrame":
        """The results, with a row for each measurement and a column for each tag."""
        import pandas as pd

        return pd.DataFrame(
            {"run": r.run, "timesteps": r.timesteps, **r.labels, **r.values} for r in self.results
        )

    def _init_callback(self) -> None:
        self._has_started = False

    def _on_training_start(self) -> None:
        super()._on_training_start()
        self._has_started = True
        start = self.num_timesteps
        self._schedule = Schedule(self.model, self.eval_freq)
        self._outputs = Outputs(self.logger)
        self._latest_attempt, self._goes_on = start, True
        if self._given_csv_path is None and (folder := self.logger.get_dir()):
            self.csv_path = Path(folder, f"{self.prefix.replace('/', '_')}{self.name}.csv")
        is_logged = self._join_earlier_results(start)

        description = self._open()
        result = self._measure(start)
        self._forget_after(start)
        self._outputs.note(f"{self.prefix}{self.name}/setup", description, start)
        if layout := self._layout():
            self._outputs.set_layout(layout)
        if result and not is_logged:
            self._log(result)
            self._consult_child()

    def _join_earlier_results(self, start: int) -> bool:
        """Number this run, and say whether its first timestep has a row already."""
        # SB3 resumes in the latest log folder, which may be another model's. So the model carries
        # the id of its run, also through `save` and `load`.
        ids = vars(self.model).setdefault("_autonomy_gym_runs", {})
        key = f"{self.prefix}{self.name} {self._given_csv_path}"
        if start == 0 or key not in ids:
            ids[key] = f"run-{uuid.uuid4().hex[:12]}"
        self._run_id: str = ids[key]

        rows = ResultsFile(self.csv_path).read()[1] if self.csv_path else []
        earlier = {(row.get("run_id"), int(row["run"]), int(row["timesteps"])) for row in rows}
        earlier |= {(r.run_id, r.run, r.timesteps) for r in self.results}
        numbers = {run_id: run for run_id, run, _ in earlier}
        self.run = numbers.get(self._run_id, max(numbers.values(), default=-1) + 1)
        return (self._run_id, self.run, start) in earlier

    def _forget_after(self, start: int) -> None:
        self.results[:] = [
            r for r in self.results if r.run_id != self._run_id or r.timesteps <= start
        ]
        if self.csv_path and ResultsFile(self.csv_path).set_aside(self._run_id, after=start):
            self._outputs.discard_after(start)

    def _on_step(self) -> bool:
        if not self._has_started:
            # EvalCallback doesn't tell its `callback_on_new_best` that training has started.
            self._on_training_start()
        if (due := self._schedule.due(self.num_timesteps)) is not None:
            self._try_measurement(due)
        return self._goes_on

    def _on_training_end(self) -> None:
        self.num_timesteps = self.model.num_timesteps
        if self.num_timesteps != self._latest_attempt:
            self._try_measurement(self.num_timesteps)
        self._close()
        if self.callback is not None:
            self.callback.on_training_end()

    def _try_measurement(self, timesteps: int) -> None:
        self._latest_attempt = timesteps
        try:
            result = self._measure(timesteps)
            if result is None:
                return
            self._log(result)
        except Exception as error:
            self.failures.append((timesteps, repr(error)))
            warnings.warn(
                f"{type(self).__name__} failed at timestep {timesteps:,}, and training goes on: "
                f"{error!r}",
                MeasurementFailedWarning,
                stacklevel=1,
            )
        else:
            self._consult_child()

    def _log(self, result: Result) -> None:
        result = replace(result, run_id=self._run_id)
        self.results.append(result)
        shown = [f"{t} {result.values[t]:.3f}" for t in self._headline_tags() if t in result.values]
        headline = f"{self.prefix}{self.name} at {result.timesteps:,} steps: {', '.join(shown)}"
        values = {self.prefix + tag: value for tag, value in result.values.items()}
        if self.csv_path:
            row = {"run_id": result.run_id, **result.labels, **result.values}
            ResultsFile(self.csv_path).append(result.run, result.timesteps, row)
        self._outputs.write(values, result.timesteps, headline)
        self._on_result(result)

    def _consult_child(self) -> None:
        went_on, self._goes_on = self._goes_on, self._on_event() and self._goes_on
        if went_on and not self._goes_on and isinstance(self.model, ARS):
            warnings.warn("ARS ignores a callback's request to stop training.", stacklevel=1)
