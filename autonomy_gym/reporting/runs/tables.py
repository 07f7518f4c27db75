"""The report's tables: final values, flags and settings."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from autonomy_gym.reporting.runs.columns import FLAGS
from autonomy_gym.reporting.runs.figures import title_of
from autonomy_gym.reporting.runs.groups import Group, varying
from autonomy_gym.reporting.runs.run import Run

# A run that ends before this share of its group's longest has stopped early.
EARLY = 0.9
NOT_RECORDED = "not recorded"


def final_table(groups: Sequence[Group], columns: Sequence[str]) -> pd.DataFrame:
    """A row for each group, with the means of its seeds above their 95% t intervals."""
    rows = [
        [group.name, _seeds(group), _ends(group.finished), *(_mean(group, c) for c in columns)]
        for group in groups
    ]
    return _table(rows, ["group", "seeds", _axis(groups)], groups, columns)


def run_table(groups: Sequence[Group], columns: Sequence[str]) -> pd.DataFrame:
    """A row for each run, with its last values above their own 95% intervals."""
    rows = [
        [f"{run.origin.name}\n{group.name}", _ends([run]), *(_own(run, c) for c in columns)]
        for group in groups
        for run in group.runs
    ]
    return _table(rows, ["run and group", _axis(groups)], groups, columns)


def flag_table(groups: Sequence[Group]) -> pd.DataFrame:
    """A row for each run of which anything is to be said."""
    rows = []
    for group in groups:
        for run in group.runs:
            at_end, earlier = _flags(run, group)
            if at_end or earlier:
                rows.append([f"{run.origin.name}\n{group.name}", at_end or None, earlier or None])
    return pd.DataFrame(rows, columns=["run and group", "at the end", "in all of training"])


def is_flagged(run: Run) -> bool:
    return any(run.final(flag) > 0 for flag in FLAGS)


def stopped_early(run: Run, group: Group) -> bool:
    return run.is_unfinished or (
        run.axis == "timesteps" and run.steps[-1] < EARLY * group.steps[-1]
    )


def settings_tables(groups: Sequence[Group]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The settings that all groups share, and those of each group that others don't."""
    descriptions = [_with_gaps(group) for group in groups]
    names = varying(descriptions)
    shared = [(name, str(value)) for name, value in descriptions[0].items() if name not in names]
    own = pd.DataFrame(
        [[str(each[name]) if name in each else None for name in names] for each in descriptions],
        index=pd.Index([group.name for group in groups], name="group"),
        columns=pd.Index(names, name="setting"),
    )
    # Whichever way is narrower.
    own = own.T if len(groups) < len(names) or not names else own
    return pd.DataFrame(shared, columns=["setting", "value"]), own.reset_index(
        allow_duplicates=True
    )


def source_table(groups: Sequence[Group]) -> pd.DataFrame:
    """Where each group's runs lie, their seeds, and the software that ran them."""
    rows = []
    for group in groups:
        origins = [run.origin for run in group.runs]
        rows.append(
            [
                group.name,
                _listed(o.path for o in origins),
                _listed(NOT_RECORDED if o.seed is None else o.seed for o in origins),
                _listed(f"{n} {v}" for o in origins for n, v in o.software.items()),
            ]
        )
    return pd.DataFrame(rows, columns=["group", "read from", "seeds", "software"])


def _listed(items: Iterable[object]) -> str | None:
    return ", ".join(dict.fromkeys(map(str, items))) or None


def _with_gaps(group: Group) -> Mapping[str, Any]:
    """The description, with what a reader would expect and doesn't find."""
    gaps = {} if group.runs[0].origin.settings else {"task and agent": NOT_RECORDED}
    if "a_m" in group.columns and "method" not in group.description:
        gaps["method"] = NOT_RECORDED
    return {**group.description, **gaps}


def _flags(run: Run, group: Group) -> tuple[str, str]:
    at_end = [text for flag, text in FLAGS.items() if run.final(flag) > 0]
    if stopped_early(run, group):
        goal = run.origin.planned_timesteps or group.steps[-1]
        left_out = "" if run in group.finished else ", so it is left out of the final means"
        at_end.insert(0, f"ends at {run.steps[-1]:,.0f} of {goal:,.0f} timesteps{left_out}")
    counts = {flag: (run.numbers[flag] > 0).sum() for flag in FLAGS if flag in run.numbers}
    earlier = [f"{FLAGS[f]} in {n:,} of {len(run.steps):,}" for f, n in counts.items() if n]
    return "; ".join(at_end), "; ".join(earlier)


def _table(
    rows: list[list[Any]], first: list[str], groups: Sequence[Group], columns: Sequence[str]
) -> pd.DataFrame:
    table = pd.DataFrame(rows, columns=[*first, *(title_of(column, groups) for column in columns)])
    return table.dropna(axis=1, how="all")


def _axis(groups: Sequence[Group]) -> str:
    return " or ".join(dict.fromkeys(group.axis for group in groups))


def _seeds(group: Group) -> str:
    n_counted, n_runs = len(group.finished), len(group.runs)
    return f"{n_counted:,}" + (f" of {n_runs:,}" if n_counted < n_runs else "")


def _ends(runs: Sequence[Run]) -> str | None:
    if all(run.axis == "row" and len(run.steps) == 1 for run in runs):
        return None
    ends = sorted(run.steps[-1] for run in runs)
    return " to ".join(dict.fromkeys(f"{end:,.10g}" for end in (ends[0], ends[-1])))


def _mean(group: Group, column: str) -> str | None:
    if column not in group.columns:
        return None
    mean, margin, count = group.final(column)
    if not count:
        return None
    shown, spread = _texts(mean, margin)
    small = [f"± {spread}"] if np.isfinite(margin) else []
    small += [f"n = {count:,}"] if count < len(group.finished) else []
    return f"{shown}\n{', '.join(small)}"


def _own(run: Run, column: str) -> str | None:
    value, low, high = (run.final(f"{column}{end}") for end in ("", "_low", "_high"))
    shown, *bounds = _texts(value, low, high)
    interval = "" if np.isnan(low + high) else " to ".join(bounds)
    return None if np.isnan(value) else f"{shown}\n{interval}"


def _texts(*numbers: float) -> list[str]:
    """With equally many decimals, which give the largest three digits."""
    size = max((abs(number) for number in numbers if np.isfinite(number)), default=0) or 1
    decimals = max(0, 2 - math.floor(math.log10(size)))
    return [format(n, f"z,.{decimals}f" if 1e-4 <= size < 1e15 else "z.3g") for n in numbers]
