"""The four atoms stacked over training. Their sum is the total."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter
from numpy.typing import ArrayLike

from autonomy_gym.reporting.plotting import COLORS, panels

# From the bottom up. The first two make A_m, and those that involve the memory lie together.
MEANINGS = {
    "unique_agent": "only the memory",
    "synergy": "only both together",
    "shared": "either one",
    "unique_env": "only the environment",
}


def atoms_figure(timesteps: Sequence[int], atoms: Mapping[str, ArrayLike]) -> Figure:
    # As narrow as a card in TensorBoard.
    figure, [panel] = panels(1, 1, width=4.6, height=3.8)
    draw_atoms(panel, timesteps, atoms)
    figure.legend(
        title="The agent's next state is told by",
        frameon=False,
        reverse=True,
        ncols=2,
        loc="outside lower center",
    )
    return figure


def draw_atoms(panel: Axes, timesteps: ArrayLike, atoms: Mapping[str, ArrayLike]) -> None:
    """SxPID's atoms can be negative, and those are stacked downward from 0."""
    values = np.array([atoms[name] for name in MEANINGS], dtype=float)
    colors = [COLORS[name] for name in MEANINGS]
    labels = [f"{meaning}\n({name})" for name, meaning in MEANINGS.items()]
    panel.stackplot(timesteps, values.clip(min=0), colors=colors, labels=labels)
    if (values < 0).any():
        panel.stackplot(timesteps, values.clip(max=0), colors=colors)
    panel.set(xlabel="timesteps", ylabel="bits")
    panel.margins(x=0)
    panel.xaxis.set_major_formatter(EngFormatter(sep=""))
