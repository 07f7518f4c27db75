import gymnasium as gym
import numpy as np
import pytest
from gymnasium.wrappers import FlattenObservation

from autonomy_gym import exact
from autonomy_gym.envs.moves import LEFT, RIGHT
from autonomy_gym.exact.models import tabular_model
from autonomy_gym.wrappers import IntrinsicReward, ObservationNoise


def maze(**settings):
    return gym.make("autonomy_gym/Maze-v0", **settings)


class Switch(gym.Env):
    """Has a table, but keeps its state under a name of its own."""

    observation_space = action_space = gym.spaces.Discrete(2)
    P = ([[(1, 0, 0, False)], [(1, 1, 0, False)]], [[(1, 1, 0, False)]] * 2)

    def reset(self, *, seed=None, options=None):
        self.position = 0
        return 0, {}

    def step(self, action):
        self.position = self.P[self.position][action][0][1]
        return self.position, 0.0, False, False, {}


def test_it_pays_for_the_state_reached_and_keeps_the_tasks_reward():
    env = IntrinsicReward(maze(layout="S.G"), horizon=1, weight=0.5)
    env.reset(seed=0)
    for action, bits, task_reward in ((LEFT, 1, 0), (RIGHT, np.log2(3), 0), (RIGHT, 0, 1)):
        _, reward, *_, info = env.step(action)
        assert reward == pytest.approx(task_reward + 0.5 * bits)
        assert info["task_reward"] == task_reward
        assert info["intrinsic_reward"] == pytest.approx(0.5 * bits)


@pytest.mark.parametrize("measure", ["empowerment", "causal_path_entropy"])
@pytest.mark.parametrize("wrap", [gym.Wrapper, FlattenObservation, ObservationNoise])
def test_it_reads_the_true_state_of_a_toy_text_environment(measure, wrap):
    env = IntrinsicReward(wrap(gym.make("FrozenLake8x8-v1")), measure, horizon=2)
    bits = getattr(exact, measure)("FrozenLake8x8-v1", 2).bits
    env.reset(seed=0)
    for _ in range(30):
        assert env.step(3)[1] == bits[env.unwrapped.s]


def test_without_a_state_attribute_it_reads_the_observation_or_says_why_not():
    env = IntrinsicReward(Switch(), horizon=1)
    env.reset()
    assert [env.step(action)[1] for action in (0, 1)] == [1, 0]
    blurred = IntrinsicReward(ObservationNoise(Switch()))
    blurred.reset()
    with pytest.raises(ValueError, match="cannot read the state"):
        blurred.step(0)


def test_two_of_them_add_up_in_steps_and_in_the_model_and_survive_a_rebuild():
    inner = IntrinsicReward(maze(layout="S*.."), "causal_path_entropy", 1)
    env = gym.make(IntrinsicReward(inner, horizon=1, weight=-3).spec)
    env.reset(seed=0)
    _, reward, *_, info = env.step(LEFT)
    assert (reward, info["task_reward"], info["intrinsic_reward"]) == (-2, 0, -2)
    assert tabular_model(env).expected_rewards()[0, [LEFT, RIGHT]] == pytest.approx([-2, 2])


def test_copies_share_a_map_and_other_worlds_do_not():
    first = IntrinsicReward(maze(sensor_noise=0.2))
    assert IntrinsicReward(maze(sensor_noise=0.2), weight=2).bits is first.bits
    assert (IntrinsicReward(maze(sensor_noise=0.2), sensor="observation").bits < first.bits).all()
    assert (IntrinsicReward(maze(slip_prob=0.1)).bits < first.bits).all()


@pytest.mark.parametrize(
    ("env_id", "options", "message"),
    [
        ("CartPole-v1", {}, "no tabular model"),
        ("FrozenLake-v1", {"measure": "entropy"}, "measure must be one of"),
        ("FrozenLake-v1", {"weight": float("nan")}, "weight must be a finite number"),
        ("FrozenLake-v1", {"horizon": 50}, "largest feasible horizon here is 13"),
    ],
)
def test_bad_arguments(env_id, options, message):
    with pytest.raises(ValueError, match=message):
        IntrinsicReward(gym.make(env_id), **options)
