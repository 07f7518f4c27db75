"""How strongly the observation k steps ago changes the present action.

At every recorded step, the observation is replaced by that of the same step of another episode.
The agent then reads the episode's real later observations, so the effect travels through its
memory alone. The effect at a lag is its peak over time steps.
"""

from dataclasses import dataclass
from itertools import islice

import numpy as np

from autonomy_gym.analysis.following import Thinning, follow, pair_by_step
from autonomy_gym.analysis.reliance.intervals import Interval, mean_estimate, within_unit
from autonomy_gym.analysis.reliance.peaks import at_peak
from autonomy_gym.reporting.answer import MOVES
from autonomy_gym.rollouts.frozen import FrozenModel
from autonomy_gym.rollouts.replay import RecordedSteps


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
        return max((k for k, effect in enumerate(self.effects) if effect > MOVES), default=0)


def lag_curve(frozen: FrozenModel, recorded: RecordedSteps, max_lag: int | None = None) -> LagCurve:
    origins, donors = pair_by_step(recorded, np.random.default_rng(frozen.seed))
    if not len(origins):
        raise ValueError("A memory horizon needs at least two episodes. Pass n_episodes=10 or so.")
    steps, steps_after = recorded.step[origins], recorded.steps_after[origins]
    n_lags = int(steps_after.max() if max_lag is None else min(max_lag, steps_after.max())) + 1
    curve, thinning = [(0.0, (0.0, 0.0))] * n_lags, Thinning(recorded)
    by_lag = follow(frozen, recorded, origins, donors, "observation", thinning)
    for lag, (followed, moves) in enumerate(islice(by_lag, n_lags)):
        if moves.any():
            effects = np.zeros(len(origins))
            effects[followed] = moves
            reached = (steps_after >= lag) & thinning.keeps(origins)
            is_peak = at_peak(effects[reached], steps[reached])
            value, interval = mean_estimate(effects[reached][is_peak])
            curve[lag] = value, within_unit(interval)
    return LagCurve(*zip(*curve, strict=True))
