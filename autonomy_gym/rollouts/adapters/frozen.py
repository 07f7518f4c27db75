"""One interface to any agent that follows SB3's `predict` convention."""

import inspect
from functools import cached_property
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy
from stable_baselines3.common.base_class import BaseAlgorithm

from autonomy_gym._utils.types import Array, Bools
from autonomy_gym.rollouts.adapters import lstm_policy
from autonomy_gym.rollouts.adapters.state_layout import StateLayout, same_states, to_array
from autonomy_gym.rollouts.environments.batches import unpack

_LIBRARIES = ("autonomy_gym", "sb3_contrib", "stable_baselines3")
_DRAWS_COMPARED = 256


class FrozenAgent:
    """Acts for a model without touching what its training depends on.

    `example` is one packed observation, with which the structure of the state is found out.
    """

    def __init__(self, model: Any, action_space: spaces.Space[Any], example: Array) -> None:
        self.model, self.action_space = model, action_space
        self.network = network_of(model)
        # The stock `model.predict` of Q-learners draws on generators that training uses.
        is_stock = isinstance(model, BaseAlgorithm) and _is_from_library(type(model).predict)
        self.predictor = model.policy if is_stock else model
        self.takes_masks = "action_masks" in inspect.signature(self.predictor.predict).parameters
        self._acts_by_logits = lstm_policy.is_stock_categorical(self.predictor)
        self.example = example
        owners = [owner for owner in (self.predictor, model) if hasattr(owner, "initial_state")]
        self._initial_state = owners[0].initial_state if owners else None
        self._starts_at_random = bool(owners) and not same_states(
            owners[0].initial_state(_DRAWS_COMPARED), owners[0].initial_state(_DRAWS_COMPARED)
        )
        self._state_of_two = self.predict_example(2)
        self.is_recurrent = self._state_of_two is not None

    @cached_property
    def layout(self) -> StateLayout:
        return StateLayout(self._state_of_two, self.predict_example(3))

    def predict_example(self, n_lanes: int) -> Any:
        """The state after a first step on the example."""
        observations = unpack(self.example.repeat(n_lanes, axis=0))
        return self.predict(observations, *self.start(n_lanes))[1]

    def start(self, n_lanes: int) -> tuple[Any, Bools]:
        """The state with which episodes begin (None if unknown), and their `episode_start`."""
        if self._initial_state:
            # With `episode_start`, a random agent would draw another state than the recorded one.
            return self._initial_state(n_lanes), np.full(n_lanes, not self._starts_at_random)
        state = None
        if isinstance(self.predictor, RecurrentActorCriticPolicy):
            n_layers, _, n_units = self.predictor.lstm_hidden_state_shape
            state = tuple(np.zeros((2, n_layers, n_lanes, n_units), dtype=np.float32))
        return state, np.ones(n_lanes, dtype=bool)

    def predict(
        self, observations: Any, state: Any, starts: Bools, deterministic: bool = True, **masks: Any
    ) -> tuple[Array, Any]:
        actions, state = self.predictor.predict(
            observations, state=state, episode_start=starts, deterministic=deterministic, **masks
        )
        return to_array(actions), state

    def act(
        self, observations: Any, state: Any, starts: Bools, deterministic: bool, masks: Array | None
    ) -> tuple[Array, Any]:
        """Act as the model's own `predict` would."""
        if deterministic and self._acts_by_logits and not lstm_policy.is_hooked(self.predictor):
            logits, state = lstm_policy.step(self.predictor, observations, state, starts)
            return logits.argmax(axis=1), state
        options = {} if masks is None else {"action_masks": masks}
        # A Q-learner's own exploration tosses one coin for all lanes, and skips the network.
        is_q_learner = isinstance(self.model, BaseAlgorithm) and hasattr(
            self.model, "exploration_rate"
        )
        greedy = deterministic or is_q_learner
        actions, state = self.predict(observations, state, starts, greedy, **options)
        return actions if greedy == deterministic else self._explore(actions), state

    def _explore(self, actions: Array) -> Array:
        assert isinstance(self.action_space, spaces.Discrete)
        coins, picks = np.random.random((2, len(actions)))  # noqa: NPY002
        random_actions = self.action_space.start + (picks * self.action_space.n).astype(int)
        return np.where(coins < self.model.exploration_rate, random_actions, actions)

    def renew_exploration_noise(self, n_lanes: int, step: int) -> None:
        """gSDE draws its noise ahead of time, for a given number of environments."""
        if getattr(self.model, "use_sde", False):
            period = getattr(self.model, "sde_sample_freq", -1)
            if step == 0 or (period > 0 and step % period == 0):
                self.predictor.reset_noise(n_lanes)


def network_of(model: Any) -> torch.nn.Module | None:
    candidates = (model, getattr(model, "policy", None), *getattr(model, "__dict__", {}).values())
    return next((item for item in candidates if isinstance(item, torch.nn.Module)), None)


def device_of(model: Any) -> torch.device:
    network = network_of(model)
    parameter = next(network.parameters(), None) if network is not None else None
    return torch.device("cpu") if parameter is None else parameter.device


def _is_from_library(method: Any) -> bool:
    return method.__module__.partition(".")[0] in _LIBRARIES
