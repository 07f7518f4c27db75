"""Draw the README's picture from a run of `make demo`: python -m scripts.figures.demo FOLDER"""

import sys
from io import BytesIO
from pathlib import Path

import gymnasium as gym
import numpy as np
from matplotlib.figure import Figure
from PIL import Image
from sb3_contrib import RecurrentPPO

import autonomy_gym as ag
from autonomy_gym.reporting.atoms_figure import draw_atoms
from autonomy_gym.reporting.plotting import panels

PICTURE = Path(__file__).parents[2] / "docs" / "images" / "demo.png"
HEIGHT = 2.7


def training(folder: Path) -> Figure:
    curve = ag.load_runs(folder)
    figure, [panel] = panels(1, 1, width=5.6, height=HEIGHT)
    draw_atoms(panel, curve["timesteps"], curve)
    solved = curve["timesteps"][curve["success"] > 0.95].min()
    panel.axvline(solved, color="black", linewidth=1, linestyle=":")
    panel.annotate(" task solved", (solved, 1), xycoords=("data", "axes fraction"), va="top")
    panel.set_ylim(top=1.1 * curve["total"].max())
    figure.legend(frameon=False, reverse=True, loc="outside right center", fontsize="small")
    panel.set_title("What decides the agent's next state", loc="left", weight="bold")
    return figure


def content(folder: Path) -> Figure:
    env = gym.make("autonomy_gym/RepeatingPattern-v0", hide_prob=0.9)
    figure = ag.memory_content(RecurrentPPO.load(folder / "model.zip"), env).plot()
    figure.set_size_inches(4.6, HEIGHT)
    figure.suptitle("What its memory holds in the end", weight="bold")
    return figure


def pixels(figure: Figure) -> np.ndarray:
    figure.savefig(file := BytesIO(), dpi=160)
    return np.asarray(Image.open(file))


if __name__ == "__main__":
    halves = [pixels(draw(Path(sys.argv[1]))) for draw in (training, content)]
    Image.fromarray(np.hstack(halves)).save(PICTURE, optimize=True)
