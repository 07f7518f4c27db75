import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from threadpoolctl import threadpool_info, threadpool_limits

import autonomy_gym as ag
from autonomy_gym.estimation import EstimationWarning, Estimator, Trajectories, resolution_curve
from autonomy_gym.information.measures import ATOMS, FIELDS
from scripts.checks import machines

LENGTHS = [30] * 100
SHIFT_REGISTER = machines.from_rule(8, 2, lambda s, e: (2 * s + e) % 8)


def record(machine, n_units=16, seed=0):
    rng = np.random.default_rng(seed)
    states, env = machine.run(LENGTHS, rng)
    return machines.embed(states, n_units, rng), env


@pytest.mark.filterwarnings("ignore::autonomy_gym.estimation.EstimationWarning")
def test_bins_reproduce_the_published_values(reference):
    published = np.load(reference / "pattern_published_memory.npz")
    bins = ag.Bins(15, published["bounds"])
    for index, memory in enumerate(published["memory"]):
        expected = {name: published[name][index] for name in FIELDS}
        measures = ag.estimate(memory, published["env_states"], bins)
        assert measures.values() == pytest.approx(expected, abs=1e-6)


def test_bins_are_the_plain_counts_of_a_histogram():
    rng = np.random.default_rng(0)
    memory, env = rng.normal(size=(50, 31, 2)).cumsum(axis=1), rng.integers(3, size=(50, 30))
    labels = np.digitize(memory, [-1.0, 1.0]) @ [1, 3]
    counts = np.zeros((9, 9, 3))
    np.add.at(counts, (labels[:, 1:], labels[:, :-1], env), 1)
    measures = Estimator(ag.Bins(3, (-3, 3)))(Trajectories.from_episodes(memory, env))
    assert measures.values() == pytest.approx(ag.Measures.from_joint(counts).values(), abs=1e-7)
    low, high = measures.interval("a_m")
    assert 0.02 < measures.a_m - low == pytest.approx(high - measures.a_m)


@pytest.mark.parametrize("history", range(4))
def test_history_moves_a_shift_register_from_memory_to_environment(history):
    measures = ag.estimate(*record(SHIFT_REGISTER), history=history)
    assert measures.a_m == pytest.approx(max(2 - history, 0), abs=0.02)
    assert measures.ntic == pytest.approx(min(history, 2), abs=0.02)
    assert measures.diagnostics.n_samples == 100 * (30 - history)
    assert f"A_{history}" in str(measures)


def test_sx_matches_the_exact_table():
    machine = machines.random_machine("branching", 5, 3, np.random.default_rng(1))
    measures, truth = ag.estimate(*record(machine), pid="sx"), machine.truth(LENGTHS, "sx")
    assert measures.values() == pytest.approx(truth.values(), abs=0.06)
    assert abs(truth.shared - machine.truth(LENGTHS).shared) > 2 * 0.06


@pytest.mark.parametrize("discretizer", [ag.Clusters(), ag.Bins(2)], ids=str)
def test_burn_in_drops_a_random_start(discretizer):
    memory = np.zeros((100, 31, 1))
    memory[::2, :4] = 1
    env = np.zeros((100, 30))
    assert ag.estimate(memory, env, discretizer).a_m > 0.1
    assert ag.estimate(memory, env, discretizer, burn_in=4).total == 0


@pytest.mark.parametrize("pid", ["broja", "sx"])
@pytest.mark.parametrize("discretizer", [ag.Clusters(), ag.Bins()], ids=str)
def test_conditioning_on_time_removes_a_clock_and_keeps_the_rest(discretizer, pid):
    bits, env = machines.from_rule(2, 2, np.bitwise_xor).run([30] * 400, np.random.default_rng(0))
    memory = np.array(bits) + 2 * (np.arange(31) % 4)
    assert ag.estimate(memory, env, discretizer, pid=pid).a_m == pytest.approx(3, abs=0.02)
    given_time = ag.estimate(memory, env, discretizer, pid=pid, condition_on_time=True)
    assert (given_time.a_m, given_time.a_star) == pytest.approx((1, 0), abs=0.02)
    expected = ag.estimate(bits, env, discretizer, pid=pid)
    assert given_time.values() == pytest.approx(expected.values(), abs=0.02)


@pytest.mark.parametrize("value", [0.0, 1e6, 3])
def test_a_constant_memory_reads_zero(value):
    measures = ag.estimate(
        np.full((20, 31, 4), value), np.random.default_rng(0).normal(size=(20, 30))
    )
    assert set(measures.values().values()) == set(measures.interval("a_m")) == {0}


@pytest.mark.parametrize(
    "options",
    [{}, {"discretizer": ag.Bins()}, {"history": 2, "burn_in": 3}, {"condition_on_time": True}],
    ids=str,
)
def test_a_reactive_agent_is_exact_in_kind(options):
    memory, _ = machines.smooth_memory(30, 30, 8, np.random.default_rng(0))
    measures = Estimator(**options)(Trajectories.from_episodes(memory, None, reactive=True))
    assert measures.a_m == measures.synergy == measures.unique_agent == 0
    assert measures.interval("a_m") == (0, 0)
    assert measures.ntic == measures.a_star > 0


