"""Shannon's terms for a target T and two sources S1 and S2, in bits."""

from math import log
from typing import Any, NamedTuple

import numpy as np

from autonomy_gym._utils.jit import kernel, subroutine
from autonomy_gym._utils.types import Floats, Ints
from autonomy_gym.information.joint import as_table, number_pairs

NATS_PER_BIT = log(2)


class ShannonTerms(NamedTuple):
    """The target's entropy, alone and given each set of sources.

    Attributes:
        entropy: H(T).
        given_1: H(T | S1), exactly 0 where T is a function of S1.
        given_2: H(T | S2).
        given_both: H(T | S1, S2).
    """

    entropy: float
    given_1: float
    given_2: float
    given_both: float

    @property
    def information_1(self) -> float:
        """I(T; S1)"""
        return max(self.entropy - self.given_1, 0.0)

    @property
    def information_2(self) -> float:
        """I(T; S2)"""
        return max(self.entropy - self.given_2, 0.0)

    @property
    def information_both(self) -> float:
        """I(T; S1, S2)"""
        return max(self.entropy - self.given_both, 0.0)


def shannon_terms(joint: Any) -> ShannonTerms:
    """The terms of `joint[target, source_1, source_2]`, in any form that `decompose` takes."""
    target, source_1, source_2, masses = as_table(joint)
    p = masses / masses.sum()
    return ShannonTerms(
        conditional_entropy(target, np.zeros(len(p), np.int64), p),
        conditional_entropy(target, source_1, p),
        conditional_entropy(target, source_2, p),
        conditional_entropy(target, number_pairs(source_1, source_2)[0], p),
    )


@kernel
def conditional_entropy(target: Ints, condition: Ints, p: Floats) -> float:
    """H(target | condition), times the sum of `p`.

    Where the condition determines the target, the two entropies have the same terms in the same
    order and cancel exactly.
    """
    nats = 0.0
    for is_joint in range(2):
        groups, n_groups = number_pairs(target if is_joint else condition, condition)
        masses = np.zeros(n_groups, np.float64)
        for i in range(len(p)):
            masses[groups[i]] += p[i]
        negentropy = 0.0
        for group in range(n_groups):
            negentropy += x_log_x(masses[group])
        nats += -negentropy if is_joint else negentropy
    return nats / NATS_PER_BIT if nats > 0 else 0.0


@subroutine
def x_log_x(x: float) -> float:
    return x * log(x) if x != 0 else 0.0
