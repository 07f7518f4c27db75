"""Which episodes are played, on which environments, and what is recorded of them."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import (
    DummyVecEnv,
    SubprocVecEnv,
    VecEnvWrapper,
    VecFrameStack,
    VecNormalize,
)

import autonomy_gym as ag
from autonomy_gym import exact
from autonomy_gym.analysis.autonomy import record_trajectories
from autonomy_gym.estimation import EstimationWarning
from autonomy_gym.rollouts.budget import Budget
from autonomy_gym.rollouts.episodes import performance
from autonomy_gym.rollouts.recording import Recording
from tests.support import PARITY, PATTERN, Counter, Locked, RandomEnv, play, small_lstm

pytestmark = pytest.mark.filterwarnings("ignore::autonomy_gym.estimation.EstimationWarning")


def test_recorded_memory_is_predicts_own_step_by_step():
    model = small_lstm(
        policy_kwargs={"n_lstm_layers": 2, "net_arch": [8]}, learning_rate=0.05
    ).learn(64)
    whole = record_trajectories(model, PATTERN, n_episodes=3, env_state="observation")
    hidden = record_trajectories(model, PATTERN, n_episodes=3, agent_state="hidden")
    by_module = record_trajectories(model, PATTERN, n_episodes=3, agent_state="lstm_actor")
    episodes = play(
        model, budget=Budget(n_episodes=3), recording=Recording(observation_bytes=10**6)
    )
    memory = whole.memory.reshape(3, 31, 32)
    assert not memory[:, 0].any()
    for episode, rows in zip(episodes, memory, strict=True):
        state = None
        for step, observation in enumerate(episode.observations):
            action, state = model.predict(observation, state, deterministic=True)
            assert rows[step + 1] == pytest.approx(np.ravel(state), abs=1e-5)
            assert action == episode.actions[step]
    assert (hidden.memory.reshape(3, 31, 8) == memory[..., 8:16]).all()
    assert by_module.memory.reshape(3, 30, 8) == pytest.approx(memory[:, 1:, 8:16], abs=1e-5)


def test_time_alignment_gives_parity_its_bit_of_synergy():
    env = gym.make(PARITY, max_episode_steps=300)
    measures = ag.measure(exact.parity(), env, env_state="observation")
    assert (measures.synergy, measures.a_star) == pytest.approx((1, 0), abs=0.03)
    assert ag.measure(exact.parity(), env).synergy == pytest.approx(0, abs=1e-9)


class Counted(RandomEnv):
    n_steps = 0

    def step(self, action):
        Counted.n_steps += 1
        return super().step(action)


@pytest.mark.parametrize(
    "length",
    [1, 7, 900, np.inf, lambda rng: rng.geometric(0.05), lambda rng: rng.choice([2, np.inf])],
)
def test_the_step_budget_bounds_every_rollout(length):
    Counted.n_steps = 0
    episodes = play(Counter(), partial(Counted, length=length))
    assert 1000 < sum(episode.length for episode in episodes) <= Counted.n_steps <= 3000


@pytest.mark.parametrize(("short_odds", "long"), [(0.5, 60), (0.95, 200)])
def test_short_episodes_get_their_true_share(short_odds, long):
    env = RandomEnv(spaces.Discrete(2), length=lambda rng: 2 if rng.random() < short_odds else long)
    lengths = np.array([e.length for seed in range(8) for e in play(Counter(), env, seed=seed)])
    true_share = 2 * short_odds / (2 * short_odds + long * (1 - short_odds))
    assert lengths[lengths == 2].sum() / lengths.sum() == pytest.approx(true_share, rel=0.25)


def test_episodes_that_outlast_the_assumed_length_are_played_whole():
    episodes = play(Counter(), RandomEnv(spaces.Discrete(2), length=1100), Budget(12_000))
    assert sum(episode.length == 1100 for episode in episodes) == 10


def test_n_episodes_alone_is_not_cut_by_the_default_budget():
    assert len(record_trajectories(exact.parity(), PARITY, n_episodes=150).lengths) == 150
    with pytest.warns(EstimationWarning, match="Raise n_steps"):
        cut = record_trajectories(exact.parity(), PARITY, n_steps=3000, n_episodes=150)
    assert cut.lengths.sum() == 3000


@pytest.mark.parametrize("build", [small_lstm, partial(PPO, "MlpPolicy")])
def test_one_step_episodes_have_no_autonomy(build):
    measures = ag.measure(build(RandomEnv(spaces.Discrete(3), length=1)), None, n_steps=300)
    assert (measures.a_m, measures.a_star, measures.diagnostics.n_samples) == (0, 0, 300)
    assert measures.unique_env == pytest.approx(np.log2(3), abs=0.05)


def test_the_seed_alone_decides_the_result():
    model = small_lstm()
    first, second, other = (
        record_trajectories(model, PATTERN, 300, deterministic=False, seed=seed)
        for seed in (1, 1, 2)
    )
    assert (first.memory == second.memory).all()
    assert (first.env_states != other.env_states).any()


class OwnGenerator(RandomEnv):
    """Ignores the seed of `reset`."""

    def __init__(self):
        super().__init__(length=3)
        self.rng = np.random.default_rng(0)

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, self.rng.random(), *rest


class TrialList(RandomEnv):
    """Goes to the next trial at each reset, whatever the seed."""

    trial = 0

    def reset(self, *, seed=None, options=None):
        self.trial += 1
        return super().reset(seed=self.trial)

    def step(self, action):
        return super().step(action)[0], self.trial, self.age == 3, False, {}


@pytest.mark.parametrize("env", [OwnGenerator(), OwnGenerator, TrialList(), TrialList])
def test_lanes_do_not_all_play_the_same_episode(env):
    returns = [episode.total_reward for episode in play(Counter(), env, Budget(300))]
    assert len(set(returns)) == 100


def test_normalization_is_never_dropped_silently(tmp_path):
    def make():
        return gym.wrappers.NormalizeObservation(gym.make("CartPole-v1"))

    model = PPO("MlpPolicy", make(), n_steps=64, n_epochs=1, seed=0).learn(64)
    copied, made = (record_trajectories(model, env, 200) for env in (None, make))
    assert (copied.memory == made.memory).all()
    with pytest.raises(ValueError, match="trains under NormalizeObservation"):
        ag.measure(model, "CartPole-v1")

    PPO("MlpPolicy", VecNormalize(make_vec_env("CartPole-v1"))).learn(0).save(tmp_path / "model")
    with pytest.raises(ValueError, match=r"VecNormalize\.load"):
        ag.measure(PPO.load(tmp_path / "model"), "CartPole-v1")


def test_a_state_function_keeps_lanes_apart_when_there_are_as_many_layers():
    model = small_lstm(policy_kwargs={"n_lstm_layers": 3})
    whole, h = (
        record_trajectories(model, None, n_episodes=3, agent_state=choice)
        for choice in ("memory", lambda state: state[0])
    )
    assert (h.memory == whole.memory[:, :24]).all()


def test_familiar_names_with_other_meanings_are_passed_over():
    class Game(RandomEnv):
        def get_state(self, player):
            raise AssertionError

        def step(self, action):
            return *super().step(action)[:4], {"correct": np.ones(2), "is_success": [0, 1]}

    assert record_trajectories(Counter(), Game(), 50).env_state == "observation"
    assert performance(play(Counter(), Game(), Budget(50))).keys() == {"return", "reward_per_step"}


def test_training_tasks_take_turns():
    env = DummyVecEnv([partial(RandomEnv, length=n) for n in (2, 3, 4)])
    lengths = [e.length for e in play(PPO("MlpPolicy", env), budget=Budget(n_episodes=9))]
    assert lengths == [2, 3, 4] * 3


@pytest.mark.parametrize(
    "build",
    [
        lambda: Locked,
        Locked,
        lambda: DummyVecEnv([Locked] * 3),
        lambda: SubprocVecEnv([Locked] * 2, start_method="fork"),
        lambda: gym.vector.SyncVectorEnv([Locked] * 2),
    ],
)
def test_what_cannot_be_copied_is_used_directly_and_stays_aligned(build):
    env = build()
    recorded = record_trajectories(Counter(), env, n_steps=200)
    # Both count steps, and the first triple is dropped for want of an initial memory.
    assert recorded.env_states.ravel().tolist() == [
        t + 1 for n in recorded.lengths for t in range(n)
    ]
    assert recorded.memory.ravel().tolist() == [
        t + 1 for n in recorded.lengths for t in range(n + 1)
    ]
    if isinstance(env, SubprocVecEnv):
        env.close()


def test_the_training_environment_is_never_borrowed():
    env = Locked()
    with pytest.raises(ValueError, match="must not step the training environment"):
        ag.measure(PPO("MlpPolicy", env), env)


class Negated(VecEnvWrapper):
    def reset(self):
        return -self.venv.reset()

    def step_wait(self):
        observations, *rest = self.venv.step_wait()
        return -observations, *rest


class FixedStart(gym.Wrapper):
    def reset(self, *, seed=None, options=None):
        return self.env.reset(seed=0)


@pytest.mark.parametrize(
    "given", [lambda make: None, lambda make: make, lambda make: VecNormalize(make_vec_env(make))]
)
@pytest.mark.parametrize("wrap", [Negated, partial(VecFrameStack, n_stack=2)])
def test_the_agent_sees_what_it_sees_in_training(wrap, given):
    def make():
        return FixedStart(gym.make("Pendulum-v1", max_episode_steps=20))

    normalizer = VecNormalize(make_vec_env(make))
    model = PPO("MlpPolicy", wrap(normalizer), n_steps=32, batch_size=32, seed=0).learn(32)
    torch.nn.init.normal_(model.policy.action_net.weight)
    count = normalizer.obs_rms.count
    [episode] = play(model, given(make), Budget(n_episodes=1))
    assert normalizer.obs_rms.count == count
    normalizer.training = False
    assert episode.total_reward == pytest.approx(evaluate_policy(model, model.env, 1)[0], rel=1e-5)


@pytest.mark.parametrize(
    "stack",
    [
        lambda make: VecFrameStack(make_vec_env(make), 2),
        lambda make: gym.wrappers.FrameStackObservation(make(), 2),
    ],
)
def test_a_frame_stack_is_memory(stack):
    bits = partial(RandomEnv, spaces.Box(0, 1, (1,), np.int64), length=50)
    measures = ag.measure(PPO("MlpPolicy", stack(bits), seed=0), None)
    assert (measures.a_m, measures.total) == pytest.approx((1, 2), abs=0.05)


def test_q_learners_explore_independently_in_each_lane():
    model = DQN("MlpPolicy", RandomEnv(spaces.Discrete(1), length=1))
    model.exploration_rate = 0.5
    greedy = play(model, budget=Budget(1))[0].actions[0]
    actions = [e.actions[0] for e in play(model, budget=Budget(1000), deterministic=False)]
    assert np.mean(actions != greedy) == pytest.approx(0.25, abs=0.05)


def test_images_are_not_stored():
    image = spaces.Box(0, 255, (36, 36, 3), np.uint8)
    model = small_lstm(RandomEnv(image), policy="CnnLstmPolicy")
    assert record_trajectories(model, None, n_steps=40).env_states.shape == (40, 64)


class GruAgent(torch.nn.Module):
    """No part of SB3: it keeps a dict of tensors, with the lanes first."""

    def __init__(self):
        super().__init__()
        self.core = torch.nn.GRUCell(3, 5)

    def predict(self, observation, state=None, episode_start=None, deterministic=False):
        hidden = torch.zeros(len(observation), 5) if state is None else state["h"]
        hidden = self.core(
            torch.as_tensor(observation), hidden * ~torch.as_tensor(episode_start)[:, None]
        )
        return (hidden[:, 0] > 0).long().numpy(), {"h": hidden}


def test_a_custom_agents_state_by_default_by_module_and_by_function():
    agent = GruAgent()
    choices = ("memory", "hidden", "core", lambda state: state["h"])
    first, *others = (record_trajectories(agent, RandomEnv(), 50, agent_state=c) for c in choices)
    assert first.memory.shape == (50, 5)
    assert all((other.memory == first.memory).all() for other in others)
    assert ag.memory_reliance(agent, RandomEnv(), 200).observation_action_shift > 0


@pytest.mark.parametrize("read", [lambda env: env.age, lambda env: env.unwrapped.age])
def test_env_state_may_be_a_function(read):
    env = gym.wrappers.TimeLimit(RandomEnv(), 5)
    measures = ag.measure(Counter(), env, n_steps=500, env_state=read)
    assert (measures.a_m, measures.ntic) == pytest.approx((0, 2), abs=1e-3)
    assert measures.env_state == "function <lambda>"
