# ruff: noqa: NPY002
import gymnasium as gym
import numpy as np
import pytest
from numpy.testing import assert_allclose

from autonomy_gym import exact


@pytest.mark.parametrize(
    ("env_id", "settings", "controller"),
    [
        ("RepeatingPattern", {"hide_prob": 0.9}, exact.pattern_follower()),
        ("RepeatingPattern", {"pattern": "cabb"}, exact.pattern_follower("cabb")),
        ("RepeatingPattern", {"hide_prob": 0}, exact.reactive([0, 0, 1])),
        ("Parity", {}, exact.parity()),
        ("TMaze", {}, exact.cue_keeper()),
    ],
)
def test_ideal_agents_never_err(env_id, settings, controller):
    env, state, rewards = gym.make(f"autonomy_gym/{env_id}-v0", **settings), None, set()
    for seed in range(8):
        (observation, _), done, is_first = env.reset(seed=seed), False, True
        while not done:
            action, state = controller.predict(observation, state, np.array([is_first]))
            assert action.shape == ()
            observation, reward, terminated, truncated, _ = env.step(action)
            done, is_first = terminated or truncated, False
            rewards.add(reward)
    assert rewards - {0} == {1}


def test_a_batch_restarts_only_where_an_episode_starts():
    clock = exact.clock([1, 0, 1], 2)
    actions, state = clock.predict(np.zeros(2), (np.zeros((1, 2, 1)),), np.array([True, False]))
    assert (actions.tolist(), state[0].tolist()) == ([1, 0], [[[0], [1]]])
    assert clock.action_probabilities(state).tolist() == [[0, 1], [1, 0]]
    assert clock.initial_state(3)[0].tolist() == [[[2], [2], [2]]]


def test_chance_is_kept_when_deterministic_is_asked_for():
    controller = exact.Controller([0.3, 0.7], np.eye(2)[:, None], [[0.5, 0, 0.5], [0, 1, 0]])
    np.random.seed(0)
    actions, _ = controller.predict(np.zeros(20_000, int), deterministic=True)
    assert_allclose(np.bincount(actions) / len(actions), [0.15, 0.7, 0.15], atol=0.01)


def test_the_same_random_numbers_are_used_whatever_the_state():
    controller, following = exact.reactive([[0.5, 0.5], [1, 0]]), set()
    for observation, state in ((0, None), (1, controller.initial_state(1))):
        np.random.seed(0)
        controller.predict(observation, state)
        following.add(np.random.random())
    assert len(following) == 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: exact.Controller([1], [[[1], [0.5]]], [[1]]), "row 0, 1 of update sums to 0.5"),
        (lambda: exact.Controller([1], [[[1]]], [[2, -1]]), "row 0 of act has a negative"),
        (lambda: exact.Controller([1, 0], [[[1]]], [[1]]), "shapes"),
        (lambda: exact.reactive([[0.5, 0.6]]), "row 0 of policy"),
        (lambda: exact.reactive([0, 2], n_actions=2), r"0\.\.1"),
        (lambda: exact.clock([], 2), "sequence of actions"),
        (lambda: exact.clock([0] * 5_000, 100), "at most"),
        (lambda: exact.parity().predict(-1), "observation must hold"),
        (lambda: exact.parity().predict([0, 1], ([0],)), "1 environments"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
