"""Stepping a stock policy by its layers gives what its own `predict` gives."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import PPO

import autonomy_gym as ag
from autonomy_gym.rollouts.adapters import StockActorAdapter
from autonomy_gym.rollouts.budget import Budget
from tests.support import RandomEnv, play, small_lstm

IMAGE = spaces.Box(0, 255, (36, 36, 1), np.uint8)
VECTOR = spaces.Box(-1, 1, (3,))
NARROW = spaces.Box(np.float32([-0.01, -9]), np.float32([0.01, 9]))
CNN = {"features_extractor_kwargs": {"features_dim": 8}}
MODELS = {
    "discrete": lambda: PPO("MlpPolicy", RandomEnv(spaces.Discrete(4), spaces.Discrete(3)), seed=0),
    "clipped": lambda: PPO("MlpPolicy", RandomEnv(VECTOR, NARROW), seed=0),
    "gSDE": lambda: PPO("MlpPolicy", RandomEnv(VECTOR, NARROW), use_sde=True, seed=0),
    "LSTM": lambda: small_lstm(RandomEnv(spaces.MultiBinary(3), NARROW)),
    "CNN": lambda: small_lstm(RandomEnv(IMAGE), policy="CnnLstmPolicy", policy_kwargs=CNN),
    "Dict": lambda: small_lstm(
        RandomEnv(spaces.Dict(image=IMAGE, vector=VECTOR), NARROW), policy="MultiInputLstmPolicy"
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_actions_and_shifts_are_those_of_predict(name, monkeypatch):
    model = MODELS[name]()
    with torch.no_grad():
        model.policy.action_net.weight *= 100

    def results():
        reliance = ag.memory_reliance(model, None, n_episodes=6)
        shifts = [
            reliance.action_shift,
            reliance.peak_observation_shift,
            *reliance.lag_curve.effects,
        ]
        return [episode.actions for episode in play(model, budget=Budget(60))], shifts

    assert StockActorAdapter.serves(model)
    actions, shifts = results()
    monkeypatch.setattr(StockActorAdapter, "serves", lambda model: False)
    expected_actions, expected_shifts = results()
    np.testing.assert_allclose(actions, expected_actions, atol=1e-5)
    np.testing.assert_allclose(shifts, expected_shifts, atol=1e-4)
    assert max(shifts) > 0.001


def test_a_replaced_method_is_heeded():
    model = MODELS["discrete"]()
    model.policy._predict = lambda shown, deterministic: torch.full((len(shown),), 2)
    assert {int(a) for episode in play(model, budget=Budget(30)) for a in episode.actions} == {2}
