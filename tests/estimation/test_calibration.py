"""A small version of the calibration, and the cases that each part of the method is for."""

from functools import partial

import numpy as np
import pytest

from autonomy_gym.estimation import Estimator, Trajectories
from autonomy_gym.estimation.entropy import conditional_entropy
from scripts.checks import calibrate, machines


def estimate(memory, env):
    return Estimator()(Trajectories.from_episodes(memory, env))


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize(
    ("case", "n_cases", "most_error"),
    [
        (calibrate.machine_case, 24, 0.05),
        (partial(calibrate.machine_case, n_samples=600), 80, 0.12),
        (partial(calibrate.machine_case, nuisance="as many units"), 8, 0.15),
        (partial(calibrate.machine_case, nuisance="three strong units"), 8, 0.15),
        (partial(calibrate.machine_case, nuisance="on every unit"), 8, 0.15),
        (partial(calibrate.machine_case, n_states=(2, 12), n_env=(33, 64)), 6, 0.05),
        (partial(calibrate.machine_case, n_states=(2, 16), continuous_env=True), 8, 0.05),
    ],
)
def test_random_machines(rng, case, n_cases, most_error):
    scores = [calibrate.score(*case(child)) for child in rng.spawn(n_cases)]
    assert np.mean([score.error for score in scores]) <= most_error
    assert np.mean([score.coverage for score in scores]) >= (0.9 if n_cases > 20 else 0.8)
    assert np.mean([score.error > 0.2 and not score.is_flagged for score in scores]) < 0.02


def test_noise_reads_zero_where_bins_read_bits(rng):
    scores = [calibrate.score(*calibrate.noise_case(child)) for child in rng.spawn(20)]
    assert max(score.error for score in scores) <= 0.02
    assert np.median([score.papers_error for score in scores]) > 5


@pytest.mark.parametrize("n_labels", [2, 32, 10**6])
def test_random_labels_read_zero(rng, n_labels):
    assert (
        estimate(rng.integers(n_labels, size=(20, 31)), rng.integers(4, size=(20, 30))).total == 0
    )


def test_no_split_of_a_continuous_state_is_fitted_to_noise(rng):
    for _ in range(40):
        assert estimate(rng.integers(12, size=(20, 31)), rng.normal(size=(20, 30, 3))).total == 0


def test_a_board_of_sparse_and_repeated_cells_is_measured(rng):
    """Rare cells are large once standardized, and within a leaf many columns coincide."""
    for _ in range(5):
        shots = rng.random((30, 100, 8)) < np.geomspace(1e-3, 0.3, 8)
        board = np.dstack([shots, shots, shots.cumsum(axis=1), rng.normal(size=(30, 100))])
        hits = np.column_stack([np.zeros(30, int), shots[..., 5:] @ [1, 2, 4]])
        measures = estimate(hits, board)
        assert measures.a_m < 0.02 < 1 < measures.total


def test_one_flag_among_many_cells_is_found(rng):
    flags, _ = machines.sticky_bit(100, 30, 0.05, rng)
    cells = rng.integers(4, size=(100, 30, 200))
    with_flag = estimate(flags, np.dstack([cells, flags[:, 1:]]))
    assert (with_flag.a_m, with_flag.diagnostics.advice) == (0, "")
    without = estimate(flags, cells)
    assert without.a_m > 0.6


@pytest.mark.parametrize("n_episodes", [30, 100])
@pytest.mark.parametrize("jitter", [0, 0.01])
def test_a_state_that_names_its_episode_does_not_explain_a_memory_away(rng, n_episodes, jitter):
    # With so few episodes a goal sometimes does line up with the bit, by chance.
    latched = np.repeat(rng.permutation(n_episodes)[:, None] % 2, 31, axis=1)
    goals = rng.normal(size=(5, n_episodes, 1, 3)) + rng.normal(0, jitter, (n_episodes, 30, 3))
    assert np.median([estimate(latched, goal).a_m for goal in goals]) > 0.95


