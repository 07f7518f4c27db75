"""A policy for sb3-contrib's `RecurrentPPO`, with a choice of memory."""

from itertools import pairwise
from typing import Any, Self

import numpy as np
import torch as th
from gymnasium import spaces
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy
from stable_baselines3.common.distributions import CategoricalDistribution
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import (
    BaseFeaturesExtractor,
    CombinedExtractor,
    FlattenExtractor,
    NatureCNN,
)
from stable_baselines3.common.type_aliases import Schedule
from torch import nn

from autonomy_gym._utils.checks import check_integer
from autonomy_gym._utils.lstm import Memory, lstm_step
from autonomy_gym._utils.types import Array, Bools, Floats
from autonomy_gym.agents.cells import Cell, CellChoice, format_of, make_cell

# NatureCNN's convolutions leave nothing of an image with a shorter side.
MIN_CNN_SIDE = 36


class MemoryPolicy(RecurrentActorCriticPolicy):
    """`RecurrentPPO`'s policy with an LSTM, a GRU, a plain RNN, attention or a module of your own.

    With the LSTM it learns the weights of the stock policies, several times as fast. It serves for
    all three of them: the observations decide the default features extractor.

    Args:
        observation_space: The environment's observations.
        action_space: Its actions.
        lr_schedule: The learning rate, as a function of the remaining progress.
        cell: `"lstm"`, `"gru"`, `"rnn"`, `"attention"`, or the class of a module that is built and
            called as `torch.nn.GRU` is.
        window: The steps that attention sees, the present one included; 32 by default.
        lstm_hidden_size: The units of each layer of the cell.
        n_lstm_layers: The number of its layers.
        shared_lstm: Whether the critic reads the actor's cell, which it then doesn't train.
        enable_critic_lstm: Whether the critic has a cell of its own.
        lstm_kwargs: Further arguments of the cell's constructor.
        **kwargs: The other arguments of sb3-contrib's `MlpLstmPolicy`.

    Raises:
        ValueError: If an argument is out of range or contradicts another, or the cell acts
            otherwise step by step than on a whole sequence.

    Example:
        >>> from sb3_contrib import RecurrentPPO
        >>> from autonomy_gym.agents import MemoryPolicy
        >>> model = RecurrentPPO(MemoryPolicy, "CartPole-v1", policy_kwargs={"cell": "gru"})
        >>> action, (h,) = model.predict(model.env.reset())
        >>> h.shape
        (1, 1, 256)
    """

    lstm_actor: Cell  # type: ignore[assignment]

    def __init__(
        self,
        observation_space: spaces.Space[Any],
        action_space: spaces.Space[Any],
        lr_schedule: Schedule,
        *,
        cell: CellChoice = "lstm",
        window: int | None = None,
        lstm_hidden_size: int = 256,
        n_lstm_layers: int = 1,
        shared_lstm: bool = False,
        enable_critic_lstm: bool = True,
        lstm_kwargs: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        if shared_lstm and (enable_critic_lstm or not kwargs.get("share_features_extractor", True)):
            raise ValueError(
                "shared_lstm=True needs enable_critic_lstm=False and a shared features extractor."
            )
        self.lstm_output_dim = check_integer("lstm_hidden_size", lstm_hidden_size)
        extractor = _default_extractor(observation_space, kwargs.get("normalize_images", True))
        kwargs = {"features_extractor_class": extractor, **kwargs}
        # The parent would build LSTMs. The layers below draw their weights in its order.
        ActorCriticPolicy.__init__(self, observation_space, action_space, lr_schedule, **kwargs)
        if isinstance(action_space, spaces.Discrete):
            self.action_dist = _UncheckedCategorical(int(action_space.n))
        self.cell, self.window, self.n_lstm_layers = cell, window, n_lstm_layers
        self.shared_lstm, self.enable_critic_lstm = shared_lstm, enable_critic_lstm
        self.lstm_kwargs = lstm_kwargs or {}

        self.lstm_actor = self._make_cell()
        self.state_format = format_of(self.lstm_actor)
        self.lstm_hidden_state_shape = (self.lstm_actor.num_layers, 1, self.lstm_actor.hidden_size)
        has_memory = shared_lstm or enable_critic_lstm
        self.critic = None if has_memory else nn.Linear(self.features_dim, self.lstm_output_dim)
        self.lstm_critic = self._make_cell() if enable_critic_lstm else None  # type: ignore[assignment]
        self.optimizer = self._make_optimizer(lr_schedule(1))

    def initial_state(self, n: int = 1) -> tuple[Floats, ...]:
        """The state with which `n` episodes start."""
        return self.state_format.zeros(n)

    def predict(
        self,
        observation: Array | dict[str, Array],
        state: tuple[Array, ...] | None = None,
        episode_start: Array | None = None,
        deterministic: bool = False,
    ) -> tuple[Array, tuple[Array, ...]]:
        """The actions and the actor's next state: a tuple with the cell's own arrays."""
        if state is not None:
            tensors, _ = self.obs_to_tensor(observation)
            n = len(next(iter(tensors.values())) if isinstance(tensors, dict) else tensors)
            state = self.state_format.pack(self.state_format.checked(state, n))
        actions, memory = super().predict(observation, state, episode_start, deterministic)
        return actions, tuple(map(np.ascontiguousarray, self.state_format.unpack(memory)))

    @staticmethod
    def _process_sequence(  # type: ignore[override]
        features: th.Tensor, lstm_states: Memory, episode_starts: th.Tensor, lstm: Cell
    ) -> tuple[th.Tensor, Memory]:
        """Call the cell once for each stretch in which no episode starts after the first step.

        The rollout buffer cuts its sequences at every start, so a training batch is one stretch.
        The parent goes step by step as soon as there is any start.
        """
        n_sequences = lstm_states[0].shape[1]
        starts = episode_starts.cpu().numpy().reshape(n_sequences, -1) != 0
        if starts.shape[1] == 1:
            return lstm_step(lstm, features, _cleared(lstm_states, starts[:, 0]))
        inputs = features.reshape(*starts.shape, -1).swapaxes(0, 1)
        later_starts = np.flatnonzero(starts[:, 1:].any(axis=0)) + 1
        stretches = []
        for first, end in pairwise([0, *later_starts, len(inputs)]):
            memory = _cleared(lstm_states, starts[:, first])
            stretch, lstm_states = lstm(inputs[first:end], memory)
            stretches.append(stretch.swapaxes(0, 1))
        return th.cat(stretches, dim=1).flatten(0, 1), lstm_states

    def _make_cell(self) -> Cell:
        sizes = self.features_dim, self.lstm_output_dim, self.n_lstm_layers
        return make_cell(self.cell, *sizes, self.window, self.lstm_kwargs)

    def _make_optimizer(self, learning_rate: float) -> th.optim.Optimizer:
        options = {"lr": learning_rate, **self.optimizer_kwargs}
        if self.optimizer_class is th.optim.Adam and options.keys() <= {
            "lr",
            "betas",
            "eps",
            "weight_decay",
        }:
            # The same step in one call, where torch's default on the CPU makes a dozen per tensor.
            options["fused"] = True
        return self.optimizer_class(self.parameters(), **options)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        names = (
            *("cell", "window", "n_lstm_layers", "lstm_kwargs", "shared_lstm"),
            *("enable_critic_lstm", "share_features_extractor", "normalize_images"),
        )
        own = {name: getattr(self, name) for name in names}
        return (
            super()._get_constructor_parameters() | own | {"lstm_hidden_size": self.lstm_output_dim}
        )


class _UncheckedCategorical(CategoricalDistribution):
    """Spares torch's checks, a tenth of a small network's time. Sampling still refuses a NaN."""

    def proba_distribution(self, action_logits: th.Tensor) -> Self:
        self.distribution = th.distributions.Categorical(logits=action_logits, validate_args=False)
        return self


def _cleared(memory: Memory, starts: Bools) -> Memory:
    if not starts.any():
        return memory
    h, c = memory
    mask = th.as_tensor(starts[:, None], device=h.device)
    return h.masked_fill(mask, 0), c.masked_fill(mask, 0)


def _default_extractor(
    space: spaces.Space[Any], normalize_images: bool
) -> type[BaseFeaturesExtractor]:
    if isinstance(space, spaces.Dict):
        return CombinedExtractor
    is_image = is_image_space(space, normalized_image=not normalize_images)
    return (
        NatureCNN if is_image and min((space.shape or ())[1:]) >= MIN_CNN_SIDE else FlattenExtractor
    )
