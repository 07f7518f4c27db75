"""How often `Comparison.test` errs, and what it finds: python -m scripts.checks.compare [TRIALS]

Seeds are drawn as rows of 14 numbers, as many as a comparison has by default. The peer is Welch's
test under Holm's correction. TRIALS are divided by the number of pairs, and by 5 for the power.
"""

import sys
import warnings
from collections.abc import Callable
from itertools import combinations

import numpy as np
from scipy import stats

from autonomy_gym.analysis.compare.significance import corrected_p_values

ALPHA, N_QUANTITIES = 0.05, 14
Population = Callable[[np.random.Generator, int], np.ndarray]


def normal(rng, n):
    return rng.normal(size=(n, N_QUANTITIES))


def skewed(rng, n):
    return np.exp(1.5 * normal(rng, n))


def bimodal(rng, n):
    """A seed solves the task or fails, which moves every quantity."""
    return rng.integers(2, size=(n, 1)) + 0.02 * normal(rng, n)


def tied(rng, n):
    return rng.integers(2, size=(n, N_QUANTITIES)).astype(float)


def mostly_constant(rng, n):
    return np.where(np.arange(N_QUANTITIES) < 2, skewed(rng, n).round(), 0.1)


POPULATIONS = [normal, skewed, bimodal, tied, mostly_constant]
SIZES = [(5, 5), (3, 12), (4, 6, 10), (5, 5, 5, 5, 5)]


def ours(groups):
    return np.array(list(corrected_p_values(groups).values())) <= ALPHA


def welch_holm(groups):
    pairs = combinations(groups, 2)
    p = np.array([stats.ttest_ind(*pair, equal_var=False).pvalue for pair in pairs])
    ordered = np.sort(p[~np.isnan(p)])
    passed = np.logical_and.accumulate(ordered * np.arange(len(ordered), 0, -1) <= ALPHA)
    return p <= ordered[passed].max(initial=-1)


def rates(population: Population, sizes, shifts, n_trials: int, *, of_errors: bool) -> str:
    """Of trials with any false difference, or of the true differences found."""
    rng = np.random.default_rng(0)
    shifts = np.broadcast_to(shifts, (len(sizes), N_QUANTITIES))
    is_true = np.array([first != second for first, second in combinations(shifts, 2)])
    counts, n_trials = np.zeros(2), n_trials // len(is_true)
    for _ in range(n_trials):
        groups = [population(rng, n) + shift for n, shift in zip(sizes, shifts, strict=True)]
        verdicts = (test(groups) for test in (ours, welch_holm))
        counts += [v[~is_true].any() if of_errors else v[is_true].mean() for v in verdicts]
    return "{:.1%} ({:.1%})".format(*counts / n_trials)


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def main(n_trials: int = 3_000) -> None:
    warnings.simplefilter("ignore")
    print_row("Any false difference (the peer's)", *SIZES)
    print_row(*["---"] * (len(SIZES) + 1))
    for population in POPULATIONS:
        cells = (rates(population, sizes, 0, n_trials, of_errors=True) for sizes in SIZES)
        print_row(population.__name__, *cells)

    five = SIZES[-1]
    far_apart = np.tile(10.0 * np.arange(5)[:, None], N_QUANTITIES)
    for quantity, (first, second) in enumerate(combinations(range(5), 2)):
        far_apart[second, quantity] = far_apart[first, quantity]
    for case, shifts in {
        "Five groups from three populations": 10.0 * np.array([[0], [0], [1], [1], [2]]),
        "Five groups, of which each pair agrees in another quantity": far_apart,
    }.items():
        print(f"\n{case}: {rates(normal, five, shifts, n_trials, of_errors=True)}")

    print()
    designs = [(4, 4), (5, 5), (10, 10), five]
    print_row("Found, of a shift of one group in one quantity", *designs)
    print_row(*["---"] * (len(designs) + 1))
    for size in (2, 3, 4, 6):
        cells = []
        for sizes in designs:
            shifts = np.zeros((len(sizes), N_QUANTITIES))
            shifts[0, 0] = size
            cells.append(rates(normal, sizes, shifts, n_trials // 5, of_errors=False))
        print_row(f"{size} standard deviations", *cells)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
