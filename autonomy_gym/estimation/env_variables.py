"""The variables of E: which of them matter, whether their values recur, and their ranks."""

import numpy as np
from scipy.special import ndtri

from autonomy_gym._utils.jit import kernel
from autonomy_gym._utils.types import Bools, Floats, Ints
from autonomy_gym.estimation.geometry import principal_axes, standardize
from autonomy_gym.estimation.labels import combine, count, count_elsewhere, indicators, label_rows

# Up to this many distinct values are few.
FEW = 32
# A column is described by this many cosines of its ranks, and matters at this many sigmas.
N_COSINES, SIGMAS = 4, 3.0


def recurs(env: Floats, labels: Ints, group: Ints) -> bool:
    """Whether most states come back in other episodes. One that doesn't names its episode."""
    returns = count_elsewhere(labels, group)
    if np.mean(returns > 0) <= 0.5:
        return False
    # A continuous state repeats too, where it comes to rest or a path is replayed.
    is_resting = len(np.unique(labels[returns > 0])) < count(labels) / 10
    is_replayed = np.mean(returns >= 4) <= 0.9
    return not any(
        (is_resting or (is_replayed and (column % 1).any()))
        and len(np.unique(column)) > max(FEW, len(env) / 20)
        for column in env.T
    )


def ranks(column: Floats) -> Floats:
    """Each value's place among the distinct values, between 0 and 1."""
    values, index = np.unique(column, return_inverse=True)
    places: Floats = ((index + 0.5) / len(values)).astype(np.float32)
    return places


def telling_columns(env: Floats, after: Ints, before: Ints, moves: Floats, group: Ints) -> Bools:
    """The columns that go with S', or with the step from S to S', alike in different episodes."""
    step, moves = combine(after, before), standardize(moves[:, :16]).T.copy()
    frequencies = np.pi * np.arange(1, N_COSINES + 1, dtype=np.float32)
    is_telling = np.zeros(env.shape[1], dtype=bool)
    for j in np.flatnonzero(np.ptp(env, axis=0) > 0):
        cosines = np.cos(np.outer(frequencies, ranks(env[:, j])))
        cosines -= cosines.mean(axis=1, keepdims=True)
        # A slow column takes few independent values, but changes anew at each step.
        changes = np.diff(cosines[:1], prepend=cosines[:1, :1])
        tests = (cosines, after), (cosines, step), (changes * moves, 0 * step)
        is_telling[j] = any(_agreement(*test, group) > SIGMAS for test in tests)
    return is_telling


@kernel
def _agreement(values: Floats, context: Ints, group: Ints) -> float:
    """By how many sigmas different groups agree on the mean of centered values in each context."""
    n_groups, width = group.max() + 1, len(values)
    sums, sizes = np.zeros((context.max() + 1, n_groups, width)), np.bincount(context)
    for i in range(len(context)):
        for k in range(width):
            sums[context[i], group[i], k] += values[k, i]
    total = squares = 0.0
    for g in range(n_groups):
        for h in range(g):
            product = 0.0
            for c in range(len(sums)):
                for k in range(width):
                    product += sums[c, g, k] * sums[c, h, k] / max(sizes[c], 1)
            total, squares = total + product, squares + product**2
    return float(total / np.sqrt(squares + 1e-12))


def as_features(env: Floats, is_nominal: Bools, rng: np.random.Generator) -> Floats:
    """The normal scores of ranks, which no monotone rescaling changes, and indicators of names."""
    scores = [ndtri(ranks(column))[:, None].astype(np.float32) for column in env.T[~is_nominal]]
    names = [indicators(label_rows(column)) for column in env.T[is_nominal]]
    features = standardize(np.hstack([*scores, *names]))
    if features.shape[1] > FEW:
        return standardize(features @ principal_axes(features, FEW, 1e-3, rng))
    return features
