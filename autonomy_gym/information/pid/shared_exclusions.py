"""SxPID's shared information, after Makkeh, Gutknecht and Wibral (2021).

It is the mean of log p(t | S1 = s1 or S2 = s2) − log p(t) over the triples, and can be negative.
"""

from autonomy_gym.information.joint import JointTable
from autonomy_gym.information.pointwise import FROM_EITHER, evaluate, margins_of


def shared_information(table: JointTable) -> float:
    margins = margins_of(table)
    return float((margins[:, -1] * evaluate(FROM_EITHER, margins)).sum())
