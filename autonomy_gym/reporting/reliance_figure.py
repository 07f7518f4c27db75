"""When an agent acts on its memory, and on how old an observation."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from autonomy_gym.reporting.answer import MOVES
from autonomy_gym.reporting.plotting import COLORS, panels


def reliance_figures(by_step: Sequence[float], by_lag: Sequence[float]) -> dict[str, Figure]:
    """By their captions. The second is left out where no observation moves the action."""
    step_label, lag_label = "Step at which the memory is swapped", "Age of the replaced observation"
    figures = {"When it acts on its memory": _moves(by_step, step_label, "a_m")}
    if max(by_lag) > MOVES:
        figures["How far back it looks"] = _moves(by_lag, lag_label, "a_star")
    return figures


def _moves(values: Sequence[float], x_label: str, color: str) -> Figure:
    figure, [panel] = panels(1, 1, width=4.0, height=2.4)
    panel.stairs(values, np.arange(len(values) + 1) - 0.5, fill=True, color=COLORS[color])
    panel.axhline(MOVES, color="#333333", linewidth=0.8, linestyle=":")
    panel.set(xlabel=x_label, ylabel="Move of the action", ylim=(0, 1))
    panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    return figure
