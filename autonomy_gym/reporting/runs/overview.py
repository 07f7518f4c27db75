"""The curves of many groups, as small charts in rows.

They are drawn as a few collections on one panel, since each panel of Matplotlib takes about as
long as a hundred of these.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.figure import Figure

from autonomy_gym.reporting.plotting import GROUP_STYLES, literal
from autonomy_gym.reporting.runs.figures import short_name, title_of
from autonomy_gym.reporting.runs.groups import Group, Spread

# In inches, which are also the panel's coordinates.
WIDTH, NAMES, HEADER, ROW, GAP, MAX_CELL = 12.0, 2.5, 0.62, 0.62, 0.1, 2.0
MAX_GROUPS, GROUPS_PER_SHEET, POINTS_PER_CHART = 2000, 40, 64


def check_drawable(groups: Sequence[Group]) -> None:
    if len(groups) > MAX_GROUPS:
        raise ValueError(
            f"At most {MAX_GROUPS:,} groups of runs are drawn, and these are {len(groups):,}. "
            "Pass fewer, or work with the table that load_runs returns."
        )


def in_sheets(groups: Sequence[Group]) -> list[Sequence[Group]]:
    """As many as one figure takes at a time, evenly spread."""
    n_sheets = math.ceil(len(groups) / GROUPS_PER_SHEET)
    bounds = np.linspace(0, len(groups), n_sheets + 1).round().astype(int)
    return [groups[start:end] for start, end in pairwise(bounds)]


def overview_figure(groups: Sequence[Group], columns: Sequence[str]) -> Figure:
    """A row for each group. The charts of a column share their vertical scale."""
    cell = min((WIDTH - NAMES) / len(columns), MAX_CELL)
    width, height = NAMES + cell * len(columns), HEADER + ROW * len(groups)
    figure = Figure(figsize=(width, height))
    panel = figure.add_axes((0, 0, 1, 1), xlim=(0, width), ylim=(height, 0))
    panel.set_axis_off()
    tops = HEADER + ROW * np.arange(len(groups))
    for group, top in zip(groups, tops, strict=True):
        span = f"{group.axis} {group.steps[0]:,.10g} to {group.steps[-1]:,.10g}"
        panel.text(0.03, top + 0.33, short_name(group.name, 36), fontsize=8.5, va="bottom")
        panel.text(0.03, top + 0.48, literal(span), fontsize=7.5, color="#57606a")
    for number, column in enumerate(columns):
        curves = {
            top: group.curve(column, POINTS_PER_CHART)
            for group, top in zip(groups, tops, strict=True)
            if column in group.columns
        }
        heading = short_name(title_of(column, groups), int(cell * 12))
        _draw_column(panel, curves, heading, NAMES + number * cell, cell - GAP)
    return figure


def _draw_column(
    panel: Axes, curves: dict[float, Spread], heading: str, left: float, width: float
) -> None:
    shown = np.concatenate([[0], *(np.r_[c.mean, c.low, c.high] for c in curves.values())])
    least, most = np.nanmin(shown), np.nanmax(shown)
    most = most if most > least else least + 1
    panel.text(left, HEADER - 0.24, heading, fontsize=9, va="bottom")
    panel.text(left, HEADER - 0.08, f"{least:z.3g} to {most:z.3g}", fontsize=7.5, color="#57606a")

    boxes, bands, thin, thick = [], [], [], []
    for top, (steps, mean, low, high, count) in curves.items():
        bottom, right = top + ROW - GAP, left + width
        x = np.interp(steps, steps[[0, -1]], (left, right))
        y, y_low, y_high = np.interp([mean, low, high], (least, most), (bottom - 0.02, top + 0.02))
        boxes.append([(left, top), (right, top), (right, bottom), (left, bottom)])
        if (known := np.isfinite(y_low + y_high)).any():
            bands.append(np.r_[np.c_[x, y_low][known], np.c_[x, y_high][known][::-1]])
        if not (is_whole := count == count.max()).all():
            thin.append(np.c_[x, y])
        thick.append(np.c_[x, np.where(is_whole, y, np.nan)])
    color: Any = GROUP_STYLES[0]["color"]
    for collection in (
        PolyCollection(boxes, color="#f3f5f7", linewidth=0),
        PolyCollection(bands, color=color, alpha=0.22, linewidth=0),
        LineCollection(thin, color=color, linewidth=0.5),
        LineCollection(thick, color=color, linewidth=1.2),
    ):
        panel.add_collection(collection, autolim=False)
