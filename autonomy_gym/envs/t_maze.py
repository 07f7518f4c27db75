"""A cue, a corridor and a choice: one bit that must be held for a known time."""

from typing import Any

import numpy as np

from autonomy_gym._utils.checks import check_integer
from autonomy_gym._utils.types import Array
from autonomy_gym.envs import drawing
from autonomy_gym.envs.model import TabularModel
from autonomy_gym.envs.tabular import TabularEnv

CORRIDOR, CUE_UP, CUE_DOWN, JUNCTION = range(4)
MAX_LENGTH = 100_000


class TMazeEnv(TabularEnv):
    """See a cue, be carried down a corridor, and turn the way that the cue pointed.

    Actions:
        0 up, 1 down. They count only at the junction; in the corridor every action moves on.

    Observations:
        0 corridor, 1 cue "up", 2 cue "down", 3 junction. The state is `2 * position + side`, where
        `side` is the cue (0 up, 1 down), or at position `length + 1` the arm that was taken.

    Rewards:
        At the junction, +1 for the cued arm and -1 for the other. `info["is_success"]` says which.

    Start:
        At position 0, which shows the cue. Both cues are equally likely.

    End:
        Terminated by the choice, after `length + 1` steps.

    Args:
        length: The number of steps from the cue to the junction.
        render_mode: `"ansi"`, `"rgb_array"` or None.

    Raises:
        ValueError: If `length` is not a whole number from 1 to 100,000.

    Example:
        >>> import gymnasium as gym
        >>> import autonomy_gym
        >>> env = gym.make("autonomy_gym/TMaze-v0", length=2)
        >>> cue, info = env.reset(seed=0)
        >>> [env.step(cue - 1)[1] for _ in range(3)]
        [0.0, 0.0, 1.0]
    """

    def __init__(self, length: int = 10, render_mode: str | None = None) -> None:
        self.length = length = check_integer("length", length, maximum=MAX_LENGTH)
        position, side, action = np.ogrid[: length + 2, :2, :2]
        chooses = position == length
        shown = np.full((length + 2, 2), CORRIDOR)
        shown[0], shown[length] = (CUE_UP, CUE_DOWN), JUNCTION
        model = TabularModel.from_outcomes(
            state=2 * position + side,
            action=action,
            next_state=2 * np.minimum(position + 1, length + 1) + np.where(chooses, action, side),
            reward=np.where(chooses, np.where(action == side, 1.0, -1.0), 0.0),
            terminated=position >= length,
            initial=(np.arange(shown.size) < 2) / 2,
            observations=shown.ravel(),
        )
        super().__init__(model, render_mode)

    def get_variables(self) -> dict[str, int]:
        position, cue = divmod(self.get_state(), 2)
        return {"cue": cue, "position": position}

    def _describe_step(self, state: int, reward: float, terminated: bool) -> dict[str, Any]:
        return {"is_success": reward > 0} if terminated else {}

    def _locate(self, state: int) -> tuple[tuple[int, int], int | None]:
        """The agent's row and column, and the cue for as long as the state holds it."""
        position, side = divmod(state, 2)
        return ((1, position), side) if position <= self.length else ((2 * side, self.length), None)

    def _draw_text(self, state: int) -> str:
        agent, cue = self._locate(state)
        cells = np.full((3, self.length + 1), "#")
        cells[1] = cells[:, -1] = "."
        if cue is not None:
            cells[2 * cue, -1] = "G"
        cells[agent] = "A"
        return "".join("".join(row) + "\n" for row in cells)

    def _draw_image(self, state: int) -> Array:
        agent, cue = self._locate(state)
        colors = np.full((3, self.length + 1, 3), drawing.WALL)
        colors[1] = colors[:, -1] = drawing.FLOOR
        if cue is not None:
            colors[1, 0] = colors[2 * cue, -1] = drawing.SYMBOL_COLORS[cue]
        return drawing.draw_tiles(colors, [(*agent, drawing.AGENT)])
