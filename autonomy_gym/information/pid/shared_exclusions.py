"""SxPID's shared information, after Makkeh, Gutknecht and Wibral (2021).

It is the mean of log p(t | S1 = s1 or S2 = s2) − log p(t) over the triples, and can be negative.
"""

from autonomy_gym.information.joint import JointTable
from autonomy_gym.information.pointwise import Margins


def shared_information(table: JointTable) -> float:
    margins = Margins.of(table)
    return float((margins.t_s1_s2 * margins.from_either()).sum())
