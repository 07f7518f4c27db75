"""How far the action moves when the memory or the observation is swapped for another step's."""

from dataclasses import dataclass
from itertools import islice

import numpy as np

from autonomy_gym._utils.types import Floats, Ints
from autonomy_gym.analysis.following import (
    Target,
    Thinning,
    donors_at_any_step,
    follow,
    pair_by_step,
)
from autonomy_gym.analysis.reliance.intervals import (
    Estimate,
    mean_estimate,
    swap_interval,
    within_unit,
)
from autonomy_gym.analysis.reliance.peaks import at_peak
from autonomy_gym.rollouts.frozen import FrozenModel
from autonomy_gym.rollouts.replay import RecordedSteps

# A peak is measured again on about this many new swaps, so that luck in finding it doesn't count.
PEAK_SWAPS, MAX_DONORS = 1_000, 16


@dataclass(frozen=True)
class MemoryShifts:
    mean: Estimate
    peak: Estimate
    by_step: tuple[float, ...]
    largest: float
    """Of any single swap."""


def memory_shifts(frozen: FrozenModel, recorded: RecordedSteps, n_swaps: int = 1) -> MemoryShifts:
    """With each step's memory swapped `n_swaps` times."""
    rng, steps = np.random.default_rng(frozen.seed), np.arange(len(recorded))
    mean, effects = _mean_shift(frozen, recorded, steps.repeat(n_swaps), "memory", rng)
    largest, effects = float(effects.max()), effects.reshape(-1, n_swaps).mean(axis=1)
    # Where lengths differ, a decision may come at a fixed time before the end.
    is_peak = at_peak(effects, recorded.step, recorded.steps_after)
    peak = mean if is_peak.all() else _again(frozen, recorded, steps[is_peak], "memory", 0, rng)
    by_step = np.bincount(recorded.step, effects) / np.bincount(recorded.step)
    return MemoryShifts(mean, peak, tuple(by_step.tolist()), largest)


def same_step_shift(frozen: FrozenModel, recorded: RecordedSteps) -> float:
    """The peak shift if each memory comes from the same step of another episode. A clock has 0."""
    receivers, donors = pair_by_step(recorded, np.random.default_rng(frozen.seed))
    _, effects = next(follow(frozen, recorded, receivers, donors, "memory"))
    clocks = recorded.step[receivers], recorded.steps_after[receivers]
    return float(effects[at_peak(effects, *clocks)].mean())


def observation_shift(frozen: FrozenModel, recorded: RecordedSteps) -> Estimate:
    rng = np.random.default_rng(frozen.seed)
    return _mean_shift(frozen, recorded, np.arange(len(recorded)), "observation", rng)[0]


def peak_observation_shift(
    frozen: FrozenModel, recorded: RecordedSteps, screened: RecordedSteps, max_lag: int | None
) -> Estimate:
    """Of each swap's largest effect at any delay. It is sought in the `screened` episodes."""
    rng, origins = np.random.default_rng(frozen.seed), np.arange(len(screened))
    effects = _largest_effects(frozen, screened, origins, "observation", max_lag, rng)
    steps = screened.step[at_peak(effects, screened.step)]
    receivers = np.flatnonzero(np.isin(recorded.step, steps))
    return _again(frozen, recorded, receivers, "observation", max_lag, rng)


def _mean_shift(
    frozen: FrozenModel,
    recorded: RecordedSteps,
    receivers: Ints,
    target: Target,
    rng: np.random.Generator,
) -> tuple[Estimate, Floats]:
    donors = donors_at_any_step(recorded, receivers, rng)
    _, effects = next(follow(frozen, recorded, receivers, donors, target))
    interval = swap_interval(effects, recorded.episode, receivers, donors)
    return (float(effects.mean()), interval), effects


def _again(
    frozen: FrozenModel,
    recorded: RecordedSteps,
    receivers: Ints,
    target: Target,
    max_lag: int | None,
    rng: np.random.Generator,
) -> Estimate:
    """The mean effect on these steps of swaps that were not tried before."""
    receivers = rng.permutation(receivers)[:PEAK_SWAPS]
    n_donors = min(PEAK_SWAPS // len(receivers), MAX_DONORS)
    effects = _largest_effects(frozen, recorded, receivers.repeat(n_donors), target, max_lag, rng)
    value, interval = mean_estimate(effects.reshape(-1, n_donors).mean(axis=1))
    return value, within_unit(interval)


def _largest_effects(
    frozen: FrozenModel,
    recorded: RecordedSteps,
    origins: Ints,
    target: Target,
    max_lag: int | None,
    rng: np.random.Generator,
) -> Floats:
    donors, effects = donors_at_any_step(recorded, origins, rng), np.zeros(len(origins))
    by_lag = follow(frozen, recorded, origins, donors, target, Thinning(recorded))
    for followed, moves in islice(by_lag, None if max_lag is None else max_lag + 1):
        effects[followed] = np.maximum(effects[followed], moves)
    return effects
