"""Every kind of agent behind the one interface: compiled, named by module, and growing."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3 import PPO, SAC

import autonomy_gym as ag
from autonomy_gym.agents import RecurrentDQN
from autonomy_gym.callbacks import AutonomyCallback
from tests.support import PATTERN, T_MAZE, small_lstm

pytestmark = pytest.mark.filterwarnings("ignore::autonomy_gym.estimation.EstimationWarning")

CUE_DOWN = 2


def compile_policy(model):
    model.policy = torch.compile(model.policy, backend="eager")


def compile_parts(model):
    for name, child in model.policy.named_children():
        if name in ("mlp_extractor", "action_net", "actor", "q_net"):
            setattr(model.policy, name, torch.compile(child, backend="eager"))


@pytest.mark.parametrize("change", [compile_policy, compile_parts])
@pytest.mark.parametrize(
    "build",
    [
        lambda: PPO("MlpPolicy", PATTERN),
        lambda: SAC("MlpPolicy", "Pendulum-v1", buffer_size=1),
        lambda: RecurrentDQN("MlpLstmPolicy", PATTERN),
        small_lstm,
    ],
)
def test_a_compiled_policy_reads_as_the_plain_one(build, change):
    model = build()
    plain = ag.record_trajectories(model, None, 200)
    change(model)
    compiled = ag.record_trajectories(model, None, 200)
    assert compiled.reactive == plain.reactive
    assert compiled.memory == pytest.approx(plain.memory, abs=1e-5)


@pytest.mark.parametrize("source", ["rollouts", "training"])
@pytest.mark.parametrize(
    ("build", "module"),
    [(small_lstm, "lstm_actor"), (lambda: RecurrentDQN("MlpLstmPolicy", PATTERN), "q_net.lstm")],
)
def test_a_module_as_state_leaves_the_behavioral_measures_alone(build, module, source):
    callbacks = [
        AutonomyCallback(
            eval_freq=128,
            n_steps=120,
            agent_state=choice,
            source=source,
            horizon=True,
            prefix=choice,
        )
        for choice in (module, "memory")
    ]
    build().learn(128, callbacks)
    by_module, by_memory = (callback.results[-1] for callback in callbacks)
    assert by_module.measures.agent_state == f"module {module}"
    assert by_module.behavior == by_memory.behavior


class ArrayCache:
    """Keeps all observations, and turns by the first. It knows no `episode_start`."""

    def predict(self, observation, state=None, episode_start=None, deterministic=False):
        latest = torch.as_tensor(observation, dtype=torch.long).reshape(1, -1, 1, 1)
        keys = latest if state is None else torch.cat([state["keys"], latest], dim=2)
        return (keys[0, :, 0, 0] == CUE_DOWN).long(), {"keys": keys, "position": keys.shape[2]}


class ListCache:
    def initial_state(self, n):
        return []

    def predict(self, observation, state=None, episode_start=None, deterministic=False):
        state = [*state, observation]
        return (state[0] == CUE_DOWN).astype(int), state


class Window:
    """The same agent with a state of fixed size."""

    def initial_state(self, n):
        return np.zeros((n, 7), dtype=int)

    def predict(self, observation, state=None, episode_start=None, deterministic=False):
        state = state.copy()
        state[np.arange(len(state)), np.minimum(state[:, 0], 5) + 1] = observation
        state[:, 0] += 1
        return (state[:, 1] == CUE_DOWN).astype(int), state


@pytest.mark.parametrize("agent", [ArrayCache(), ListCache()])
def test_a_state_that_grows_reads_as_one_of_fixed_size(agent):
    env = gym.make(T_MAZE, length=5)
    for choice in ("memory", "behavior"):
        # Without an initial state, each episode's first step is dropped in any case.
        is_known = hasattr(agent, "initial_state")
        grown = ag.measure(agent, env, 900, agent_state=choice, burn_in=int(is_known))
        fixed = ag.measure(Window(), env, 900, agent_state=choice, burn_in=1)
        assert grown.values() == pytest.approx(fixed.values(), abs=0.1)
    grown, fixed = (ag.memory_reliance(one, env, 900) for one in (agent, Window()))
    assert grown.horizon == fixed.horizon == 5
    assert grown.action_shift == pytest.approx(fixed.action_shift)
    assert grown.return_drop == pytest.approx(fixed.return_drop)
    assert grown.return_drop > 0.3
