import gymnasium as gym
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.envs.toy_text import FrozenLakeEnv
from stable_baselines3.common.monitor import Monitor

from autonomy_gym.exact import NoModelError, tabular_model
from autonomy_gym.wrappers import ObservationDropout

TAXI = next(name for name in gym.registry if name.startswith("Taxi"))


class Coin(gym.Env):
    """A table in lists, with no stated start."""

    observation_space, action_space = gym.spaces.Discrete(2), gym.spaces.Discrete(1)
    P = 2 * [[[(0.5, 0, 0.0, False), (0.5, 1, 1.0, True)]]]

    def __init__(self, starts):
        self.starts = starts

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.choice(self.starts), {}


@pytest.mark.parametrize("env_id", ["FrozenLake-v1", "CliffWalking-v1", TAXI])
def test_the_model_holds_every_step_that_the_environment_takes(env_id):
    env, model = gym.make(env_id), tabular_model(env_id)
    env.action_space.seed(0)
    for seed in range(10):
        state, _ = env.reset(seed=seed)
        assert model.initial[state] > 0
        for _ in range(50):
            action = env.action_space.sample()
            row = state * model.n_actions + action
            state, reward, terminated, _, info = env.step(action)
            columns = model.next_state, model.reward, model.terminated, model.probability
            outcomes = zip(*(c[model.outcome_rows == row] for c in columns), strict=True)
            assert (state, reward, terminated, info["prob"]) in list(outcomes)
            if terminated:
                break


def test_transparent_wrappers_are_passed_and_perturbations_applied():
    env = gym.make("autonomy_gym/Parity-v0", render_mode="ansi")
    watched = wrappers.RenderCollection(wrappers.RecordEpisodeStatistics(Monitor(env)))
    assert tabular_model(watched) is tabular_model(env.unwrapped.model) is env.unwrapped.model
    blurred = tabular_model(Monitor(ObservationDropout(watched, 0.25)))
    assert blurred.observations.toarray()[1].tolist() == [0.25, 0.75]


class ContraryLimit(wrappers.TimeLimit):
    def step(self, action):
        return super().step(3 - action)


@pytest.mark.parametrize(
    "wrap",
    [
        wrappers.FlattenObservation,
        wrappers.Autoreset,
        lambda env: wrappers.StickyAction(env, 0.5),
        lambda env: ContraryLimit(env, 10),
    ],
)
def test_wrappers_that_change_what_happens_are_refused(wrap):
    env = wrappers.TimeLimit(wrap(gym.make("FrozenLake-v1")), 10)
    with pytest.raises(NoModelError, match=r"env\.unwrapped"):
        tabular_model(env, ignore=["rewards", "start"])


def test_a_reward_wrapper_is_passed_only_where_rewards_are_not_read():
    env = wrappers.ClipReward(gym.make("CliffWalking-v1"), -1, 1)
    assert tabular_model(env, ignore=["rewards"]).n_states == 48
    with pytest.raises(NoModelError, match="ClipReward"):
        tabular_model(env)


def test_observation_wrappers_are_passed_where_observations_are_not_read():
    env = wrappers.FlattenObservation(gym.make("FrozenLake-v1"))
    stacked = wrappers.FrameStackObservation(env, 2)
    assert tabular_model(stacked, ignore=["observations"]).n_states == 16


def test_steps_that_do_more_than_the_table_says_are_refused():
    class WindyLake(FrozenLakeEnv):
        def step(self, action):
            return super().step(0)

    with pytest.raises(NoModelError, match="fickle"):
        tabular_model(gym.make(TAXI, fickle_passenger=True))
    with pytest.raises(NoModelError, match="overrides"):
        tabular_model(WindyLake())
    with pytest.raises(NoModelError, match="CartPoleEnv has no tabular model"):
        tabular_model("CartPole-v1")


def test_an_unstated_start_is_found_if_fixed_and_else_asked_for():
    assert tabular_model(Coin([1])).initial.tolist() == [0, 1]
    with pytest.raises(NoModelError, match="initial_state_distrib"):
        tabular_model(Coin([0, 1]))
    assert np.all(tabular_model(Coin([0, 1]), ignore=["start"]).initial == 0.5)


@pytest.mark.parametrize(
    ("row", "message"),
    [([(0.5, 0, 0, False)], "row 1 .* sums to 0.5"), ([(1.0, 0)], "must list"), ([], "row 1")],
)
def test_a_broken_table(row, message):
    env = Coin([0])
    env.P = [Coin.P[0], [row]]
    with pytest.raises(ValueError, match=message):
        tabular_model(env)
