"""BROJA as a careful user of cvxpy would write it: the baseline, and the oracle in checks.

It has one variable for each triple that both margins allow, sparse matrices for the margins, and
one vectorized `rel_entr`. The cells' totals are variables of their own, which keeps the cones
sparse. It shares no code with the package.
"""

import warnings

import cvxpy as cp
import numpy as np
from scipy import sparse
from scipy.special import entr


def unique_1(joint: sparse.coo_array, **settings: float) -> float:
    """The first source's unique information in bits, or NaN if Clarabel fails."""
    target, x, y = (axis.astype(np.int64) for axis in joint.coords)
    n_targets, n_x, n_y = joint.shape
    p = joint.data / joint.data.sum()
    rows, row_mass = _margin(target * n_x + x, p)
    columns, column_mass = _margin(target * n_y + y, p)

    # Each row meets each column of its target, and those columns are consecutive.
    starts = np.searchsorted(columns // n_y, np.arange(n_targets + 1))
    widths = np.diff(starts)[rows // n_x]
    row = np.repeat(np.arange(len(rows)), widths)
    column = np.arange(len(row)) - np.repeat(widths.cumsum() - widths - starts[rows // n_x], widths)
    cell = np.unique(rows[row] % n_x * n_y + columns[column] % n_y, return_inverse=True)[1]

    q, totals = cp.Variable(len(row)), cp.Variable(cell.max() + 1)
    program = cp.Problem(
        cp.Minimize(cp.sum(cp.rel_entr(q, totals[cell]))),
        [_sums(row) @ q == row_mass, _sums(column) @ q == column_mass, _sums(cell) @ q == totals],
    )
    try:
        with warnings.catch_warnings(action="ignore"):
            program.solve(cp.CLARABEL, **settings)
    except cp.SolverError:
        return np.nan
    given_2 = entr(column_mass).sum() - entr(_margin(y, p)[1]).sum()
    return float(given_2 + program.solution.opt_val) / np.log(2)


def _margin(keys: np.ndarray, p: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    distinct, index = np.unique(keys, return_inverse=True)
    return distinct, np.bincount(index, p)


def _sums(groups: np.ndarray) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(groups)), (groups, np.arange(len(groups)))))
