"""A frame stack is memory, in whichever way it is wrapped."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.wrappers import FlattenObservation, FrameStackObservation
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

import autonomy_gym as ag
from autonomy_gym.callbacks import AutonomyCallback
from autonomy_gym.rollouts.budget import Budget
from autonomy_gym.rollouts.evaluation import Evaluation
from tests.support import RandomEnv, small_lstm

pytestmark = pytest.mark.filterwarnings("ignore::autonomy_gym.estimation.EstimationWarning")

VECTOR, IMAGE = spaces.Box(0, 5, (2,)), spaces.Box(0, 255, (36, 36, 1), np.uint8)
MIXED = spaces.Dict(image=IMAGE, speed=VECTOR)
BIT = spaces.Box(0, 1, (1,), np.int64)


def by_sb3(make):
    return VecFrameStack(make_vec_env(make), 3)


def by_gymnasium(make, **options):
    return make_vec_env(lambda: FrameStackObservation(make(), 3, **options))


@pytest.mark.parametrize(
    ("space", "wrap", "policy"),
    [
        (VECTOR, by_sb3, "MlpPolicy"),
        (VECTOR, by_sb3, "MlpLstmPolicy"),
        (IMAGE, by_sb3, "CnnPolicy"),
        (MIXED, by_sb3, "MultiInputPolicy"),
        (VECTOR, lambda make: VecNormalize(by_sb3(make)), "MlpPolicy"),
        (VECTOR, lambda make: VecFrameStack(VecNormalize(make_vec_env(make)), 3), "MlpPolicy"),
        (VECTOR, by_gymnasium, "MlpPolicy"),
        (spaces.Discrete(3), by_gymnasium, "MlpPolicy"),
        (spaces.Dict(speed=VECTOR), partial(by_gymnasium, padding_type="zero"), "MultiInputPolicy"),
        (VECTOR, lambda make: VecNormalize(by_gymnasium(make)), "MlpPolicy"),
        (VECTOR, lambda make: FlattenObservation(FrameStackObservation(make(), 3)), "MlpPolicy"),
        (
            spaces.Discrete(3),
            lambda make: FlattenObservation(FrameStackObservation(make(), 3)),
            "MlpPolicy",
        ),
    ],
)
def test_a_stack_that_the_adapter_holds_shows_what_the_wrapper_shows(space, wrap, policy):
    env = wrap(partial(RandomEnv, space, spaces.Box(-9, 9, (1,))))
    options = {"n_steps": 16, "batch_size": 16, "n_epochs": 1}
    model = (small_lstm(env) if "Lstm" in policy else PPO(policy, env, **options)).learn(16)
    torch.nn.init.normal_(model.policy.action_net.weight, std=0.1)
    evaluation = Evaluation(model)
    with evaluation.frozen():
        assert evaluation.agent.core is not evaluation.agent
        held = evaluation.roll_out(Budget(30))
        evaluation.agent = evaluation.agent.core
        wrapped = evaluation.roll_out(Budget(30))
    for ours, theirs in zip(held, wrapped, strict=True):
        assert ours.actions == pytest.approx(theirs.actions, abs=1e-6)
        assert np.ptp(ours.actions) > 1e-4


class Recall(gym.Wrapper):
    """Pays for the bit of two steps ago."""

    def __init__(self):
        super().__init__(RandomEnv(BIT, length=30))

    def reset(self, **options):
        observation, info = self.env.reset(**options)
        self.seen = [None, None, observation[0]]
        return observation, info

    def step(self, action):
        observation, _, *rest = self.env.step(action)
        self.seen.append(observation[0])
        return observation, float(action == self.seen[-4]), *rest


def recalling(wrap):
    """A linear policy that plays the oldest of three frames."""
    model = PPO(
        "MlpPolicy",
        wrap(Recall),
        learning_rate=0,
        n_steps=512,
        n_epochs=1,
        policy_kwargs={"net_arch": []},
    )
    model.policy.action_net.weight.data = torch.tensor([[-20.0, 0, 0], [20, 0, 0]])
    model.policy.action_net.bias.data = torch.tensor([10.0, -10])
    return model


@pytest.mark.parametrize("wrap", [by_sb3, partial(by_gymnasium, padding_type="zero")])
def test_interventions_and_behavior_reach_into_the_stack(wrap):
    reliance = ag.memory_reliance(recalling(wrap), None)
    assert (reliance.horizon, reliance.baseline_return) == (2, 28)
    assert reliance.action_shift == pytest.approx(0.5, abs=0.03)
    assert reliance.return_drop == pytest.approx(14, abs=1)
    assert reliance.observation_action_shift == 0
    # It holds two bits, of which one is new at each step. Its first steps hold less.
    behavior = ag.measure(recalling(wrap), None, agent_state="behavior", burn_in=2)
    assert (behavior.a_m, behavior.total) == pytest.approx((1, 2), abs=0.03)


@pytest.mark.parametrize("source", ["rollouts", "training"])
@pytest.mark.parametrize("wrap", [by_sb3, by_gymnasium])
def test_the_callback_logs_them(wrap, source):
    callback = AutonomyCallback(eval_freq=1024, n_steps=900, horizon=True, source=source, burn_in=2)
    recalling(wrap).learn(1024, callback)
    values = callback.results[-1].values
    assert values["reliance/horizon"] == 2
    assert values["reliance/action_shift"] == pytest.approx(0.5, abs=0.05)
    assert values["behavior/A_0"] == pytest.approx(1, abs=0.05)
