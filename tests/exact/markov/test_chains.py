from decimal import Decimal, localcontext

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import softmax

from autonomy_gym.exact import long_run_distribution
from autonomy_gym.exact.markov import aggregation, chains, ordering


def with_diagonal(rates):
    rates = sparse.csr_array(rates)
    return sparse.csr_array(rates + sparse.diags_array(np.maximum(1 - rates.sum(axis=1), 0)))


def birth_death(up, down):
    return with_diagonal(sparse.diags_array([up, down], offsets=[1, -1]))


def birth_death_masses(up, down):
    return softmax(np.append(0, np.cumsum(np.log(up) - np.log(down), dtype=np.longdouble)))


def lattice(line):
    same = sparse.eye_array(line.shape[0])
    return (sparse.kron(line, same) + sparse.kron(same, line)) / 2


def shuffles(n, rng, n_shuffles=3):
    """A well-mixed, irreversible chain whose columns sum to 1 too, so that it is uniform."""
    targets = [np.roll(np.arange(n), 1), *(rng.permutation(n) for _ in range(n_shuffles))]
    odds = np.repeat(rng.dirichlet(np.full(len(targets), 5)), n)
    return sparse.csr_array((odds, (np.tile(np.arange(n), len(targets)), np.concatenate(targets))))


def at(state, n):
    return np.eye(1, n, state)[0]


def assert_relatively_close(found, expected, rtol=1e-11):
    assert_allclose(found, np.asarray(expected, dtype=float), rtol=rtol, atol=1e-300)


def abel_limit(rates, initial):
    """initial ε (ε I − Q)^-1 at a vanishing ε, which is the Cesàro limit, with 6,000 digits."""
    with localcontext(prec=6_000):
        n, epsilon = len(rates), Decimal("1e-2500")
        rows = [[-Decimal(rates[i, j]) for i in range(n)] for j in range(n)]
        for j in range(n):
            rows[j][j] = epsilon + sum(Decimal(rates[j, k]) for k in range(n) if k != j)
            rows[j].append(epsilon * Decimal(initial[j]))
        for k in range(n):
            rows[k][k:] = [value / rows[k][k] for value in rows[k][k:]]
            for i in set(range(n)) - {k}:
                rows[i] = [a - rows[i][k] * b for a, b in zip(rows[i], rows[k], strict=True)]
    return [float(row[-1]) for row in rows]


@given(st.integers(0, 10**6), st.integers(1, 6), st.sampled_from([1, 14, 300]))
def test_random_reducible_chains_match_high_precision(seed, n, orders):
    rng = np.random.default_rng(seed)
    rates = 10.0 ** -rng.uniform(0, orders, (n, n)) * (rng.random((n, n)) < 0.4) / n
    initial = rng.dirichlet(np.ones(n)) if seed % 2 else at(0, n)
    found = long_run_distribution(with_diagonal(rates), initial)
    assert_relatively_close(found, abel_limit(rates, initial), rtol=1e-13)


@pytest.mark.parametrize("n", [30, 140, 400])
@pytest.mark.parametrize("density", [0.02, 0.2, 1])
def test_balance_holds_in_every_state_however_light(n, density):
    rng = np.random.default_rng(n)
    for orders in (1, 200):
        rates = 10.0 ** -rng.uniform(0, orders, (n, n)) * (rng.random((n, n)) < density)
        rates += np.roll(np.eye(n), 1, axis=1) * 0.1
        rates *= (1 - np.eye(n)) / n
        found = long_run_distribution(with_diagonal(rates).toarray(), at(0, n))
        assert found.sum() == pytest.approx(1)
        assert_relatively_close(found @ rates, found * rates.sum(axis=1))


def test_a_long_period():
    n = 5_003
    cycle = sparse.eye_array(n, k=1) + sparse.eye_array(n, k=1 - n)
    assert_relatively_close(long_run_distribution(cycle, at(7, n)), np.full(n, 1 / n))


def test_a_dense_chain_of_period_two():
    rng = np.random.default_rng(0)
    few, many = rng.dirichlet(np.ones(100)), rng.dirichlet(np.ones(1_300))
    chain = sparse.block_array([[None, np.tile(many, (100, 1))], [np.tile(few, (1_300, 1)), None]])
    assert_relatively_close(long_run_distribution(chain, at(0, 1_400)), np.append(few, many) / 2)


