"""The pointwise information of a triple (T, S1, S2), whose mean over the triples is the usual one.

    i(t; x) = log p(t, x) − log p(x) − log p(t)

Here x is the event S1 = s1, the event S2 = s2, both of them, or, for SxPID's shared information
(Makkeh, Gutknecht and Wibral 2021), either of them. Each can be negative.

A formula is a weight for the logarithm of each event's mass, so formulas can be added up.
"""

import numpy as np

from autonomy_gym._utils.types import Floats
from autonomy_gym.information.joint import JointTable, number_pairs

# A triple's margin is the mass of all triples that agree with it in these places.
MARGINS = ((), (0,), (1,), (2,), (0, 1), (0, 2), (1, 2), (0, 1, 2))

_ALL, _T, _S1, _S2, _T_S1, _T_S2, _BOTH, _T_BOTH, _EITHER, _T_EITHER = np.eye(len(MARGINS) + 2)
_EVENTS_OF_MARGINS = np.vstack(
    [np.eye(len(MARGINS), len(MARGINS) + 2), _S1 + _S2 - _BOTH, _T_S1 + _T_S2 - _T_BOTH]
)[:, : len(MARGINS)]

FROM_1 = _T_S1 - _S1 - _T + _ALL
FROM_2 = _T_S2 - _S2 - _T + _ALL
FROM_BOTH = _T_BOTH - _BOTH - _T + _ALL
FROM_EITHER = _T_EITHER - _EITHER - _T + _ALL


def evaluate(formula: Floats, margins: Floats) -> Floats:
    """The bits of each triple, from `margins[triple, margin]`."""
    bits: Floats = np.log2(margins.dot(_EVENTS_OF_MARGINS.T)).dot(formula)
    return bits


def margins_of(table: JointTable) -> Floats:
    """The probability of each margin of each triple."""
    # A mass that underflows here would turn its term, which is 0, into NaN.
    p = np.maximum(table.masses / table.masses.sum(), np.finfo(float).smallest_subnormal)
    columns, margins = table[:3], np.ones((len(MARGINS), len(p)))
    for row, places in enumerate(MARGINS[1:-1], 1):
        pairs = number_pairs(columns[places[0]], columns[places[-1]])[0]
        margins[row] = np.bincount(pairs, p)[pairs]
    margins[-1] = p
    return margins.T
