"""Figures 7 to 10 and A3 of Ingel et al. (2022), drawn from any sweep that has their columns."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from autonomy_gym.information.measures import FIELDS, MEASURE_ATOMS, label
from autonomy_gym.reporting.plotting import COLORS, literal, panels
from autonomy_gym.reporting.runs.run import LABELS
from autonomy_gym.reporting.sweep_summary import (
    correlation,
    final_values,
    mean_and_margin,
    pair_sums,
)
from autonomy_gym.reporting.training_figure import training_figure

MAX_POINTS = 100
ESTIMATORS = {"bins": "the paper's bins", "default": "the default estimator"}
PID_NAMES = {"broja": "BROJA", "sx": "SxPID"}
SCORES = {
    "success": "overall success",
    "hidden_success": "hidden success",
    "noise_success": "success under observation noise",
    "change_success": "success under the pattern change",
}
# Figure 7 shows one run, at this setting where the sweep has it.
PAPER_EXAMPLE = "hide_prob=0.9"


def fits_the_paper(table: pd.DataFrame, grid: Mapping[str, Any]) -> bool:
    """Whether it has the figures' columns, and they would average no two ways of measuring."""
    if not {"timesteps", "estimator", "pid", *FIELDS} <= set(table):
        return False
    point = list(dict.fromkeys([*grid, "estimator", "pid"]))
    labels = [name for name in LABELS if name in table and name not in point]
    return bool(
        math.prod(map(len, grid.values())) <= MAX_POINTS
        and table["estimator"].isin(list(ESTIMATORS)).all()
        and table["pid"].isin(list(PID_NAMES)).all()
        and not table.duplicated([*point, "seed", "timesteps"]).any()
        and not table.drop_duplicates([*point, *labels]).duplicated(point).any()
    )


def sweep_figures(table: pd.DataFrame, grid: Mapping[str, Any]) -> dict[str, Callable[[], Figure]]:
    """How to draw each figure, by file name.

    They show the paper's bins where the table has them; the default estimator's then end in
    `_default`.
    """
    table = _with_points(table, list(grid))
    present = [name for name in ESTIMATORS if (table["estimator"] == name).any()]
    figures: dict[str, Callable[[], Figure]] = {}
    for (estimator, pid), rows in table.groupby(["estimator", "pid"]):
        title = f"{PID_NAMES[pid]} with {ESTIMATORS[estimator]}"
        final = partial(_final_figure, rows, list(grid), title)
        drawings: dict[str, Any] = {"A3": final}
        if pid == "broja":
            drawings = {"7": partial(_example_figure, rows, title), "9": final}
            for number, x, y in (
                ("8", "shared", "success"),
                ("10", "unique_agent", "noise_success"),
            ):
                if y in rows:
                    drawings[number] = partial(_scatter_figure, rows, x, y, title)
        suffix = "" if estimator == present[0] else f"_{estimator}"
        figures |= {f"figure_{number}{suffix}.png": draw for number, draw in drawings.items()}
    return figures


