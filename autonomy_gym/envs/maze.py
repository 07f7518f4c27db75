"""A maze with the kinds of noise that part empowerment from causal path entropy."""

import os
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from autonomy_gym._utils.checks import check_probability
from autonomy_gym._utils.types import Array, Floats, Ints
from autonomy_gym.envs import drawing
from autonomy_gym.envs.maze_layouts import FLOOR, GOAL, SCATTER, START, WALL, read_layout
from autonomy_gym.envs.model import TabularModel
from autonomy_gym.envs.moves import MOVES, STAY
from autonomy_gym.envs.tabular import TabularEnv

GOAL_REWARD = 1.0
# Each scattering cell has an outcome for each action and each open cell.
MAX_SCATTERING_PAIRS = 2_000_000
COLORS = {WALL: drawing.WALL, GOAL: drawing.GREEN, SCATTER: drawing.PINK}


class MazeEnv(TabularEnv):
    """Walk through a maze drawn with `.` floor, `#` wall, `S` start, `G` goal and `*` scatter.

    Actions:
        0 left, 1 right, 2 up, 3 down, 4 stay. A move into a wall or over the edge stays. From a
        scattering cell, every action leads to any open cell with equal probability.

    Observations:
        The state: the number of the agent's cell among the open cells, in reading order.
        `cells[state]` is its row and column.

    Rewards:
        +1 for reaching a goal, if there is one. `info["is_success"]` then says whether it was
        reached.

    Start:
        On any `S`, or on any floor cell if the layout has none.

    End:
        Terminated at a goal. Truncated after 200 steps; `gym.make(..., max_episode_steps=n)`
        changes that.

    Args:
        layout: `"rooms"`, `"corridor"`, `"maze"` or `"open"`, a layout as text, or a file's path.
        goal: A `(row, column)` to mark as a goal.
        scatter: A list of `(row, column)` to mark as scattering cells.
        slip_prob: The probability that one of the four other actions is carried out instead.
        sensor_noise: The probability that the sensor reports the cell to the left or right, above
            or below instead. Where that is a wall, it reports the true cell.
        scatter_prob: The probability that a scattering cell scatters. Otherwise it is floor.
        render_mode: `"ansi"`, `"rgb_array"` or None.

    Raises:
        ValueError: If the layout cannot be read or has nowhere to start, a marked cell is not
            floor, or a probability is out of range.

    Example:
        >>> import gymnasium as gym
        >>> import autonomy_gym
        >>> env = gym.make("autonomy_gym/Maze-v0", layout="S.G")
        >>> observation, info = env.reset(seed=0)
        >>> [env.step(1)[1] for _ in range(2)]
        [0.0, 1.0]
    """

    def __init__(
        self,
        layout: str | os.PathLike[str] = "rooms",
        goal: Sequence[int] | None = None,
        scatter: Sequence[Sequence[int]] = (),
        slip_prob: float = 0.0,
        sensor_noise: float = 0.0,
        scatter_prob: float = 1.0,
        render_mode: str | None = None,
    ) -> None:
        self.slip_prob = check_probability("slip_prob", slip_prob)
        self.sensor_noise = check_probability("sensor_noise", sensor_noise)
        self.scatter_prob = check_probability("scatter_prob", scatter_prob)
        self.layout = read_layout(layout)
        _mark(self.layout, "goal", () if goal is None else goal, GOAL)
        _mark(self.layout, "scatter", scatter, SCATTER)
        self.cells = np.argwhere(self.layout != WALL)
        self._has_goal = GOAL in self.layout
        model = _build_model(
            _as_text(self.layout), self.slip_prob, self.sensor_noise, self.scatter_prob
        )
        super().__init__(model, render_mode)

    def to_grid(self, values: ArrayLike) -> Floats:
        """Values by state, laid out by row and column, with NaN on the walls."""
        grid = np.full(self.layout.shape, np.nan)
        grid[self.layout != WALL] = values
        return grid

    def get_variables(self) -> dict[str, int]:
        row, column = self.cells[self.get_state()]
        return {"row": int(row), "column": int(column)}

    def _describe_step(self, state: int, reward: float, terminated: bool) -> dict[str, Any]:
        return {"is_success": terminated} if self._has_goal else {}

    def _draw_text(self, state: int) -> str:
        picture = self.layout.copy()
        picture[tuple(self.cells[state])] = "A"
        return _as_text(picture)

    def _draw_image(self, state: int) -> Array:
        colors = np.full((*self.layout.shape, 3), drawing.FLOOR)
        for kind, color in COLORS.items():
            colors[self.layout == kind] = color
        row, column = self.cells[state]
        return drawing.draw_tiles(colors, [(row, column, drawing.AGENT)])


