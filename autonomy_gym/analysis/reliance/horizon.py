"""How strongly the observation k steps ago changes the present action.

At every recorded step, the observation is replaced by that of the same step of another episode.
The agent then reads the episode's real later observations, so the effect travels through its
memory alone. The effect at a lag is the largest, over time steps, of the mean over episodes.

The largest of many noisy means is mostly noise, and would stretch the horizon. So a step counts
on its own only where its mean is significantly above that of all steps, which otherwise stands
for it. With more episodes this becomes the plain maximum.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import rel_entr, stdtrit

from autonomy_gym._utils.types import Floats, Ints
from autonomy_gym.analysis.reliance.intervals import Interval, mean_interval, within_unit
from autonomy_gym.rollouts.adapters.responses import distance
from autonomy_gym.rollouts.adapters.state_layout import stack_rows
from autonomy_gym.rollouts.frozen import FrozenModel
from autonomy_gym.rollouts.replay import RecordedSteps, advance

THRESHOLD = 0.05
FALSE_ALARM_RATE, MIN_FOR_T_TEST = 0.01, 10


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
    origins, donors = _pair_by_step(recorded, np.random.default_rng(frozen.seed))
    if not len(origins):
        raise ValueError("A memory horizon needs at least two episodes. Pass n_episodes=10 or so.")
    agent, memories = frozen.agent.for_replay(recorded.memories)
    steps_after = recorded.steps_after[origins]
    n_lags = int(steps_after.max() if max_lag is None else min(max_lag, steps_after.max())) + 1

    followed = np.arange(len(origins))
    real = altered = memories[origins]
    curve = []
    for lag in range(n_lags):
        effects = np.zeros(len(origins))
        if len(followed):
            now = origins[followed] + lag
            restarts, shown = recorded.restarts[now], now if lag else donors
            frozen.reseed(lag)
            response, real = advance(agent, real, restarts, recorded.observations, now)
            frozen.reseed(lag)
            changed, altered = advance(agent, altered, restarts, recorded.observations, shown)
            effects[followed] = distance(response, changed)
            real, altered = np.split(stack_rows([real, altered]), 2)
            # Two memories that agree to rounding have forgotten the replacement.
            rounding = 1e-6 if real.dtype.kind == "f" else 0
            differs = ~np.isclose(real, altered, rtol=rounding, atol=0).all(axis=1)
            goes_on = differs & (steps_after[followed] > lag)
            followed, real, altered = followed[goes_on], real[goes_on], altered[goes_on]
        reached = steps_after >= lag
        curve.append(_largest_over_steps(effects[reached], recorded.step[origins[reached]]))
    return LagCurve(*zip(*curve, strict=True))


def _pair_by_step(recorded: RecordedSteps, rng: np.random.Generator) -> tuple[Ints, Ints]:
    """The steps that another episode reached too, and that of one such episode for each."""
    order = np.argsort(recorded.step, kind="stable")
    steps = recorded.step[order]
    n_alike, first = np.bincount(steps)[steps], np.searchsorted(steps, steps)
    hops = 1 + (rng.random(len(order)) * (n_alike - 1)).astype(int)
    donors = order[first + (np.arange(len(order)) - first + hops) % n_alike]
    return order[n_alike > 1], donors[n_alike > 1]


def _largest_over_steps(effects: Floats, steps: Ints) -> tuple[float, Interval]:
    pooled = effects.mean()
    if pooled > 0:
        _, step_of, counts = np.unique(steps, return_inverse=True, return_counts=True)
        means = np.bincount(step_of, effects) / counts
        squares = np.bincount(step_of, (effects - means[step_of]) ** 2)
        level = FALSE_ALARM_RATE / len(counts)
        # Chernoff's bound holds for any count. Student's is sharper where the effects are smooth.
        surprise = counts * (rel_entr(means, pooled) + rel_entr(1 - means, 1 - pooled))
        freedom = np.maximum(counts - 1, 1)
        margins = stdtrit(freedom, 1 - level) * np.sqrt(squares / freedom / counts)
        stands_out = (means > pooled) & (
            (surprise > -np.log(level)) | ((counts >= MIN_FOR_T_TEST) & (means - margins > pooled))
        )
        if stands_out.any():
            effects = effects[step_of == np.argmax(means * stands_out)]
    return float(effects.mean()), within_unit(mean_interval(effects))
