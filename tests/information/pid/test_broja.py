"""The certificate, the fallback, the layouts of the Newton system and the limits."""

import numpy as np
import pytest
from scipy import sparse

import autonomy_gym as ag
from autonomy_gym.information.joint import JointTable
from autonomy_gym.information.pid.broja import by_cells, certificate, conic, interior_point, solver
from autonomy_gym.information.pid.broja.problem import margin, merge_alike
from scripts.benchmarks.harness import peak_bytes
from scripts.checks.cvxpy_peer import unique_1
from scripts.checks.tables import FAMILIES, band, dense, noisy, random_table

TIGHT = {"tol_gap_abs": 1e-10, "tol_gap_rel": 1e-10, "tol_feas": 1e-10}


def nothing(*_):
    return iter(())


@pytest.fixture
def no_fallback(monkeypatch):
    monkeypatch.setattr(conic, "candidates", nothing)


@pytest.fixture
def last_certified(monkeypatch):
    """The arguments of the latest call of the certificate."""
    latest, bounds = [], certificate.bounds

    def spy(*arguments):
        latest[:] = arguments
        return bounds(*arguments)

    monkeypatch.setattr(certificate, "bounds", spy)
    return latest


@pytest.mark.parametrize("has_fixed_target", [False, True])
def test_no_candidate_makes_the_bounds_cross(last_certified, has_fixed_target):
    table = dense(np.random.default_rng(0), (4, 4, 5))
    if has_fixed_target:
        table[0, 1:] = 0
    ag.decompose(table)
    problem, masses, scale = last_certified
    assert problem.fixed_mass.any() == has_fixed_target
    best_lower, best_upper = certificate.bounds(problem, masses, scale)
    rng = np.random.default_rng(0)
    for size in np.logspace(-9, 1, 200):
        # Heavier masses and larger scales would improve on the optimum if they went unrepaired.
        bent = (a * (1 + size * rng.normal(0.5, 1, len(a))) for a in (masses, scale))
        lower, upper = certificate.bounds(problem, next(bent), np.abs(next(bent)))
        assert lower <= best_upper + 1e-13
        assert upper >= best_lower - 1e-13
    assert upper - lower > 1e-3

    for junk in (np.nan, np.inf, 0.0):
        lower, upper = certificate.bounds(problem, masses + junk, scale * junk)
        assert lower <= best_upper
        assert upper == np.inf


@pytest.mark.parametrize("family", FAMILIES)
def test_the_fast_solver_needs_no_fallback(no_fallback, family):
    assert max(ag.decompose(random_table(family, seed, 12)).gap for seed in range(40)) <= 1e-8


def test_masses_of_all_sizes_do_not_slow_the_solver(no_fallback, monkeypatch):
    monkeypatch.setattr(interior_point, "MAX_STEPS", 25)
    rng = np.random.default_rng(0)
    for _ in range(10):
        assert ag.decompose(FAMILIES["masses down to 1e-300"](rng, (24, 24, 24))).gap <= 1e-8


def test_free_targets_may_weigh_less_than_the_gap(no_fallback):
    assert ag.decompose(random_table("masses down to 1e-300", 21, 18)).gap <= 1e-8


@pytest.mark.parametrize("family", FAMILIES)
def test_the_fallback_alone_certifies_the_same_answer(monkeypatch, family):
    tables = [random_table(family, seed) for seed in range(3)]
    fast = [ag.decompose(table) for table in tables]
    monkeypatch.setattr(interior_point, "candidates", nothing)
    for table, expected in zip(tables, fast, strict=True):
        result = ag.decompose(table)
        assert result.gap <= 1e-8
        assert abs(result.synergy - expected.synergy) <= result.gap + expected.gap + 1e-14


def test_an_uncertified_answer_is_never_returned(monkeypatch):
    monkeypatch.setattr(interior_point, "MAX_STEPS", 1)
    monkeypatch.setattr(conic, "TOLERANCES", {"max_iter": 3})
    with pytest.raises(RuntimeError, match="No solver could certify"):
        ag.decompose(random_table("dense", 0))


@pytest.mark.parametrize(
    "table",
    [
        band(np.random.default_rng(0), 300),
        noisy(np.random.default_rng(0), (9, 9, 12), 400, noise=0.1),
        noisy(np.random.default_rng(0), (4, 150, 4), 500, noise=0.1),
    ],
    ids=["reordered envelope", "LAPACK", "many symbols"],
)
def test_larger_tables_agree_with_cvxpy(no_fallback, table):
    joint = sparse.coo_array((table.masses, table[:3]))
    expected = unique_1(joint, **TIGHT)
    assert ag.decompose(joint).unique_1 == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("shape", "n_samples"),
    [((300, 2, 2), 20_000), ((150, 3, 3), 20_000), ((100, 6, 2), 20_000), ((300, 10, 9), 1000)],
)
def test_many_targets_are_solved_on_the_cells(no_fallback, monkeypatch, shape, n_samples):
    table = noisy(np.random.default_rng(0), shape, n_samples, noise=0.9)
    joint = sparse.coo_array((table.masses, table[:3]))
    monkeypatch.setattr(solver, "MAX_ENTRIES", 20_000)  # Too few to solve on the rows.
    expected = unique_1(joint, **TIGHT)
    assert ag.decompose(joint).unique_1 == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("family", FAMILIES)
