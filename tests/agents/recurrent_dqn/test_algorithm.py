import copy

import gymnasium as gym
import numpy as np
import popgym  # noqa: F401
import pytest
import torch
from gymnasium import spaces
from gymnasium.wrappers import TransformAction, TransformObservation
from stable_baselines3 import DQN
from stable_baselines3.common.callbacks import BaseCallback, EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize

from autonomy_gym.agents import RecurrentDQN
from autonomy_gym.agents.recurrent_dqn import MlpLstmPolicy

PATTERN = "autonomy_gym/RepeatingPattern-v0"
SMALL = {"learning_starts": 20, "batch_size": 4, "sequence_length": 4, "buffer_size": 400}


def patterns(n_envs=1, **settings):
    return make_vec_env(lambda: gym.make(PATTERN, **settings), n_envs, seed=0)


def paper_agent(env=None, **settings):
    return RecurrentDQN.from_preset("paper", env or patterns(), **{**SMALL, "seed": 0, **settings})


def weights(model):
    return model.policy.parameters_to_vector()


class StopAt(BaseCallback):
    def __init__(self, timesteps):
        super().__init__()
        self.timesteps = timesteps

    def _on_step(self):
        return self.num_timesteps != self.timesteps


@pytest.mark.parametrize(("preset", "steps"), [(None, 5000), ("fast", 1000)])
def test_it_learns_the_mostly_hidden_pattern(preset, steps):
    env = patterns(hide_prob=0.9)
    model = (
        RecurrentDQN.from_preset(preset, env, seed=0)
        if preset
        else RecurrentDQN("MlpLstmPolicy", env, seed=0)
    )
    mean_return, _ = evaluate_policy(model.learn(steps), patterns(20, hide_prob=0.9), 100)
    assert (mean_return / 30 + 0.9) / 1.9 >= 0.99


def test_it_learns_repeat_previous():
    def make():
        return gym.make("popgym-RepeatPreviousEasy-v0")

    model = RecurrentDQN("MlpLstmPolicy", make(), seed=0).learn(15_000)
    # Guessing earns -0.5, and no mistake 1.
    assert evaluate_policy(model, make_vec_env(make, 10, seed=0), 10)[0] > 0.7


def test_the_paper_preset_is_the_papers_agent():
    model = RecurrentDQN.from_preset("paper", patterns(), seed=0)
    shapes = [tuple(p.shape) for p in model.q_net.parameters() if p.ndim == 2]
    assert shapes == [(64, 3), (4 * 32, 64), (4 * 32, 32), (2, 32)]
    assert (model.sequence_length, model.burn_in, model.double_q) == (1, 0, False)
    assert (model.learning_rate, model.buffer_size) == (1e-3, 100_000)
    memory = np.array(model.initial_state(1000))
    assert memory.shape == (2, 1, 1000, 32)
    assert (memory.mean(), memory.std()) == pytest.approx((0, 1), abs=0.02)


@pytest.mark.parametrize("compiled", [True, False])
def test_predict_carries_and_resets_the_state(compiled):
    model = RecurrentDQN("MlpLstmPolicy", patterns(), policy_kwargs={"compiled": compiled})
    shown = np.array([1, 1, 1])
    _, first = model.predict(shown)
    kept = copy.deepcopy(first)
    _, (h, c) = model.predict(shown, first, np.array([False, True, False]))
    np.testing.assert_array_equal(first, kept)
    np.testing.assert_allclose(c[:, 1], first[1][:, 1], atol=1e-6)
    assert not np.allclose(h[:, 0], first[0][:, 0], atol=1e-3)
    action, (h, _) = model.predict(1, deterministic=True)
    assert action.shape == ()
    np.testing.assert_allclose(h, first[0][:, :1], atol=1e-6)


def test_exploring_advances_the_memory_and_tosses_a_coin_for_each_environment():
    model = RecurrentDQN("MlpLstmPolicy", patterns(), seed=0)
    model.exploration_rate = 0.5
    greedy, expected = model.predict(np.ones(2000, int), deterministic=True)
    actions, state = model.predict(np.ones(2000, int))
    np.testing.assert_array_equal(state, expected)
    assert np.mean(actions != greedy) == pytest.approx(0.25, abs=0.04)


def test_the_buffer_holds_the_memories_of_each_environment_also_during_warm_up():
    model = paper_agent(patterns(3, max_episode_steps=7), learning_starts=1000).learn(90)
    buffer = model.replay_buffer
    for t in range(29):
        before = buffer.memories[t].transpose(1, 2, 0, 3)
        _, after = model.predict(buffer.observations[t, :, 0], tuple(before))
        np.testing.assert_allclose(buffer.next_memories[t].transpose(1, 2, 0, 3), after, atol=1e-6)
        assert np.array_equal(buffer.next_memories[t], buffer.memories[t + 1]) == (t % 7 != 6)
    assert np.flatnonzero(buffer.episode_ends[:30, 0]).tolist() == [6, 13, 20, 27]


def test_a_time_limit_is_not_the_end_of_the_world():
    env = patterns(hide_prob=0, pattern=(1,), max_episode_steps=2)
    model = RecurrentDQN.from_preset("fast", env, gamma=0.75, sequence_length=2, seed=0).learn(3000)
    state = tuple(map(torch.as_tensor, model.initial_state(1)))
    # Reward 1 for ever is worth 4. Ending after two steps would make it 1.75.
    assert model.q_net(torch.tensor([1]), state)[0].max().item() > 3.3


