"""When an agent acts on its memory, and on how old an observation."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from autonomy_gym.reporting.answer import MOVES
from autonomy_gym.reporting.plotting import COLORS, panels


def reliance_figures(by_step: Sequence[float], by_lag: Sequence[float]) -> dict[str, Figure]:
    """By their captions."""
    return {
        "When it acts on its memory": _moves(by_step, "Step at which the memory is swapped", "a_m"),
        "How far back it looks": _moves(by_lag, "Age of the replaced observation", "a_star"),
    }


def _moves(values: Sequence[float], x_label: str, color: str) -> Figure:
    figure, [panel] = panels(1, 1, width=4.0, height=2.4)
    panel.stairs(values, np.arange(len(values) + 1) - 0.5, fill=True, color=COLORS[color])
    panel.axhline(MOVES, color="#333333", linewidth=0.8, linestyle=":")
    panel.set(xlabel=x_label, ylabel="Move of the action", ylim=(0, 1))
    panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    return figure
