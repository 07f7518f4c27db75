"""Conditional entropy from few samples for each context, by empirical Bayes.

Take a sample whose context occurs n times, k of them with the same outcome. If p is that outcome's
true probability, then k − 1 is binomial(n − 1, p), and the entropy is the mean over samples of

    −ln p = Σ_{v<n} (1 − p)^v / v + Σ_{v≥n} (1 − p)^v / v.

The first sum has the unbiased estimate ψ(n) − ψ(k) (Zhang 2012). The second, the remainder, has
none, but contexts can inform one another: we estimate how p is distributed over all samples, and
take the remainder's posterior mean. That distribution starts as a likelihood-weighted average of
simple laws, and steps of expectation-maximization then let it take any shape. Where contexts are
well sampled the remainder vanishes, and the laws play no part.
"""

from functools import lru_cache

import numpy as np
from scipy.special import betaincinv, digamma, exp1, softmax

from autonomy_gym._utils.jit import kernel
from autonomy_gym._utils.types import Floats, Ints
from autonomy_gym.estimation.labels import combine, count

# The values that p may take.
GRID = np.concatenate(
    [
        np.geomspace(1e-6, 2e-4, 5, endpoint=False),
        np.geomspace(2e-4, 0.3, 26),
        [0.38, 0.46, 0.54, 0.62, 0.7, 0.78, 0.85, 0.9, 0.94, 0.97, 0.99, 1 - 1e-12],
    ]
)
SLIPS = (0.01, 0.02, 0.04, 0.07, 0.1, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5, 0.6, 0.75)
# A concentration at which a Dirichlet distribution is practically even.
EVEN = 300
EM_STEPS = 6
COUNT_STEP = 0.15
# The samples of one context are not independent evidence about p: they count as this many at most.
MAX_EVIDENCE = 12


def counts_without_each_group(labels: Ints, group: Ints) -> Ints:
    """How often each label occurs: in all samples (row 0), then with each group left out."""
    n_labels, n_groups = count(labels), count(group)
    by_group = np.bincount(group * n_labels + labels, minlength=n_groups * n_labels)
    counts = np.bincount(labels)
    return np.vstack([counts, counts - by_group.reshape(n_groups, n_labels)])


def conditional_entropy(
    outcome: Ints, context: Ints, group: Ints, n_draws: int = 1
) -> tuple[Floats, float]:
    """H(outcome | context) in bits, for all samples and then without each group.

    The arrays may hold `n_draws` draws of each sample, laid end to end.
    Also returns the remainder: the part of the first value that is extrapolated.
    """
    digammas = digamma(np.arange(len(outcome) + 1).clip(min=1))
    # The remainder hardly depends on the last digits of a large count, so those are rounded off.
    sizes = np.unique(np.exp(np.arange(0, np.log(len(outcome)) + COUNT_STEP, COUNT_STEP)).round())
    bins = ((sizes[1:] + sizes[:-1]) / 2).searchsorted(np.arange(len(digammas)))
    sums, table = _tally(combine(context, outcome), context, group, n_draws, digammas, bins)
    totals = table.sum(axis=(1, 2))
    unbiased = sums / totals
    if not unbiased.any() and (table[0, 1:].sum() > totals[0] / 2 or not np.ptp(outcome)):
        return unbiased, 0.0

    is_seen = table.any(axis=0)
    n, k = (sizes[index] for index in np.nonzero(is_seen))
    weights = table[:, is_seen]
    shares = weights / totals[:, None]
    log_likelihood = np.outer(k - 1, np.log(GRID)) + np.outer(n - k, np.log1p(-GRID))
    likelihood = np.exp(np.maximum(log_likelihood - log_likelihood.max(axis=1, keepdims=True), -60))
    prior = _fit_prior(likelihood, weights * np.minimum(1, MAX_EVIDENCE / n), count(outcome))
    posterior_means = (prior @ (likelihood * _remainder(n)).T) / (prior @ likelihood.T)
    remainder = (shares * posterior_means).sum(axis=1)
    return (unbiased + remainder) / np.log(2), float(remainder[0] / np.log(2))


