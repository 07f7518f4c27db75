"""Curves and final values of groups of seeds."""

import math
import re
import textwrap
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import EngFormatter, MaxNLocator

from autonomy_gym.information.measures import ATOMS
from autonomy_gym.reporting.atoms_figure import MEANINGS, draw_atoms
from autonomy_gym.reporting.plotting import COLORS, GROUP_STYLES, literal, panels
from autonomy_gym.reporting.runs.columns import HEADLINES, is_users_own, title
from autonomy_gym.reporting.runs.groups import Group, varying

MAX_OVERLAID = len(GROUP_STYLES)
MAX_OWN_COLUMNS = 8
WIDTH, HEIGHT = 3.9, 2.7
LEGEND_LINE_INCHES, LEGEND_CHARACTERS_PER_INCH = 0.17, 12

DOTS = "Rings are seeds. Blue dots are their means, with 95% t intervals."

Drawing = Callable[[Axes], None]


def main_columns(groups: Sequence[Group]) -> list[str]:
    """The headline values that any group has, and the first few that a job has named itself."""
    present = dict.fromkeys(column for group in groups for column in group.columns)
    if all("peak_action_shift" in g.columns for g in groups if "action_shift" in g.columns):
        present.pop("action_shift", None)
    own = [column for column in present if is_users_own(column)]
    return [column for column in HEADLINES if column in present] + own[:MAX_OWN_COLUMNS]


def title_of(column: str, groups: Sequence[Group]) -> str:
    histories = {group.runs[0].history for group in groups if column in group.columns}
    return title(column, histories.pop() if len(histories) == 1 else None)


def has_curve(group: Group) -> bool:
    return any(len(run.steps) > 1 for run in group.runs)


def short_name(name: str, width: int) -> str:
    """On two lines, and cut in the middle if need be, since names differ most at their ends."""
    name = " ".join(name.split())
    if len(name) <= width:
        return literal(name)
    # A tab marks another place where a line may end.
    marked = re.sub("(?<=[_/])", "\t", name)
    wrapped = textwrap.wrap(marked, width, expand_tabs=False, replace_whitespace=False)
    last = wrapped[1] if len(wrapped) == 2 else "…" + name[1 - width :]
    return literal(f"{wrapped[0]}\n{last}".replace("\t", ""))


def curves_figure(groups: Sequence[Group], columns: Sequence[str]) -> Figure:
    """A panel for each column, with a line and a band for each of up to `MAX_OVERLAID` groups."""
    figure = _figure([partial(_draw_curves, groups=groups, column=c) for c in columns], HEIGHT)
    shown = {
        group: style
        for group, style in zip(groups, GROUP_STYLES, strict=False)
        if has_curve(group) and any(column in group.columns for column in columns)
    }
    if len(groups) > 1:
        _add_legend(figure, {g.name: Line2D([], [], **style) for g, style in shown.items()})
    return figure


def stacked_atoms_figures(groups: Sequence[Group]) -> dict[Group, Figure]:
    """The means over each group's seeds, all on one scale."""
    figures, axes = {}, []
    for group in groups:
        curves = {atom: group.curve(atom) for atom in ATOMS}
        figures[group], [panel] = panels(1, 1, width=WIDTH, height=HEIGHT)
        draw_atoms(panel, curves["shared"].steps, {atom: c.mean for atom, c in curves.items()})
        _label_steps(panel, group.name, group.axis)
        panel.set_ylabel("bits", fontsize=9)
        _add_legend(figures[group], {atom: Patch(color=COLORS[atom]) for atom in MEANINGS})
        axes.append(panel)
    limits = [limit for panel in axes for limit in panel.get_ylim()]
    for panel in axes:
        panel.set_ylim(min(limits), max(limits))
    return figures


def finals_figure(groups: Sequence[Group], columns: Sequence[str]) -> Figure:
    """Each seed's last value and their mean, over the one number that varies or else by group."""
    if setting := varied_number(groups):
        draw = partial(_draw_over_setting, groups=groups, setting=setting)
        return _figure([partial(draw, column=column) for column in columns], HEIGHT)
    across = min(len(columns), 4)
    rows, height = math.ceil(len(columns) / across), 0.7 + 0.36 * len(groups)
    figure, axes = panels(rows, across, width=2.3 + 2.6 / across, height=height, sharey=True)
    for panel, column in zip(axes, columns, strict=False):
        _draw_by_group(panel, groups, column)
    for unused in axes[len(columns) :]:
        unused.remove()
    names = [short_name(group.name, 38) for group in groups]
    axes[0].set_yticks(range(len(groups)), names)
    axes[0].set_ylim(len(groups) - 0.5, -0.5)
    return figure


