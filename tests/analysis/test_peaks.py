"""Reliance at the step where it counts, which a mean over steps dilutes."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import autonomy_gym as ag
from autonomy_gym import exact
from autonomy_gym.analysis.options import MeasureOptions
from autonomy_gym.analysis.survey import Survey
from autonomy_gym.callbacks import AutonomyCallback
from autonomy_gym.rollouts.evaluation import Evaluation
from tests.support import PATTERN, T_MAZE, RandomEnv, small_lstm

CUE_DOWN, JUNCTION = 2, 3


class TurnsAtJunction:
    def predict(self, observation, state=None, episode_start=None, deterministic=False):
        is_down = (observation == CUE_DOWN) | (False if state is None else state & ~episode_start)
        return (is_down & (observation == JUNCTION)).astype(int), is_down


@pytest.mark.parametrize("length", [3, 30, 300, 1500])
def test_the_ideal_agent_peaks_at_a_half_at_any_length(length):
    reliance = ag.memory_reliance(TurnsAtJunction(), gym.make(T_MAZE, length=length))
    for field in ("peak_action_shift", "peak_observation_shift"):
        low, high = reliance.interval(field)
        assert getattr(reliance, field) == pytest.approx(0.5, abs=0.1 if length < 1000 else 0.3)
        assert low - 0.05 < 0.5 < high + 0.05
    assert not any(reliance.shift_by_step[:-1])
    assert reliance.action_shift == pytest.approx(
        reliance.shift_by_step[-1] / (length + 1), rel=0.05
    )
    assert reliance.horizon == length


@pytest.mark.filterwarnings("ignore::autonomy_gym.estimation.EstimationWarning")
@pytest.mark.parametrize("length", [600, 1500])
def test_a_default_measurement_finds_the_peak_of_long_episodes(length):
    with Evaluation(TurnsAtJunction(), gym.make(T_MAZE, length=length)) as frozen, frozen.frozen():
        survey = Survey(frozen, MeasureOptions())
        found = survey.analyze(survey.record())
    assert found.reliance["peak_action_shift"][0] == pytest.approx(0.5, abs=0.3)
    assert found.measures.diagnostics.n_samples <= 3000


def test_a_decision_at_the_end_of_ragged_episodes_is_a_peak():
    class Ragged(gym.Wrapper):
        def reset(self, *, seed=None, options=None):
            self.env = gym.make(T_MAZE, length=int(np.random.default_rng(seed).integers(5, 100)))
            return self.env.reset(seed=seed)

    for seed in range(3):
        reliance = ag.memory_reliance(TurnsAtJunction(), Ragged(gym.make(T_MAZE)), seed=seed)
        peaks = reliance.peak_action_shift, reliance.peak_observation_shift
        assert peaks == pytest.approx((0.5, 0.5), abs=0.08)


def test_an_agents_own_generator_is_no_reliance():
    class Guesser:
        def __init__(self):
            self.rng = np.random.default_rng(0)

        def predict(self, observation, state=None, episode_start=None, deterministic=False):
            return self.rng.integers(2, size=len(observation)), observation

    reliance = ag.memory_reliance(Guesser(), T_MAZE)
    assert reliance.peak_action_shift == reliance.peak_observation_shift == reliance.horizon == 0


class Delay:
    """Plays the bit of three steps ago, and now and then anything."""

    def __init__(self, noise):
        self.noise = noise

    def predict(self, observation, state=None, episode_start=None, deterministic=False):
        held = np.zeros((len(observation), 3), int) if state is None else state
        held = held * ~episode_start[:, None]
        slips, guesses = np.random.random((2, len(held)))  # noqa: NPY002
        actions = np.where(slips < self.noise, guesses < 0.5, held[:, 0])
        return actions, np.column_stack([held[:, 1:], observation])


@pytest.mark.parametrize("noise", [0, 0.6, 1])
@pytest.mark.parametrize("length", [30, 400])
def test_a_delayed_effect_counts_and_noise_makes_no_peak(noise, length):
    reliance = ag.memory_reliance(Delay(noise), RandomEnv(spaces.Discrete(2), length=length))
    assert reliance.observation_action_shift == 0
    assert reliance.peak_observation_shift == pytest.approx((1 - noise) / 2, abs=0.04)
    assert reliance.peak_action_shift == pytest.approx((1 - noise) / 2, abs=0.04)


def test_a_sensor_counts_also_where_every_episode_shows_the_same():
    reliance = ag.memory_reliance(exact.reactive([0, 0, 1]), gym.make(PATTERN, hide_prob=0))
    # The rare symbol is swapped for the common one two times in three.
    assert reliance.peak_observation_shift == pytest.approx(2 / 3, abs=0.06)
    assert (reliance.peak_action_shift, reliance.horizon) == (0, 0)


def test_the_callback_logs_the_peak():
    model = small_lstm(gym.make(T_MAZE, length=5))
    model.policy.action_net.weight.data *= 1000
    callback = AutonomyCallback(n_steps=1800)
    model.learn(0, callback)
    logged = callback.results[0].values
    expected = ag.memory_reliance(model, None).peak_action_shift
    assert logged["reliance/peak_action_shift"] == pytest.approx(expected, rel=0.2)
    assert logged["reliance/peak_action_shift"] > logged["reliance/action_shift"] > 0.001
