"""The corrected p-values, against SciPy's own test, counting, and their promised error rate."""

from itertools import combinations

import numpy as np
import pytest
from scipy import stats

from autonomy_gym.analysis.compare.significance import corrected_p_values, smallest_p
from scripts.checks import compare as check


@pytest.mark.parametrize("sizes", [(5, 5), (3, 7)])
def test_one_quantity_of_two_groups_is_the_plain_permutation_test(sizes):
    rng = np.random.default_rng(0)
    first, second = rng.normal(1, size=sizes[0]), rng.exponential(size=sizes[1])
    plain = stats.permutation_test(
        (first, second),
        lambda *groups, axis: np.abs(stats.ttest_ind(*groups, axis=axis).statistic),
        alternative="greater",
    )
    found = corrected_p_values([first[:, None], second[:, None]])
    assert found[0, 1] == pytest.approx([plain.pvalue])


@pytest.mark.parametrize("population", check.POPULATIONS)
@pytest.mark.parametrize("sizes", [(5, 5), (3, 6)])
def test_at_most_one_split_in_twenty_is_called_different(population, sizes):
    """Seeds of one population fall into every split alike, so this is the exact error rate."""
    seeds = population(np.random.default_rng(1), sum(sizes))
    calls = [
        check.ours([seeds[list(first)], np.delete(seeds, first, axis=0)]).any()
        for first in combinations(range(len(seeds)), sizes[0])
    ]
    assert np.mean(calls) <= 0.05
    if population in (check.normal, check.skewed):
        assert np.mean(calls) > 0.04


@pytest.mark.parametrize("shifts", [(0, 0, 0, 0), (0, 0, 9, 9), (0, 0, 0, 9)])
def test_groups_of_one_population_are_not_told_apart_beside_others(shifts):
    rng = np.random.default_rng(0)
    is_true = np.array([first != second for first, second in combinations(shifts, 2)])
    n_trials, n_errors = 100, 0
    for _ in range(n_trials):
        calls = check.ours([rng.normal(shift, size=(5, 2)) for shift in shifts])
        n_errors += calls[~is_true].any()
        assert calls[is_true].all()
    assert n_errors <= stats.binom.ppf(0.95, n_trials, 0.05)


def test_five_groups_of_five_show_who_solves_the_task():
    """Holm's correction of 140 permutation tests could give no p below 1."""
    rng = np.random.default_rng(0)
    groups = [check.normal(rng, 5) for _ in range(5)]
    for group, n_solved in zip(groups, (5, 5, 4, 0, 0), strict=True):
        group[:, :2] = (np.arange(5) < n_solved)[:, None]
    found = {pair: np.flatnonzero(p <= 0.05) for pair, p in corrected_p_values(groups).items()}
    assert {pair: list(columns) for pair, columns in found.items() if len(columns)} == {
        (solved, failed): [0, 1] for solved in (0, 1) for failed in (3, 4)
    }


@pytest.mark.parametrize("sizes", [(3, 3), (4, 4), (2, 5), (1, 4), (2, 2, 2), (4, 4, 1), (5,) * 5])
def test_the_smallest_p_is_that_of_groups_far_apart(sizes):
    rng = np.random.default_rng(0)
    others = [rng.normal(size=(n, 1)) for n in sizes[2:]]
    groups = [np.full((sizes[0], 1), -0.1), np.full((sizes[1], 1), 0.1), *others]
    assert corrected_p_values(groups)[0, 1] == pytest.approx([smallest_p(sizes, (0, 1))])


def test_units_constants_and_missing_values_change_nothing_else():
    rng = np.random.default_rng(0)
    groups = [rng.normal(shift, size=(n, 1)) for shift, n in ((0, 4), (3, 6), (0, 5))]
    plain = corrected_p_values(groups)
    padded = [
        np.hstack([group * 1e-9, group + 1e6, np.full((len(group), 2), (0.1, np.nan))])
        for group in groups
    ]
    padded[0][0, 2] = np.nan
    for pair, p_values in corrected_p_values(padded).items():
        assert p_values == pytest.approx([*plain[pair], *plain[pair], 1, 1])
