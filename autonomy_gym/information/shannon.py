"""Shannon's terms for a target T and two sources S1 and S2, in bits."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from autonomy_gym.information.joint import as_table, number_pairs, sum_by


@dataclass(frozen=True)
class ShannonTerms:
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
    t, a, b, p = as_table(joint)
    p = p / p.sum()

    def given(condition: Any) -> float:
        pairs, n_pairs = number_pairs(t, condition)
        singles, n_singles = number_pairs(condition, condition)
        logs = np.log2(sum_by(singles, n_singles, p))[singles]
        return float(p @ (logs - np.log2(sum_by(pairs, n_pairs, p))[pairs]))

    return ShannonTerms(given(0 * t), given(a), given(b), given(number_pairs(a, b)[0]))
