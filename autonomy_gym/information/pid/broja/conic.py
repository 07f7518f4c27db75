"""The fallback: the same problem as an exponential-cone program, for cvxpy and Clarabel."""

import warnings
from collections.abc import Iterator

import cvxpy as cp
import numpy as np
from scipy import sparse

from autonomy_gym._utils.types import Floats, Ints
from autonomy_gym.information.pid.broja.problem import Problem

# Clarabel's defaults stop well short of what the certificate needs.
TOLERANCES = {"tol_gap_abs": 1e-13, "tol_gap_rel": 1e-13, "tol_feas": 1e-13}
STEP_FRACTIONS = (0.99, 0.8)


def candidates(problem: Problem) -> Iterator[tuple[Floats, Floats]]:
    """Yield masses by variable and scales by line, once for each setting of Clarabel."""
    n_lines, n_cells = len(problem.mass), len(problem.fixed_mass)
    # The solver's tolerances are absolute, so it works on masses of about 1.
    unit = problem.mass.mean()
    q, fixed = cp.Variable(len(problem.row)), problem.fixed_mass / unit
    totals = cp.Variable(n_cells)
    loss = cp.sum(cp.rel_entr(q, totals[problem.cell]))
    if (has_fixed := fixed > 0).any():
        loss += cp.sum(cp.rel_entr(fixed[has_fixed], totals[has_fixed]))
    lines = _sums(problem.row, n_lines) + _sums(problem.column, n_lines)
    marginals = lines @ q == problem.mass / unit
    cells = totals == _sums(problem.cell, n_cells) @ q + fixed
    program = cp.Problem(cp.Minimize(loss), [marginals, cells])

    for fraction in STEP_FRACTIONS:
        try:
            with warnings.catch_warnings():
                # The certificate judges the accuracy.
                warnings.filterwarnings("ignore", "Solution may be inaccurate")
                with np.errstate(all="ignore"):
                    program.solve(
                        cp.CLARABEL, max_step_fraction=fraction, accept_unknown=True, **TOLERANCES
                    )
        except cp.SolverError:
            continue
        if q.value is not None:
            yield unit * q.value, _scales(problem, -marginals.dual_value)


def _sums(groups: Ints, n_groups: int) -> sparse.csr_array:
    members = np.arange(len(groups))
    return sparse.csr_array((np.ones(len(groups)), (groups, members)), (n_groups, len(groups)))


def _scales(problem: Problem, multipliers: Floats) -> Floats:
    """Exponentiate, after shifting each target's multipliers so that its anchor has 0."""
    shift = np.bincount(problem.target, multipliers * problem.is_anchor)[problem.target]
    shift[problem.column_starts[0] :] *= -1
    scales: Floats = np.exp(np.clip(multipliers - shift, -300, 300))
    return scales
