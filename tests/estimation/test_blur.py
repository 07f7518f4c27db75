"""The default estimates one quantity, whatever the seed and however S and E are written down."""

import re
from dataclasses import replace

import numpy as np
import pytest
from scipy.signal import lfilter
from scipy.special import ndtr

import autonomy_gym as ag
from autonomy_gym.estimation import Estimator, Trajectories
from autonomy_gym.estimation.samples import Samples
from scripts.checks import machines
from scripts.checks.calibrate_networks import cliffs, harmless_changes, scored


def estimate(memory, env, *settings, **options):
    return Estimator(*settings, **options)(Trajectories.from_episodes(memory, env))


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def network(n_episodes, gain=0.8, n_inputs=2):
    """A random recurrent network that reads random symbols, and so has no separate states."""
    rng = np.random.default_rng(1)
    own, codes = gain * rng.normal(0, 0.25, (16, 16)), rng.normal(size=(n_inputs, 16))
    inputs, memory = rng.integers(n_inputs, size=(n_episodes, 30)), [np.zeros((n_episodes, 16))]
    for seen in inputs.T:
        memory.append(np.tanh(memory[-1] @ own + codes[seen]))
    return Trajectories.from_episodes(np.stack(memory, axis=1), inputs)


@pytest.mark.parametrize("blur", [0.1, 0.3, 1.0])
def test_an_autoregressive_unit_reads_its_blurred_value(rng, blur):
    memory = lfilter([1], [1, -0.9], rng.normal(size=6001))
    measures = estimate(memory, rng.integers(2, size=6000), ag.Clusters(blur=blur))
    assert measures.a_m == pytest.approx(-np.log2(1 - (0.9 / (1 + blur**2)) ** 2) / 2, abs=0.08)
    assert f"blur {blur:g} as cells" in str(measures)


def test_two_states_fade_with_the_blur_and_exact_ones_do_not(rng):
    clock, env = np.arange(3001) % 2, np.zeros(3000)
    slip = ndtr(-1 / 0.6)
    differ = 2 * slip * (1 - slip)
    truth = 1 + differ * np.log2(differ) + (1 - differ) * np.log2(1 - differ)
    blurred = ag.Clusters(blur=0.6)
    assert estimate(clock + rng.normal(0, 0.01, 3001), env, blurred).a_m == pytest.approx(
        truth, abs=0.06
    )
    for exact in (clock, 1e-3 * clock):
        measures = estimate(exact, env, blurred)
        assert (measures.a_m, measures.blur, measures.read_as) == (
            pytest.approx(1, abs=0.01),
            0,
            "labels",
        )


def test_a_network_reads_alike_with_more_samples_finer_cells_and_other_seeds():
    truth = scored(Estimator(ag.Clusters(512))(network(1000)))
    results = [Estimator(seed=seed)(network(100)) for seed in range(4)]
    assert not any(result.diagnostics.advice for result in results)
    assert np.abs([scored(result) - truth for result in results]).max() < 0.12 < 1 < truth[0]


def test_irrelevant_columns_rescaling_and_copies_move_nothing():
    rollouts = network(100, n_inputs=3)
    expected = scored(Estimator()(rollouts))
    for kind, changed in harmless_changes(rollouts).items():
        for one in changed:
            assert scored(Estimator()(one)) == pytest.approx(expected, abs=0.12), kind


def test_a_continuous_state_may_be_rescaled_or_padded(rng):
    smooth, env = machines.smooth_memory(100, 30, 8, rng)
    memory = lfilter([1], [1, -0.5], smooth, axis=1)
    expected = estimate(memory, env)
    assert estimate(memory, np.exp(4 * env)).values() == expected.values()
    padded = estimate(memory, np.dstack([env, rng.normal(size=(100, 30, 8))]))
    assert padded.values() == pytest.approx(expected.values(), abs=0.15)


def test_variables_that_tell_only_together_are_kept(rng):
    bits = rng.integers(2, size=(100, 30, 2))
    memory = np.column_stack([rng.integers(2, size=100), bits.sum(axis=2)]).cumsum(axis=1) % 2
    env = np.dstack([bits, rng.normal(size=(100, 30, 3))])
    assert estimate(memory, env).synergy == pytest.approx(1, abs=0.05)


def test_states_count_where_most_episodes_keep_to_their_own(rng):
    """As where an agent is stuck in a corner of a grid, and another one in each episode."""
    states = 4 * np.r_[0, np.arange(14)][:, None] + rng.integers(4, size=(15, 201))
    memory = np.dstack([states / 10, rng.normal(size=(56, 4))[states]]) + rng.normal(
        0, 0.01, (15, 201, 5)
    )
    measures = estimate(memory, states[:, 1:])
    assert (measures.a_m, measures.diagnostics.n_env_symbols) == (pytest.approx(0, abs=0.05), 56)


