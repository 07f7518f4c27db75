"""Known values, on data that repeats in part, has wild scales, or has many states."""

import numpy as np
import pytest

from autonomy_gym.estimation import Estimator, Trajectories
from autonomy_gym.estimation.units import as_points
from scripts.checks import machines


def estimate(memory, env, **options):
    return Estimator(**options)(Trajectories.from_episodes(memory, env))


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def path(rng):
    """A slow 4-D state, with one more step than E has."""
    return machines.smooth_memory(100, 31, 1, rng, persistence=0.98)[1]


def smooth(path, rng):
    return np.tanh(path @ rng.normal(0, 0.7, (4, 32)))


def parity(rng, n_episodes=100, n_steps=30):
    """The running parity of some bits, and those bits. The first one is no part of E."""
    bits = rng.integers(2, size=(n_episodes, n_steps + 1))
    return bits.cumsum(axis=1) % 2, bits


def noisy(states, rng, n_units=8):
    codes = rng.normal(size=(states.max() + 1, n_units))
    return codes[states] + rng.normal(0, 0.02, (*states.shape, n_units))


def counter(n_states, rng):
    return (rng.integers(n_states, size=(100, 1)) + np.arange(31)) % n_states


@pytest.mark.parametrize("n_moving", [3, 14])
@pytest.mark.parametrize("read", [np.asarray, lambda e: np.round(1e3 * e)], ids=["floats", "whole"])
def test_a_continuous_state_that_comes_to_rest_invents_nothing(rng, path, n_moving, read):
    path[:, n_moving:] = 0
    assert estimate(smooth(path, rng), read(path[:, 1:])).a_m < 0.1


@pytest.mark.parametrize("n_replays", [2, 4])
def test_replayed_paths_erase_nothing(rng, path, n_replays):
    path = np.tile(path[: 100 // n_replays], (n_replays, 1, 1))
    bits, information = machines.sticky_bit(100, 30, 0.05, rng)
    measures = estimate(np.dstack([smooth(path, rng), noisy(bits, rng, 32)]), path[:, 1:])
    assert measures.a_m == pytest.approx(information, abs=0.15)


@pytest.mark.parametrize(
    "distort",
    [lambda e: np.exp(3 * e), lambda e: np.where(e == e[3, 4], 1e3, e)],
    ids=["skewed", "one outlier"],
)
def test_long_tails_of_a_state_invent_nothing(rng, path, distort):
    assert estimate(smooth(path, rng), distort(path[:, 1:])).a_m < 0.1


@pytest.mark.parametrize("scale", [1e3, 1e6])
def test_a_small_unit_counts_beside_large_ones(rng, scale):
    states, bits = parity(rng)
    memory = np.dstack([scale * noisy(bits, rng), states])
    assert estimate(memory, bits[:, 1:]).a_m == pytest.approx(1, abs=0.02)


def test_copies_of_a_unit_count_once(rng):
    units = machines.smooth_memory(100, 30, 16, rng)[0].reshape(3100, -1).astype(np.float32)
    copies = np.hstack([units, np.repeat(3 - 2 * units[:, :2], 50, axis=1)])
    assert np.abs(as_points(copies).T @ as_points(units) / 3100 * 16).max(axis=0).min() > 0.999
    assert as_points(copies).shape == (3100, 16)


@pytest.mark.parametrize(
    "where",
    [np.s_[5, 7], np.s_[5:9, 7, 0], np.s_[:, 0], np.s_[3]],
    ids=["row", "unit", "starts", "episode"],
)
def test_wild_memories_erase_nothing(rng, where):
    states, bits = parity(rng)
    memory = noisy(states, rng)
    # The wild values are states too, and add up to a tenth of a bit.
    memory[where] = 1e4 * rng.normal(size=memory[where].shape)
    assert estimate(memory, bits[:, 1:]).a_m == pytest.approx(1, abs=0.15)


def test_exact_states_count_however_unevenly_they_are_spaced(rng):
    measures = estimate(4.0 ** counter(8, rng), rng.integers(2, size=(100, 30)))
    assert measures.a_m == pytest.approx(3, abs=0.02)


def test_a_memory_that_settles_is_not_read_to_its_last_digit(rng):
    settling = np.tile(1 - 0.3 ** np.arange(31), (100, 1))
    assert estimate(settling, rng.integers(2, size=(100, 30))).diagnostics.n_agent_symbols < 8


@pytest.mark.parametrize("n_steps", [50, 100])
def test_a_bit_counts_beside_a_long_clock(rng, n_steps):
    states, bits = parity(rng, 60, n_steps)
    memory = np.dstack(
        [noisy(np.tile(np.arange(n_steps + 1), (60, 1)), rng, 32), noisy(states, rng)]
    )
    assert estimate(memory, bits[:, 1:], condition_on_time=True).a_m == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("noise", [0, 0.02])
def test_a_bit_counts_beside_a_code_of_many_observations(rng, noise):
    seen = rng.integers(100, size=(100, 31))
    bits, information = machines.sticky_bit(100, 30, 0.05, rng)
    memory = np.dstack([rng.normal(size=(100, 256))[seen], np.repeat(bits[..., None], 64, axis=2)])
    measures = estimate(memory + rng.normal(0, noise, memory.shape), seen[:, 1:])
    low, high = measures.interval("a_m")
    assert 0.1 < low < information + 0.05 < high + 0.05


def test_a_bit_among_too_many_states_is_flagged(rng):
    states, bits = parity(rng, 10, 600)
    memory = np.dstack([noisy(np.tile(np.arange(601), (10, 1)), rng, 64), states])
    diagnostics = estimate(memory, bits[:, 1:]).diagnostics
    assert diagnostics.under_resolved
    assert "Clusters(blur=" in diagnostics.advice


@pytest.mark.parametrize("n_states", [4, 8])
def test_a_counter_counts_beside_a_smooth_function_of_the_state(rng, path, n_states):
    memory = np.dstack([smooth(path, rng), noisy(counter(n_states, rng), rng, 32)])
    assert estimate(memory, path[:, 1:]).a_m == pytest.approx(np.log2(n_states), abs=0.25)


def test_no_value_exceeds_what_the_labels_can_hold(rng):
    frozen = np.repeat(np.arange(20)[:, None] % 4, 151, axis=1)
    assert 1.95 < estimate(frozen, rng.integers(2, size=(20, 150))).total <= 2 + 1e-12


def test_a_state_is_not_split_by_the_rounding_of_some_episodes():
    rng = np.random.default_rng(0)
    inputs = rng.integers(4, size=(100, 31))
    memory = rng.normal(size=(4, 16)).astype(np.float32)[inputs]
    memory[::2] = np.nextafter(memory[::2], np.float32(np.inf))
    assert estimate(memory, inputs[:, 1:]).a_m == pytest.approx(0, abs=0.01)
