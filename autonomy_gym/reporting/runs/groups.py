"""Which runs are seeds of one experiment. No others are ever averaged."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from autonomy_gym._utils.types import Floats
from autonomy_gym.reporting.runs.run import Run
from autonomy_gym.reporting.sweep_summary import t_margin

# A t interval of fewer seeds is so wide that it flattens the curves.
MIN_SEEDS_FOR_BAND = 5


class Spread(NamedTuple):
    """The mean of `n_seeds` at each step, and a band around it."""

    steps: Floats
    mean: Floats
    low: Floats
    high: Floats
    n_seeds: Floats


@dataclass(frozen=True, eq=False)
class Group:
    """Runs that differ in their seed alone."""

    name: str
    runs: Sequence[Run]

    @property
    def description(self) -> dict[str, Any]:
        return self.runs[0].description

    @property
    def axis(self) -> str:
        return self.runs[0].axis

    @cached_property
    def columns(self) -> list[str]:
        names = dict.fromkeys(name for run in self.runs for name in run.numbers)
        return [name for name in names if name != self.axis]

    @cached_property
    def finished(self) -> Sequence[Run]:
        """The runs whose last values count: all but the unfinished, unless none has finished."""
        return [run for run in self.runs if not run.is_unfinished] or self.runs

    @cached_property
    def steps(self) -> Floats:
        """Where any run was measured."""
        return np.unique(np.concatenate([run.steps for run in self.runs]))

    def curve(self, column: str, n_points: int = 400) -> Spread:
        """Each run is interpolated between its own measurements, and never beyond them.

        The band is the 95% t interval of the mean, the range of a few seeds, or a lone run's own
        interval. Longer curves are thinned to `n_points` and the ends of the runs.
        """
        shown = self.steps[np.linspace(0, len(self.steps) - 1, n_points).round().astype(int)]
        steps = np.unique(np.concatenate([shown, *(run.steps[[0, -1]] for run in self.runs)]))
        values = np.array([run.at(steps, column) for run in self.runs])
        mean, margin, count = _mean_and_margin(values)
        is_few = count < MIN_SEEDS_FOR_BAND
        low = np.where(is_few, np.fmin.reduce(values), mean - margin)
        high = np.where(is_few, np.fmax.reduce(values), mean + margin)
        if len(self.runs) == 1:
            low, high = (self.runs[0].at(steps, f"{column}_{e}") for e in ("low", "high"))
        return Spread(steps, mean, low, high, count)

    def finals(self, column: str) -> Floats:
        return np.array([run.final(column) for run in self.finished])

    def final(self, column: str) -> tuple[float, float, int]:
        """The mean of the last measurements, the margin of its 95% t interval, and their number."""
        mean, margin, count = _mean_and_margin(self.finals(column))
        return float(mean), float(margin), int(count)


def _mean_and_margin(values: Floats) -> tuple[Floats, Floats, Floats]:
    """Over the first axis, leaving out what is missing."""
    count = (~np.isnan(values)).sum(axis=0).astype(float)
    with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
        mean = np.nansum(values, axis=0) / count
        variance = np.nansum((values - mean) ** 2, axis=0) / (count - 1)
        return mean, t_margin(np.sqrt(variance / count), count), count


def without_copies(runs: Sequence[Run]) -> tuple[list[Run], list[tuple[Run, Run]]]:
    """The runs that count, and each copy with its original, which may have gone on since."""
    sizes = Counter(run.origin.family for run in runs)
    kept: dict[Any, list[Run]] = defaultdict(list)
    originals = {}
    for run in sorted(runs, key=lambda run: (-len(run.table), -sizes[run.origin.family])):
        alike = kept[run.origin.identity, frozenset(run.description.items())]
        if original := next((other for other in alike if other.holds(run)), None):
            originals[run] = original
        else:
            alike.append(run)
    return [run for run in runs if run not in originals], list(originals.items())


def group_runs(runs: Iterable[Run]) -> list[Group]:
    """Runs of one family, with equal settings and labels, of which no two share a seed."""
    members: dict[Any, list[Run]] = defaultdict(list)
    repeats: Counter[Any] = Counter()
    for run in runs:
        key = (run.origin.family, run.axis, frozenset(run.description.items()))
        repeats[key, run.origin.identity] += 1
        members[key, repeats[key, run.origin.identity]].append(run)
    names = _names([seeds[0] for seeds in members.values()])
    return [Group(name, seeds) for name, seeds in zip(names, members.values(), strict=True)]


def count_runs(runs: Iterable[Run]) -> int:
    """A run that was measured in several ways is one."""
    return len({run.origin.name for run in runs})


def varying(descriptions: Sequence[Mapping[str, Any]]) -> list[str]:
    """The names whose value is not the same in all."""
    names = dict.fromkeys(name for description in descriptions for name in description)
    return [name for name in names if len({d.get(name, ...) for d in descriptions}) > 1]


def _names(runs: Sequence[Run]) -> list[str]:
    """Each one's family, and what sets it apart there. One family alone needs no mention."""
    families = defaultdict(list)
    for run in runs:
        families[run.origin.family].append(run.description)
    differences = {family: varying(descriptions) for family, descriptions in families.items()}
    names: dict[str, None] = {}
    for run in runs:
        family, description = run.origin.family, run.description
        own = ", ".join(f"{n}={description[n]}" for n in differences[family] if n in description)
        name = first = f"{family}: {own}" if own and len(families) > 1 else own or family
        for number in range(2, len(runs) + 1):
            if name not in names:
                break
            name = f"{first} ({number})"
        names[name] = None
    return list(names)


def tidy_table(groups: Sequence[Group]) -> pd.DataFrame:
    """A row for each run and measurement. A name that is taken gets `job_` or `setting_`."""
    keys = ("group", "run", "path", "seed")
    runs = [(group, run) for group in groups for run in group.runs]
    values = pd.concat([run.table for _, run in runs], ignore_index=True)
    values = values.rename(columns={key: f"job_{key}" for key in keys})
    taken = {*keys, *values.columns}
    fronts = pd.DataFrame(
        dict(zip(keys, (g.name, run.origin.name, run.origin.path, run.origin.seed), strict=True))
        | {f"setting_{n}" if n in taken else n: value for n, value in run.description.items()}
        for g, run in runs
    ).astype({"seed": "Int64"})
    fronts = fronts.loc[fronts.index.repeat([len(run.table) for _, run in runs])]
    return pd.concat([fronts.reset_index(drop=True), values], axis=1)
