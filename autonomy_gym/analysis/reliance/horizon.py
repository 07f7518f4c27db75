"""How strongly the observation k steps ago changes the present action.

At every recorded step, the observation is replaced by that of the same step of another episode.
The agent then reads the episode's real later observations, so the effect travels through its
memory alone. The effect at a lag is its peak over time steps.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, repeat

import numpy as np

from autonomy_gym._utils.types import Ints
from autonomy_gym.analysis.following import follow, pair_by_step
from autonomy_gym.analysis.reliance.intervals import Estimate, Interval, mean_estimate, within_unit
from autonomy_gym.analysis.reliance.peaks import at_peak
from autonomy_gym.rollouts.frozen import FrozenModel
from autonomy_gym.rollouts.replay import RecordedSteps

THRESHOLD = 0.05


@dataclass(frozen=True)
class LagCurve:
    """Entry k is for the observation k steps ago; entry 0 is for the present one.

    Attributes:
        effects: How far the action moves when that observation is replaced, from 0 to 1.
        intervals: Their 95% intervals.
    """

    effects: tuple[float, ...]
    intervals: tuple[Interval, ...]

    @property
    def horizon(self) -> int:
        """The largest lag whose effect exceeds 0.05, or 0."""
        return max((k for k, effect in enumerate(self.effects) if effect > THRESHOLD), default=0)


def lag_curve(frozen: FrozenModel, recorded: RecordedSteps, max_lag: int | None = None) -> LagCurve:
    origins, donors = pair_by_step(recorded, np.random.default_rng(frozen.seed))
    if not len(origins):
        raise ValueError("A memory horizon needs at least two episodes. Pass n_episodes=10 or so.")
    estimates = [peak for peak, _ in peaks_by_lag(frozen, recorded, origins, donors, max_lag)]
    return LagCurve(*zip(*estimates, strict=True))


def peaks_by_lag(
    frozen: FrozenModel, recorded: RecordedSteps, origins: Ints, donors: Ints, max_lag: int | None
) -> Iterator[tuple[Estimate, Ints]]:
    """For each lag, the peak effect of the donors' observations, and the steps that make it up."""
    steps_after = recorded.steps_after[origins]
    n_lags = int(steps_after.max() if max_lag is None else min(max_lag, steps_after.max())) + 1
    forgotten = repeat((origins[:0], np.zeros(0)))
    by_lag = chain(follow(frozen, recorded, origins, donors, "observation"), forgotten)
    for lag, (followed, moves) in zip(range(n_lags), by_lag, strict=False):
        effects, reached = np.zeros(len(origins)), steps_after >= lag
        effects[followed] = moves
        effects, steps = effects[reached], recorded.step[origins[reached]]
        is_peak = at_peak(effects, steps)
        value, interval = mean_estimate(effects[is_peak])
        yield (value, within_unit(interval)), np.flatnonzero(np.bincount(steps[is_peak]))
