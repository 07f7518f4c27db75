"""Groups of agents side by side: a panel for each quantity, a row for each group, a dot a seed."""

import textwrap
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from math import ceil
from string import ascii_letters

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from autonomy_gym.reporting.cliques import joined_sets
from autonomy_gym.reporting.plotting import GROUP_STYLES, literal, panels

# In inches and points. Four columns with their names fill the width of a page.
MAX_COLUMNS, PANEL_WIDTH, ROW_HEIGHT, FONT_SIZE = 4, 1.6, 0.24, 8
NAME_CHARACTERS, CHARACTER_WIDTH = 20, 0.062
# Rows are named, so no color has to be told from another.
GROUP_COLORS = [style["color"] for style in GROUP_STYLES]


@dataclass(frozen=True)
class Panel:
    title: str
    seeds: pd.DataFrame
    """`value` and `flagged`, by group and seed."""
    intervals: pd.DataFrame
    """`mean`, `low` and `high`, by group."""
    different: list[list[str]]
    """The pairs of groups that were shown to differ, each in the order of the rows."""
    least_span: float
    """Of the axis, so that it doesn't blow up what is too small to matter."""


def draw_comparison(quantities: list[Panel], remarks: list[str]) -> Figure:
    names = [textwrap.fill(name, NAME_CHARACTERS) for name in quantities[0].intervals.index]
    n_rows = ceil(len(quantities) / MAX_COLUMNS)
    n_columns = ceil(len(quantities) / n_rows)
    name_width = CHARACTER_WIDTH * min(max(map(len, names)), NAME_CHARACTERS)
    width = max(n_columns, 2) * PANEL_WIDTH + name_width
    row_height = max(ROW_HEIGHT, 0.14 * max(name.count("\n") + 1 for name in names))
    legend = textwrap.wrap(_legend(quantities, remarks), int((width - 0.2) / CHARACTER_WIDTH * 1.1))
    height = n_rows * (0.58 + row_height * len(names)) + 0.13 * len(legend)

    figure, axes = panels(
        n_rows, n_columns, width=width / n_columns, height=height / n_rows, sharey=True
    )
    figure.set_layout_engine("constrained", w_pad=0.07, h_pad=0.06)
    for panel, quantity in zip(axes, quantities, strict=False):
        _draw(panel, quantity)
    for unused in axes[len(quantities) :]:
        unused.remove()
    axes[0].set_yticks(range(len(names)), [literal(name) for name in names])
    axes[0].set_ylim(len(names) - 0.45, -0.55)
    figure.supxlabel("\n".join(legend), x=0.01, ha="left", fontsize=FONT_SIZE - 1, color="0.25")
    return figure


def _draw(panel: Axes, quantity: Panel) -> None:
    letters = _letters(quantity)
    write = partial(
        panel.text, transform=panel.get_yaxis_transform(), va="center", size=FONT_SIZE - 1
    )
    for row, (group, (mean, low, high)) in enumerate(
        quantity.intervals[["mean", "low", "high"]].iterrows()
    ):
        if np.isnan(mean):
            write(0.5, row, "n/a", ha="center", color="0.45")
            continue
        seeds, color = quantity.seeds.loc[group], GROUP_COLORS[row % len(GROUP_COLORS)]
        # Each seed has a height of its own, so that equal values stay in sight.
        heights = row + np.linspace(-0.42, 0.42, len(seeds) + 2)[1:-1]
        fills = np.where(seeds["flagged"], "white", color)
        panel.scatter(seeds["value"], heights, s=9, c=fills, edgecolors=color, lw=0.7, zorder=3)
        panel.plot([low, high], [row, row], color="black", lw=0.8, solid_capstyle="butt")
        panel.plot([mean, mean], [row - 0.36, row + 0.36], color="black", lw=1)
        write(1, row, letters.get(group, ""), style="italic")
    panel.set_title(_typeset(quantity.title), size=FONT_SIZE, loc="left", pad=3)
    values = quantity.seeds["value"]
    if values.max() - values.min() < quantity.least_span:
        # Toward 0, which the quantity can reach, unless it is there already.
        reach = values.max() - quantity.least_span
        panel.update_datalim([(max(reach, 0), 0), (max(values.max(), quantity.least_span), 0)])
    panel.margins(x=0.06)
    panel.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10], min_n_ticks=2))
    panel.xaxis.get_offset_text().set_fontsize(FONT_SIZE - 1)
    panel.tick_params(axis="x", labelsize=FONT_SIZE - 1, length=2)
    panel.tick_params(axis="y", labelsize=FONT_SIZE, length=0)
    panel.spines["left"].set_visible(False)
    panel.grid(axis="x", color="0.92", lw=0.6)
    panel.set_axisbelow(True)


def _letters(quantity: Panel) -> dict[str, str]:
    """Two groups share a letter unless they were shown to differ."""
    if not quantity.different:
        return {}
    groups = list(quantity.intervals.dropna(subset="mean").index)
    alike = [pair for pair in combinations(groups, 2) if list(pair) not in quantity.different]
    lettered = list(zip(ascii_letters, joined_sets(groups, alike), strict=False))
    return {g: "".join(letter for letter, found in lettered if g in found) for g in groups}


def _typeset(title: str) -> str:
    measure, space, rest = title.partition(" (")
    start, _, history = measure.rpartition("A_")
    return f"{start}A$_{{{history}}}${space}{rest}" if history.isdigit() else title


def _legend(quantities: list[Panel], remarks: list[str]) -> str:
    sentences = {
        "Dots: seeds. Bars: the mean and its 95% interval.": True,
        "Open dots: flagged estimates.": any(q.seeds["flagged"].any() for q in quantities),
        "Groups that share no letter differ (corrected p ≤ 0.05).": any(
            quantity.different for quantity in quantities
        ),
    }
    return " ".join([text for text, applies in sentences.items() if applies] + remarks)
