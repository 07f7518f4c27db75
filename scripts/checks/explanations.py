"""Is `uses_memory` right for agents whose answer is known, at `explain`'s defaults?

python -m scripts.checks.explanations
"""

import time
from collections.abc import Callable
from functools import partial

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from gymnasium.wrappers import FrameStackObservation
from sb3_contrib import RecurrentPPO
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack

import autonomy_gym as ag
from autonomy_gym.envs.making import make_env
from autonomy_gym.experiments.presets import AGENTS, build_model, preset_for

PATTERN, T_MAZE, PARITY = (f"autonomy_gym/{n}-v0" for n in ("RepeatingPattern", "TMaze", "Parity"))


class Echo(gym.Env):
    """Shows a number and a signal. At each signal, the action should be the number before."""

    def __init__(self, bound: float = 1.0, signal_prob: float = 1.0, length: int = 20):
        self.observation_space = spaces.Box(-1, 1, (2,))
        self.action_space = spaces.Box(-bound, bound, (1,))
        self.signal_prob, self.length = signal_prob, length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age, self.before = 0, 0.0
        return self._show(), {}

    def step(self, action):
        number, signal = self.shown
        reward = float(signal * (1 - abs(action[0] - self.before)))
        self.age, self.before = self.age + 1, number
        return self._show(), reward, self.age == self.length, False, {}

    def _show(self):
        signal = self.np_random.random() < self.signal_prob
        self.shown = np.array([self.np_random.uniform(-1, 1), signal], np.float32)
        return self.shown


class Rule:
    """An agent from `act(memory, observations)` and `keep(memory, observations)`, or no memory."""

    def __init__(self, act: Callable, keep: Callable | None = None):
        self.act, self.keep = act, keep

    def predict(self, observation, state=None, episode_start=None, deterministic=True):
        if self.keep is None:
            return self.act(None, observation), None
        memory = np.zeros((len(observation), 1), np.float32) if state is None else state
        memory = memory * ~episode_start[:, None]
        return self.act(memory, observation), self.keep(memory, observation).astype(np.float32)


def _number(memory, shown):
    return shown[:, :1]


def _count(memory, shown):
    return memory + 1


def _recall(memory, shown):
    return memory * shown[:, 1:]


def _stacked(env=Echo, size=3):
    return VecFrameStack(make_vec_env(env, 2), size)


def _own_env(model):
    return model, None


def _lstm(env, seed=0):
    return _own_env(RecurrentPPO("MlpLstmPolicy", env, policy_kwargs=NARROW, seed=seed))


def _trained(env_id, agent):
    return _own_env(build_model(env_id, agent=agent).learn(preset_for(env_id).timesteps))


NARROW = {"lstm_hidden_size": 32}
exact = ag.exact
# For each name: the answer, and a function that gives the agent and its environment.
BUILT = {
    "untrained LSTM, pattern": (False, partial(_lstm, PATTERN)),
    "untrained LSTM, T-maze": (False, partial(_lstm, T_MAZE, 1)),
    "untrained LSTM, parity": (False, partial(_lstm, PARITY, 2)),
    "untrained LSTM, CartPole": (False, partial(_lstm, "CartPole-v1", 3)),
    "untrained LSTM, continuous": (False, lambda: _lstm(Echo(), 4)),
    "untrained PPO": (False, lambda: _own_env(PPO("MlpPolicy", "CartPole-v1", seed=0))),
    "untrained DQN": (False, lambda: _own_env(DQN("MlpPolicy", PARITY, buffer_size=9, seed=0))),
    "untrained SAC": (False, lambda: _own_env(SAC("MlpPolicy", Echo(), buffer_size=9, seed=0))),
    "untrained PPO on a stack": (False, lambda: _own_env(PPO("MlpPolicy", _stacked(), seed=0))),
    "cue keeper": (True, lambda: (exact.cue_keeper(), T_MAZE)),
    "cue keeper, 60 steps": (True, lambda: (exact.cue_keeper(), make_env(T_MAZE, length=60))),
    "parity keeper": (True, lambda: (exact.parity(), PARITY)),
    "pattern follower": (
        True,
        lambda: (exact.pattern_follower(), make_env(PATTERN, hide_prob=0.5)),
    ),
    "reactive table": (False, lambda: (exact.reactive([0, 1]), PARITY)),
    "reactive at random": (False, lambda: (exact.reactive([[0.7, 0.3], [0.2, 0.8]]), PARITY)),
    "reactive, no state": (False, lambda: (Rule(_number), Echo())),
    "reactive, stores its input": (False, lambda: (Rule(_number, _number), Echo())),
    "reactive, counts its steps": (False, lambda: (Rule(_number, _count), Echo())),
    "constant, counts its steps": (False, lambda: (Rule(lambda m, o: 0 * m, _count), Echo())),
    "clock, continuous": (True, lambda: (Rule(lambda m, o: np.sin(m), _count), Echo())),
    "clock, acts once": (True, lambda: (Rule(lambda m, o: 1.0 * (m == 15), _count), Echo())),
    "clock, discrete": (
        True,
        lambda: (Rule(lambda m, o: (m[:, 0] % 3 > 0).astype(int), _count), PATTERN),
    ),
    "recall, continuous": (True, lambda: (Rule(_recall, _number), Echo())),
    "recall, in a wide range": (True, lambda: (Rule(_recall, _number), Echo(bound=20))),
    "recall, at rare signals": (True, lambda: (Rule(_recall, _number), Echo(signal_prob=0.05))),
    "running mean": (
        True,
        lambda: (Rule(lambda m, o: m, lambda m, o: 0.7 * m + 0.3 * o[:, :1]), Echo()),
    ),
    "VecFrameStack, earlier frame": (True, lambda: (Rule(lambda m, o: o[:, 2:3]), _stacked())),
    "VecFrameStack, latest frame": (False, lambda: (Rule(lambda m, o: o[:, 4:5]), _stacked())),
    "FrameStackObservation, earlier frame": (
        True,
        lambda: (Rule(lambda m, o: o[:, 0, :1]), FrameStackObservation(Echo(), 4)),
    ),
    "FrameStackObservation, latest frame": (
        False,
        lambda: (Rule(lambda m, o: o[:, -1, :1]), FrameStackObservation(Echo(), 4)),
    ),
}
TRAINED = {
    f"{agent}, trained on {env_id}": (True, partial(_trained, env_id, agent))
    for env_id in (PATTERN, T_MAZE, PARITY)
    for agent in AGENTS
}


def main() -> None:
    torch.set_num_threads(1)
    cases, n_right = BUILT | TRAINED, 0
    for name, (expected, build) in cases.items():
        model, env = build()
        start = time.process_time()
        explanation = ag.explain(model, env)
        n_right += (is_right := explanation.uses_memory is expected)
        peak, seconds = explanation.reliance.peak_action_shift, time.process_time() - start
        print(f"{'right' if is_right else 'WRONG'}  peak {peak:.3f}  {seconds:4.1f} s  {name}")
    print(f"{n_right} of {len(cases)} are right.")


if __name__ == "__main__":
    main()
