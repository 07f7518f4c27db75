"""Check BROJA on random and degenerate tables: python -m scripts.checks.solver [N_TABLES]

An answer is *uncertified* if `decompose` raises or reports a gap above 1e-8 bit. It is *wrong* if
an atom is negative, an identity fails, it changes by more than the gaps when the table is relabeled
and its sources are swapped, or it differs from an independent cvxpy model by more than that model's
accuracy. The exit status is 1 if any answer is either.
"""

import sys
from collections import Counter
from itertools import product
from unittest import mock

import numpy as np
from scipy import sparse
from scipy.special import entr

import autonomy_gym as ag
from autonomy_gym.information.pid.broja import conic
from scripts.checks.cvxpy_peer import unique_1
from scripts.checks.tables import FAMILIES, random_table

MAX_GAP, ROUNDING, ORACLE_ACCURACY = 1e-8, 1e-12, 1e-6
TIGHT = {"tol_gap_abs": 1e-11, "tol_gap_rel": 1e-11, "tol_feas": 1e-11}
# Clarabel stalls on some degenerate tables, and smaller steps often get it through.
ORACLE_SETTINGS = (TIGHT, TIGHT | {"max_step_fraction": 0.8}, {}, {"max_step_fraction": 0.5})
OUTCOMES = ("tables", "used the fallback", "uncertified", "wrong", "oracle failed")


def information(p: np.ndarray, *dropped: int) -> float:
    """I(T; the sources that are not dropped)."""
    p = p.sum(axis=dropped, keepdims=True) / p.sum()
    return (entr(p.sum(axis=(1, 2))).sum() + entr(p.sum(axis=0)).sum() - entr(p).sum()) / np.log(2)


def judge(table: np.ndarray, rng: np.random.Generator) -> str | None:
    """The outcome that describes what went amiss, if anything did."""
    shuffled = table[np.ix_(*map(rng.permutation, table.shape))].transpose(0, 2, 1)
    try:
        atoms, mirrored = ag.decompose(table), ag.decompose(shuffled)
    except RuntimeError:
        return "uncertified"
    if not (0 <= atoms.gap <= MAX_GAP and 0 <= mirrored.gap <= MAX_GAP):
        return "uncertified"

    values = atoms.shared, atoms.unique_1, atoms.unique_2, atoms.synergy
    errors = (
        atoms.shared + atoms.unique_1 - information(table, 2),
        atoms.shared + atoms.unique_2 - information(table, 1),
        sum(values) - information(table),
    )
    is_symmetric = abs(atoms.unique_1 - mirrored.unique_2) <= atoms.gap + mirrored.gap + ROUNDING
    if not (min(values) >= 0 and np.abs(errors).max() <= ROUNDING and is_symmetric):
        return "wrong"

    outcome = "oracle failed"
    # Clarabel can put mass where the margins allow next to none, and then errs by 5e-6 bit. Leaving
    # such triples out stops that, and moves the true value by less than 1e-9 bit.
    trimmed = table * (table > 1e-15 * table.sum())
    for joint, settings in product((table, trimmed), ORACLE_SETTINGS):
        difference = abs(unique_1(sparse.coo_array(joint), **settings) - atoms.unique_1)
        if difference <= ORACLE_ACCURACY:
            return None
        if np.isfinite(difference):
            outcome = "wrong"
    return outcome


def check_family(family: str, n_tables: int) -> Counter[str]:
    counts, rng = Counter(tables=n_tables), np.random.default_rng(0)
    for seed in range(n_tables):
        table = random_table(family, seed, max_symbols=14 if seed % 25 == 24 else 7)
        with mock.patch.object(conic, "candidates", wraps=conic.candidates) as fallback:
            outcome = judge(table, rng)
        counts["used the fallback"] += fallback.called
        if outcome:
            counts[outcome] += 1
            print(f"{family}, seed {seed}: {outcome}", file=sys.stderr)
    return counts


def main() -> None:
    n_tables = int(sys.argv[1]) if len(sys.argv) > 1 else 10_000
    print(f"| Family | {' | '.join(OUTCOMES)} |\n|---|{'--:|' * len(OUTCOMES)}")
    total = Counter()
    for family in FAMILIES:
        counts = check_family(family, -(-n_tables // len(FAMILIES)))
        total += counts
        print(f"| {family} | {' | '.join(str(counts[name]) for name in OUTCOMES)} |", flush=True)
    print(f"| all | {' | '.join(str(total[name]) for name in OUTCOMES)} |")
    sys.exit(bool(total["uncertified"] or total["wrong"]))


if __name__ == "__main__":
    main()
