"""95% intervals for the mean effect of an intervention."""

import numpy as np
from scipy.special import stdtrit

from autonomy_gym._utils.types import Floats, Ints

Interval = tuple[float, float]
Estimate = tuple[float, Interval]
# With fewer episodes than this, blocks of consecutive steps stand in for them.
MIN_EPISODES, N_BLOCKS = 10, 20


def mean_estimate(values: Floats) -> Estimate:
    """The mean of independent values, with Student's interval."""
    mean = float(values.mean())
    return mean, _around(mean, (values - mean) / len(values))


def swap_interval(effects: Floats, episodes: Ints, receivers: Ints, donors: Ints) -> Interval:
    """For effects that each depend on two steps, of which those of an episode are correlated."""
    groups = episodes
    if episodes[-1] + 1 < MIN_EPISODES:
        groups = np.arange(len(episodes)) * N_BLOCKS // len(episodes)
    residuals = (effects - effects.mean()) / len(effects)
    shares = np.bincount(groups[np.concatenate([receivers, donors])], np.tile(residuals, 2))
    return within_unit(_around(float(effects.mean()), shares.astype(float)))


def within_unit(interval: Interval) -> Interval:
    return max(interval[0], 0.0), min(interval[1], 1.0)


def _around(mean: float, error_shares: Floats) -> Interval:
    n = len(error_shares)
    if n < 2:
        return -np.inf, np.inf
    margin = float(stdtrit(n - 1, 0.975) * np.sqrt(np.sum(error_shares**2) * n / (n - 1)))
    return mean - margin, mean + margin
