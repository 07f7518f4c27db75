"""Each environment's rules, checked by playing it."""

import gymnasium as gym
import numpy as np
import pytest

from autonomy_gym.envs.moves import LEFT, RIGHT, STAY
from tests.support import PARITY, PATTERN, T_MAZE


def test_pattern_shows_rewards_and_ends_as_in_the_paper():
    env = gym.make(PATTERN, hide_prob=0)
    shown = [env.reset(seed=0)[0]]
    steps = [env.step(0) for _ in range(30)]
    assert shown + [step[0] for step in steps[:5]] == [2, 1, 1, 2, 1, 1]
    assert [step[1] for step in steps[:3]] == [-0.9, 1, 1]
    assert [step[4]["correct"] for step in steps[:3]] == [False, True, True]
    assert [step[3] for step in steps] == [False] * 29 + [True]


def test_whole_cycles_are_hidden_the_first_included():
    env = gym.make(PATTERN, hide_prob=0.3)
    hidden = []
    for seed in range(400):
        observation, info = env.reset(seed=seed)
        for step in range(30):
            assert info["state"] == step % 3 + 3 * (observation == 0)
            was_hidden = observation == 0
            observation, *_, info = env.step(0)
            assert info["hidden"] == was_hidden
            hidden.append(was_hidden)
    cycles = np.reshape(hidden, (400, 10, 3))
    assert (cycles == cycles[..., :1]).all()
    assert cycles[:, 0].mean() == pytest.approx(0.3, abs=0.07)
    assert cycles.mean() == pytest.approx(0.3, abs=0.03)


@pytest.mark.parametrize(
    ("settings", "n_actions", "shown"),
    [
        ({"pattern": "abca"}, 3, [1, 2, 3, 1]),
        ({"pattern": (1,)}, 2, [1, 1]),
        ({"pattern": [3, 1], "alphabet": 5}, 5, [3, 1, 3]),
        ({"pattern": (0, 10, 2)}, 3, [1, 3, 2]),
        ({"pattern": ("up", "down"), "alphabet": ("up", "down")}, 2, [1, 2]),
    ],
)
def test_any_pattern_and_alphabet(settings, n_actions, shown):
    env = gym.make(PATTERN, hide_prob=0, **settings)
    assert env.action_space.n == n_actions
    observation = env.reset()[0]
    for expected in shown:
        assert observation == expected
        observation, reward, *_ = env.step(observation - 1)
        assert reward == 1


def test_food_is_paid_on_the_step_that_starts_on_it():
    env = gym.make("autonomy_gym/FoodGrid-v0", size=3, start="fixed")
    assert env.reset(seed=0)[0] == 1
    assert env.step(RIGHT)[:2] == (5, 9)
    assert env.step(STAY)[1] == 0
    assert env.step(LEFT)[1] == -1
    env.reset(seed=0)
    assert env.step(LEFT)[:2] == (0, 10)


def test_food_vanishes_and_appears_with_the_papers_odds():
    model = gym.make("autonomy_gym/FoodGrid-v0", vanish_prob=0.04).unwrapped.model
    center = 5 * 12
    odds = model.transitions().toarray().reshape(125, 5, 125)[:, STAY, center : center + 5]
    assert odds[center] == pytest.approx([0.2] * 5)
    assert odds[center + 3] == pytest.approx([0.04, 0, 0, 0.96, 0])


@pytest.mark.parametrize("length", [1, 4])
@pytest.mark.parametrize("obeys", [True, False])
def test_t_maze_pays_for_the_cued_arm(length, obeys):
    env = gym.make(T_MAZE, length=length)
    for seed in range(6):
        cue = env.reset(seed=seed)[0]
        corridor = [env.step(seed % 2)[:3] for _ in range(length)]
        assert corridor == [(0, 0, False)] * (length - 1) + [(3, 0, False)]
        _, reward, terminated, _, info = env.step(cue - 1 if obeys else 2 - cue)
        assert (reward, terminated, info["is_success"]) == (1 if obeys else -1, True, obeys)


def test_parity_counts_the_present_bit():
    env = gym.make(PARITY)
    bits = [env.reset(seed=1)[0]]
    for _ in range(30):
        bit, reward, *_ = env.step(sum(bits) % 2)
        bits.append(bit)
        assert reward == 1
    assert 5 < sum(bits) < 26