def test_a_smooth_function_of_the_state_has_no_autonomy_until_a_bit_is_added(rng):
    errors = np.array([calibrate.smooth_errors(child) for child in rng.spawn(8)])
    assert errors[:, 0].max() <= 0.1
    assert errors[:, 1].max() <= 0.2


def test_a_slow_irrelevant_state_does_not_explain_a_memory_away(rng):
    _, env = machines.smooth_memory(30, 100, 1, rng, persistence=0.995)
    bits, information = machines.sticky_bit(30, 100, 0.02, rng)
    assert estimate(bits, env).a_m == pytest.approx(information, abs=0.06)


@pytest.mark.parametrize(
    "read",
    [
        lambda e: e @ [1, 1, -1, 1] > 0,
        lambda e: (e**2).sum(axis=2) > 3.4,
        lambda e: e.argmax(axis=2),
    ],
    ids=["plane", "sphere", "largest"],
)
def test_a_discrete_function_of_a_continuous_state_has_little_autonomy(rng, read):
    _, env = machines.smooth_memory(100, 30, 1, rng)
    measures = estimate(np.column_stack([read(env)[:, 0], read(env)]), env * [1e-4, 1, 1, 1e4])
    assert measures.a_star > 0.3
    assert measures.a_m < 0.06


@pytest.mark.parametrize(
    "encode",
    [
        lambda states, rng: states.astype(float),
        lambda states, rng: np.eye(32)[states] + rng.normal(0, 0.02, (*states.shape, 32)),
        lambda states, rng: machines.embed(states, 32, rng) * np.geomspace(1e-3, 1e3, 32) + 50,
    ],
    ids=["one number", "one-hot among idle units", "units of unequal scale"],
)
def test_the_code_of_a_state_does_not_matter(rng, encode):
    states, env = machines.from_rule(24, 4, lambda s, e: (s + e) % 24).run([30] * 100, rng)
    measures = estimate(encode(np.array(states), rng), env)
    assert measures.diagnostics.n_agent_symbols == 24
    assert (measures.a_m, measures.ntic) == pytest.approx((np.log2(24), -2), abs=0.02)


def test_an_unpredictable_draw_that_is_used_later_is_not_noise(rng):
    draws = rng.normal(size=(100, 32, 1))
    memory = np.dstack([draws[:, 1:], draws[:, :-1], rng.normal(size=(100, 31, 30))])
    # One unit of 32 is carried over, and is blurred both times by a variance of 0.32.
    truth = -np.log2(1 - 1 / 1.32**2) / 2
    assert estimate(memory, rng.integers(2, size=(100, 30))).a_m == pytest.approx(truth, abs=0.15)


def test_a_curve_does_not_jump_when_two_memories_drift_apart(rng):
    """A 3-cycle whose states each split by a sticky bit, a little further at each checkpoint."""
    bits, information = machines.sticky_bit(100, 30, 0.01, rng)
    phase = np.arange(31) % 3
    cycle, split = rng.normal(size=(3, 32))[phase], rng.normal(size=32)
    # As in an LSTM, the state also settles during an episode's first steps.
    settling = rng.normal(size=32) * 0.5 ** np.arange(31)[:, None]
    curve = [
        estimate(
            cycle + settling + size * bits[..., None] * split, np.tile(phase[:30], (100, 1))
        ).a_m
        for size in np.linspace(0, 0.8, 41)
    ]
    assert curve[-1] - curve[0] > 0.75 * information
    assert np.abs(np.diff(curve)).max() < 0.2 * information


@pytest.mark.parametrize("family", ["slipping", "branching", "Dirichlet", "rare states"])
def test_conditional_entropy_is_nearly_unbiased_with_five_samples_a_context(rng, family):
    errors = []
    for _ in range(20):
        rows = machines.FAMILIES[family](32, 4, rng).reshape(128, 32)
        context = rng.permutation(np.arange(640) % 128)
        outcome = np.array([rng.choice(32, p=row) for row in rows[context]])
        entropy = conditional_entropy(outcome, context, np.arange(640) % 10)[0][0]
        errors.append(entropy + np.log2(rows[context, outcome]).mean())
    assert abs(np.mean(errors)) < 0.04
    assert np.std(errors) < 0.1
