"""The variables of E, by their ranks, so that no monotone rescaling changes a result."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import ndtri

from autonomy_gym._utils.jit import kernel
from autonomy_gym._utils.types import Bools, Floats, Ints
from autonomy_gym.estimation.dependence import depends_on
from autonomy_gym.estimation.geometry import principal_axes, standardize
from autonomy_gym.estimation.labels import (
    combine,
    count,
    count_elsewhere,
    indicators,
    label_rows,
    recurring_share,
)
from autonomy_gym.estimation.samples import Samples

# Up to this many values or features are few.
FEW = 32
SAMPLES_PER_STATE = 20
# A variable is described by this many cosines of its rank, and matters at this many sigmas.
N_COSINES, SIGMAS = 4, 3.0


@dataclass(frozen=True, eq=False)
class Variables:
    """The variables of E that are not constant, with a row for each."""

    ranks: Ints
    """Each sample's place among the variable's distinct values."""
    is_nominal: Bools
    is_whole: Bools
    group: Ints

    @classmethod
    def of(cls, samples: Samples) -> Self:
        varies = np.flatnonzero(np.ptp(samples.env, axis=0))
        ranks, is_whole = (
            np.empty((len(varies), len(samples)), np.int32),
            np.empty(len(varies), bool),
        )
        for row, column in enumerate(samples.env.T[varies]):
            values, ranks[row] = np.unique(column, return_inverse=True)
            is_whole[row] = (values == values.round()).all()
        return cls(ranks, samples.env_is_nominal[varies], is_whole, samples.group)

    def select(self, kept: Bools) -> Self:
        return type(self)(self.ranks[kept], self.is_nominal[kept], self.is_whole[kept], self.group)

    @cached_property
    def labels(self) -> Ints:
        return label_rows(self.ranks.T)

    @cached_property
    def n_values(self) -> Ints:
        sizes: Ints = self.ranks.max(axis=1) + 1
        return sizes

    def recur(self) -> bool:
        """Whether the states come back often enough to be symbols, and not to name episodes."""
        returns, n_states = count_elsewhere(self.labels, self.group), count(self.labels)
        few = max(FEW, len(returns) / SAMPLES_PER_STATE)
        # An agent that is stuck visits a few states again and again, and others in each episode.
        n_changes = np.count_nonzero(np.diff(self.labels))
        is_stuck = n_states <= min(few, n_changes / 2) and returns.any()
        # A continuous state repeats too, where it comes to rest or a path is replayed.
        is_resting = len(np.unique(self.labels[returns > 0])) < n_states / 10
        is_replayed = np.mean(returns >= 4) <= 0.9
        is_continuous = (self.n_values > few) & (is_resting | (is_replayed & ~self.is_whole))
        return bool(is_stuck or (np.mean(returns > 0) > 0.5 and not is_continuous.any()))

    def hold_names(self) -> bool:
        """Whether some are names, such as hashes, which neither recur nor have neighbors."""
        many = self.ranks[self.is_whole & (self.n_values > len(self.group) / 10)]
        return any(recurring_share(ranks, self.group) <= 0.5 for ranks in many)

    def that_matter(
        self, after: Ints, before: Ints, moves: Floats, rng: np.random.Generator
    ) -> Self:
        """Those that tell about S' alone, and the discrete ones if they do together, as in XOR.

        `moves` holds the change from S to S'. Where none tells, nothing is left out.
        """
        step, moves = combine(after, before), standardize(moves[:, : FEW // 2]).T.copy()
        tells = np.array(
            [_tells(ranks, after, step, moves, self.group) for ranks in self.ranks], bool
        )
        narrow, wide = self.select(tells), self.select(tells | (self.n_values <= FEW))
        if len(wide.ranks) > len(narrow.ranks) and depends_on(
            after, wide.labels, combine(before, narrow.labels), rng
        ):
            return wide
        return narrow if tells.any() else self

    def features(self, rng: np.random.Generator) -> Floats:
        """The normal scores of the ranks, and an indicator for each common name."""
        scores = [ndtri(_places(ranks))[ranks] for ranks in self.ranks[~self.is_nominal]]
        # A variable with a few values, such as a card's suit, may be a name too.
        may_name = self.is_nominal | ((self.n_values > 2) & (self.n_values <= FEW // 4))
        names = [row for ranks in self.ranks[may_name] for row in indicators(ranks).T]
        features = standardize(np.array(scores + names).T)
        if features.shape[1] > FEW:
            return standardize(features @ principal_axes(features, FEW, 1e-3, rng))
        return features


def _places(ranks: Ints) -> Floats:
    """Of each rank, between 0 and 1."""
    places: Floats = (np.arange(count(ranks), dtype=np.float32) + 0.5) / count(ranks)
    return places


def _tells(ranks: Ints, after: Ints, step: Ints, moves: Floats, group: Ints) -> bool:
    """Whether a variable goes with S', or with the step to it, alike in different episodes."""
    frequencies = np.pi * np.arange(1, N_COSINES + 1, dtype=np.float32)
    cosines = np.cos(np.outer(frequencies, _places(ranks))).take(ranks, axis=1)
    cosines -= cosines.mean(axis=1, keepdims=True)
    return (
        _agreement(cosines, after, group) > SIGMAS
        or _agreement(cosines, step, group) > SIGMAS
        # A slow variable takes few independent values, but changes anew at each step.
        or _agreement(np.diff(cosines[0], prepend=cosines[0, 0]) * moves, 0 * step, group) > SIGMAS
    )


@kernel
def _agreement(values: Floats, context: Ints, group: Ints) -> float:
    """By how many sigmas different groups agree on the mean of centered values in each context."""
    n_groups, sizes = group.max() + 1, np.bincount(context)
    sums = np.zeros((n_groups, len(sizes), len(values)))
    for i in range(len(context)):
        for k in range(len(values)):
            sums[group[i], context[i], k] += values[k, i]
    total = squares = 0.0
    for g in range(n_groups):
        for h in range(g):
            product = 0.0
            for c in range(len(sizes)):
                for k in range(len(values)):
                    product += sums[g, c, k] * sums[h, c, k] / max(sizes[c], 1)
            total, squares = total + product, squares + product**2
    return float(total / np.sqrt(squares + 1e-12))
