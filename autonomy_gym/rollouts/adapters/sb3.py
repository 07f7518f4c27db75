"""The models and policies of Stable-Baselines3 and sb3-contrib."""

import copy
import inspect
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from sb3_contrib.common.recurrent import policies
from scipy.special import softmax
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import ActorCriticPolicy, BaseModel

from autonomy_gym._utils.exploration import epsilon_greedy
from autonomy_gym._utils.lstm import lstm_step
from autonomy_gym._utils.types import Array, Bools, Floats
from autonomy_gym.rollouts.adapters.base import Adapter, Encoder

_LIBRARIES = ("autonomy_gym", "sb3_contrib", "stable_baselines3")


class Sb3Adapter(Adapter):
    def __init__(self, model: Any, action_space: spaces.Space[Any], example: Array) -> None:
        super().__init__(model, action_space, example)
        self.is_feed_forward = not self.is_recurrent

    def renew_exploration_noise(self, n_lanes: int, step: int) -> None:
        """gSDE draws its noise ahead of time, for a given number of environments."""
        if getattr(self.model, "use_sde", False):
            period = getattr(self.model, "sde_sample_freq", -1)
            if step == 0 or (period > 0 and step % period == 0):
                _policy_of(self.model).reset_noise(n_lanes)

    @staticmethod
    def _predictor_of(model: Any) -> Any:
        # The stock `model.predict` of Q-learners draws on generators that training uses.
        return _policy_of(model) if _is_from_library(model.predict) else model

    def _initial_state(self, n_lanes: int) -> Any:
        state = super()._initial_state(n_lanes)
        if state is None and isinstance(self.predictor, policies.RecurrentActorCriticPolicy):
            n_layers, _, n_units = self.predictor.lstm_hidden_state_shape
            return tuple(np.zeros((2, n_layers, n_lanes, n_units), dtype=np.float32))
        return state

    def _probabilities(self, state: Any) -> list[Any] | None:
        stated = super()._probabilities(state)
        if stated or not hasattr(self.predictor, "action_dist"):
            return stated
        # An actor-critic policy keeps the distribution from which it last acted.
        latest = self.predictor.action_dist
        parts = getattr(latest, "distributions", None) or latest.distribution
        if isinstance(parts, torch.distributions.Bernoulli):
            return list(torch.stack([1 - parts.probs, parts.probs], dim=-1).unbind(dim=1))
        return [part.probs for part in (parts if isinstance(parts, list) else [parts])]


class QLearnerAdapter(Sb3Adapter):
    """Its own exploration tosses one coin for all lanes, and skips the network."""

    is_q_learner = True

    @property
    def exploration_rate(self) -> float:
        return float(self.model.exploration_rate)

    def _act(
        self, observations: Any, state: Any, starts: Bools, deterministic: bool, masks: Array | None
    ) -> tuple[Array, Any]:
        actions, state = super()._act(observations, state, starts, True, masks)
        if not deterministic:
            assert isinstance(self.action_space, spaces.Discrete)
            n_actions = int(self.action_space.n)
            actions = epsilon_greedy(actions, self.exploration_rate, n_actions, np.random.random)
        return actions, state


class StockActorAdapter(Sb3Adapter):
    """A stock actor-critic policy or `MemoryPolicy`, stepped by its layers.

    On small networks, most of `predict`'s time goes to setting each layer's mode, to sequence
    handling and to building a torch distribution. A step is about four times faster without them.
    """

    is_plain_network = True
    _reads_features = False

    @classmethod
    def serves(cls, model: Any) -> bool:
        policy = cls._predictor_of(model)
        return (
            isinstance(policy, ActorCriticPolicy)
            and _is_from_library(type(policy))
            and not any(inspect.isfunction(getattr(type(policy), n, None)) for n in vars(policy))
            and isinstance(policy.action_space, spaces.Discrete | spaces.Box)
            and not policy.squash_output
        )

    def encoder(self) -> tuple[Adapter, Encoder] | None:
        if not any(True for _ in self.predictor.pi_features_extractor.parameters()):
            return None
        reader = copy.copy(self)
        reader._reads_features = True
        return reader, lambda observations: self._features(observations).cpu().numpy()

    def _act(
        self, observations: Any, state: Any, starts: Bools, deterministic: bool, masks: Array | None
    ) -> tuple[Array, Any]:
        if not deterministic:
            return super()._act(observations, state, starts, deterministic, masks)
        outputs, state = self._outputs(observations, state, starts)
        if isinstance(space := self.predictor.action_space, spaces.Box):
            return outputs.reshape(-1, *space.shape).clip(space.low, space.high), state
        return outputs.argmax(axis=1), state

    def _respond(self, observations: Any, state: Any, starts: Bools) -> tuple[Floats, Any]:
        if isinstance(self.action_space, spaces.Box):
            return super()._respond(observations, state, starts)
        logits, state = self._outputs(observations, state, starts)
        return softmax(logits, axis=1)[:, None], state

    def _outputs(self, observations: Any, state: Any, starts: Bools) -> tuple[Array, Any]:
        """The logits, or the mean action."""
        policy, features = self.predictor, self._features(observations)
        if state is not None:
            features, state = self._remember(features, state, starts)
        outputs = policy.action_net(policy.mlp_extractor.forward_actor(features))
        return outputs.cpu().numpy(), state

    def _features(self, observations: Any) -> torch.Tensor:
        policy = self.predictor
        # The policy's own way searches for its device at each call, but is needed for images.
        if isinstance(observations, np.ndarray) and observations.ndim <= 2:
            tensor = torch.as_tensor(observations, device=policy.action_net.weight.device)
        else:
            tensor = policy.obs_to_tensor(observations)[0]
        if self._reads_features:
            return tensor
        return BaseModel.extract_features(policy, tensor, policy.pi_features_extractor)

    def _remember(self, features: Any, state: Any, starts: Bools) -> tuple[torch.Tensor, Any]:
        # `MemoryPolicy` packs the state of any cell as an LSTM's.
        form = getattr(self.predictor, "state_format", None)
        state = form.pack(state) if form else state
        if starts.any():
            state = [part * ~starts[:, None] for part in state]
        hidden, cell = (torch.as_tensor(part, device=features.device) for part in state)
        outputs, memory = lstm_step(self.predictor.lstm_actor, features, (hidden, cell))
        state = tuple(part.cpu().numpy() for part in memory)
        return outputs, form.unpack(state) if form else state


def _is_from_library(code: Any) -> bool:
    return getattr(code, "__module__", "").partition(".")[0] in _LIBRARIES


def _policy_of(model: Any) -> Any:
    policy = model.policy if isinstance(model, BaseAlgorithm) else model
    # `torch.compile` puts a shell around a policy, which forwards to the policy's own methods.
    return getattr(policy.set_training_mode, "__self__", policy)