def varied_number(groups: Sequence[Group]) -> str | None:
    """The setting in which these groups differ, if it is one number and each has its own."""
    names = varying([group.description for group in groups])
    if len(names) != 1 or len({group.runs[0].origin.family for group in groups}) > 1:
        return None
    values = [group.description.get(names[0]) for group in groups]
    numbers = {v for v in values if isinstance(v, int | float) and not isinstance(v, bool)}
    return names[0] if len(numbers - {math.inf, -math.inf}) == len(groups) else None


def _figure(drawings: Sequence[Drawing], height: float) -> Figure:
    across = min(len(drawings), 3)
    figure, axes = panels(math.ceil(len(drawings) / across), across, width=WIDTH, height=height)
    for panel, draw in zip(axes, drawings, strict=False):
        draw(panel)
    for unused in axes[len(drawings) :]:
        unused.remove()
    return figure


def _draw_curves(panel: Axes, groups: Sequence[Group], column: str) -> None:
    axes: dict[str, None] = {}
    for group, style in zip(groups, GROUP_STYLES, strict=False):
        if column not in group.columns or not has_curve(group):
            continue
        axes[group.axis] = None
        steps, mean, low, high, count = group.curve(column)
        is_whole = count == count.max()
        if not is_whole.all():
            panel.plot(steps, mean, **style)[0].set_linewidth(0.7)
        panel.plot(steps, np.where(is_whole, mean, np.nan), **style)
        panel.fill_between(steps, low, high, color=style["color"], alpha=0.16, linewidth=0)
        if np.isfinite(mean).sum() == 1:
            panel.plot(steps, mean, "o", color=style["color"], markersize=4)
    _label_steps(panel, title_of(column, groups), " or ".join(axes))


def _label_steps(panel: Axes, heading: str, axis: str) -> None:
    panel.xaxis.set_major_formatter(EngFormatter(sep=""))
    panel.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
    _label(panel, heading, axis)


def _draw_over_setting(panel: Axes, groups: Sequence[Group], setting: str, column: str) -> None:
    ordered = sorted(groups, key=lambda group: group.description[setting])
    places = np.array([group.description[setting] for group in ordered], dtype=float)
    _draw_finals(panel, ordered, places, column, is_upright=True)
    if places[0] > 0 and places[-1] / places[0] >= 100:
        panel.set_xscale("log")
    _label(panel, title_of(column, groups), setting)


def _draw_by_group(panel: Axes, groups: Sequence[Group], column: str) -> None:
    _draw_finals(panel, groups, np.arange(len(groups)), column, is_upright=False)
    panel.xaxis.set_major_locator(MaxNLocator(4))
    panel.grid(axis="y", color="#e4e8ec")
    _label(panel, title_of(column, groups), "", width=24)


def _draw_finals(
    panel: Axes, groups: Sequence[Group], places: Any, column: str, *, is_upright: bool
) -> None:
    seeds = [group.finals(column) for group in groups]
    mean, margin, _ = np.array([group.final(column) for group in groups]).T
    mean, margin = (np.where(np.isfinite(part), part, np.nan) for part in (mean, margin))
    dots = np.repeat(places, [len(values) for values in seeds]), np.concatenate(seeds)
    style: dict[str, Any] = {"color": GROUP_STYLES[0]["color"], "marker": "o", "linewidth": 1.2}
    if is_upright:
        panel.errorbar(places, mean, yerr=margin, **style)
    else:
        panel.errorbar(mean, places, xerr=margin, linestyle="", **style)
    x, y = dots if is_upright else dots[::-1]
    panel.plot(x, y, "o", color="#333333", markersize=4, fillstyle="none", markeredgewidth=0.6)


def _label(panel: Axes, heading: str, across: str, width: int = 36) -> None:
    panel.set_title(short_name(heading, width), loc="left", fontsize=10.5)
    panel.set_xlabel(short_name(across, 40), fontsize=9)
    panel.tick_params(labelsize=9)


def _add_legend(figure: Figure, lines: Mapping[str, Artist]) -> None:
    """Below the panels, which keep their size."""
    width, height = figure.get_size_inches()
    room = int(width * LEGEND_CHARACTERS_PER_INCH)
    names = [short_name(name, min(room, 100)) for name in lines]
    across = max(1, room // (max(map(len, names)) + 6))
    rows = math.ceil(len(names) / across) + sum(name.count("\n") for name in names)
    figure.set_size_inches(width, height + LEGEND_LINE_INCHES * rows + 0.1)
    figure.legend(
        list(lines.values()),
        names,
        loc="outside lower left",
        ncols=across,
        frameon=False,
        fontsize=8.5,
        handlelength=2.6,
        labelspacing=0.3,
        columnspacing=1.2,
    )
