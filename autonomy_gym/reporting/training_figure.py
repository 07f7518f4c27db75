"""The measures over one training run, as in Figure 7 of Ingel et al. (2022)."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from autonomy_gym.information.measures import MEASURE_ATOMS, label
from autonomy_gym.reporting.plotting import COLORS, literal, panels

SCORES = {"success": "overall", "hidden_success": "hidden"}


def training_figure(curve: pd.DataFrame, *, title: str = "", history: int = 0) -> Figure:
    """Each measure beside its atoms, and the success or else the return.

    `curve` has a row for each measurement: `timesteps`, the fields of `Measures`, and any of
    `FIELD_low`, `FIELD_high`, `success`, `hidden_success` and `return`.
    """
    figure, axes = panels(2, 2, width=5.0, height=3.2)
    for panel, (measure, atoms) in zip(axes, MEASURE_ATOMS.items(), strict=False):
        _line(panel, curve, "total", "total", linewidth=0.8, linestyle=":")
        _line(panel, curve, measure, label(measure, history), linewidth=2.2)
        for atom in atoms:
            _line(panel, curve, atom, atom, linewidth=1.1)
        panel.set_ylabel("bits")

    scores = {name: text for name, text in SCORES.items() if name in curve}
    for (name, text), style in zip(
        (scores or {"return": "return"}).items(), ("-", "--"), strict=False
    ):
        if name in curve:
            axes[-1].plot(curve["timesteps"], curve[name], style, color="#333333", label=text)
    axes[-1].set_ylabel("success" if scores else "return")

    for panel in axes:
        panel.set_xlabel("timesteps")
        panel.xaxis.set_major_formatter(EngFormatter(sep=""))
        if panel.lines:
            panel.legend(
                frameon=False,
                ncols=4,
                loc="lower left",
                bbox_to_anchor=(0, 1),
                columnspacing=1.0,
                handlelength=1.5,
            )
    if title:
        figure.suptitle(literal(title))
    return figure


def _line(panel: Axes, curve: pd.DataFrame, field: str, name: str, **style: float | str) -> None:
    steps, color = curve["timesteps"], COLORS[field]
    panel.plot(steps, curve[field], color=color, label=name, **style)  # type: ignore[arg-type]
    if f"{field}_low" in curve:
        low, high = curve[f"{field}_low"], curve[f"{field}_high"]
        panel.fill_between(steps, low, high, color=color, alpha=0.2, linewidth=0)