@given(
    seed=st.integers(0, 10_000),
    lengths=st.lists(st.integers(1, 40), max_size=12),
    n_units=st.sampled_from([1, 3, 40]),
    env_spread=st.sampled_from([0, 1, 1000]),
    discretizer=st.sampled_from([ag.Clusters(), ag.Clusters(1), ag.Clusters(5), ag.Bins(3)]),
    condition_on_time=st.booleans(),
)
def test_any_result_is_a_possible_one(
    seed, lengths, n_units, env_spread, discretizer, condition_on_time
):
    rng = np.random.default_rng(seed)
    memory = [rng.standard_t(2, (n + 1, n_units)).cumsum(axis=0) for n in (10, *lengths)]
    env = [(env_spread * np.sin(rows[1:, :2])).round() for rows in memory]
    estimator = Estimator(discretizer, condition_on_time=condition_on_time)
    measures = estimator(Trajectories.from_episodes(memory, env))
    assert min(getattr(measures, atom) for atom in ATOMS) >= 0
    for name, value in measures.values().items():
        low, high = measures.interval(name)
        assert type(value) is type(low) is type(high) is float
        assert low <= value <= high < np.inf
    flags = measures.diagnostics
    assert bool(flags.advice) == (flags.undersampled or flags.under_resolved)


def test_a_seed_fixes_the_result_and_nothing_global_changes():
    trajectories = Trajectories.from_episodes(
        *machines.smooth_memory(30, 30, 8, np.random.default_rng(0))
    )
    generator = np.random.get_state()[1].copy(), np.random.get_state()[2]  # noqa: NPY002
    first = Estimator(seed=1)(trajectories)
    with threadpool_limits(2):
        threads = threadpool_info()
        assert Estimator(seed=1)(trajectories) == first != Estimator(seed=2)(trajectories)
        assert threadpool_info() == threads
    np.testing.assert_equal(np.random.get_state()[1:3], generator)  # noqa: NPY002
    assert Estimator(seed=1, intervals=False)(trajectories).values() == first.values()


@pytest.mark.parametrize(
    ("discretizer", "flag", "remedy"),
    [
        (ag.Bins(1000), "undersampled", r"use Clusters\(\)"),
        (ag.Clusters(3), "under_resolved", "larger n"),
        (ag.Bins(1), "under_resolved", "more bins"),
    ],
    ids=str,
)
def test_a_flagged_result_warns_once(discretizer, flag, remedy):
    with pytest.warns(EstimationWarning, match=remedy) as caught:
        measures = ag.estimate(*record(SHIFT_REGISTER, n_units=4), discretizer)
    assert len(caught) == 1
    assert caught[0].filename == __file__
    assert getattr(measures.diagnostics, flag)
    assert measures.diagnostics.advice.split()[-1] in str(measures)


def test_a_sound_result_is_silent_and_describes_itself():
    with warnings.catch_warnings(action="error"):
        measures = ag.estimate(*record(SHIFT_REGISTER))
    assert "Samples: 3,000. Symbols: 8 of S, 2 of E." in str(measures)
    assert "[{:.3f}, {:.3f}]".format(*measures.interval("a_m")) in str(measures)


@pytest.mark.parametrize("discretizer", [ag.Clusters(), ag.Bins()], ids=str)
def test_states_that_never_recur_do_not_erase_autonomy(discretizer):
    bits, information = machines.sticky_bit(100, 30, 0.1, np.random.default_rng(0))
    with pytest.warns(EstimationWarning, match="Few environment states recur"):
        measures = ag.estimate(bits, np.arange(3000).reshape(100, 30), discretizer)
    assert measures.a_m == pytest.approx(information, abs=0.08)


def test_the_resolution_curve_levels_off_at_the_number_of_states():
    curve = resolution_curve(Trajectories.from_episodes(*record(SHIFT_REGISTER)), (2, 4, 8, 16))
    assert [measures.diagnostics.n_agent_symbols for measures in curve.values()] == [2, 4, 8, 8]
    assert [measures.diagnostics.under_resolved for measures in curve.values()] == [1, 1, 0, 0]
    assert curve[4].total < 2.01
    assert (curve[8].total, curve[16].total) == pytest.approx((3, 3), abs=0.03)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Estimator(ag.Bins), "discretizer must be .* parentheses"),
        (lambda: Estimator("bins"), "discretizer must be"),
        (lambda: Estimator(history=-1), "history"),
        (lambda: Estimator(history=10**6), "history must be at most"),
        (lambda: Estimator(burn_in=1.5), "burn_in"),
        (lambda: Estimator(pid="mmi"), "pid must be one of"),
        (lambda: Estimator(condition_on_time="no"), "condition_on_time"),
        (lambda: Estimator(seed=None), "seed"),
        (lambda: ag.Clusters(0), "n_clusters"),
        (lambda: ag.Clusters(10**6), "n_clusters must be at most"),
        (lambda: ag.Clusters(blur=-0.1), "blur"),
        (lambda: ag.Clusters(blur=np.nan), "blur"),
        (lambda: ag.Bins(0), "n_bins"),
        (lambda: ag.Bins(bounds=(1, -1)), "bounds"),
        (lambda: ag.Bins(bounds=4.5), "bounds"),
        (lambda: ag.estimate(*record(SHIFT_REGISTER), burn_in=30), "too few samples: 0 after"),
    ],
)
def test_bad_settings_name_the_argument(make, message):
    with pytest.raises(ValueError, match=message):
        make()