def test_the_state_never_changes_the_symbols_of_the_memory(rng):
    rollouts = network(100)
    others = [rollouts.env_states, np.zeros((3000, 1)), rng.normal(size=(3000, 1))]
    samples = [Samples.of(replace(rollouts, env_states=env), 0, 0, False) for env in others]
    first, *rest = (ag.Clusters().symbols(one, np.random.default_rng(0)).draws for one in samples)
    for draws in rest:
        np.testing.assert_equal(draws, first)


def test_a_curve_has_no_cliff_as_the_weights_grow():
    curve = np.array([scored(Estimator()(network(100, gain))) for gain in np.linspace(0.02, 1, 25)])
    assert curve[-1, 0] - curve[0, 0] > 1
    assert cliffs(curve).max() < 0.1


def test_a_curve_has_no_cliff_as_two_noisy_states_drift_apart(rng):
    bits = rng.integers(2, size=(100, 31))
    cycle = rng.normal(size=(3, 32))[np.arange(31) % 3] + rng.normal(0, 0.05, (100, 31, 32))
    split = (bits.cumsum(axis=1) % 2)[..., None] * rng.normal(size=32)
    curve = [
        scored(estimate(cycle + size * split, bits[:, 1:])) for size in np.linspace(0, 0.4, 26)
    ]
    assert curve[-1][0] - curve[0][0] > 0.9
    assert cliffs(np.array(curve)).max() < 0.15


def test_a_cue_beside_a_clock_adds_to_it(rng):
    time, cue = np.broadcast_arrays(np.arange(31.0), rng.integers(2, size=(100, 1)))
    state = (2 * time + cue)[:, 1:]
    assert (
        estimate(np.dstack([time, cue]), state).ntic > estimate(time[..., None], state).ntic + 0.3
    )


def test_a_checkerboard_invents_nothing_beyond_its_interval(rng):
    walk = rng.random((100, 1, 2)) + rng.normal(0, 0.03, (100, 30, 2)).cumsum(axis=1)
    color = np.floor(4 * walk).sum(axis=2).astype(int) % 2
    measures = estimate(np.column_stack([color[:, 0], color]), walk)
    assert measures.interval("a_m")[0] == 0 or measures.diagnostics.under_resolved
    assert measures.a_star > 0.2


def test_a_reactive_agent_is_blurred_too(rng):
    layer = lfilter([1], [1, -0.9], rng.normal(size=6001))
    measures = Estimator(ag.Clusters(blur=0.5))(
        Trajectories.from_episodes(layer, None, reactive=True)
    )
    assert (measures.a_m, measures.ntic) == (0, measures.a_star)
    assert measures.a_star == pytest.approx(-np.log2(1 - (0.9 / 1.25) ** 2) / 2, abs=0.08)


def test_the_blur_that_the_advice_names_resolves_the_memory():
    rollouts = network(100, gain=1.6, n_inputs=4)
    diagnostics = Estimator()(rollouts).diagnostics
    assert diagnostics.under_resolved
    assert "gaussian" not in diagnostics.advice
    blur = float(re.search(r"Clusters\(blur=([\d.]+)\)", diagnostics.advice)[1])
    assert not Estimator(ag.Clusters(blur=blur))(rollouts).diagnostics.under_resolved


def test_a_noisy_memory_is_sent_to_the_gaussian_estimator(rng):
    memory = lfilter([1], [1, -0.8], rng.normal(size=(3001, 8)), axis=0)
    assert "estimate_gaussian" in estimate(memory, rng.integers(2, size=3000)).diagnostics.advice


def test_spike_counts_are_to_be_cast_to_floats(rng):
    bits, information = machines.sticky_bit(1, 3000, 0.05, rng)
    counts, env = rng.poisson(rng.choice([0.5, 4], (2, 60))[bits]), rng.integers(2, size=(1, 3000))
    assert "cast them to floats" in estimate(counts, env).diagnostics.advice
    assert estimate(counts.astype(float), env).a_m == pytest.approx(information, abs=0.08)


@pytest.mark.parametrize("n_units", [2, 16, 512])
@pytest.mark.parametrize("n_episodes", [20, 100])
def test_noise_is_zero_and_needs_no_advice(rng, n_units, n_episodes):
    measures = estimate(
        rng.normal(size=(n_episodes, 31, n_units)), rng.integers(4, size=(n_episodes, 30))
    )
    assert (measures.total, measures.diagnostics.advice) == (0, "")


def test_each_setting_has_a_method_of_its_own_that_fits_in_a_cell():
    settings = [
        ag.Clusters(),
        ag.Clusters(8),
        ag.Clusters(blur=0.2),
        ag.Bins(),
        ag.Bins(4),
        ag.Bins(4, (0, 1)),
    ]
    methods = {Estimator(discretizer).method for discretizer in settings}
    assert len(methods) == len(settings)
    assert Estimator().method in methods
    others = [{"pid": "sx"}, {"burn_in": 2}, {"condition_on_time": True}]
    assert len(methods | {Estimator(**other).method for other in others}) == len(settings) + 3
    assert not set("".join(methods)) & set(",\r\n")
