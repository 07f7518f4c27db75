"""What an agent reads of a stack of frames.

Observations are handled by part here: a dict's keys, or the one key None.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from autonomy_gym._utils.types import Array

Parts = dict[Any, Array]


@dataclass(frozen=True)
class FrameStack:
    size: int
    padding: Parts | None
    """The frame that stands for the time before an episode. None repeats its first."""
    shapes: dict[Any, tuple[int, ...]]
    """Those of a frame."""
    stacked_space: spaces.Space[Any]
    """What the wrappers above read."""
    axes: dict[Any, int] | None
    """Along which `VecFrameStack` joins frames. None for Gymnasium's wrapper."""
    above: list[Any]
    """The vector wrappers between the stack and the agent, innermost first."""
    beneath: Callable[[VecEnv, Any, int], Any]
    """Undoes so many of a vector environment's outermost wrappers on what it has shown."""

    def latest_frames(self, venv: VecEnv, shown: Any) -> Any:
        """From what `venv`, which has wrappers like ours, has just shown."""
        shown = self.beneath(venv, shown, len(self.above) + (self.axes is not None))
        if self.axes is not None:
            return shown
        return from_parts(
            {
                key: rows.reshape(len(rows), self.size, *self.shapes[key])[:, -1]
                for key, rows in to_parts(shown).items()
            }
        )

    def show(self, frames: Parts) -> Any:
        """What the agent reads for frames that are indexed `[lane, place in the stack]`."""
        stacked = {}
        for key, rows in frames.items():
            if self.axes is None:
                stacked[key] = rows.reshape(len(rows), *to_parts(self.stacked_space)[key].shape)
            else:
                stacked[key] = np.concatenate(list(rows.swapaxes(0, 1)), axis=self.axes[key])
        shown = from_parts(stacked)
        for wrapper in self.above:
            is_normalizer = type(wrapper) is VecNormalize
            shown = (wrapper.normalize_obs if is_normalizer else wrapper.transpose_observations)(
                shown
            )
        return shown


def to_parts(observations: Any) -> dict[Any, Any]:
    is_keyed = isinstance(observations, dict | spaces.Dict)
    return dict(observations) if is_keyed else {None: observations}


def from_parts(parts: Parts) -> Any:
    return parts.get(None, parts)
