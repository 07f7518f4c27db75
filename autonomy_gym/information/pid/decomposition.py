"""Partial information decomposition of one target T and two sources S1 and S2.

The four atoms satisfy three identities, so a method has to supply only one number:

    shared + unique_1 = I(T; S1)    shared + unique_2 = I(T; S2)    all four = I(T; S1, S2)
"""

from collections.abc import Callable
from dataclasses import dataclass

from autonomy_gym._utils.checks import check_choice
from autonomy_gym.information.joint import JointLike, JointTable, as_table
from autonomy_gym.information.pid.broja.solver import ALLOWANCE, entropy_bounds
from autonomy_gym.information.pid.shared_exclusions import shared_information
from autonomy_gym.information.shannon import shannon_terms


@dataclass(frozen=True)
class Decomposition:
    """The four atoms of I(T; S1, S2), in bits.

    Attributes:
        shared: What either source alone tells about the target.
        unique_1: What only the first source tells.
        unique_2: What only the second source tells.
        synergy: What the sources tell only together.
        gap: A certified bound on the error of each atom. It is 0 for SxPID, which needs no solver.
    """

    shared: float
    unique_1: float
    unique_2: float
    synergy: float
    gap: float


def _broja(table: JointTable) -> Decomposition:
    """The atoms follow from h, the largest H(T | S1, S2) that keeps both margins with T."""
    entropy, given_1, given_2, given_both = shannon_terms(table)
    # At these values of h an atom is 0, so the optimum lies between them.
    no_unique, no_shared = min(given_1, given_2), given_1 + given_2 - entropy
    lowest = min(max(given_both, no_shared), no_unique)

    lower, upper = lowest, no_unique
    if upper - lower > ALLOWANCE:
        below, above = entropy_bounds(table)
        lower, upper = min(max(below, lowest), no_unique), max(min(above, no_unique), lowest)
    # Any h within the bounds is certified. Prefer one that makes an atom exactly 0.
    h = upper if upper == no_unique else lower if lower == lowest else (lower + upper) / 2
    return Decomposition(
        shared=max(h - no_shared, 0.0),
        unique_1=given_2 - h,
        unique_2=given_1 - h,
        synergy=max(h - given_both, 0.0),
        gap=upper - lower,
    )


def _sx(table: JointTable) -> Decomposition:
    terms, shared = shannon_terms(table), shared_information(table)
    unique_1, unique_2 = terms.information_1 - shared, terms.information_2 - shared
    synergy = terms.information_both - terms.information_1 - unique_2
    return Decomposition(shared, unique_1, unique_2, synergy, gap=0.0)


METHODS: dict[str, Callable[[JointTable], Decomposition]] = {"broja": _broja, "sx": _sx}


def decompose(joint: JointLike, method: str = "broja") -> Decomposition:
    """Split I(T; S1, S2) into shared, unique and synergistic information.

    Args:
        joint: Probabilities or counts, indexed `[target, source_1, source_2]`: a dense array,
            a 3-D `scipy.sparse.coo_array`, or a dict keyed by triples of any hashable labels.
        method: `"broja"`, whose atoms are never negative and are certified to 1e-8 bit, or
            `"sx"` (SxPID), a closed formula whose atoms can be negative.

    Returns:
        The four atoms in bits, and a bound on their error.

    Raises:
        ValueError: If `joint` is not such a table, has no mass or a negative or non-finite one, or
            is past BROJA's size limit, or if `method` is unknown.
        RuntimeError: If no solver can certify BROJA's optimum.

    Example:
        >>> import autonomy_gym as ag
        >>> xor = {(a ^ b, a, b): 1 for a in (0, 1) for b in (0, 1)}
        >>> round(ag.decompose(xor).synergy, 6)
        1.0
    """
    return METHODS[check_choice("method", method, METHODS)](as_table(joint))
