"""Permutation tests of every pair of groups on every quantity, corrected for their number.

Seeds are shuffled whole, so nothing is assumed of their distribution. A pair's t statistic on one
quantity is held against the largest over all quantities in each shuffle (Westfall and Young's
max-T). That corrects for the quantities, and charges less for those that move together.

Bonferroni's correction over the pairs would leave nothing: five seeds against five give no p below
2/252, and five groups make ten pairs. But a third group of the same population allows more
shuffles. So of k groups, a pair must pass

- alone, at the level alpha / (k // 2), and
- shuffled with each third group in turn, at alpha / (the number of pairs).

A population of two groups errs only by the first test, and a larger one only by the second. Those
levels add up to at most alpha, however the groups fall into populations. A group of one seed takes
no part.
"""

from collections.abc import Sequence
from functools import lru_cache
from itertools import combinations
from math import ceil, comb

import numpy as np
from scipy.stats import permutation_test

from autonomy_gym._utils.types import Bools, Floats

Pair = tuple[int, int]
MIN_SHUFFLES, SHUFFLES_PER_PAIR = 9_999, 200
# Shuffles at a time: more would outgrow the processor's cache.
BATCH = 500
# Statistics this close are equal but for rounding.
TIE = 1e-9


def corrected_p_values(groups: Sequence[Floats]) -> dict[Pair, Floats]:
    """For each pair of `[seed, quantity]` arrays, a p by quantity. NaN marks a missing value."""
    sizes = [len(group) for group in groups]
    pairs = list(combinations(range(len(groups)), 2))
    tests = [test for pair in pairs for test in _pools(pair, sizes)]
    found: dict[Pair, list[Floats]] = {pair: [] for pair in pairs}
    # Pools of the same sizes follow each other, and so share their shuffles.
    for pool, factor in sorted(tests, key=lambda test: [sizes[member] for member in test[0]]):
        p_values = _max_t([groups[member] for member in pool], _n_shuffles(sizes))
        found[pool[0], pool[1]].append(np.minimum(factor * p_values, 1))
    untested = [np.ones(groups[0].shape[1])]
    return {pair: np.max(p_values or untested, axis=0) for pair, p_values in found.items()}


def smallest_p(sizes: Sequence[int], pair: Pair) -> float:
    """The least corrected p that the pair can have, however far apart its groups lie."""
    first, second = (sizes[member] for member in pair)
    # Groups of one size may change places, which looks the same.
    n_as_extreme = 2 if first == second else 1
    floors = []
    for pool, factor in _pools(pair, sizes):
        n_seeds = sum(sizes[member] for member in pool)
        n_splits = comb(n_seeds, first) * comb(n_seeds - first, second)
        floors.append(factor * max(n_as_extreme / n_splits, 1 / (_n_shuffles(sizes) + 1)))
    return min(max(floors, default=1), 1)


def _pools(pair: Pair, sizes: Sequence[int]) -> list[tuple[tuple[int, ...], int]]:
    """The groups to shuffle together in each of a pair's tests, and the factor on its p."""
    tested = [group for group, size in enumerate(sizes) if size > 1]
    if not set(pair) <= set(tested):
        return []
    n_pairs, thirds = comb(len(tested), 2), [group for group in tested if group not in pair]
    return [(pair, len(tested) // 2), *(((*pair, third), n_pairs) for third in thirds)]


def _n_shuffles(sizes: Sequence[int]) -> int:
    return max(MIN_SHUFFLES, SHUFFLES_PER_PAIR * comb(len(sizes), 2))


def _max_t(pool: list[Floats], n_shuffles: int) -> Floats:
    """The p of the first two groups on each quantity, when all of `pool` are shuffled."""
    sizes = tuple(len(group) for group in pool)
    values = _filled(np.concatenate(pool))
    values = (values - values[0]).T
    splits = _splits(sizes, n_shuffles)
    observed = _separation(values, splits[..., :1])
    batches = np.array_split(splits, ceil(splits.shape[-1] / BATCH), axis=-1)
    largest = np.concatenate([_separation(values, batch).max(axis=0) for batch in batches])
    return np.asarray((largest >= observed - TIE).mean(axis=1))


def _separation(values: Floats, members: Bools) -> Floats:
    """The share of a pair's variance that lies between its groups, by quantity and split.

    It rises with Student's t, and stays finite for groups without spread.
    """
    splits = members.astype(float)
    n_first, n_second = splits[..., 0].sum(axis=1)
    n_seeds = n_first + n_second
    first, second = values @ splits
    between = (first / n_first - second / n_second) ** 2 * (n_first * n_second / n_seeds)
    # Raised a little, so that rounding cannot bring it to 0.
    squares = (1 + 1e-12) * values**2 @ splits.sum(axis=0) + np.finfo(float).tiny
    return np.asarray(between / (squares - (first + second) ** 2 / n_seeds))


def _filled(values: Floats) -> Floats:
    """A missing value counts as the pool's mean, which no shuffle changes."""
    is_known = ~np.isnan(values)
    means = np.nansum(values, axis=0) / np.maximum(is_known.sum(axis=0), 1)
    # The mean of equal numbers can differ from them by rounding.
    means = np.clip(means, np.fmin.reduce(values), np.fmax.reduce(values))
    return np.nan_to_num(np.where(is_known, values, means))


@lru_cache(maxsize=8)
def _splits(sizes: tuple[int, ...], n_shuffles: int) -> Bools:
    """Membership by `[group of the pair, seed, shuffle]`. Shuffle 0 changes nothing."""
    seeds = np.arange(sum(sizes))
    shuffled = permutation_test(
        np.split(seeds, np.cumsum(sizes)[:-1]),
        lambda *groups, axis: np.concatenate(groups, axis),
        vectorized=True,
        n_resamples=n_shuffles,
        rng=np.random.default_rng(0),
    ).null_distribution
    group_of = np.repeat(np.arange(len(sizes)), sizes)
    labels = group_of[np.argsort(shuffled, axis=1)]
    if len(labels) < n_shuffles:  # These are all the splits, the true one among them.
        labels = labels[(labels != group_of).any(axis=1)]
    labels = np.vstack([group_of, labels])
    return np.array([labels.T == 0, labels.T == 1], order="C")