def test_solving_on_the_cells_gives_the_same_answer(no_fallback, monkeypatch, family):
    tables = [random_table(family, seed) for seed in range(20)]
    on_rows = [ag.decompose(table) for table in tables]
    monkeypatch.setattr(solver, "find_envelope", by_cells.find_envelope)
    for table, expected in zip(tables, on_rows, strict=True):
        result = ag.decompose(table)
        assert abs(result.synergy - expected.synergy) <= result.gap + expected.gap + 1e-14


def test_memory_grows_in_proportion_to_the_targets(no_fallback):
    table = dense(np.random.default_rng(0), (20_000, 2, 2))
    ag.decompose(table[:500])
    assert peak_bytes(lambda: ag.decompose(table)) < 1000 * table.size


def test_symbols_with_equal_posteriors_do_not_count_toward_the_limit():
    rng = np.random.default_rng(0)
    small, n = dense(rng, (2, 3, 4)), 2000
    # Each symbol is split in n, in shares that do not depend on the target.
    target, x, y, part = np.indices((*small.shape, n)).reshape(4, -1)
    weights = small[target, x, y] * rng.dirichlet(np.ones(n))[part]
    split = JointTable.from_columns(target, x * n + part, y * n + part, weights)
    expected = unique_1(sparse.coo_array(small), **TIGHT)
    assert ag.decompose(split).unique_1 == pytest.approx(expected, abs=1e-6)


def test_symbols_that_are_nearly_alike_stay_apart():
    target, x = np.tile([0, 1], 3), np.repeat([0, 1, 2], 2)
    side = margin(target, 2, x, np.array([0.1, 0.3, 0.05, 0.15, 0.1, 0.3 + 1e-13]))
    assert merge_alike(side).tolist() == [0, 0, 0, 0, 1, 1]


def test_memory_follows_the_support(no_fallback):
    ag.decompose(band(np.random.default_rng(0), 300))
    table = band(np.random.default_rng(0), 4000)
    assert peak_bytes(lambda: ag.decompose(table)) < 1000 * len(table.masses)


def test_symbols_seen_with_one_target_do_not_count_toward_the_limit():
    n = 10_000
    xor = np.array([[0, 0, 1, 1], [0, 1, 0, 1], [0, 1, 1, 0]])
    seen_once = np.stack([np.arange(n) % 2, 2 + np.arange(n), 2 + np.arange(n)])
    weights = np.r_[np.full(4, n / 4), np.ones(n)]
    result = ag.decompose(JointTable.from_columns(*np.hstack([xor, seen_once]), weights))
    assert (result.shared, result.synergy) == pytest.approx((0.5, 0.5), abs=1e-8)


@pytest.mark.parametrize(
    ("shape", "n_triples", "message"),
    [
        ((2, 4000, 4000), 30_000, "free variables"),
        ((5000,) * 3, 30_000, "Newton system"),
        ((2, 3000, 3000), 5000, "operations"),
    ],
)
def test_a_small_support_with_a_huge_problem_is_refused(shape, n_triples, message):
    rng = np.random.default_rng(0)
    columns = (rng.integers(size, size=n_triples) for size in shape)
    table = JointTable.from_columns(*columns, rng.random(n_triples))
    with pytest.raises(ValueError, match=f"{message}.*fewer symbols"):
        ag.decompose(table)
    assert np.isfinite(ag.decompose(table, "sx").synergy)


def test_a_hopeless_dense_table_is_refused_before_it_is_laid_out(monkeypatch):
    monkeypatch.setattr(solver, "lay_out", None)
    with pytest.raises(ValueError, match=r"at least .* operations.*fewer symbols"):
        ag.decompose(dense(np.random.default_rng(0), (90, 90, 90)))


@pytest.mark.parametrize("shape", [(300, 3, 3), (3, 40, 5), (3, 5, 40), (9, 9, 9)])
def test_no_layout_costs_less_than_the_early_bound(monkeypatch, shape):
    plan, costs = solver._plan, []

    def spy(rows, columns, is_free, fixed_masses):
        costs.append(solver._least_operations(rows, columns, is_free))
        for sides in ((rows, columns), (columns, rows)):
            problem = solver.lay_out(*sides, is_free, fixed_masses)
            costs.extend(
                find(problem).operations for find in (solver.find_envelope, by_cells.find_envelope)
            )
        return plan(rows, columns, is_free, fixed_masses)

    monkeypatch.setattr(solver, "_plan", spy)
    ag.decompose(noisy(np.random.default_rng(0), shape, 1000, noise=0.5))
    assert 0 < costs[0] <= min(costs[1:])


def test_two_targets_and_many_cells_take_few_steps(no_fallback, monkeypatch):
    monkeypatch.setattr(interior_point, "MAX_STEPS", 20)
    monkeypatch.setattr(interior_point, "CAUTIOUS", interior_point.BOLD)
    rng = np.random.default_rng(0)
    assert max(ag.decompose(dense(rng, (2, 100, 100))).gap for _ in range(10)) <= 1e-8
