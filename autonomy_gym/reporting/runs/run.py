"""One curve of measurements, with all that is known of how it came about."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from autonomy_gym._utils.types import Floats
from autonomy_gym.reporting.runs.columns import columns_by_tag, histories_in, tags_by_column

# Rows that differ in any of these columns are different quantities.
LABELS = ("estimator", "method", "pid", "blur", "agent_state", "env_state", "source", "history")
# A callback's `to_dataframe` numbers its curves in this column.
CURVE = "run"
# The first of these that a table has is what its curves run along.
AXES = ("timesteps", "timestep", "steps", "step", "iteration", "epoch", "episode")
ROW = "row"


@dataclass(frozen=True)
class Origin:
    """A training run, or a call of a sweep's job.

    Attributes:
        name: Where it lies, in few words.
        path: The same in full.
        family: Only runs of one family can be seeds of one experiment.
        settings: Those of its task and agent, as far as they were recorded.
        seed: Its seed, if that was recorded.
        identity: What it shares with its copies and continuations, and with no other seed.
        planned_timesteps: How long it was to train, if it may have stopped before.
        software: The versions that ran it.
    """

    name: str
    path: str
    family: str
    settings: Mapping[str, Any]
    seed: int | None
    identity: str
    planned_timesteps: int | None = None
    software: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Run:
    """`table` has a row for each measurement, in the order of its column `axis`."""

    origin: Origin
    labels: Mapping[str, Any]
    table: pd.DataFrame
    axis: str

    @cached_property
    def description(self) -> dict[str, Any]:
        """The settings and the labels. A label states what a setting of its name asked for."""
        return {**self.origin.settings, **self.labels}

    @cached_property
    def numbers(self) -> dict[str, Floats]:
        numeric = self.table.select_dtypes("number")
        return dict(zip(numeric.columns, numeric.to_numpy(dtype=float).T, strict=True))

    @property
    def steps(self) -> Floats:
        return self.numbers[self.axis]

    @property
    def history(self) -> int | None:
        history = self.description.get("history")
        return int(history) if isinstance(history, int | float) and history % 1 == 0 else None

    @property
    def is_unfinished(self) -> bool:
        return bool(self.steps[-1] < (self.origin.planned_timesteps or -np.inf))

    def at(self, steps: Floats, column: str) -> Floats:
        """Interpolated between its measurements, and NaN beyond them."""
        values = self.numbers.get(column, np.full(len(self.steps), np.nan))
        if not (known := np.isfinite(values)).any():
            return np.full(len(steps), np.nan)
        return np.interp(steps, self.steps[known], values[known], left=np.nan, right=np.nan)

    def final(self, column: str) -> float:
        return float(self.numbers[column][-1]) if column in self.numbers else np.nan

    def final_tags(self) -> dict[str, float]:
        """The last measurement as the callback logs it."""
        tags = tags_by_column(self.history or 0)
        values = {tags.get(column, column): self.final(column) for column in self.numbers}
        return {tag: value for tag, value in values.items() if np.isfinite(value)}

    def holds(self, other: "Run") -> bool:
        """Whether the other's rows are the first of these, but for a spreadsheet's rounding."""
        size = len(other.table)
        if size > len(self.table) or not other.numbers.keys() <= self.numbers.keys():
            return False
        ours = [self.numbers[column][:size] for column in other.numbers]
        return np.allclose(ours, list(other.numbers.values()), 1e-8, 1e-8, equal_nan=True)


def runs_in(table: pd.DataFrame, origin: Origin, labels: Mapping[str, Any]) -> Iterator[Run]:
    """Take a log or a job's table apart into curves, each of which was measured in one way."""
    others = table.select_dtypes(exclude="number").items()
    flags = {
        name: float for name, values in others if pd.api.types.infer_dtype(values) == "boolean"
    }
    for history, rows in _by_history(table.astype(flags) if flags else table):
        for found, part in _split(rows, [name for name in (*LABELS, CURVE) if name in rows]):
            yield from _curves(part, origin, {**labels, **found, **history})


def _by_history(table: pd.DataFrame) -> Iterator[tuple[dict[str, int], pd.DataFrame]]:
    """With short names in place of tags. Only the tag of A_m tells a row's history."""
    tags = histories_in(table.columns)
    histories = np.full(len(table), next(iter(tags.values()), -1))
    for tag, history in tags.items():
        histories[table[tag].notna()] = history
    for history in dict.fromkeys(histories.tolist()):
        rows = table[histories == history].dropna(axis=1, how="all")
        short = columns_by_tag(max(history, 0))
        names = {tag: column for tag, column in short.items() if column not in rows}
        yield {"history": history} if history >= 0 else {}, rows.rename(columns=names)


def _curves(table: pd.DataFrame, origin: Origin, labels: Mapping[str, Any]) -> Iterator[Run]:
    """Rows that share a step are told apart by their text, or else by their order."""
    numeric = table.select_dtypes("number").columns
    axis = next((a for a in AXES if a in numeric and np.isfinite(table[a]).all()), None)
    is_one_curve = table[axis].is_unique if axis else len(table) == 1
    texts = [] if is_one_curve else list(table.select_dtypes(exclude="number"))
    for found, part in _split(table, texts):
        if axis is None:
            yield Run(origin, {**labels, **found}, _numbered(part), ROW)
        elif part[axis].is_unique:
            yield Run(origin, {**labels, **found}, part.sort_values(axis), axis)
        else:
            for number, rows in part.groupby(part.groupby(axis).cumcount() + 1):
                order = {f"{ROW} of its step": number}
                yield Run(origin, {**labels, **found, **order}, rows.sort_values(axis), axis)


def _numbered(table: pd.DataFrame) -> pd.DataFrame:
    return table.rename(columns={ROW: f"job_{ROW}"}).assign(**{ROW: np.arange(len(table)) + 1})


def _split(
    table: pd.DataFrame, names: Sequence[str]
) -> Iterator[tuple[dict[str, Any], pd.DataFrame]]:
    """The rows of each combination of values in these columns, which are taken out."""
    rows: dict[tuple[Any, ...], list[int]] = {}
    for row, values in enumerate(table[list(names)].to_numpy(dtype=object).tolist()):
        rows.setdefault(tuple(map(hashable, values)), []).append(row)
    rest = table.drop(columns=list(names))
    for values, chosen in rows.items():
        found = {n: value for n, value in zip(names, values, strict=True) if value is not None}
        yield found, rest if len(rows) == 1 else rest.iloc[chosen].dropna(axis=1, how="all")


def hashable(value: Any) -> Any:
    """A stored value in a form that can label rows. NaN, which equals nothing, becomes None."""
    if isinstance(value, list | tuple):
        return tuple(map(hashable, value))
    if isinstance(value, dict | set):
        return repr(value)
    return None if value != value else value
