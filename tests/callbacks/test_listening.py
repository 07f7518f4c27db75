"""`source="training"`: the callback measures from what training itself sees."""

import gc
import threading
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.callbacks import CheckpointCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import (
    DummyVecEnv,
    SubprocVecEnv,
    VecEnvWrapper,
    VecFrameStack,
    VecNormalize,
)

import autonomy_gym as ag
from autonomy_gym import wrappers
from autonomy_gym.agents import RecurrentDQN
from autonomy_gym.callbacks import AutonomyCallback
from autonomy_gym.callbacks.periodic import ChangedMethodWarning, MeasurementFailedWarning
from tests.support import PATTERN, T_MAZE, Locked, RandomEnv, same_weights, small_lstm

pytestmark = pytest.mark.filterwarnings("ignore::autonomy_gym.estimation.EstimationWarning")

FROZEN = {"learning_rate": 0, "n_steps": 64, "batch_size": 64, "n_epochs": 1, "seed": 0}


def listen(model, timesteps, folder=None, **options):
    callback = AutonomyCallback(None, timesteps, source="training", save_rollouts=folder, **options)
    model.learn(timesteps, callback)
    assert not callback.failures
    return callback.results[-1]


def heard(folder):
    return ag.Trajectories.load(max(folder.iterdir()))


class Scripted(gym.Env):
    """Shows the same observations in every episode, whatever the actions. Its state is the step."""

    observation_space, action_space = spaces.Box(-1, 1, (2,)), spaces.Discrete(2)

    def __init__(self, length):
        self.length = length

    def show(self):
        return np.sin([self.age / 3, self.age / 50], dtype=np.float32)

    def get_state(self):
        return self.age

    def reset(self, *, seed=None, options=None):
        self.age = 0
        return self.show(), {}

    def step(self, action):
        self.age += 1
        return self.show(), 2.0, self.age == self.length, False, {}


class Negated(VecEnvWrapper):
    def __init__(self, venv):
        super().__init__(venv)
        self.lock = threading.Lock()

    def reset(self):
        return -self.venv.reset()

    def step_wait(self):
        observations, *rest = self.venv.step_wait()
        return -observations, *rest


def normalized_stack(venv):
    return VecNormalize(VecFrameStack(venv, 3))


def stacked(venv):
    return VecFrameStack(VecNormalize(venv), 3)


@pytest.mark.parametrize(
    ("build", "wrap", "n_envs", "length", "timesteps"),
    [
        (partial(small_lstm, **FROZEN), VecNormalize, 4, 25, 768),
        (partial(small_lstm, **FROZEN), lambda venv: venv, 1, 2000, 1280),
        (partial(PPO, "MlpPolicy", **FROZEN), stacked, 2, 25, 512),
        (partial(PPO, "MlpPolicy", **FROZEN), stacked, 1, 2000, 1280),
        (partial(PPO, "MlpPolicy", **FROZEN), stacked, 1, 2000, 64),
        (partial(PPO, "MlpPolicy", **FROZEN), lambda venv: stacked(Negated(venv)), 2, 25, 512),
        (partial(DQN, "MlpPolicy", learning_starts=10**6), normalized_stack, 2, 25, 512),
        (
            partial(RecurrentDQN, "MlpLstmPolicy", learning_starts=10**6),
            normalized_stack,
            2,
            25,
            512,
        ),
    ],
)
def test_each_memory_is_the_frozen_policys_at_that_step(
    build, wrap, n_envs, length, timesteps, tmp_path
):
    model = build(wrap(make_vec_env(partial(Scripted, length), n_envs)))
    result = listen(model, timesteps, tmp_path, n_steps=200, behavior=False)
    rollouts = heard(tmp_path)
    assert rollouts.source == result.labels["source"] == "training"
    assert result.values["performance/reward_per_step"] == 2
    assert result.values.get("performance/return") == (50 if length == 25 else None)

    env, state, layer_inputs, expected = model.get_env(), None, [], []
    if normalizer := model.get_vec_normalize_env():
        normalizer.training = False
    for layer in model.policy.modules():
        if isinstance(layer, torch.nn.Linear) and layer.out_features == 2:
            layer.register_forward_pre_hook(lambda _, inputs: layer_inputs.append(inputs[0][0]))
    observations = env.reset()
    for _ in range(min(length, timesteps)):
        actions, state = model.predict(observations, state, deterministic=True)
        expected.append(layer_inputs[-1] if state is None else np.ravel(np.array(state)[:, :, 0]))
        observations = env.step(actions)[0]

    steps = rollouts.env_states[:, 0].astype(int)
    after = np.delete(rollouts.memory, np.cumsum(np.r_[0, rollouts.lengths[:-1] + 1]), axis=0)
    assert after == pytest.approx(np.array(expected)[steps], abs=1e-4)
    assert min(timesteps, 200) - 10 < len(steps) <= 200
    if length > timesteps:
        assert steps.max() == timesteps - 1


def test_the_values_are_those_of_rollouts_where_actions_change_nothing_seen():
    model = RecurrentDQN("MlpLstmPolicy", gym.make(T_MAZE, length=4), seed=0).learn(4000)
    model.learning_starts = 10**6
    played, reliance = ag.measure(model, None), ag.memory_reliance(model, None)
    result = listen(model, 3200, horizon=True)
    assert result.measures.values() == pytest.approx(played.values(), abs=0.1)
    behavior = ag.measure(model, None, agent_state="behavior")
    assert result.behavior.values() == pytest.approx(behavior.values(), abs=0.1)
    assert result.values["reliance/horizon"] == reliance.horizon == 4
    assert result.values["reliance/action_shift"] == pytest.approx(reliance.action_shift, abs=0.05)


