import numpy as np
import pytest
from scipy.signal import lfilter

import autonomy_gym as ag
from autonomy_gym.estimation import EstimationWarning
from autonomy_gym.information.measures import FIELDS
from scripts.checks import machines
from scripts.checks.linear import LinearSystem


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("blur", [0, 0.1])
@pytest.mark.parametrize("n_units", [1, 3, 8])
def test_linear_systems_match_a_general_solver(rng, n_units, blur):
    system = LinearSystem.random(n_units, rng)
    measures, truth = ag.estimate_gaussian(*system.run(1000, 30, rng), blur), system.truth(blur)
    assert measures.values() == pytest.approx(truth.values(), abs=0.06)
    assert (measures.blur, set(measures.intervals)) == (blur, set(FIELDS))


def test_intervals_cover_the_truth(rng):
    system = LinearSystem.random(4, rng)
    truth, results = (
        system.truth(0.1),
        [ag.estimate_gaussian(*system.run(50, 30, rng)) for _ in range(40)],
    )
    bounds = np.array([[result.interval(name) for name in FIELDS] for result in results])
    values = np.array([*truth.values().values()])
    assert np.mean((bounds[..., 0] <= values + 1e-6) & (values <= bounds[..., 1])) > 0.88
    assert np.diff(bounds).mean() < 0.4


def test_it_estimates_what_the_default_does(rng):
    recording = LinearSystem(np.array([[0.8]]), np.array([[0.3]]), 0.5).run(200, 30, rng)
    gaussian, cells = (
        ag.estimate_gaussian(*recording, 0.3),
        ag.estimate(*recording, ag.Clusters(blur=0.3)),
    )
    assert (gaussian.a_m, gaussian.a_star) == pytest.approx((cells.a_m, cells.a_star), abs=0.08)


@pytest.mark.parametrize("history", [0, 1, 3])
def test_history_explains_a_leaky_sum_away(rng, history):
    inputs = rng.normal(size=20_001)
    memory = lfilter([1], [1, -0.7], inputs) + rng.normal(0, 0.5, 20_001)
    # The variances of what E leaves open of the sum: a step earlier, and now.
    before = 0.49**history / 0.51
    after = 0.49 * before
    truth = -np.log2(1 - after * before / ((after + 0.25) * (before + 0.25))) / 2
    measures = ag.estimate_gaussian(memory, inputs[1:], blur=0, history=history)
    assert (measures.a_m, measures.history) == (pytest.approx(truth, abs=0.02), history)


def test_redundant_columns_change_nothing(rng):
    memory, env = LinearSystem.random(3, rng).run(100, 30, rng)
    wide = np.dstack([memory @ rng.normal(size=(3, 40)), np.ones((100, 31))]).astype(np.float32)
    measures = ag.estimate_gaussian(wide, np.dstack([env, 2 * env, 0 * env]), blur=0)
    assert measures.values() == pytest.approx(
        ag.estimate_gaussian(memory, env, 0).values(), abs=1e-3
    )


def test_names_and_counts_are_read(rng):
    cues = rng.integers(3, size=3001)
    measures = ag.estimate_gaussian(
        rng.poisson(np.array([5, 30, 5])[cues]), np.array([*"abc"])[cues[1:]]
    )
    assert measures.a_m < 0.01 < 1 < measures.unique_env


def test_a_constant_memory_or_state_is_no_error(rng):
    assert ag.estimate_gaussian(np.ones((101, 3)), rng.normal(size=100)).total == 0
    measures = ag.estimate_gaussian(lfilter([1], [1, -0.6], rng.normal(size=3001)), np.ones(3000))
    assert measures.a_m == pytest.approx(measures.total) == pytest.approx(0.32, abs=0.05)


def test_one_faint_sticky_unit_is_seen(rng):
    smooth, env = machines.smooth_memory(100, 30, 64, rng, squash=np.asarray)
    memory = np.dstack([smooth, machines.sticky_bit(100, 30, 0.05, rng)[0]])
    assert (
        ag.estimate_gaussian(smooth, env).a_m < 0.01 < 0.15 < ag.estimate_gaussian(memory, env).a_m
    )


def test_a_memory_without_noise_needs_a_blur(rng):
    inputs = rng.normal(size=3001)
    memory = np.column_stack([lfilter([1], [1, -0.7], inputs), rng.normal(size=3001)])
    with pytest.raises(ValueError, match=r"infinite.*blur=0\.1"):
        ag.estimate_gaussian(memory, inputs[1:], blur=0)
    assert 1 < ag.estimate_gaussian(memory, inputs[1:]).a_m < 3


def test_too_many_dimensions_are_flagged(rng):
    with pytest.warns(EstimationWarning, match="Record more steps"):
        measures = ag.estimate_gaussian(rng.normal(size=(301, 60)), rng.normal(size=300), blur=0)
    assert measures.interval("a_m")[0] == 0


@pytest.mark.parametrize("options", [{"blur": -1}, {"blur": None}, {"blur": 1e9}, {"history": 0.5}])
def test_bad_settings_name_the_argument(rng, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        ag.estimate_gaussian(rng.normal(size=101), rng.normal(size=100), **options)