@kernel
def _tally(
    cell: Ints, context: Ints, group: Ints, n_draws: int, digammas: Floats, bins: Ints
) -> tuple[Floats, Floats]:
    """The sum of ψ(n) − ψ(k), and the samples with each n and k: all, then without each group."""
    n_rows, n_samples = group.max() + 2, len(cell) // n_draws
    in_cell = np.zeros((cell.max() + 1, n_rows), np.int64)
    in_context = np.zeros((context.max() + 1, n_rows), np.int64)
    for i in range(len(cell)):
        for row in range(n_rows):
            in_cell[cell[i], row] += row != group[i] + 1
            in_context[context[i], row] += row != group[i] + 1

    sums, table = np.zeros(n_rows), np.zeros((n_rows, bins[-1] + 1, bins[-1] + 1))
    for i in range(len(cell)):
        # A sample's other draws are no coincidences.
        own_n = own_k = -1
        for j in range(i % n_samples, len(cell), n_samples):
            own_n, own_k = own_n + (context[j] == context[i]), own_k + (cell[j] == cell[i])
        for row in range(n_rows):
            if row != group[i] + 1:
                n, k = in_context[context[i], row] - own_n, in_cell[cell[i], row] - own_k
                sums[row] += digammas[n] - digammas[k]
                table[row, bins[n], bins[k]] += 1
    return sums, table


def _remainder(n: Floats) -> Floats:
    """Σ_{v≥n} (1 − p)^v / v for each n and p: one term, and Euler-Maclaurin for the others."""
    sizes, index = np.unique(n, return_inverse=True)
    first, rate = sizes[:, None], -np.log1p(-GRID)
    start = first + 0.5
    slope = np.exp(-rate * start) * (rate + 1 / start) / start
    tail = np.maximum(exp1(rate * start) - slope / 24, 0)
    remainder: Floats = (np.exp(-rate * first) / first + tail)[index]
    return remainder


def _fit_prior(likelihood: Floats, evidence: Floats, n_outcomes: int) -> Floats:
    """The distribution of p over `GRID`, for each row of `evidence`."""
    laws, log_weights = _simple_laws(max(n_outcomes, 2))
    # Halved, because two samples that coincide report the same coincidence twice.
    log_likelihoods = 0.5 * evidence @ np.log(likelihood @ laws.T)
    prior: Floats = softmax(log_weights + log_likelihoods, axis=1) @ laws
    for _ in range(EM_STEPS):
        prior *= (evidence / (prior @ likelihood.T)) @ likelihood
        prior /= prior.sum(axis=1, keepdims=True)
    return prior


@lru_cache(maxsize=128)
def _simple_laws(n_outcomes: int) -> tuple[Floats, Floats]:
    """Distributions of p for common kinds of transition, and the log of each one's prior weight."""
    levels = (np.arange(32) + 0.5) / 32

    def dirichlet(size: int, concentration: float) -> Floats:
        values: Floats = betaincinv(concentration + 1, (size - 1) * concentration + 1e-9, levels)
        return values

    def slipping(size: int) -> list[Floats]:
        """One usual outcome, and slips to any of `size` others."""
        rare = dirichlet(size, EVEN)
        return [(1 - s) * _on_grid(np.array([1 - s])) + s * _on_grid(s * rare) for s in SLIPS]

    few = [size for size in (1, 2, 3, 4, 6) if size < n_outcomes]
    concentrations = np.geomspace(0.1 / n_outcomes, EVEN, 30)
    kinds = [
        (0.45, [_on_grid(dirichlet(n_outcomes, c)) for c in concentrations]),
        (0.25, [_on_grid(dirichlet(size, c)) for size in few for c in (1, 3, EVEN)]),
        (0.15, slipping(n_outcomes)),
        (0.15, [law for size in few[:3] for law in slipping(size)]),
    ]
    weights = [weight / len(laws) for weight, laws in kinds for _ in laws]
    # Expectation-maximization can't revive a value of p that has no weight at all.
    floor = 1e-6 * (0.03 / n_outcomes < GRID)
    return np.vstack([laws for _, laws in kinds]) + floor, np.log(weights)


def _on_grid(values: Floats) -> Floats:
    """A histogram that shares each value between its two neighbors on the grid."""
    position = np.interp(np.log(values), np.log(GRID), np.arange(len(GRID)))
    histogram: Floats = np.maximum(1 - np.abs(position[:, None] - np.arange(len(GRID))), 0).mean(0)
    return histogram
