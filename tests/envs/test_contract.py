"""What every registered environment promises."""

import subprocess
import sys
from collections import Counter

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from stable_baselines3.common.env_checker import check_env as sb3_check_env

from autonomy_gym.envs import ENVIRONMENTS
from autonomy_gym.envs.making import make_env
from autonomy_gym.envs.model import TabularModel


@pytest.fixture(params=ENVIRONMENTS)
def env_id(request):
    return f"autonomy_gym/{request.param}"


@pytest.mark.filterwarnings("error")
def test_passes_both_checkers(env_id):
    check_env(gym.make(env_id).unwrapped)
    sb3_check_env(gym.make(env_id))


def test_state_is_exposed_at_reset_and_at_every_step(env_id):
    env = gym.make(env_id)
    env.action_space.seed(0)
    info = env.reset(seed=0)[1]
    for _ in range(10):
        assert info["state"] == env.unwrapped.get_state()
        assert info["state"] in env.unwrapped.state_space
        info = env.step(env.action_space.sample())[4]


def test_steps_follow_the_model(env_id):
    env = gym.make(env_id, max_episode_steps=-1)
    model, rng = env.unwrapped.model, np.random.default_rng(0)
    seen, state = Counter(), env.reset(seed=0)[1]["state"]
    for action in rng.integers(model.n_actions, size=20_000):
        _, _, terminated, _, info = env.step(action)
        seen[state * model.n_actions + action, info["state"]] += 1
        state = env.reset()[1]["state"] if terminated else info["state"]
    counts = np.zeros(model.transitions().shape)
    counts[tuple(zip(*seen, strict=True))] = list(seen.values())
    expected = model.transitions().toarray() * counts.sum(axis=1, keepdims=True)
    assert not counts[expected == 0].any()
    assert (np.abs(counts - expected) <= 5 * np.sqrt(expected) + 1).all()


def test_renderings_show_the_state(env_id):
    for mode in ("ansi", "rgb_array"):
        env = gym.make(env_id, render_mode=mode)
        env.reset(seed=0)
        env.action_space.seed(0)
        frames = set()
        for _ in range(10):
            env.step(env.action_space.sample())
            frames.add(np.asarray(env.render()).tobytes())
        assert len(frames) > 1


@pytest.mark.parametrize("action", [-1, 99, 0.5, "left", np.array([0, 1])])
def test_a_bad_action_is_refused(env_id, action):
    env = gym.make(env_id, disable_env_checker=True)
    env.reset()
    with pytest.raises(ValueError, match="action must be one of"):
        env.step(action)


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("RepeatingPattern-v0", {"hide_prob": 1.5}, "hide_prob must be a probability"),
        ("RepeatingPattern-v0", {"hide_prob": float("nan")}, "hide_prob must be a probability"),
        ("RepeatingPattern-v0", {"pattern": ()}, "pattern must hold at least one"),
        ("RepeatingPattern-v0", {"pattern": (3,), "alphabet": 2}, "not in the alphabet"),
        ("RepeatingPattern-v0", {"hide": 0.5}, "'hide'.*arguments are pattern, hide_prob"),
        ("FoodGrid-v0", {"size": 0}, "size must be a whole number"),
        ("FoodGrid-v0", {"size": 10**6}, "size must be at most"),
        ("FoodGrid-v0", {"vanish_prob": -0.1}, "vanish_prob must be a probability"),
        ("TMaze-v0", {"length": 2.5}, "length must be a whole number"),
        ("Pattern-v0", {}, "Unknown environment.*RepeatingPattern-v0"),
    ],
)
def test_bad_arguments_are_named(name, settings, message):
    with pytest.raises(ValueError, match=message):
        make_env(name, **settings)


def test_a_model_names_the_row_that_is_no_distribution():
    with pytest.raises(ValueError, match=r"row 1 of the transitions.*sums to 0\.5"):
        TabularModel.from_outcomes(
            state=[0, 1], action=0, next_state=0, probability=[1, 0.5], initial=[1, 0]
        )


def test_importing_and_making_load_no_heavy_library():
    code = (
        "import sys, gymnasium, autonomy_gym, autonomy_gym.cli;"
        "gymnasium.make('autonomy_gym/RepeatingPattern-v0');"
        "print([m for m in ('torch', 'numba', 'cvxpy', 'pandas') if m in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
