"""What a memory holds and what the agent uses, as a picture of variables by steps."""

from dataclasses import dataclass

import numpy as np
from matplotlib.colors import LinearSegmentedColormap, Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from autonomy_gym._utils.types import Floats
from autonomy_gym.reporting.plotting import COLORS, literal

# The heights of a variable's two strips, in a row of height 1.
STRIPS = {"stored": (-0.4, 0.1), "used": (0.12, 0.4)}
SCALES = {
    "stored": LinearSegmentedColormap.from_list("stored", ["#F1F1F1", COLORS["a_star"]]),
    "used": LinearSegmentedColormap.from_list("used", ["#F1F1F1", COLORS["a_m"]]),
}


@dataclass(frozen=True)
class Row:
    name: str
    verdict: str
    stored: Floats
    used: Floats
    lost_at: int | None


def draw_content(rows: list[Row]) -> Figure:
    figure = Figure(figsize=(8, 1.4 + 0.5 * len(rows)), layout="constrained")
    panel = figure.subplots()
    edges = np.arange(len(rows[0].stored) + 1) - 0.5
    ranges = {"stored": max(1, *(row.stored.max() for row in rows)), "used": 1}
    meshes = {}
    for place, row in enumerate(rows):
        for quantity, strip in STRIPS.items():
            meshes[quantity] = panel.pcolormesh(
                edges,
                np.add(strip, place),
                getattr(row, quantity)[None],
                cmap=SCALES[quantity],
                norm=Normalize(0, ranges[quantity]),
                # Or seams show between the steps of a vector file.
                edgecolors="face",
                linewidth=0.3,
            )
        if row.lost_at is not None:
            panel.vlines(row.lost_at - 0.5, place - 0.45, place + 0.45, color="black")

    panel.set(xlabel="Step of the episode", ylim=(len(rows) - 0.5, -0.5))
    panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    panel.set_yticks(range(len(rows)), [literal(row.name) for row in rows])
    verdicts = panel.secondary_yaxis("right")
    verdicts.set_yticks(range(len(rows)), [row.verdict for row in rows])
    for side in (panel, verdicts):
        side.spines[:].set_visible(False)
        side.tick_params(axis="y", length=0)
    height = 0.1 / (0.5 * len(rows))
    for left, quantity, label in (
        (0, "stored", "Stored (bits)"),
        (0.55, "used", "Effect on actions"),
    ):
        bar = panel.inset_axes((left, 1 + height, 0.45, height))
        figure.colorbar(meshes[quantity], cax=bar, location="top", label=label)
    return figure
