"""How far the action moves when the memory or the observation is swapped for another step's."""

from dataclasses import dataclass
from itertools import islice
from math import ceil

import numpy as np

from autonomy_gym._utils.types import Floats, Ints
from autonomy_gym.analysis.following import Target, donors_at_any_step, follow
from autonomy_gym.analysis.reliance.horizon import peaks_by_lag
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
PEAK_SWAPS, MAX_DONORS = 500, 16
N_CANDIDATE_LAGS = 2


@dataclass(frozen=True)
class MemoryShifts:
    mean: Estimate
    peak: Estimate
    by_step: tuple[float, ...]


def memory_shifts(frozen: FrozenModel, recorded: RecordedSteps, n_swaps: int = 1) -> MemoryShifts:
    """With each step's memory swapped `n_swaps` times."""
    rng, steps = np.random.default_rng(frozen.seed), np.arange(len(recorded))
    mean, effects = _mean_shift(frozen, recorded, steps.repeat(n_swaps), "memory", rng)
    effects = effects.reshape(-1, n_swaps).mean(axis=1)
    is_peak = at_peak(effects, recorded.step)
    peak = mean if is_peak.all() else _again(frozen, recorded, steps[is_peak], "memory", 0, rng)
    by_step = np.bincount(recorded.step, effects) / np.bincount(recorded.step)
    return MemoryShifts(mean, peak, tuple(by_step.tolist()))


def observation_shift(frozen: FrozenModel, recorded: RecordedSteps) -> Estimate:
    rng = np.random.default_rng(frozen.seed)
    return _mean_shift(frozen, recorded, np.arange(len(recorded)), "observation", rng)[0]


def peak_observation_shift(
    frozen: FrozenModel, recorded: RecordedSteps, screened: RecordedSteps, max_lag: int | None
) -> Estimate:
    """The largest effect at any step and delay. It is sought in `screened`, the first episodes."""
    rng, origins = np.random.default_rng(frozen.seed), np.arange(len(screened))
    donors = donors_at_any_step(screened, origins, rng)
    peaks = list(peaks_by_lag(frozen, screened, origins, donors, max_lag))
    values, lows = np.array([(value, low) for (value, (low, _)), _ in peaks]).T
    candidates = {0, int(lows.argmax()), *np.argsort(-values)[:N_CANDIDATE_LAGS].tolist()}
    estimates = []
    for lag in sorted(candidates):
        receivers = np.flatnonzero(
            np.isin(recorded.step, peaks[lag][1]) & (recorded.steps_after >= lag)
        )
        estimates.append(_again(frozen, recorded, receivers, "observation", lag, rng))
    return max(estimates, key=lambda estimate: estimate[1][0])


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
    lag: int,
    rng: np.random.Generator,
) -> Estimate:
    """The mean effect on these steps, `lag` steps later, of swaps that were not tried before."""
    receivers = rng.permutation(receivers)[: MAX_DONORS * PEAK_SWAPS // (lag + 1) + PEAK_SWAPS]
    n_donors = min(ceil(PEAK_SWAPS / len(receivers)), MAX_DONORS)
    origins = receivers.repeat(n_donors)
    donors = donors_at_any_step(recorded, origins, rng)
    effects = np.zeros(len(origins))
    for followed, moves in islice(follow(frozen, recorded, origins, donors, target), lag, lag + 1):
        effects[followed] = moves
    value, interval = mean_estimate(effects.reshape(-1, n_donors).mean(axis=1))
    return value, within_unit(interval)
