"""The measures of the Gaussian distribution that has the covariance of (S', S, E).

Let C be the covariance of the blurred S', and C_S, C_E and C_SE what is left of it after a linear
regression on S, on E and on both. Then I(S'; S) = ½ log |C| / |C_S|, and likewise for the others.

Among Gaussian distributions, BROJA's optimum leaves the covariance of largest determinant that lies
below both C_S and C_E. In the basis that makes both diagonal, that is their elementwise minimum.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.linalg import eigvalsh, solve

from autonomy_gym._utils.checks import check_integer
from autonomy_gym._utils.threads import one_thread
from autonomy_gym._utils.types import Floats
from autonomy_gym.estimation.diagnosis import MAX_MARGIN
from autonomy_gym.estimation.discretizers import check_blur
from autonomy_gym.estimation.estimator import MAX_HISTORY, with_warning
from autonomy_gym.estimation.geometry import covariance, principal_axes, standardize
from autonomy_gym.estimation.inference import Terms, feasible, to_measures
from autonomy_gym.estimation.labels import indicators, label_rows
from autonomy_gym.estimation.samples import Samples
from autonomy_gym.estimation.terms import FIELDS_OF_TERMS, TOTAL, bias, margins
from autonomy_gym.estimation.trajectories import Trajectories
from autonomy_gym.estimation.units import as_points
from autonomy_gym.information.measures import Diagnostics, Measures

MAX_DIRECTIONS = 1024
# As shares of a variance: what is mere rounding, and what counts as left unexplained at all.
ROUNDING, DETERMINED = 1e-11, 1e-7
# A margin is wide if it exceeds this share of the total, too.
MAX_RELATIVE_MARGIN = 0.1


def estimate_gaussian(
    memory: Any, env_states: Any, blur: float = 0.1, history: int = 0
) -> Measures:
    """Estimate the measures of a noisy memory with many dimensions, from covariances alone.

    It suits stochastic latent states and neural recordings, and sees linear dependence only. A
    result with wide intervals comes with an `EstimationWarning`.

    Args:
        memory: As for `estimate`, except that integers are amounts.
        env_states: As for `estimate`. Numbers are amounts, and strings are names.
        blur: The size of the noise that the memory is seen through, as for `Clusters`. It may be 0
            if the memory has noise of its own in every direction.
        history: m in A_m: how many earlier states count as part of E, up to 100.

    Returns:
        All eight fields in bits, with 95% intervals.

    Raises:
        ValueError: If the arrays don't fit together, or the memory would read infinite.

    Example:
        >>> import numpy as np
        >>> import autonomy_gym as ag
        >>> from scipy.signal import lfilter
        >>> rng = np.random.default_rng(0)
        >>> memory = lfilter([1], [1, -0.6], rng.normal(size=(20_001, 4)), axis=0)
        >>> measures = ag.estimate_gaussian(memory, rng.normal(size=20_000), blur=0)
        >>> round(measures.a_m, 1)  # 4 units, each with -log2(1 - 0.6**2) / 2
        1.3
    """
    blur = check_blur(blur)
    history = check_integer("history", history, minimum=0, maximum=MAX_HISTORY)
    samples = Samples.of(Trajectories.from_episodes(memory, env_states), history, 0, False)
    with one_thread():
        terms, n_directions = _terms(samples, blur)
    widest = terms.margins.max()
    is_wide = bool(widest > max(MAX_MARGIN, MAX_RELATIVE_MARGIN * terms.values[TOTAL]))
    advice = (
        f"{len(samples):,} samples are too few: values are uncertain by up to {widest:.2f} bit. "
        "Record more steps, or take a larger blur."
    )
    measures = replace(
        to_measures(terms, "broja", reactive=False, with_intervals=True),
        diagnostics=Diagnostics(len(samples), undersampled=is_wide, advice=advice * is_wide),
        history=history,
        blur=blur,
        read_as=f"a Gaussian in {n_directions:,} dimensions",
    )
    return with_warning(measures)


def _terms(samples: Samples, blur: float) -> tuple[Terms, int]:
    limit = min(MAX_DIRECTIONS, len(samples) // 4)
    memory, variances = _whiten(as_points(samples.memory), limit)
    width, shares = len(variances), variances / (variances + blur**2)
    if width == 0:
        return Terms(np.zeros(4), np.zeros(len(FIELDS_OF_TERMS))), 0
    is_nominal = samples.env_is_nominal
    names = [indicators(label_rows(column)) for column in samples.env.T[is_nominal]]
    env = _whiten(standardize(np.hstack([samples.env[:, ~is_nominal], *names])), limit)[0]

    # Each direction is scaled so that its variance, with that of the blur, is 1.
    memory *= np.sqrt(shares)
    rows = np.hstack([memory[samples.after], memory[samples.before], env])
    noise = np.diag(np.concatenate([1 - shares, 1 - shares, np.zeros(env.shape[1])]))
    scatter, total = rows.T @ rows, rows.sum(axis=0)

    def without(part: Floats) -> Floats:
        n = len(rows) - len(part)
        mean = (total - part.sum(axis=0)) / n
        return _terms_of((scatter - part.T @ part) / n - np.outer(mean, mean) + noise, width, blur)

    sizes = np.bincount(samples.group)
    parts = (rows[samples.group == group] for group in range(len(sizes)))
    replicates = np.array([without(rows[:0]), *map(without, parts)])
    correction = bias(replicates, sizes)
    # The jackknife removes the bias to first order in the dimensions for each sample.
    second_order = 2 * (2 * shares.sum() + env.shape[1]) / len(rows)
    widths = margins(replicates, sizes) + second_order * np.abs(FIELDS_OF_TERMS @ correction)
    values = feasible(replicates[0] - correction, "broja")
    widths += np.abs(FIELDS_OF_TERMS @ (values - replicates[0] + correction))
    return Terms(values, widths), width


def _whiten(points: Floats, limit: int) -> tuple[Floats, Floats]:
    """The principal components that are not constant, each with a variance of 1, and their own."""
    points = points.astype(float)
    if points.shape[1] > limit:
        points = points @ principal_axes(points, limit, 0, np.random.default_rng(0))
    variances, axes = np.linalg.eigh(covariance(points))
    is_real = variances > ROUNDING * variances.sum()
    return points @ (axes[:, is_real] / np.sqrt(variances[is_real])), variances[is_real]


def _terms_of(joint: Floats, width: int, blur: float) -> Floats:
    """The four terms in bits, given the covariance of S', S and E in that order."""

    def left_by(source: slice) -> Floats:
        gram, cross = joint[source, source], joint[source, :width]
        weights = solve(gram + ROUNDING * np.eye(len(gram)), cross, assume_a="pos")
        left: Floats = joint[:width, :width] - cross.T @ weights
        return left

    sources = slice(width, 2 * width), slice(2 * width, None), slice(width, None)
    by_agent, by_env, by_both = map(left_by, sources)
    if eigvalsh(by_both)[0] < DETERMINED:
        raise ValueError(
            f"Some direction of the memory has no noise, so at blur={blur:g} it would read "
            "infinite. Pass a larger blur, such as blur=0.1."
        )
    alone, *given = (
        np.linalg.slogdet(matrix)[1]
        for matrix in (joint[:width, :width], by_agent, by_env, by_both)
    )
    unique_env = np.log(eigvalsh(by_agent, by_env).clip(min=1)).sum()
    bits: Floats = (alone - np.array([*given, given[0] - unique_env])) / np.log(4)
    return bits
