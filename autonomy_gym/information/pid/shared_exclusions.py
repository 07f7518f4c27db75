"""SxPID's shared information, after Makkeh, Gutknecht and Wibral (2021).

It is the mean of log p(t | S1 = s1 or S2 = s2) − log p(t) over the triples, and can be negative.
"""

import numpy as np

from autonomy_gym._utils.types import Array, Ints
from autonomy_gym.information.joint import JointTable, number_pairs


def shared_information(table: JointTable) -> float:
    target, x, y, masses = table
    # A mass that underflows here would turn its term, which is 0, into NaN.
    p = np.maximum(masses / masses.sum(), np.finfo(float).smallest_subnormal)

    def mass_like(first: Ints, second: Ints) -> Array:
        """For each triple, the mass of all that agree with it in both columns."""
        pairs = number_pairs(first, second)[0]
        return np.bincount(pairs, p)[pairs]

    either = mass_like(x, x) + (mass_like(y, y) - mass_like(x, y))
    target_and_either = mass_like(target, x) + (mass_like(target, y) - p)
    pointwise = np.log2(target_and_either) - np.log2(either) - np.log2(mass_like(target, target))
    return float((p * pointwise).sum())
