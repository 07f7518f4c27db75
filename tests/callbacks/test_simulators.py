"""The default callback on the real MuJoCo, Box2D, ALE and SuperSuit."""

from functools import partial

import ale_py
import gymnasium as gym
import numpy as np
import pytest
import supersuit
from gymnasium import spaces
from gymnasium.envs.box2d import LunarLander
from gymnasium.envs.mujoco.inverted_pendulum_v5 import InvertedPendulumEnv
from gymnasium.wrappers import NormalizeReward, TimeLimit
from pettingzoo import ParallelEnv
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import SubprocVecEnv, VecFrameStack, VecMonitor

import autonomy_gym as ag
from autonomy_gym.callbacks import AutonomyCallback
from autonomy_gym.rollouts.budget import Budget
from tests.support import play, same_weights

pytestmark = pytest.mark.filterwarnings("ignore::autonomy_gym.estimation.EstimationWarning")
gym.register_envs(ale_py)


class Meeting(ParallelEnv):
    """Two agents earn 1 at each step on which they both name the coin that they are shown."""

    def __init__(self):
        self.metadata, self.render_mode = {"name": "meeting"}, None
        self.possible_agents, self.rng = ["left", "right"], np.random.default_rng(0)

    def observation_space(self, agent):
        return spaces.Box(0, 1, (1,))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.rng = self.rng if seed is None else np.random.default_rng(seed)
        self.age, self.agents = 0, list(self.possible_agents)
        return self.toss(), {agent: {} for agent in self.agents}

    def toss(self):
        self.coin = self.rng.integers(2)
        return dict.fromkeys(self.possible_agents, np.array([self.coin], np.float32))

    def step(self, actions):
        self.age += 1
        outcome = float(set(actions.values()) == {self.coin}), self.age == 20, False
        self.agents = [] if self.age == 20 else self.agents
        each = [dict.fromkeys(self.possible_agents, value) for value in outcome]
        return self.toss(), *each, {agent: {} for agent in self.possible_agents}


def meeting():
    agents = supersuit.pettingzoo_env_to_vec_env_v1(Meeting())
    env = supersuit.concat_vec_envs_v1(agents, 2, base_class="stable_baselines3")
    # SuperSuit has no `seed`, which a seeded model calls.
    env.seed = lambda seed=None: env.venv.reset(seed=seed)
    return VecMonitor(env)


def atari(game="SpaceInvaders", **options):
    # Small frames of short games, to be quick.
    env = make_atari_env(
        f"{game}NoFrameskip-v4", wrapper_kwargs={"screen_size": 36, "frame_skip": 16}, **options
    )
    return VecFrameStack(env, 2)


def small_ppo(env, **options):
    is_image = len(env.observation_space.shape) == 3
    network = {"features_extractor_kwargs": {"features_dim": 8}} if is_image else {"net_arch": [8]}
    policy = "CnnPolicy" if is_image else "MlpPolicy"
    return PPO(policy, env, n_epochs=1, seed=0, policy_kwargs=network, **options)


