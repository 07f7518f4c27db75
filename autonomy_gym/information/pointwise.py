"""The pointwise information of a triple (T, S1, S2), whose mean over the triples is the usual one.

    i(t; x) = log p(t | x) − log p(t)

Here x is the event S1 = s1, the event S2 = s2, both of them, or, for SxPID's shared information
(Makkeh, Gutknecht and Wibral 2021), either of them. Each can be negative.
"""

from typing import NamedTuple, Self

import numpy as np

from autonomy_gym._utils.types import Array, Floats, Ints
from autonomy_gym.information.joint import JointTable, number_pairs


class Margins(NamedTuple):
    """For each of some triples, the mass of all that agree with it in the named variables."""

    everything: Floats | float
    t: Floats
    s1: Floats
    s2: Floats
    t_s1: Floats
    t_s2: Floats
    s1_s2: Floats
    t_s1_s2: Floats

    @classmethod
    def of(cls, table: JointTable) -> Self:
        """The probabilities for each triple of a table."""
        t, x, y, masses = table
        # A mass that underflows here would turn its term, which is 0, into NaN.
        p = np.maximum(masses / masses.sum(), np.finfo(float).smallest_subnormal)

        def like(first: Ints, second: Ints) -> Array:
            pairs = number_pairs(first, second)[0]
            return np.bincount(pairs, p)[pairs]

        return cls(1.0, like(t, t), like(x, x), like(y, y), like(t, x), like(t, y), like(x, y), p)

    def from_1(self) -> Floats:
        return self._information(self.t_s1, self.s1)

    def from_2(self) -> Floats:
        return self._information(self.t_s2, self.s2)

    def from_both(self) -> Floats:
        return self._information(self.t_s1_s2, self.s1_s2)

    def from_either(self) -> Floats:
        return self._information(
            self.t_s1 + (self.t_s2 - self.t_s1_s2), self.s1 + (self.s2 - self.s1_s2)
        )

    def _information(self, with_target: Floats, event: Floats) -> Floats:
        bits: Floats = np.log2(with_target) - np.log2(event) - np.log2(self.t / self.everything)
        return bits