@pytest.mark.parametrize("n", [5, 300, 20_000])
@pytest.mark.parametrize("coupling", [1e-4, 1e-12, 1e-40])
def test_nearly_decoupled_blocks(n, coupling):
    rng = np.random.default_rng(n)
    rates = sparse.block_diag([shuffles(n, rng) / 2 for _ in range(3)], format="lil")
    # Flows balance on each bridge, so the blocks stay uniform, with masses 1 : 2 : 6.
    rates[0, n], rates[n, 0] = 2 * coupling, coupling
    rates[n + 1, 2 * n], rates[2 * n, n + 1] = 3 * coupling, coupling
    found = long_run_distribution(with_diagonal(rates), at(0, 3 * n))
    assert_relatively_close(found, np.repeat([1, 2, 6], n) / (9 * n))


def test_iteration_is_not_fooled_by_a_bottleneck_of_strong_links():
    n, length = 1_000, 61
    rng = np.random.default_rng(0)
    up = np.where(np.arange(length - 1) < length // 2, 0.05, 0.2)
    down = np.append(0.25 - up[:-1], 0.1)
    path = sparse.diags_array([up, down], offsets=[1, -1])
    rates = sparse.block_diag([shuffles(n, rng) / 2, path, shuffles(n, rng) / 2], format="lil")
    for a in (n - 1, n + length - 1):
        rates[a, a + 1] = rates[a + 1, a] = 0.2
    expected = np.pad(birth_death_masses(up, down), n, mode="edge")
    found = long_run_distribution(with_diagonal(rates), at(0, len(expected)))
    assert_relatively_close(found, expected / expected.sum())


def test_iteration_agrees_with_elimination_on_a_periodic_chain(monkeypatch):
    rng = np.random.default_rng(1)
    forth, back = (shuffles(900, rng) * rng.uniform(0.5, 1, 900) for _ in range(2))
    rates = sparse.block_array([[None, forth], [back, None]], format="csr")
    rates = sparse.csr_array(sparse.diags_array(1 / rates.sum(axis=1)) @ rates)
    settled = aggregation.settled_masses(rates)
    monkeypatch.setattr(chains, "settled_masses", lambda *_: None)
    assert_relatively_close(settled / settled.sum(), long_run_distribution(rates, at(0, 1_800)))


@pytest.mark.parametrize("n", [300, 20_000])
@pytest.mark.parametrize("drift", [0.1, 0.9])
def test_masses_that_span_hundreds_of_orders_of_magnitude(n, drift):
    up, down = np.full(n - 1, drift), np.full(n - 1, 1 - drift)
    found = long_run_distribution(birth_death(up, down), at(n // 2, n))
    assert_relatively_close(found, birth_death_masses(up, down), rtol=1e-10)


def two_wells(n):
    up = np.where(np.arange(n - 1) < n // 2, 2.0**-30, 0.5)
    down = up[::-1].copy()
    down[n // 2] /= 3
    return up, down


def test_two_wells_behind_a_barrier_that_no_float_can_hold():
    up, down = two_wells(2_001)
    found = long_run_distribution(birth_death(up, down), at(0, 2_001))
    assert found[-1] / found[0] == pytest.approx(3, rel=1e-12)


@pytest.mark.parametrize("has_wells", [False, True])
def test_lattices(has_wells):
    up, down = two_wells(91) if has_wells else np.random.default_rng(0).uniform(0.2, 0.5, (2, 90))
    line = birth_death_masses(up, down)
    found = long_run_distribution(lattice(birth_death(up, down)), at(0, 91**2))
    assert_relatively_close(found, np.kron(line, line))


def test_gamblers_ruin():
    n, ratio = 200, 0.6 / 0.4
    up, down = np.append(0, np.full(n - 1, 0.4)), np.append(np.full(n - 1, 0.6), 0)
    wins = (ratio**20 - 1) / (ratio**n - 1)
    found = long_run_distribution(birth_death(up, down), at(20, n + 1))
    assert_relatively_close(found, (1 - wins) * at(0, n + 1) + wins * at(n, n + 1))


def test_escape_from_a_well_that_takes_longer_than_a_float_can_count():
    n = 4_001
    up = np.where(np.arange(n - 1) < n // 2, 0.5, 0.01)
    down = up[::-1].copy()
    down[0], up[0], down[-1] = down[0] / 4, 0, 0
    found = long_run_distribution(birth_death(up, down), at(n // 2, n))
    # The odds are the inverse ratio of the two sides' resistances, which are geometric series.
    assert found[0] / found[-1] == pytest.approx((1 + 1 / 49) / (4 + 1 / 49), rel=1e-10)


@pytest.mark.parametrize("n", [10, 20_000])
def test_slow_leaks_out_of_a_transient_class(n):
    rates = sparse.block_diag([shuffles(n, np.random.default_rng(0)), sparse.eye_array(2)]).tolil()
    rates[3, n], rates[5, n + 1] = 1e-18, 3e-18
    found = long_run_distribution(rates, (at(0, n + 2) + at(n, n + 2)) / 2)
    assert_relatively_close(found, np.append(np.zeros(n), [5 / 8, 3 / 8]))


def test_many_closed_classes():
    n = 20_000
    rng = np.random.default_rng(0)
    odds, (a, b) = rng.dirichlet(np.ones(n)), rng.uniform(0.1, 1, (2, n))
    left, right = np.arange(1, n + 1), np.arange(n + 1, 2 * n + 1)
    steps = np.concatenate([0 * left, left, right]), np.concatenate([left, right, left])
    rates = sparse.coo_array((np.concatenate([odds, a, b]), steps))
    found = long_run_distribution(with_diagonal(rates), at(0, 2 * n + 1))
    assert_relatively_close(found, np.concatenate([[0], odds * b / (a + b), odds * a / (a + b)]))


@pytest.mark.parametrize(
    "form",
    [np.ndarray.tolist, np.float32, sparse.csc_matrix, sparse.coo_array, sparse.dok_array],
)
def test_every_form_of_matrix(form):
    found = long_run_distribution(form(np.array([[0.9, 0.1], [0.3, 0.7]])), [1, 0])
    assert_allclose(found, [0.75, 0.25], rtol=1e-6)


def test_stored_zeros_are_no_steps_and_the_input_is_left_alone():
    chain = sparse.csr_array(([0.5, 0.5, 0.0, 1.0], [0, 0, 1, 1], [0, 3, 4]))
    assert long_run_distribution(chain, [0.25, 0.75]).tolist() == [0.25, 0.75]
    assert chain.nnz == 4


@pytest.mark.parametrize(
    ("transitions", "initial", "message"),
    [
        ([[1, 0], [0.5, 0.4]], [1, 0], "row 1 of transitions sums to 0.9"),
        (sparse.csr_array([[1, 0], [0, 0]]), [1, 0], "row 1 of transitions sums to 0"),
        ([[1, 0], [1.5, -0.5]], [1, 0], "row 1 of transitions has a negative"),
        ([[np.nan, 1], [0, 1]], [1, 0], "row 0 of transitions has a negative or NaN"),
        ([[1, 0], [1]], [1, 0], "row 1 of transitions has length 1"),
        ([[1, 0, 0], [0, 1, 0]], [1, 0], r"square.*\(2, 3\)"),
        ([], [], "square"),
        ("chain", [1], "array of probabilities"),
        (np.eye(2), [1, 0, 0], "each of the 2 states"),
        (np.eye(2), [1, 1], "initial sums to 2"),
    ],
)
def test_bad_input(transitions, initial, message):
    with pytest.raises(ValueError, match=message):
        long_run_distribution(transitions, initial)


@pytest.mark.parametrize("limit", [10_000, 300_000])
def test_a_chain_past_the_memory_limit_is_refused(monkeypatch, limit):
    monkeypatch.setattr(ordering, "MAX_BYTES", limit)
    with pytest.raises(ValueError, match="limit"):
        long_run_distribution(shuffles(300, np.random.default_rng(0)), at(0, 300))


def test_a_slow_and_densely_linked_chain_is_refused():
    n = 30_000
    line = birth_death(np.full(n - 1, 0.4), np.full(n - 1, 0.4))
    chain = (1 - 1e-5) * line + 1e-5 * shuffles(n, np.random.default_rng(0))
    with pytest.raises(
        ValueError, match=r"30,000 states.*densely linked.*limit of 1\.5e\+12 operations"
    ):
        long_run_distribution(chain, at(0, n))


def test_hubs_count_toward_the_limit():
    full = sparse.csr_array(np.full((300, 300), 1 / 300))
    ordering.plan_elimination(full, max_operations=2e7)
    with pytest.raises(ordering.FillInError):
        ordering.plan_elimination(full, max_operations=1.5e7)


def test_many_weakly_linked_blocks_settle_without_elimination():
    rng, n_blocks = np.random.default_rng(0), 30_000
    # Leaving block k at a rate in proportion to 1 / mass[k] gives it that mass.
    mass = rng.uniform(1, 2, n_blocks)
    between = sparse.diags_array(1e-9 / mass) @ shuffles(n_blocks, rng)
    chain = with_diagonal(sparse.kronsum(0.5 * np.roll(np.eye(3), 1, axis=1), between))
    found = long_run_distribution(chain, at(0, 3 * n_blocks))
    assert_relatively_close(found, mass.repeat(3) / (3 * mass.sum()), rtol=1e-9)
