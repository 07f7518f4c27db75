"""Empowerment beside causal path entropy, state by state: a figure and a table."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from autonomy_gym._utils.files import atomic_write
from autonomy_gym._utils.types import Array
from autonomy_gym.exact.open_loop.empowerment import ControlValues
from autonomy_gym.reporting.plotting import literal, panels, save_figure
from autonomy_gym.reporting.state_maps import Board

FILES = ("empowerment.png", "empowerment.csv")
TITLES = {
    "empowerment": "Empowerment",
    "causal_path_entropy": "Causal path entropy",
    "noise_entropy": "Noise entropy",
}
# Keeps a color scale from magnifying the solver's gap where a map is all zero.
SMALLEST_SCALE = 0.1


def draw_maps(board: Board, values: dict[str, ControlValues], title: str) -> Figure:
    empowerment, entropy = values["empowerment"].bits, values["causal_path_entropy"].bits
    width, height = board.panel_size(3.8)
    figure, axes = panels(1, 3, width=width, height=height + 0.3)
    top = max(np.nanmax(board.grid(entropy)), SMALLEST_SCALE)
    for panel, name in zip(axes, ("empowerment", "causal_path_entropy"), strict=False):
        image = board.draw(panel, values[name].bits, colors="YlGnBu", vmin=0, vmax=top)
        panel.set_title(TITLES[name])
    figure.colorbar(image, ax=axes[:2], label="bits", shrink=0.85)
    excess = entropy - empowerment
    top = max(np.nanmax(board.grid(excess)), SMALLEST_SCALE)
    image = board.draw(axes[2], excess, colors="OrRd", vmin=0, vmax=top)
    axes[2].set_title("Difference")
    figure.colorbar(image, ax=axes[2], label="bits", shrink=0.85)
    figure.suptitle(literal(title) + (" (mean of each cell's states)" * board.shares_cells))
    return figure


def save_maps(board: Board, values: dict[str, ControlValues], title: str, folder: Path) -> None:
    picture, table = (folder / name for name in FILES)
    columns: dict[str, Array] = {"state": np.arange(len(board.cells))}
    if board.is_spatial:
        columns |= {"row": board.cells[:, 0], "column": board.cells[:, 1]}
    columns |= {f"{name}_bits": value.bits for name, value in values.items()}
    columns["gap_bits"] = np.max([value.gap for value in values.values()], axis=0)
    with atomic_write(table) as file:
        rows = np.column_stack(list(columns.values()))
        np.savetxt(file, rows, fmt="%.12g", delimiter=",", header=",".join(columns), comments="")
    save_figure(draw_maps(board, values, title), picture)
