"""The callback on every algorithm, space and wrapper: it logs, and training doesn't notice."""

import random
import subprocess
import sys
from copy import deepcopy
from functools import cache, partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from sb3_contrib import ARS, QRDQN, TQC, TRPO, CrossQ, MaskablePPO
from sb3_contrib.common.envs import InvalidActionEnvDiscrete
from stable_baselines3 import A2C, DDPG, DQN, PPO, SAC, TD3, HerReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.vec_env import (
    SubprocVecEnv,
    VecFrameStack,
    VecMonitor,
    VecNormalize,
)
from threadpoolctl import threadpool_info

from autonomy_gym.agents import RecurrentDQN
from autonomy_gym.callbacks import AutonomyCallback
from autonomy_gym.information.measures import FIELDS, tag
from tests.support import PATTERN, Locked, RandomEnv, same_weights, scalars, small_lstm

pytestmark = pytest.mark.filterwarnings("ignore::autonomy_gym.estimation.EstimationWarning")

SMALL = {"policy_kwargs": {"net_arch": [8]}}
ON_POLICY = {"n_steps": 32, "batch_size": 32, **SMALL}
OFF_POLICY = {"learning_starts": 20, "batch_size": 8, "buffer_size": 500, "train_freq": 8, **SMALL}
IMAGE = spaces.Box(0, 255, (36, 36, 3), np.uint8)
MIXED = spaces.Dict(image=IMAGE, place=spaces.Discrete(3), speed=spaces.Box(-1, 1, (2,)))
SHARED_GENERATOR = np.random.default_rng(0)


def short_pendulum():
    return gym.make("Pendulum-v1", max_episode_steps=16)


class StrictMasks(InvalidActionEnvDiscrete):
    def step(self, action):
        assert self.action_masks()[action]
        return super().step(action)


class CarelessEnv(RandomEnv):
    """Draws on every generator that it can reach, and reseeds a global one."""

    wind = spaces.Dict(gust=spaces.Box(0, 1))

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            np.random.seed(seed)  # noqa: NPY002
        return super().reset(seed=seed)

    def step(self, action):
        noise = random.random() + np.random.rand() + torch.rand(1).item()  # noqa: NPY002
        noise += self.wind.sample()["gust"].item()
        observation, reward, *rest = super().step(action)
        return observation, reward + noise + SHARED_GENERATOR.random(), *rest


class OwnPredict(DQN):
    def predict(self, *arguments, **options):
        return super().predict(*arguments, **options)


def careless():
    CarelessEnv.wind.seed(0)
    SHARED_GENERATOR.bit_generator.state = np.random.default_rng(0).bit_generator.state
    rng = np.random.default_rng(1)
    return gym.wrappers.TransformReward(CarelessEnv(), lambda reward: reward + rng.random())


def case(algorithm, env, options, policy="MlpPolicy", **more):
    return lambda **given: algorithm(policy, env(), seed=0, **deepcopy(options), **more, **given)


def lstm(env, **options):
    return lambda **given: small_lstm(env(), **options, **given)


cartpole = partial(gym.make, "CartPole-v1")
FEED_FORWARD = {
    "PPO": case(PPO, cartpole, ON_POLICY),
    "A2C": case(A2C, cartpole, SMALL, n_steps=8),
    "TRPO": case(TRPO, cartpole, ON_POLICY),
    "MaskablePPO": case(MaskablePPO, partial(StrictMasks, 6, 8, 4), ON_POLICY),
    "DQN": case(DQN, cartpole, OFF_POLICY),
    "DQN subclass": case(OwnPredict, cartpole, OFF_POLICY),
    "QRDQN": case(QRDQN, cartpole, OFF_POLICY),
    "SAC": case(SAC, short_pendulum, OFF_POLICY),
    "TD3": case(TD3, short_pendulum, OFF_POLICY),
    "DDPG": case(DDPG, short_pendulum, OFF_POLICY),
    "TQC": case(TQC, short_pendulum, OFF_POLICY),
    "CrossQ": case(CrossQ, short_pendulum, OFF_POLICY),
    "ARS": case(ARS, short_pendulum, SMALL, n_delta=2),
    "PPO gSDE": case(PPO, short_pendulum, ON_POLICY, use_sde=True),
    "SAC gSDE": case(SAC, short_pendulum, OFF_POLICY, use_sde=True),
    "HER": case(
        DQN,
        partial(BitFlippingEnv, 5, max_steps=5),
        OFF_POLICY,
        "MultiInputPolicy",
        replay_buffer_class=HerReplayBuffer,
    ),
    "CNN": case(PPO, partial(RandomEnv, IMAGE), ON_POLICY, "CnnPolicy", n_epochs=1),
    "Dict": case(A2C, partial(RandomEnv, MIXED), SMALL, "MultiInputPolicy", n_steps=32),
    "MultiDiscrete": case(
        PPO, lambda: RandomEnv(spaces.MultiDiscrete([2, 3]), spaces.MultiBinary(2)), ON_POLICY
    ),
    "tabular state": case(PPO, partial(gym.make, "autonomy_gym/FoodGrid-v0"), ON_POLICY),
    "VecNormalize": case(
        PPO,
        lambda: VecNormalize(VecMonitor(make_vec_env(cartpole, 4))),
        SMALL,
        n_steps=8,
        batch_size=32,
    ),
    "careless environment": case(PPO, careless, ON_POLICY),
}
WITH_MEMORY = {
    "RecurrentPPO": lstm(lambda: PATTERN),
    "two layers": lstm(lambda: PATTERN, policy_kwargs={"n_lstm_layers": 2}),
    "LSTM gSDE": lstm(short_pendulum, use_sde=True),
    "LSTM CNN": lstm(partial(RandomEnv, IMAGE), policy="CnnLstmPolicy"),
    "LSTM Dict": lstm(
        partial(RandomEnv, MIXED, spaces.MultiDiscrete([2, 3])), policy="MultiInputLstmPolicy"
    ),
    "LSTM MultiBinary": lstm(partial(RandomEnv, spaces.MultiBinary(3))),
    "RecurrentDQN": case(RecurrentDQN, lambda: PATTERN, {"learning_starts": 40}, "MlpLstmPolicy"),
    "frame stack": case(
        PPO, lambda: VecFrameStack(VecNormalize(make_vec_env(cartpole)), 3), ON_POLICY
    ),
    "image stack": case(
        A2C,
        lambda: VecFrameStack(make_vec_env(partial(RandomEnv, IMAGE)), 2),
        SMALL,
        "CnnPolicy",
        n_steps=32,
    ),
}
CASES = FEED_FORWARD | WITH_MEMORY