@pytest.mark.parametrize(
    "stack",
    [
        lambda make: VecFrameStack(make_vec_env(make, 4), 2),
        lambda make: make_vec_env(lambda: gym.wrappers.FrameStackObservation(make(), 2), 4),
    ],
)
def test_a_frame_stack_is_memory(stack):
    bits = partial(RandomEnv, spaces.Box(0, 1, (1,), np.int64), length=50)
    measures = listen(PPO("MlpPolicy", stack(bits), **FROZEN), 2048).measures
    assert (measures.a_m, measures.total) == pytest.approx((1, 2), abs=0.05)


def test_many_environments_in_step_show_every_phase(tmp_path):
    listen(
        small_lstm(make_vec_env(partial(Scripted, 25), 32), **FROZEN), 2048, tmp_path, n_steps=100
    )
    assert np.bincount(heard(tmp_path).env_states[:, 0].astype(int)).tolist() == [4] * 25


def test_the_return_is_that_of_the_latest_episodes():
    class Raised(Scripted):
        n_episodes = 0

        def step(self, action):
            observation, _, terminated, *rest = super().step(action)
            self.n_episodes += terminated
            return observation, terminated * self.n_episodes, terminated, *rest

    model = PPO("MlpPolicy", VecNormalize(DummyVecEnv([partial(Raised, 10)])), **FROZEN)
    assert listen(model, 320, n_steps=50).values["performance/return"] == 30
    assert listen(model, 320, n_episodes=3).values["performance/return"] == 63


def test_states_are_read_inside_workers(tmp_path):
    env = SubprocVecEnv([partial(Scripted, 10)] * 2, start_method="fork")
    model = small_lstm(env, **FROZEN)
    for env_state, scale in ((None, 1), (lambda env: 3 * env.age, 3)):
        listen(model, 128, tmp_path / str(scale), n_steps=100, env_state=env_state)
        assert (
            heard(tmp_path / str(scale)).env_states.ravel().tolist()
            == [scale * step for step in range(10)] * 10
        )
    env.close()


def test_auto_listens_where_it_cannot_copy_and_says_so_once(capsys):
    def train(callback):
        model = small_lstm(Locked()).learn(32, callback)
        return model.learn(32, callback, reset_num_timesteps=False)

    callback = AutonomyCallback(eval_freq=32)
    assert same_weights(train(None), model := train(callback))
    [line] = [line for line in capsys.readouterr().err.splitlines() if "Callback" in line]
    assert "listens to training" in line
    assert "lock" in line
    assert [r.measures.diagnostics.n_samples for r in callback.results] == [32, 64]
    assert "Source: training" in str(callback.results[-1].measures)
    assert not {"step", "reset"} & vars(model.get_env()).keys()


@pytest.mark.parametrize(
    "option", [{"return_drop": True}, {"perturbations": [wrappers.ObservationNoise]}]
)
def test_options_that_need_rollouts_are_refused_at_the_start(option):
    [name] = option
    with pytest.raises(ValueError, match=f"{name} needs rollouts"):
        AutonomyCallback(source="training", **option)
    model = small_lstm(Locked())
    with pytest.raises(ValueError, match=f"{name} needs rollouts.*eval_env"):
        model.learn(32, AutonomyCallback(**option))
    assert model.num_timesteps == 0


def test_other_mistakes_are_named():
    with pytest.raises(ValueError, match="source must be one of"):
        AutonomyCallback(source="train")
    with pytest.raises(ValueError, match="plays no eval_env"):
        AutonomyCallback(PATTERN, source="training")
    with pytest.raises(AttributeError, match="agee"):
        listen(small_lstm(Locked()), 32, env_state=lambda env: env.agee)


def test_a_state_that_fails_once_costs_one_measurement():
    reads = iter(range(-40, 1000))
    callback = AutonomyCallback(
        eval_freq=32, source="training", env_state=lambda _: 1 / next(reads)
    )
    with pytest.warns(MeasurementFailedWarning, match="ZeroDivision"):
        small_lstm().learn(96, callback)
    assert [result.timesteps for result in callback.results] == [32, 96]


def test_a_run_that_dies_leaves_no_listener_behind():
    class Dying(Locked):
        def step(self, action):
            raise KeyboardInterrupt

    model = small_lstm(Dying())
    with pytest.raises(KeyboardInterrupt):
        model.learn(32, AutonomyCallback())
    gc.collect()
    assert not {"step", "reset"} & vars(model.get_env()).keys()


def test_a_curve_never_mixes_the_two_sources(tmp_path):
    model = small_lstm()
    callbacks = [
        AutonomyCallback(None, 32, n_steps=60, source=source, csv_path=tmp_path / "results.csv")
        for source in ("rollouts", "training")
    ]
    model.learn(32, callbacks[0])
    with pytest.warns(ChangedMethodWarning, match="source was rollouts and is now training"):
        model.learn(32, callbacks[1], reset_num_timesteps=False)
    assert [callback.results[-1].run for callback in callbacks] == [0, 1]


class OwnNormalize(VecNormalize):
    pass


def test_a_checkpoint_may_save_the_wrapper_that_is_heard(tmp_path):
    saving = CheckpointCallback(32, str(tmp_path), save_vecnormalize=True)
    model = small_lstm(OwnNormalize(make_vec_env("CartPole-v1")))
    model.learn(32, [AutonomyCallback(source="training"), saving])
    loaded = VecNormalize.load(next(tmp_path.glob("*.pkl")), make_vec_env("CartPole-v1"))
    assert loaded.reset().shape == loaded.step([0])[0].shape == (1, 4)
