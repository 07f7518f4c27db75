"""Shannon's terms for a target T and two sources S1 and S2, in bits."""

from math import log
from typing import Any, NamedTuple

import numpy as np

from autonomy_gym._jit import inner, subroutine
from autonomy_gym._types import Floats, Ints
from autonomy_gym.information.joint import as_table, number_pairs

NATS_PER_BIT = log(2)


class ShannonTerms(NamedTuple):
    """The target's entropy, alone and given each set of sources."""

    entropy: float
    """H(T)"""
    given_1: float
    """H(T | S1), exactly 0 where T is a function of S1."""
    given_2: float
    """H(T | S2)"""
    given_both: float
    """H(T | S1, S2)"""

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
        entropy=max(_entropy(number_pairs(target, target)[0], p), 0.0),
        given_1=conditional_entropy(target, source_1, source_1, p),
        given_2=conditional_entropy(target, source_2, source_2, p),
        given_both=conditional_entropy(target, source_1, source_2, p),
    )


def conditional_entropy(target: Ints, first: Ints, second: Ints, p: Floats) -> float:
    """H(target | first, second), times the sum of `p`.

    Where the conditions determine the target, the two entropies have the same terms in the same
    order and cancel exactly.
    """
    condition = number_pairs(first, second)[0]
    return max(_entropy(number_pairs(target, condition)[0], p) - _entropy(condition, p), 0.0)


def _entropy(groups: Ints, p: Floats) -> float:
    return 0.0 - _sum_x_log_x(np.bincount(groups, p)) / NATS_PER_BIT


@subroutine
def _sum_x_log_x(masses: Floats) -> float:
    total = 0.0
    for i in range(len(masses)):
        total += x_log_x(masses[i])
    return total


@inner
def x_log_x(x: float) -> float:
    return x * log(x) if x != 0 else 0.0