@cache
def trained_plainly(name):
    return CASES[name]().learn(128)


@pytest.mark.parametrize("source", ["rollouts", "training"])
@pytest.mark.parametrize("name", CASES)
def test_logs_on_schedule_and_leaves_training_alone(name, source, tmp_path):
    callback = AutonomyCallback(
        eval_freq=48, n_steps=200, deterministic=False, source=source, tags="all"
    )
    plain = trained_plainly(name)
    watched = CASES[name](tensorboard_log=str(tmp_path)).learn(128, callback)

    assert same_weights(plain, watched)
    assert not same_weights(plain, CASES[name]())
    assert not callback.failures
    logged = scalars(watched.logger.get_dir())
    steps = [0, 48, 96, 128] if source == "rollouts" else [48, 96, 128]
    assert [step for step, _ in logged["autonomy/A_0"]] == steps
    value = {name: np.array(points)[:, 1] for name, points in logged.items()}
    for field in FIELDS:
        reported = [getattr(result.measures, field) for result in callback.results]
        assert value[tag(field)] == pytest.approx(reported, abs=1e-5)
    assert {result.measures.source for result in callback.results} == {source}
    if name in FEED_FORWARD:
        assert not value["autonomy/A_0"].any()
        assert (value["autonomy/NTIC"] == value["autonomy/A_star"]).all()
    elif "stack" not in name:
        assert len(logged["behavior/A_star"]) == len(logged["reliance/action_shift"]) == len(steps)


def test_workers_are_copied_as_they_are_now_and_survive_a_refusal():
    def train(callback):
        env = make_vec_env(
            lambda: gym.wrappers.TransformReward(RandomEnv(length=5), lambda _: 1.0),
            2,
            vec_env_cls=SubprocVecEnv,
            vec_env_kwargs={"start_method": "fork"},
        )
        env.env_method("set_wrapper_attr", "length", 7)
        model = PPO("MlpPolicy", env, seed=0, **ON_POLICY).learn(64, callback)
        env.close()
        return model

    callback = AutonomyCallback(eval_freq=32, n_steps=140)
    assert same_weights(train(None), train(callback))
    assert [result.values["performance/return"] for result in callback.results] == [7, 7, 7]

    env = SubprocVecEnv([Locked], start_method="fork")
    model = PPO("MlpPolicy", env, **ON_POLICY)
    with pytest.raises(ValueError, match=r"cannot be copied.*eval_env"):
        model.learn(32, AutonomyCallback(source="rollouts"))
    assert model.learn(32, AutonomyCallback(Locked, 32, n_steps=100)).num_timesteps == 32
    env.close()


SCRIPT = """
import gymnasium as gym
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import SubprocVecEnv
from autonomy_gym.callbacks import AutonomyCallback

GOAL = object()

class Line(gym.Env):
    observation_space, action_space = gym.spaces.Discrete(5), gym.spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.place, self.cells = 0, getattr(self, "cells", [None] * 4 + [GOAL])
        return 0, {}

    def step(self, action):
        self.place += 1
        return self.place, 1.0, self.cells[self.place] is GOAL, False, {}

callback, step = AutonomyCallback(n_steps=100), Line.step
PPO("MlpPolicy", SubprocVecEnv([Line], start_method="fork")).learn(0, callback)
print(callback.results[0].values["performance/return"], Line.step is step)
"""


def test_a_scripts_own_class_comes_back_from_a_worker_unharmed():
    assert subprocess.check_output([sys.executable, "-c", SCRIPT], text=True) == "4.0 True\n"


def test_thread_settings_and_the_networks_mode_are_left_as_found():
    model = small_lstm()
    callback = AutonomyCallback(eval_freq=32, n_steps=100)
    model.learn(32, callback)
    model.policy.train()
    before = torch.get_num_threads(), threadpool_info()
    model.learn(0, callback)
    assert (torch.get_num_threads(), threadpool_info()) == before
    assert all(module.training for module in model.policy.modules())
    assert torch.is_grad_enabled()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_policy_on_a_gpu():
    def train(callback):
        small_lstm(device="cuda").learn(64, callback)
        return torch.cuda.get_rng_state()

    callback = AutonomyCallback(eval_freq=32, n_steps=200, deterministic=False)
    assert torch.equal(train(None), train(callback))
    assert len(callback.results) == 3
