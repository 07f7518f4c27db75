"""Partial information decomposition of one target and two sources."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from autonomy_gym._checks import check_choice
from autonomy_gym.information.joint import JointTable, as_table, number_pairs, sum_by
from autonomy_gym.information.shannon import shannon_terms


@dataclass(frozen=True)
class Decomposition:
    """The four atoms of I(T; S1, S2) in bits. Each is within `gap` of its true value."""

    shared: float
    unique_1: float
    unique_2: float
    synergy: float
    gap: float


def _broja(table: JointTable) -> Decomposition:
    import cvxpy as cp
    from scipy import sparse

    terms = shannon_terms(table)
    t, a, b, p = table
    p = p / p.sum()
    t = number_pairs(t, t)[0]
    sides = []
    for s in (a, b):
        k, n = number_pairs(t, s)
        first = np.unique(k, return_index=True)[1]
        sides.append(
            (sparse.csr_array((np.ones(n), (np.arange(n), t[first]))), s[first], sum_by(k, n, p))
        )
    i, j = (x.astype(np.int64) for x in (sides[0][0] @ sides[1][0].T).tocoo().coords)
    cell = number_pairs(sides[0][1][i], sides[1][1][j])[0]
    rows, columns, cells = (
        sparse.csr_array((np.ones(len(k)), (k, np.arange(len(k))))) for k in (i, j, cell)
    )
    q = cp.Variable(len(i))
    problem = cp.Problem(
        cp.Minimize(cp.sum(cp.rel_entr(q, (cells @ q)[cell]))),
        [rows @ q == sides[0][2], columns @ q == sides[1][2]],
    )
    h = -float(problem.solve(solver="CLARABEL")) / float(np.log(2))
    h = min(max(h, terms.given_both), terms.given_1, terms.given_2)
    shared = max(terms.entropy - terms.given_1 - terms.given_2 + h, 0.0)
    synergy = max(h - terms.given_both, 0.0)
    return Decomposition(shared, terms.given_2 - h, terms.given_1 - h, synergy, 1e-6)


def _sx(table: JointTable) -> Decomposition:
    terms = shannon_terms(table)
    t, a, b, p = table
    p = p / p.sum()

    def mass(x: Any, y: Any) -> Any:
        k, n = number_pairs(x, y)
        return sum_by(k, n, p)[k]

    either = mass(a, a) + mass(b, b) - mass(a, b)
    shared = float(p @ np.log2((mass(t, a) + mass(t, b) - p) / either / mass(t, t)))
    u1, u2 = terms.information_1 - shared, terms.information_2 - shared
    return Decomposition(shared, u1, u2, terms.information_both - shared - u1 - u2, 0.0)


METHODS = {"broja": _broja, "sx": _sx}


def decompose(joint: Any, method: str = "broja") -> Decomposition:
    """Split I(T; S1, S2) into shared, unique and synergistic information."""
    return METHODS[check_choice("method", method, METHODS)](as_table(joint))
