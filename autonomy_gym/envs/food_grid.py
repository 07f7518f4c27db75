"""The grid world of Ingel et al. (2022), section 3.1."""

from functools import lru_cache

import numpy as np

from autonomy_gym._utils.checks import check_choice, check_integer, check_probability
from autonomy_gym._utils.types import Array, Ints
from autonomy_gym.envs import drawing
from autonomy_gym.envs.model import TabularModel
from autonomy_gym.envs.moves import MOVES
from autonomy_gym.envs.tabular import TabularEnv

NO_FOOD, N_FOOD_STATES = 0, 5
FOOD_REWARD, MOVE_REWARD = 10.0, -1.0
MAX_SIZE = 300


class FoodGridEnv(TabularEnv):
    """Collect food that appears in the corners of a square grid and may vanish on the way.

    Actions:
        0 left, 1 right, 2 up, 3 down, 4 stay.

    Observations:
        The state, `5 * (row * size + column) + food`. `food` is 0 for none, and 1 to 4 for the
        top-left, top-right, bottom-left and bottom-right corner. From "none", each of the five is
        equally likely next.

    Rewards:
        +10 for a step that starts on the food, which then disappears, and -1 for a move. Bumping a
        wall costs nothing.

    Start:
        With `start="uniform"`, any state. With `"fixed"`, agent and food in the top-left corner.

    End:
        Truncated after 200 steps; `gym.make(..., max_episode_steps=n)` changes that.

    Args:
        size: The number of cells along a side.
        vanish_prob: The probability that the food disappears in a step.
        start: `"uniform"` or `"fixed"`.
        render_mode: `"ansi"`, `"rgb_array"` or None.

    Raises:
        ValueError: If an argument is out of range. `size` may be up to 300.

    Example:
        >>> import gymnasium as gym
        >>> import autonomy_gym
        >>> env = gym.make("autonomy_gym/FoodGrid-v0", size=3, start="fixed")
        >>> env.reset(seed=0)[0], env.step(4)[1]  # It starts on the food.
        (1, 10.0)
    """

    def __init__(
        self,
        size: int = 5,
        vanish_prob: float = 0.1,
        start: str = "uniform",
        render_mode: str | None = None,
    ) -> None:
        self.size = check_integer("size", size, maximum=MAX_SIZE)
        self.vanish_prob = check_probability("vanish_prob", vanish_prob)
        self.start = check_choice("start", start, ("fixed", "uniform"))
        super().__init__(_build_model(self.size, self.vanish_prob, self.start), render_mode)

    def get_variables(self) -> dict[str, int]:
        cell, food = divmod(self.get_state(), N_FOOD_STATES)
        return {"cell": cell, "food": food}

    def _locate(self, state: int) -> tuple[tuple[int, int], tuple[int, int] | None]:
        """The row and column of the agent, and of the food if there is any."""
        place, food = divmod(state, N_FOOD_STATES)
        food_place = int(corner_places(self.size)[food - 1])
        return divmod(place, self.size), None if food == NO_FOOD else divmod(food_place, self.size)

    def _draw_text(self, state: int) -> str:
        agent, food = self._locate(state)
        cells = np.full((self.size, self.size), ".")
        if food is not None:
            cells[food] = "F"
        cells[agent] = "@" if agent == food else "A"
        return "".join("".join(row) + "\n" for row in cells)

    def _draw_image(self, state: int) -> Array:
        agent, food = self._locate(state)
        colors = np.full((self.size, self.size, 3), drawing.FLOOR)
        if food is not None:
            colors[food] = drawing.GREEN
        return drawing.draw_tiles(colors, [(*agent, drawing.AGENT)])


def corner_places(size: int) -> Ints:
    """The places of food states 1 to 4."""
    return np.array([0, size - 1, size * (size - 1), size * size - 1])


def destination_places(size: int) -> Ints:
    """Where each action leads from each place, as `[place, action]`."""
    cells = np.stack(np.divmod(np.arange(size * size), size), axis=-1)
    moved = np.clip(cells[:, None] + MOVES, 0, size - 1)
    return np.asarray(moved[..., 0] * size + moved[..., 1])


@lru_cache(maxsize=4)  # Evaluation makes many copies of one environment.
def _build_model(size: int, vanish_prob: float, start: str) -> TabularModel:
    place, food, action, next_food = np.ogrid[
        : size**2, :N_FOOD_STATES, : len(MOVES), :N_FOOD_STATES
    ]
    next_place = destination_places(size)[place, action]
    eats = (food != NO_FOOD) & (place == corner_places(size)[food - 1])
    vanishes = np.where(eats, 1.0, vanish_prob)
    food_odds = np.select(
        [food == NO_FOOD, next_food == NO_FOOD, next_food == food],
        [1 / N_FOOD_STATES, vanishes, 1 - vanishes],
    )
    n_states = size**2 * N_FOOD_STATES
    both_top_left = np.arange(n_states) == 1
    return TabularModel.from_outcomes(
        state=place * N_FOOD_STATES + food,
        action=action,
        next_state=next_place * N_FOOD_STATES + next_food,
        probability=food_odds,
        reward=FOOD_REWARD * eats + MOVE_REWARD * (next_place != place),
        initial=both_top_left if start == "fixed" else np.full(n_states, 1 / n_states),
    )
