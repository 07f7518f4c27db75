"""How many episodes to play side by side, so that a step budget favors none by its length.

Episodes are played in waves. A wave starts only as many as are likely to end within the budget,
and plays each to its end. The sample is then the one that playing them in turn would give: whole
episodes in the order of their start, of which only the last is cut.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from autonomy_gym._utils.checks import check_integer

DEFAULT_STEPS, MAX_STEPS = 3_000, 10_000_000
# What an episode is assumed to last when nothing says otherwise.
ASSUMED_LENGTH = 1_000
# A wave is at most this many times the episodes before it, lest a few short ones mislead.
WAVE_GROWTH = 8
# Episodes that never end are followed in this many lanes.
ENDLESS_LANES = 3


@dataclass(frozen=True)
class Budget:
    """A rollout ends after `n_steps` or `n_episodes`, whichever comes first.

    Without `n_steps` it has 3,000 steps, or as many more as `n_episodes` need.
    """

    n_steps: int | None = None
    n_episodes: int | None = None
    min_lanes: int = 1
    """Start this many episodes, even if the budget must then cut them."""
    min_episodes: int = 0
    spare_steps: int = 0
    """Beyond `n_steps`, for as long as fewer than `min_episodes` have been played."""

    @classmethod
    def checked(
        cls, n_steps: int | None, n_episodes: int | None, default: Self | None = None
    ) -> Self:
        if default and n_steps is n_episodes is None:
            return default
        if n_steps is not None:
            n_steps = check_integer("n_steps", n_steps, maximum=MAX_STEPS)
        if n_episodes is not None:
            n_episodes = check_integer("n_episodes", n_episodes, maximum=MAX_STEPS)
        return cls(n_steps, n_episodes)

    def steps(self, time_limit: int | None) -> int:
        needed = (self.n_episodes or 0) * (time_limit or ASSUMED_LENGTH)
        return self.n_steps or min(MAX_STEPS, max(DEFAULT_STEPS, needed))


def wave_size(steps_left: int, lengths: list[int], expected_length: int | None) -> int:
    """How many episodes to start next, given the `lengths` of those before."""
    surely_fit = steps_left // max(expected_length or ASSUMED_LENGTH, *lengths, 1)
    if not lengths:
        # Had they all outlasted a mere guess, the budget would cut every one.
        return max(1, surely_fit if expected_length else min(surely_fit, ENDLESS_LANES))
    likely_fit = int(steps_left / (np.mean(lengths) + np.std(lengths)))
    return max(1, surely_fit, min(likely_fit, WAVE_GROWTH * len(lengths)))


def lanes_to_keep(steps_left: int, age: int, longest: int, min_lanes: int) -> int:
    """How many running episodes can go on. The others are given up, the latest first."""
    if age <= longest:
        return steps_left
    # These have outlasted all before them, so leave each the room to double its age.
    return min(steps_left, max(ENDLESS_LANES, min_lanes, steps_left // age))
