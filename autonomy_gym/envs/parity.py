"""Running parity: the task in which memory and observation are useful only together."""

from typing import Any

import numpy as np

from autonomy_gym._utils.types import Array
from autonomy_gym.envs import drawing
from autonomy_gym.envs.model import TabularModel
from autonomy_gym.envs.tabular import TabularEnv


class ParityEnv(TabularEnv):
    """Report the parity of all the random bits seen so far, the present one included.

    Actions:
        0 even, 1 odd.

    Observations:
        The present bit, 0 or 1 with equal probability. The state is `2 * parity + bit`.

    Rewards:
        +1 for the right parity and -1 for the wrong one. `info["correct"]` says which it was.

    Start:
        With a random bit, which is also the parity.

    End:
        Truncated after 30 steps; `gym.make(..., max_episode_steps=n)` changes that.

    Args:
        render_mode: `"ansi"`, `"rgb_array"` or None.

    Raises:
        ValueError: If `render_mode` is unknown.

    Example:
        >>> import gymnasium as gym
        >>> import autonomy_gym
        >>> env = gym.make("autonomy_gym/Parity-v0")
        >>> bit, info = env.reset(seed=0)
        >>> env.step(bit)[1]
        1.0
    """

    def __init__(self, render_mode: str | None = None) -> None:
        parity, bit, action, next_bit = np.ogrid[:2, :2, :2, :2]
        model = TabularModel.from_outcomes(
            state=2 * parity + bit,
            action=action,
            next_state=2 * (parity ^ next_bit) + next_bit,
            probability=0.5,
            reward=np.where(action == parity, 1.0, -1.0),
            initial=[0.5, 0, 0, 0.5],
            observations=[0, 1, 0, 1],
        )
        super().__init__(model, render_mode)

    def get_variables(self) -> dict[str, int]:
        """`parity` is that of the bits before the present `bit`, which is what must be kept."""
        parity, bit = divmod(self.get_state(), 2)
        return {"parity": parity ^ bit, "bit": bit}

    def _describe_step(self, state: int, reward: float, terminated: bool) -> dict[str, Any]:
        return {"correct": reward > 0}

    def _draw_text(self, state: int) -> str:
        parity, bit = divmod(state, 2)
        return f"bit {bit}, parity {parity}\n"

    def _draw_image(self, state: int) -> Array:
        """The bit, and beside it the parity as a disc."""
        parity, bit = divmod(state, 2)
        palette = drawing.SYMBOL_COLORS
        return drawing.draw_tiles([[palette[bit], drawing.FLOOR]], [(0, 1, palette[parity])])