def _with_points(table: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    """Add each row's settings as one `point`, a category that keeps the grid's order."""
    codes = np.zeros(len(table), int)
    if names:
        codes = table.groupby(names, sort=False, dropna=False).ngroup().to_numpy()
    _, firsts = np.unique(codes, return_index=True)
    labels = [", ".join(f"{n}={table[n].iloc[row]}" for n in names) for row in firsts]
    return table.assign(point=codes, point_label=np.array(labels, dtype=object)[codes])


def _example_figure(table: pd.DataFrame, title: str) -> Figure:
    rows = table[table["point_label"] == PAPER_EXAMPLE]
    rows = rows if len(rows) else table[table["point"] == table["point"].max()]
    run = rows[rows["seed"] == rows["seed"].min()].dropna(axis=1, how="all")
    parts = (run["point_label"].iloc[0], f"seed {run['seed'].iloc[0]}", title)
    return training_figure(run, title=", ".join(part for part in parts if part))


def _scatter_figure(table: pd.DataFrame, x: str, y: str, title: str) -> Figure:
    points = table.groupby("point")
    columns = min(len(points), max(4, math.isqrt(len(points))))
    rows = math.ceil(len(points) / columns)
    figure, axes = panels(rows, columns, width=max(2.7, 8 / columns), height=2.5, sharey=True)
    sums = pair_sums(table, ["point"], x, y)
    rhos = dict(zip(sums.index, correlation(sums.to_numpy()), strict=True))
    for panel, (point, part) in zip(axes, points, strict=False):
        alpha = float(np.clip(1500 / len(part), 0.08, 0.7))
        panel.scatter(part[x], part[y], s=5, alpha=alpha, color=COLORS[x], linewidths=0)
        rho = rhos.get(point, np.nan)
        found = "ρ undefined" if np.isnan(rho) else f"ρ = {rho:z.2f}"
        panel.set_title(f"{literal(part['point_label'].iloc[0])}\n{found}", fontsize=10)
    for unused in axes[len(points) :]:
        unused.remove()
    figure.supxlabel(f"{x} (bits)")
    figure.supylabel(SCORES[y])
    figure.suptitle(f"All checkpoints of {_seeds(table)}, {title}")
    return figure


def _final_figure(table: pd.DataFrame, names: list[str], title: str) -> Figure:
    final = final_values(table, ["point", "point_label"])
    is_numeric = len(names) == 1 and table[names[0]].dtype.kind in "iuf"
    position = names[0] if is_numeric else "point"
    figure, axes = panels(2, 4, width=3.4, height=3.2)
    for column, (measure, atoms) in enumerate(MEASURE_ATOMS.items()):
        in_bits, normalized = axes[column], axes[4 + column]
        _curve(in_bits, final, position, "total", color=COLORS["total"], linestyle=":")
        for field in (measure, *atoms):
            style = {"color": COLORS[field], "linewidth": 2.4 if field == measure else 1.1}
            _curve(in_bits, final, position, field, label=label(field), **style)
            _curve(normalized, final, position, f"{field}_share", **style)
        in_bits.set_ylabel("bits")
        normalized.set_ylabel("share of the total")
        _legend(in_bits)
    _draw_scores(axes[3], final, position, ["success", "hidden_success"], "return")
    _draw_scores(axes[7], final, position, ["noise_success", "change_success"])

    ticks = final.groupby("point")["point_label"].first()
    for panel in figure.axes:
        if is_numeric:
            panel.set_xlabel(literal(position))
        else:
            panel.set_xticks(ticks.index, map(literal, ticks), rotation=30, ha="right")
    figure.suptitle(f"The end of training, {title}: means of {_seeds(table)}, with 95% intervals")
    return figure


def _draw_scores(
    panel: Axes, final: pd.DataFrame, position: str, scores: list[str], otherwise: str = ""
) -> None:
    shown = [s for s in scores if s in final] or ([otherwise] if otherwise in final else [])
    if not shown:
        panel.remove()
        return
    for score, linestyle in zip(shown, ("-", "--"), strict=False):
        name = SCORES.get(score, score).removeprefix("success ")
        _curve(panel, final, position, score, label=name, color="#333333", linestyle=linestyle)
    panel.set_ylabel("success" if shown[0] in SCORES else otherwise)
    _legend(panel, columns=1)


def _curve(panel: Axes, final: pd.DataFrame, position: str, column: str, **style: Any) -> None:
    summary = mean_and_margin(final, position, column)
    style = {"label": column, "marker": "o", "markersize": 3, "elinewidth": 1, **style}
    panel.errorbar(summary.index, summary["mean"], summary["margin"], **style)


def _legend(panel: Axes, columns: int = 2) -> None:
    panel.legend(frameon=False, ncols=columns, loc="lower left", bbox_to_anchor=(0, 1), fontsize=9)


def _seeds(table: pd.DataFrame) -> str:
    counts = table.groupby("point")["seed"].nunique()
    fewest, most = counts.min(), counts.max()
    return f"{fewest} to {most} seeds" if fewest < most else f"{most} seed{'s' * int(most > 1)}"
