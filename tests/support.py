"""Small environments, hand-built agents and readers that several test modules share."""

import threading
from collections import defaultdict

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from sb3_contrib import RecurrentPPO
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from autonomy_gym.rollouts.budget import Budget
from autonomy_gym.rollouts.evaluation import Evaluation

PATTERN = "autonomy_gym/RepeatingPattern-v0"
T_MAZE = "autonomy_gym/TMaze-v0"
PARITY = "autonomy_gym/Parity-v0"


class RandomEnv(gym.Env):
    """Unregistered, with random observations and episodes of `length` (a number or a function)."""

    def __init__(self, observation_space=None, action_space=None, length=10):
        self.observation_space = observation_space or spaces.Box(-1, 1, (3,))
        self.action_space = action_space or spaces.Discrete(2)
        self.length = length
        self.age = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        self.age = 0
        self.lasts = self.length(self.np_random) if callable(self.length) else self.length
        return self.observation_space.sample(), {}

    def step(self, action):
        self.age += 1
        reward = float(np.sum(action))
        return self.observation_space.sample(), reward, self.age >= self.lasts, False, {}


class Locked(RandomEnv):
    """Cannot be copied."""

    def __init__(self):
        super().__init__(spaces.Discrete(3), length=lambda rng: rng.integers(2, 9))
        self.lock = threading.Lock()

    def get_state(self):
        return self.age


class Counter:
    """An agent whose memory is the number of steps that it has taken."""

    def predict(self, observation, state=None, episode_start=None, deterministic=False):
        n = len(episode_start)
        count = np.zeros(n, dtype=int) if state is None else state * ~episode_start
        return np.zeros(n, dtype=int), count + 1


def small_lstm(env=PATTERN, **options):
    policy_kwargs = {"lstm_hidden_size": 8, "net_arch": [], **options.pop("policy_kwargs", {})}
    settings = {"n_steps": 32, "batch_size": 32, "n_epochs": 1, "seed": 0, **options}
    policy = settings.pop("policy", "MlpLstmPolicy")
    return RecurrentPPO(policy, env, policy_kwargs=policy_kwargs, **settings)


def play(model, env=None, budget=None, seed=0, deterministic=True, **options):
    evaluation = Evaluation(model, env, seed=seed, deterministic=deterministic)
    with evaluation, evaluation.frozen():
        return evaluation.roll_out(budget or Budget(), **options)


def scalars(folder):
    """`{tag: [(step, value), ...]}`, as TensorBoard reads a run."""
    events = EventAccumulator(str(folder)).Reload()
    found = defaultdict(list)
    for tag in events.Tags()["scalars"]:
        found[tag] = [(event.step, event.value) for event in events.Scalars(tag)]
    return found


def steps_of(folder, tag="autonomy/A_0"):
    return [step for step, _ in scalars(folder)[tag]]


def same_weights(first, second):
    ours, theirs = first.policy.state_dict(), second.policy.state_dict()
    return all(torch.equal(ours[name], theirs[name]) for name in ours)


def by_definition(counts, triple):
    """The pointwise measures of one (S', S, E), from the probabilities of events."""
    after, before, env = triple

    def p_after(given):
        mass = {key: count for key, count in counts.items() if given(*key[1:])}
        return sum(count for key, count in mass.items() if key[0] == after) / sum(mass.values())

    alone = p_after(lambda s, e: True)
    on_s, on_e = p_after(lambda s, e: s == before), p_after(lambda s, e: e == env)
    on_both = p_after(lambda s, e: s == before and e == env)
    on_either = p_after(lambda s, e: s == before or e == env)
    ratios = {
        "a_m": on_both / on_e,
        "a_star": on_s / alone,
        "ntic": (on_e / alone) / (on_both / on_s),
        "total": on_both / alone,
        "shared": on_either / alone,
        "synergy": (on_both / on_e) / (on_s / on_either),
        "unique_agent": on_s / on_either,
        "unique_env": on_e / on_either,
    }
    return {field: np.log2(ratio) for field, ratio in ratios.items()}
