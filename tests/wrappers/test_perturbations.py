from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env

from autonomy_gym import exact
from autonomy_gym.wrappers import (
    ObservationDropout,
    ObservationNoise,
    ObservationSwap,
    PatternChange,
    UnreliableActions,
)
from tests.support import PATTERN, RandomEnv

RANDOM = [ObservationSwap, ObservationNoise, ObservationDropout, UnreliableActions]
ALL = [*(partial(wrapper, prob=0.3, seed=5) for wrapper in RANDOM), PatternChange]


def play(env, n_steps=3000, seed=0):
    """Rows of observation, reward and state, always playing action 0."""
    env.reset(seed=seed)
    steps = [env.step(0) for _ in range(n_steps)]
    return np.array([(step[0], step[1], step[4]["state"]) for step in steps])


def endless(**settings):
    return gym.make(PATTERN, max_episode_steps=10**6, **settings)


@pytest.mark.filterwarnings("ignore:.*different from the unwrapped")
@pytest.mark.parametrize("wrap", ALL)
def test_is_rebuilt_from_its_spec_and_passes_the_checker(wrap):
    env = wrap(endless())
    assert (play(gym.make(env.spec), 200) == play(env, 200)).all()
    assert (play(env, 200) != play(endless(), 200)).any()
    check_env(env)


@pytest.mark.parametrize("wrap", RANDOM)
def test_leaves_the_environments_generator_alone(wrap):
    assert (play(wrap(endless(), prob=0.5))[:, 2] == play(endless())[:, 2]).all()


@pytest.mark.parametrize("wrap", ALL)
def test_its_tabular_model_is_what_it_plays(wrap):
    model = exact.tabular_model(wrap(endless()))
    observation, reward, state = play(wrap(endless()), 12_000).T
    for s in range(6):
        shown = np.bincount(observation[state == s].astype(int), minlength=3) / (state == s).sum()
        assert shown == pytest.approx(model.observations.toarray()[s], abs=0.04)
        earned = reward[1:][state[:-1] == s].mean()
        assert earned == pytest.approx(model.expected_rewards()[s, 0], abs=0.07)


def test_swap_strikes_a_fifth_of_the_visible_steps():
    clean, swapped = play(endless())[:, 0], play(ObservationSwap(endless()))[:, 0]
    assert ((clean == 0) == (swapped == 0)).all()
    assert (clean != swapped)[clean > 0].mean() == pytest.approx(0.2, abs=0.03)


def test_pattern_change_leaves_the_wrapped_environment_as_it_was():
    env = endless(hide_prob=0)
    assert play(PatternChange(env), 3)[:, :2].tolist() == [[2, -0.9]] * 3
    assert play(env, 3)[:, 0].tolist() == [1, 1, 2]


def test_stacked_wrappers_strike_independently():
    twice = ObservationDropout(ObservationDropout(endless(hide_prob=0), 0.5), 0.5)
    assert (play(twice)[:, 0] == 0).mean() == pytest.approx(0.75, abs=0.03)


@pytest.mark.parametrize("wrap", [ObservationNoise, ObservationDropout])
@pytest.mark.parametrize(
    "space",
    [
        spaces.Box(1, 2, (3,)),
        spaces.Box(0, 255, (4, 4, 3), np.uint8),
        spaces.Box(-np.inf, np.inf, (2,), np.int64),
        spaces.Discrete(4, start=-2),
        spaces.MultiDiscrete([1, 3], start=[2, 1]),
        spaces.MultiBinary([2, 2]),
        spaces.Dict(a=spaces.Tuple([spaces.Discrete(3), spaces.Box(0, 1)])),
    ],
)
def test_any_numeric_observation_changes_and_stays_in_its_space(wrap, space):
    clean, noisy = RandomEnv(space, length=99), wrap(RandomEnv(space, length=99), prob=0.9)
    runs = []
    for env in (clean, noisy):
        env.reset(seed=0)
        runs.append([env.step(0)[0] for _ in range(30)])
    assert all(observation in space for observation in runs[1])
    assert any(repr(a) != repr(b) and not np.array_equal(a, b) for a, b in zip(*runs, strict=True))


def test_gaussian_noise_has_the_given_deviation():
    def observations(env):
        env.reset(seed=0)
        return np.array([env.step(0)[0] for _ in range(1000)])

    space = spaces.Box(-np.inf, np.inf, (2,))
    noisy = observations(ObservationNoise(RandomEnv(space), std=0.3))
    assert (noisy - observations(RandomEnv(space))).std() == pytest.approx(0.3, rel=0.06)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: ObservationSwap(endless(), prob=2), "prob must be a probability"),
        (lambda: ObservationNoise(endless(), std=-1), "std must be"),
        (lambda: ObservationSwap(RandomEnv()), "is for RepeatingPattern-v0"),
        (lambda: PatternChange(endless(), (1, 2)), "must have 3 symbols"),
        (lambda: PatternChange(endless(), (1, 2, 3)), "not in the alphabet"),
        (lambda: ObservationNoise(RandomEnv(spaces.Text(3))), "needs numeric observations"),
    ],
)
def test_bad_arguments_are_named(build, message):
    with pytest.raises(ValueError, match=message):
        build()
