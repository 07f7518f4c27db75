"""The life cycle that every measuring callback shares."""

import json
import re
import uuid
import warnings
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sb3_contrib import ARS
from stable_baselines3.common.callbacks import BaseCallback, EventCallback

from autonomy_gym._utils.checks import check_integer
from autonomy_gym.callbacks import summaries
from autonomy_gym.callbacks.curves import Curves
from autonomy_gym.callbacks.outputs import Outputs
from autonomy_gym.callbacks.results_file import SETUP, ResultsFile
from autonomy_gym.callbacks.schedule import Schedule
from autonomy_gym.information.measures import Measures

if TYPE_CHECKING:
    import pandas as pd


class MeasurementFailedWarning(UserWarning):
    """A measurement in mid-run failed. Training goes on, and the curve has a gap."""


class OutputFailedWarning(MeasurementFailedWarning):
    """A result could not be written to one of its places. The others have it."""


class ChangedMethodWarning(UserWarning):
    """Results of two methods now share a log, and must not be read as one curve."""


@dataclass(frozen=True)
class Result:
    """One measurement, as a callback's `results` hold it.

    Attributes:
        run: The number of its curve. A new one begins when training starts from timestep 0, or
            goes on with another method.
        timesteps: The timesteps of training until the measurement.
        values: Everything that was logged, by tag.
        labels: The CSV file's text columns, which say how it was measured.
        measures: The measures with their intervals and diagnostics, if the callback takes them.
        behavior: The measures of the behavioral state, if they were taken.
        run_id: A random name of the training run, to tell apart the models that share a file.
        setup: The agent, the task and the options of the rollouts, as JSON.

    Example:
        >>> from stable_baselines3 import A2C
        >>> from autonomy_gym.callbacks import AutonomyCallback
        >>> callback = AutonomyCallback(eval_freq=10, n_steps=300)
        >>> _ = A2C("MlpPolicy", "autonomy_gym/Parity-v0").learn(10, callback)
        >>> result = callback.results[-1]
        >>> result.timesteps, result.labels["env_state"]
        (10, 'state')
    """

    run: int
    timesteps: int
    values: dict[str, float]
    labels: dict[str, str] = field(default_factory=dict)
    measures: Measures | None = None
    behavior: Measures | None = None
    run_id: str = field(default="", compare=False, repr=False)
    setup: str = field(default="", compare=False, repr=False)