def _as_text(layout: Array) -> str:
    return "".join("".join(row) + "\n" for row in layout.tolist())


def _mark(layout: Array, name: str, cells: Any, kind: str) -> None:
    places = np.array(cells, dtype=object, ndmin=2)
    if places.size == 0:
        return
    if places.shape[1:] != (2,) or not all(isinstance(i, int | np.integer) for i in places.flat):
        raise ValueError(f"{name} takes cells as (row, column), such as (0, 3), got {cells!r}.")
    height, width = layout.shape
    for row, column in places:
        if not (0 <= row < height and 0 <= column < width):
            raise ValueError(
                f"{name} ({row}, {column}) is outside the maze. Choose a row in 0..{height - 1} "
                f"and a column in 0..{width - 1}."
            )
        if layout[row, column] not in (FLOOR, kind):
            raise ValueError(
                f"{name} ({row}, {column}) is a '{layout[row, column]}' in the layout. "
                "Choose a floor cell."
            )
        layout[row, column] = kind


@lru_cache(maxsize=4)  # Evaluation makes many copies of one environment.
def _build_model(
    text: str, slip_prob: float, sensor_noise: float, scatter_prob: float
) -> TabularModel:
    layout = np.array([list(row) for row in text.splitlines()])
    kinds = layout[layout != WALL]
    starts = kinds == (START if START in kinds else FLOOR)
    if not starts.any():
        raise ValueError("The layout has nowhere to start. Give it an 'S' or a '.'.")
    is_goal = kinds == GOAL
    neighbors = _neighbors(layout)
    state, action, next_state, probability = _outcomes(kinds, neighbors, slip_prob, scatter_prob)
    return TabularModel.from_outcomes(
        state=state,
        action=action,
        next_state=next_state,
        probability=probability,
        reward=GOAL_REWARD * (is_goal[next_state] & ~is_goal[state]),
        terminated=is_goal[next_state],
        initial=starts / starts.sum(),
        observations=_sensor(neighbors, sensor_noise),
    )


def _neighbors(layout: Array) -> Ints:
    """The state that each move leads to, as `[state, move]`."""
    is_open = np.pad(layout != WALL, 1)
    numbers = np.cumsum(is_open).reshape(is_open.shape) - 1
    row, column = np.moveaxis(np.argwhere(is_open)[:, None] + MOVES, -1, 0)
    here = numbers[is_open][:, None]
    return np.asarray(np.where(is_open[row, column], numbers[row, column], here))


def _move_odds(error_prob: float) -> Floats:
    """P(move that happens | move that is meant), with errors spread over the other moves."""
    return np.where(np.eye(len(MOVES)), 1 - error_prob, error_prob / (len(MOVES) - 1))


def _outcomes(kinds: Array, neighbors: Ints, slip_prob: float, scatter_prob: float) -> list[Array]:
    """Each outcome's state, action, next state and probability."""
    n_states = len(kinds)
    scatters = np.flatnonzero(kinds == SCATTER)
    if len(scatters) * n_states > MAX_SCATTERING_PAIRS:
        raise ValueError(
            f"A maze of {n_states:,} open cells takes at most "
            f"{MAX_SCATTERING_PAIRS // n_states:,} scattering cells, got {len(scatters):,}."
        )
    state, action, move = np.ogrid[:n_states, : len(MOVES), : len(MOVES)]
    walks = (
        state,
        action,
        np.where(kinds[state] == GOAL, state, neighbors[state, move]),
        np.where(kinds[state] == SCATTER, 1 - scatter_prob, 1.0) * _move_odds(slip_prob),
    )
    jumps = (scatters[:, None, None], action, np.arange(n_states), scatter_prob / n_states)
    return [
        np.concatenate([walk.ravel(), jump.ravel()])
        for walk, jump in zip(np.broadcast_arrays(*walks), np.broadcast_arrays(*jumps), strict=True)
    ]


def _sensor(neighbors: Ints, noise: float) -> sparse.csr_array:
    n_states = len(neighbors)
    state = np.repeat(np.arange(n_states), len(MOVES))
    odds = np.tile(_move_odds(noise)[STAY], n_states)
    return sparse.csr_array((odds, (state, neighbors.ravel())), shape=(n_states, n_states))
