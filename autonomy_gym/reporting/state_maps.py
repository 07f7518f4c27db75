"""Drawing a value for each state on the cells of its world."""

from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.toy_text import CliffWalkingEnv, FrozenLakeEnv, TaxiEnv
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.image import AxesImage
from matplotlib.patheffects import withStroke
from matplotlib.ticker import MaxNLocator

from autonomy_gym._utils.types import Array, Floats, Ints
from autonomy_gym.envs import drawing, maze_layouts
from autonomy_gym.envs.food_grid import N_FOOD_STATES, FoodGridEnv
from autonomy_gym.envs.maze import MazeEnv

# Past this many cells along a side, letters would hide the map.
MAX_LETTERED_SIDE = 30
UNMARKED = ("", "F", maze_layouts.FLOOR, maze_layouts.WALL)


@dataclass(frozen=True, eq=False)
class Board:
    """`cells[state]` is a row and a column of `letters`. Several states may share a cell."""

    cells: Ints
    letters: Array
    is_spatial: bool = True

    @classmethod
    def of(cls, env: gym.Env[Any, Any], n_states: int) -> "Board":
        world, states = env.unwrapped, np.arange(n_states)
        if isinstance(world, MazeEnv):
            return cls(world.cells, world.layout)
        if isinstance(world, FrozenLakeEnv):
            places, letters = states, np.asarray(world.desc, dtype=str)
        elif isinstance(world, CliffWalkingEnv):
            places, letters = states, np.full(world.shape, "")
            letters[-1] = ["S", *"C" * (world.shape[1] - 2), "G"]
        elif isinstance(world, TaxiEnv):
            places, letters = states // (n_states // 25), np.full((5, 5), "")
            letters[tuple(np.transpose(world.locs))] = list("RGYB")
        elif isinstance(world, FoodGridEnv):
            places, letters = states // N_FOOD_STATES, np.full((world.size, world.size), "")
        else:
            width = 10 ** max(1, round(np.log10(n_states) / 2))
            letters = np.full((-(-n_states // width), width), "")
            return cls(np.stack(np.divmod(states, width), axis=1), letters, is_spatial=False)
        return cls(np.stack(np.divmod(places, letters.shape[1]), axis=1), letters)

    @property
    def shares_cells(self) -> bool:
        return len(self.cells) > self.letters.size

    def panel_size(self, inches: float) -> tuple[float, float]:
        """The width and height of a panel that holds the board and its title."""
        rows, columns = self.letters.shape
        return inches, float(np.clip(0.8 * inches * rows / columns, 1.2, 1.5 * inches)) + 0.5

    def grid(self, values: Floats) -> Floats:
        """The mean of each cell's states, and NaN where there are none."""
        places = np.ravel_multi_index(tuple(self.cells.T), self.letters.shape)
        sums = np.bincount(places, values, self.letters.size)
        counts = np.bincount(places, minlength=self.letters.size)
        return (sums / np.where(counts, counts, np.nan)).reshape(self.letters.shape)

    def draw(self, panel: Axes, values: Floats, *, colors: str, **scale: Any) -> AxesImage:
        """`scale` takes `imshow`'s `vmin`, `vmax` or `norm`."""
        blank = f"#{bytes(drawing.WALL).hex()}" if self.is_spatial else "white"
        palette = colormaps[colors].with_extremes(bad=blank)
        image = panel.imshow(self.grid(values), cmap=palette, interpolation="nearest", **scale)
        panel.spines[:].set_visible(True)
        for axis in (panel.xaxis, panel.yaxis):
            axis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
        if not self.is_spatial:
            panel.set_xlabel(f"state = {self.letters.shape[1]} × row + column")
        if max(self.letters.shape) <= MAX_LETTERED_SIDE:
            outline = [withStroke(linewidth=2, foreground="white")]
            for row, column in np.argwhere(~np.isin(self.letters, UNMARKED)):
                letter = self.letters[row, column].replace(
                    maze_layouts.SCATTER, "\N{HEAVY ASTERISK}"
                )
                panel.text(column, row, letter, ha="center", va="center", path_effects=outline)
        return image
