"""What every analysis may ask of an agent, answered through SB3's `predict` convention alone."""

import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv

from autonomy_gym._utils.private import uncompiled_path
from autonomy_gym._utils.types import Array, Bools, Floats, Ints
from autonomy_gym.estimation.states import to_numpy
from autonomy_gym.rollouts.adapters import responses
from autonomy_gym.rollouts.adapters.state_layout import StateLayout, same_states, stack_rows
from autonomy_gym.rollouts.observations import pack, unpack

_DRAWS_COMPARED = 256

Encoder = Callable[[Any], Array]


class Agent(Protocol):
    """An SB3 model or policy, or anything else that acts on a batch as they do.

    It may also have `initial_state(n)` and `action_probabilities(state)`.
    """

    def predict(
        self, observation: Any, /, *, state: Any, episode_start: Any, deterministic: bool
    ) -> tuple[Any, Any]:
        """The actions and the next state."""


@dataclass(frozen=True)
class _Groups:
    """The state of lanes that cannot share a batch, such as caches of several lengths."""

    parts: list[tuple[Ints, Any]]


class Adapter:
    """Acts for a model without touching what its training depends on.

    `example` is one packed observation, with which the structure of the state is found out.
    """

    is_q_learner = False
    is_feed_forward = False
    """Whether it is known to keep nothing from one step to the next."""
    is_plain_network = False
    """Whether it is known to respond without chance, from units whose size is about 1."""

    def __init__(self, model: Any, action_space: spaces.Space[Any], example: Array) -> None:
        self.model, self.action_space, self.example = model, action_space, example
        self.network = network_of(model)
        self.predictor = self._predictor_of(model)
        self.takes_masks = "action_masks" in inspect.signature(self.predictor.predict).parameters
        self._starts_at_random = not same_states(
            self._initial_state(_DRAWS_COMPARED), self._initial_state(_DRAWS_COMPARED)
        )
        self.is_recurrent = self.predict_example(2) is not None

    @property
    def core(self) -> "Adapter":
        """The agent without its frame stack."""
        return self

    @property
    def exploration_rate(self) -> float:
        """The chance of a random action, when not deterministic."""
        return 0.0

    def core_state(self, state: Any) -> Any:
        return state

    def observe(self, venv: VecEnv, shown: Any) -> Any:
        """The observations to act on, given those that `venv` has just shown."""
        return shown

    def start(self, n_lanes: int) -> tuple[Any, Bools]:
        """The state with which episodes begin (None if unknown), and their `episode_start`."""
        # With `episode_start`, a random agent would draw another state than the recorded one.
        return self._initial_state(n_lanes), np.full(n_lanes, not self._starts_at_random)

    def act(
        self,
        observations: Any,
        state: Any,
        starts: Bools,
        deterministic: bool = True,
        masks: Array | None = None,
    ) -> tuple[Array, Any]:
        """The actions that the model's own `predict` would take, and the next state."""

        def act(observations: Any, state: Any, lanes: Any) -> tuple[Array, Any]:
            allowed = None if masks is None else masks[lanes]
            return self._act(observations, state, starts[lanes], deterministic, allowed)

        return _by_group(act, observations, state)

    def respond(self, observations: Any, state: Any, starts: Bools) -> tuple[Floats, Any]:
        """Each lane's whole distribution of actions, as `responses` has it, and the next state."""
        return _by_group(
            lambda shown, part, lanes: self._respond(shown, part, starts[lanes]),
            observations,
            state,
        )

    def read_memory(self, state: Any, n_lanes: int) -> Array:
        """The state as a row for each lane. Rows widen as a state grows."""
        if not isinstance(state, _Groups):
            return self.layout.flatten(state, n_lanes)
        rows = [self.layout.flatten(part, len(lanes)) for lanes, part in state.parts]
        return _in_lane_order(stack_rows(rows), state)

    def set_memory(self, rows: Array, restarts: Bools) -> Any:
        """The state that holds these rows, for `act` and `respond`."""
        if not self.layout.varies:
            return self.layout.unflatten(rows)
        forms = self.layout.forms_of(rows)
        if self._initial_state(1) is None:
            # A state that grows cannot be cleared lane by lane, so an episode begins with none.
            forms = np.where(restarts, -1, forms)
        groups = [np.flatnonzero(forms == form) for form in np.unique(forms)]
        return _Groups(
            [(g, None if forms[g[0]] < 0 else self.layout.unflatten(rows[g])) for g in groups]
        )

    def renew_exploration_noise(self, n_lanes: int, step: int) -> None:
        """Called before each step that is not deterministic."""

    def one_observation_for_all(self) -> AbstractContextManager[None]:
        """Saves work while every lane reads the same observation."""
        return responses.one_observation_for_all(self.network)

    def for_replay(self, memories: Array) -> tuple["Adapter", Array]:
        """The agent and the memories with which to replay steps, free of chance if possible."""
        return self, memories

    def encoder(self) -> tuple["Adapter", Encoder] | None:
        """If its features are costly: the agent that responds to them, and what computes them."""
        return None

    def modules(self, *, with_holders: bool = True) -> dict[str, torch.nn.Module]:
        """By their path from the network, and also from the object that holds it."""
        held = {"": self.network, **(getattr(self.model, "__dict__", {}) if with_holders else {})}
        return {
            uncompiled_path(path): module
            for prefix, network in held.items()
            if isinstance(network, torch.nn.Module)
            for path, module in network.named_modules(prefix=prefix, remove_duplicate=False)
        }

    @cached_property
    def layout(self) -> StateLayout:
        return StateLayout(self.predict_example(2), self.predict_example(3))

    def predict_example(self, n_lanes: int) -> Any:
        """The state after a first step on the example."""
        return self.act(unpack(self.example.repeat(n_lanes, axis=0)), *self.start(n_lanes))[1]

    @staticmethod
    def _predictor_of(model: Any) -> Any:
        return model

    def _initial_state(self, n_lanes: int) -> Any:
        owners = [one for one in (self.predictor, self.model) if hasattr(one, "initial_state")]
        return owners[0].initial_state(n_lanes) if owners else None

    def _act(
        self, observations: Any, state: Any, starts: Bools, deterministic: bool, masks: Array | None
    ) -> tuple[Array, Any]:
        options = {} if masks is None else {"action_masks": masks}
        actions, state = self.predictor.predict(
            observations, state=state, episode_start=starts, deterministic=deterministic, **options
        )
        return np.asarray(to_numpy(actions)), state

    def _respond(self, observations: Any, state: Any, starts: Bools) -> tuple[Floats, Any]:
        actions, state = self._act(observations, state, starts, True, None)
        if isinstance(self.action_space, spaces.Box):
            return responses.of_continuous(actions, self.action_space), state
        if (parts := self._probabilities(state)) is not None:
            return responses.of_probabilities(parts), state
        return responses.of_certain(actions, self.action_space, len(starts)), state

    def _probabilities(self, state: Any) -> list[Any] | None:
        """For each part of the discrete action just taken, if the agent states them."""
        stated = getattr(self.predictor, "action_probabilities", None)
        return [stated(state)] if stated else None


def network_of(model: Any) -> torch.nn.Module | None:
    candidates = (model, getattr(model, "policy", None), *getattr(model, "__dict__", {}).values())
    return next((item for item in candidates if isinstance(item, torch.nn.Module)), None)


def _by_group(
    step: Callable[[Any, Any, Any], tuple[Array, Any]], observations: Any, state: Any
) -> tuple[Array, Any]:
    if not isinstance(state, _Groups):
        return step(observations, state, slice(None))
    packed = pack(observations)
    results = [step(unpack(packed[lanes]), part, lanes) for lanes, part in state.parts]
    parts = [(lanes, part) for (lanes, _), (_, part) in zip(state.parts, results, strict=True)]
    return _in_lane_order(np.concatenate([rows for rows, _ in results]), state), _Groups(parts)


def _in_lane_order(rows: Array, groups: _Groups) -> Array:
    return rows[np.argsort(np.concatenate([lanes for lanes, _ in groups.parts]))]