class PeriodicCallback(EventCallback):
    """Measures the frozen policy at the start, on a schedule and at the end, and logs it.

    An error in the first measurement of a `learn` is raised, as it is a mistake in the set-up.
    A later one is reported and leaves a gap. An output that fails stops no other.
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
        self.failed_outputs: dict[str, Exception] = {}
        self.run = 0

    @abstractmethod
    def _open(self) -> str:
        """Get ready to measure in this call of `learn`, and say in a sentence what and how."""

    @abstractmethod
    def _measure(self, timesteps: int) -> Result | None:
        """Measure the agent as it is now. None means that there is nothing to measure yet."""

    @abstractmethod
    def _describe_setup(self) -> dict[str, Any]:
        """What `provenance.setup_of` says of this run, once it is open."""

    @abstractmethod
    def _close(self) -> None:
        """Release what `_open` took."""

    @abstractmethod
    def _headline_tags(self) -> list[str]:
        """The few values that the console shows."""

    @abstractmethod
    def _described(self, tags: Collection[str]) -> dict[str, str]:
        """Those of a measurement's tags that TensorBoard gets, each with its description."""

    def _on_result(self, result: Result) -> None:
        """Called once a result has been logged."""

    def _illustrate(self, result: Result, *, is_last: bool) -> None:
        """Add to TensorBoard what goes beside the scalars. Called once more for the last result."""

    def to_dataframe(self) -> "pd.DataFrame":
        """The results, with a row for each measurement and a column for each tag."""
        import pandas as pd

        return pd.DataFrame(
            {"run": r.run, "timesteps": r.timesteps, **r.labels, **r.values, SETUP: r.setup}
            for r in self.results
        )

    def _init_callback(self) -> None:
        self._has_started = False

    def _on_training_start(self) -> None:
        super()._on_training_start()
        self._has_started = True
        start = self._start = self.num_timesteps
        self._schedule = Schedule(self.model, self.eval_freq)
        self._outputs = Outputs(self.logger, self._tolerating)
        self._latest_attempt, self._goes_on, self._n_logged = start, True, 0
        self.failed_outputs = {}
        if self._given_csv_path is None and (folder := self.logger.get_dir()):
            self.csv_path = Path(folder, f"{self.prefix.replace('/', '_')}{self.name}.csv")
        self._file = ResultsFile(self.csv_path) if self.csv_path else None
        rows = self._file.read()[1] if self._file else []
        self._curves = Curves([*rows, *map(_as_row, self.results)], self._run_id(start))
        self.run = self._curves.latest

        description = self._open()
        self._setup = json.dumps(self._describe_setup())
        result = self._measure(start)
        if result and self._curves.has_point(result.labels, start):
            result = None
        self._forget_after(start, result)
        self._outputs.say(description)
        tag = f"{self.prefix}{self.name}/setup"
        self._outputs.show(summaries.text(tag, [description], "What is measured, and how."), start)
        if result:
            self._log(result, guard=nullcontext)

    def _run_id(self, start: int) -> str:
        # SB3 resumes in the latest log folder, which may be another model's. So the model carries
        # the id of its run, also through `save` and `load`.
        ids: dict[str, str] = vars(self.model).setdefault("_autonomy_gym_runs", {})
        key = f"{self.prefix}{self.name} {self._given_csv_path}"
        if start == 0 or key not in ids:
            ids[key] = f"run-{uuid.uuid4().hex[:12]}"
        return ids[key]

    def _forget_after(self, start: int, coming: Result | None) -> None:
        run_id = self._curves.run_id
        self.results[:] = [r for r in self.results if r.run_id != run_id or r.timesteps <= start]
        if self._file and self._file.set_aside(run_id, after=start):
            points = self._curves.last_points(start)
            described = self._prefixed(self._described(points))
            coming_tags = self._prefixed(coming.values if coming else {})
            kept = {
                tag: point
                for tag, point in self._prefixed(points).items()
                if tag in described and tag not in coming_tags
            }
            self._outputs.go_back(start, kept, described)

    def _prefixed(self, by_tag: Mapping[str, Any]) -> dict[str, Any]:
        return {self.prefix + tag: item for tag, item in by_tag.items()}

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
        if self._n_logged and self.results[-1].timesteps == self.num_timesteps:
            self._try_illustration(is_last=True)
        self._close()
        if self.callback is not None:
            self.callback.on_training_end()

    def _try_measurement(self, timesteps: int) -> None:
        self._latest_attempt = timesteps
        try:
            result = self._measure(timesteps)
        except Exception as error:
            self.failures.append((timesteps, repr(error)))
            warnings.warn(
                f"{type(self).__name__} failed at timestep {timesteps:,}, and training goes on: "
                f"{error!r}",
                MeasurementFailedWarning,
                stacklevel=1,
            )
        else:
            if result:
                self._log(result, guard=self._tolerating)

    def _log(self, result: Result, guard: Callable[[str], AbstractContextManager[Any]]) -> None:
        """`guard` surrounds the writing of our own files."""
        self.run, change = self._curves.join(result.labels)
        result = replace(result, run=self.run, run_id=self._curves.run_id, setup=self._setup)
        self.results.append(result)
        if change:
            warnings.warn(
                f"The earlier results in {self.csv_path or 'results'} were measured otherwise: "
                f"{change}. The new ones are run {self.run} there. TensorBoard may join both in "
                f"one curve, at timestep {result.timesteps:,}; don't compare across it.",
                ChangedMethodWarning,
                stacklevel=1,
            )
        if self._file:
            with guard(str(self.csv_path)):
                row = {"run_id": result.run_id, **result.labels, **result.values}
                row[SETUP] = result.setup
                self._file.append(result.run, result.timesteps, row)
                # The rows that it had missed are in it now.
                self.failed_outputs.pop(str(self.csv_path), None)
        shown = [f"{t} {result.values[t]:.3f}" for t in self._headline_tags() if t in result.values]
        headline = f"{self.prefix}{self.name} at {result.timesteps:,} steps: {', '.join(shown)}"
        described = self._prefixed(self._described(result.values))
        self._outputs.write(self._prefixed(result.values), result.timesteps, headline, described)
        self._n_logged += 1
        self._try_illustration(is_last=False)
        with guard("its other files"):
            self._on_result(result)
        self._consult_child()

    def _curve_of(self, run: int) -> dict[int, Mapping[str, Any]]:
        """The values by timestep, with those that an earlier process wrote to the file."""
        earlier = {int(row["timesteps"]): row for row in self._curves.rows(run, until=self._start)}
        return earlier | {r.timesteps: r.values for r in self.results if r.run == run}

    def _try_illustration(self, *, is_last: bool) -> None:
        if self._outputs.has_board:
            with self._tolerating("TensorBoard's texts and images"):
                self._illustrate(self.results[-1], is_last=is_last)

    @contextmanager
    def _tolerating(self, output: str) -> Iterator[None]:
        """Go on after a failed write, and warn once for each output."""
        try:
            yield
        except Exception as error:
            self.failures.append((self._latest_attempt, repr(error)))
            is_known = output in self.failed_outputs
            self.failed_outputs[output] = error
            if not is_known:
                warnings.warn(
                    f"{type(self).__name__} cannot write to {output} at timestep "
                    f"{self._latest_attempt:,}, and goes on with its other outputs: {error}",
                    OutputFailedWarning,
                    stacklevel=1,
                )

    def _consult_child(self) -> None:
        went_on, self._goes_on = self._goes_on, self._on_event() and self._goes_on
        if went_on and not self._goes_on and isinstance(self.model, ARS):
            warnings.warn("ARS ignores a callback's request to stop training.", stacklevel=1)


def _as_row(result: Result) -> dict[str, Any]:
    keys = {"run": result.run, "timesteps": result.timesteps, "run_id": result.run_id}
    return {**keys, **result.labels, **result.values}