@pytest.mark.parametrize(
    ("first", "again", "ends"),
    [
        ({}, {"reset_num_timesteps": False}, [29]),
        ({}, {}, [9, 39]),
        ({"callback": StopAt(6)}, {"reset_num_timesteps": False}, [4, 34]),
    ],
)
def test_learning_again_joins_no_separate_episodes(first, again, ends):
    buffer = paper_agent().learn(10, **first).learn(40, **again).replay_buffer
    assert np.flatnonzero(buffer.episode_ends[: buffer.pos]).tolist() == ends
    assert np.flatnonzero(buffer.dones).tolist() == ends[-1:]


def test_evaluating_does_not_change_training():
    evaluation = EvalCallback(patterns(), eval_freq=50, deterministic=False, verbose=0)
    np.testing.assert_array_equal(
        weights(paper_agent().learn(200)), weights(paper_agent().learn(200, evaluation))
    )


def test_a_saved_agent_and_buffer_go_on_learning_as_the_original(tmp_path):
    model = paper_agent(patterns(2), burn_in=2).learn(100)
    model.save(tmp_path / "model")
    model.save_replay_buffer(tmp_path / "buffer")
    loaded = RecurrentDQN.load(tmp_path / "model", patterns(2), device="cpu")
    loaded.load_replay_buffer(tmp_path / "buffer", truncate_last_traj=False)
    loaded.set_logger(model.logger)
    before = weights(model)
    for agent in (model, loaded):
        agent.set_random_seed(1)
        agent.train(5, 4)
    np.testing.assert_array_equal(weights(loaded), weights(model))
    assert not np.array_equal(weights(loaded), before)
    assert loaded.learn(20, reset_num_timesteps=False).replay_buffer.episode_ends[49].all()
    assert RecurrentDQN.load(tmp_path / "model", patterns(3)).learn(60).num_timesteps == 60


def test_a_policy_is_saved_alone(tmp_path):
    policy = paper_agent().learn(50).policy
    policy.save(tmp_path / "policy")
    state = policy.initial_state(1)
    loaded = MlpLstmPolicy.load(tmp_path / "policy", device="cpu")
    np.testing.assert_array_equal(loaded.predict(1, state)[1], policy.predict(1, state)[1])
    assert loaded.initial_memory == "normal"


@pytest.mark.parametrize(
    "other", [lambda: DQN("MlpPolicy", patterns()), lambda: paper_agent(patterns(2))]
)
def test_a_buffer_that_does_not_fit_is_refused_and_the_old_one_kept(other, tmp_path):
    other().save_replay_buffer(tmp_path / "buffer")
    model = paper_agent().learn(30)
    with pytest.raises(ValueError, match="doesn't fit"):
        model.load_replay_buffer(tmp_path / "buffer")
    assert model.replay_buffer.size() == 30


def picture(observation):
    return np.full((36, 36, 3), 100 * observation, np.uint8)


IMAGES = spaces.Box(0, 255, (36, 36, 3), np.uint8)


@pytest.mark.parametrize(
    ("policy", "space", "view"),
    [
        ("CnnLstmPolicy", IMAGES, picture),
        ("MlpLstmPolicy", IMAGES, picture),
        (
            "MultiInputLstmPolicy",
            spaces.Dict(image=IMAGES, symbol=spaces.Discrete(3)),
            lambda o: {"image": picture(o), "symbol": o},
        ),
        ("MlpLstmPolicy", spaces.MultiBinary(2), lambda o: np.int8([o == 1, o == 2])),
        ("MlpLstmPolicy", spaces.Box(0, 2, (), float), lambda o: np.array(o, float)),
    ],
)
def test_every_kind_of_observation_trains_every_layer(policy, space, view):
    env = TransformObservation(gym.make(PATTERN), view, space)
    model = RecurrentDQN(policy, env, **SMALL, seed=0)
    before = copy.deepcopy(model.q_net.state_dict())
    after = model.learn(32).q_net.state_dict()
    assert not any(torch.equal(before[name], after[name]) for name in before)
    assert model.predict(env.reset()[0])[0].shape == ()


def test_replayed_observations_are_normalized_as_the_agent_sees_them():
    env = VecNormalize(make_vec_env("CartPole-v1", 2, seed=0))
    model = RecurrentDQN("MlpLstmPolicy", env, **SMALL, seed=0).learn(400)
    options = {"length": 4, "burn_in": 1, "gamma": 0.9, "rng": np.random.default_rng(0)}
    (batch,) = model.replay_buffer.sample_sequences(1, 500, env=env, **options)
    assert batch.observations.std(axis=(0, 1)) == pytest.approx(np.ones(4), abs=0.35)
    assert batch.rewards.max() < 1


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: RecurrentDQN("MlpPolicy", patterns()), "MlpLstmPolicy"),
        (lambda: RecurrentDQN.from_preset("best", patterns()), "'paper'"),
        (lambda: paper_agent(sequence_length=0), "sequence_length"),
        (lambda: paper_agent(burn_in=-1), "burn_in"),
        (lambda: paper_agent(n_steps=3), "n_steps"),
        (lambda: paper_agent(policy_kwargs={"initial_memory": "ones"}), "initial_memory"),
        (lambda: paper_agent().predict(np.array([3])), "outside the observation space"),
        (lambda: paper_agent().predict(np.array([-1])), "outside the observation space"),
        (lambda: paper_agent().predict((0, {})), "observation alone"),
        (lambda: paper_agent().predict(0, paper_agent().initial_state(2)), "state must be"),
        (
            lambda: paper_agent(
                TransformAction(gym.make(PATTERN), lambda a: a - 1, spaces.Discrete(2, start=1))
            ),
            "numbered from 0",
        ),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()