@pytest.mark.parametrize(
    ("make", "source", "timesteps"),
    [
        (partial(make_vec_env, "Hopper-v5", 2), "rollouts", 128),
        (partial(make_vec_env, "LunarLander-v3", 2), "rollouts", 128),
        (
            partial(make_vec_env, "BipedalWalker-v3", env_kwargs={"max_episode_steps": 50}),
            "training",
            1024,
        ),
        (atari, "training", 1024),
        (meeting, "training", 2048),
    ],
    ids=["MuJoCo", "Box2D", "Box2D with a lasting world", "ALE", "SuperSuit"],
)
def test_the_default_callback_agrees_with_evaluate_policy(make, source, timesteps):
    def train(callback):
        env = make()
        options = {"n_steps": timesteps // env.num_envs // 2, "learning_rate": 1e-5}
        return small_ppo(env, **options).learn(timesteps, callback)

    callback = AutonomyCallback(eval_freq=timesteps // 2)
    model = train(callback)
    assert same_weights(model, train(None))
    assert not callback.failures
    result = callback.results[-1]
    assert result.measures.source == source
    assert result.measures.a_star > 0.5 or make is meeting

    # Training samples its actions, and rollouts take the best.
    returns, _ = evaluate_policy(
        model, make(), 8, deterministic=source == "rollouts", return_episode_rewards=True
    )
    margin = float(2 * np.std(returns) + 0.02 * abs(np.mean(returns)))
    assert result.values["performance/return"] == pytest.approx(np.mean(returns), abs=margin)
    if source == "training":
        monitored = np.mean([episode["r"] for episode in model.ep_info_buffer])
        assert result.values["performance/return"] == pytest.approx(monitored)


@pytest.mark.parametrize("in_workers", [False, True])
def test_games_with_lives_are_played_whole_and_the_same_each_time(in_workers):
    model = small_ppo(atari())
    workers = {"vec_env_cls": SubprocVecEnv, "vec_env_kwargs": {"start_method": "fork"}}
    env = atari(**workers) if in_workers else atari()
    play(model, env, Budget(20))
    first, second = (play(model, env, Budget(n_episodes=1)) for _ in range(2))
    assert [episode.length for episode in first] == [episode.length for episode in second]
    assert len(first) == 3
    env.close()

    new = atari()
    new.seed(int(np.random.SeedSequence(0).generate_state(1)[0]) // 2)
    assert first[-1].game_return == evaluate_policy(model, new, 1)[0]


def test_the_return_is_the_monitors_before_any_scaling():
    def measured(**options):
        callback = AutonomyCallback(n_steps=400)
        small_ppo(make_vec_env("Pendulum-v1", **options)).learn(0, callback)
        return callback.results[0].values["performance/return"]

    assert measured(wrapper_class=NormalizeReward) == pytest.approx(measured())


def test_a_separate_supersuit_environment_is_played_in_place():
    model, env = small_ppo(meeting()), meeting()
    first, second = (ag.measure(model, env, 400) for _ in range(2))
    assert first == second
    assert first.total == pytest.approx(1, abs=0.05)


class WithViews(InvertedPendulumEnv):
    def __init__(self):
        super().__init__()
        self.views = self.data.qpos, self.data.qvel

    def _get_obs(self):
        return np.concatenate(self.views)


def changed_and_rendered():
    env = gym.make("InvertedPendulum-v5", max_episode_steps=50)
    env.unwrapped.model.opt.gravity[2] = -0.1
    # As a viewer, which needs a display, would be.
    env.unwrapped.mujoco_renderer.viewer = (step for step in ())
    return env


class OnTheMoon(LunarLander):
    def __init__(self, pull=(-1.0,)):
        super().__init__()
        self.pull = pull

    def reset(self, **options):
        self.gravity = self.pull[0]
        return super().reset(**options)


def moon():
    env = OnTheMoon()
    env.pull = (-2.0,)
    env.reset()
    return TimeLimit(env, 50)


def pixels():
    env = gym.wrappers.AddRenderObservation(
        gym.make("CliffWalking-v1", 10, render_mode="rgb_array")
    )
    space = spaces.Box(0, 1, (4 * 12 * 3,), float)
    env = gym.wrappers.TransformObservation(
        env, lambda rgb: rgb[30:240:60, 30:720:60].ravel() / 255, space
    )
    env.reset()
    return env


@pytest.mark.parametrize(
    "make", [lambda: TimeLimit(WithViews(), 50), changed_and_rendered, moon, pixels]
)
def test_an_instance_reads_as_new_ones_do(make, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    model = small_ppo(make())
    given, made = (ag.record_trajectories(model, env, n_episodes=3) for env in (make(), make))
    assert given.memory == pytest.approx(made.memory, abs=1e-5)
    assert np.ptp(made.memory, axis=0).max() > 0 or make is pixels
