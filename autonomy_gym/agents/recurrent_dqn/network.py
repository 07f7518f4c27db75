"""The recurrent Q-network: features, an MLP, a cell and a linear head."""

from typing import Any

import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import BaseModel
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, create_mlp
from torch import nn

from autonomy_gym._utils.lstm import Memory, lstm_step
from autonomy_gym.agents.cells import CellChoice, make_cell


class RecurrentQNetwork(BaseModel):
    """Action values from an observation and the memory: the cell's state, packed as (h, c)."""

    features_extractor: BaseFeaturesExtractor

    def __init__(
        self,
        observation_space: spaces.Space[Any],
        action_space: "spaces.Discrete[Any]",
        features_extractor: BaseFeaturesExtractor,
        features_dim: int,
        net_arch: list[int],
        activation_fn: type[nn.Module],
        normalize_images: bool,
        lstm_hidden_size: int,
        n_lstm_layers: int,
        cell: CellChoice = "lstm",
        window: int | None = None,
        lstm_kwargs: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(
            observation_space,
            action_space,
            features_extractor=features_extractor,
            normalize_images=normalize_images,
        )
        self.encoder = nn.Sequential(*create_mlp(features_dim, -1, net_arch, activation_fn))
        sizes = [features_dim, *net_arch][-1], lstm_hidden_size, n_lstm_layers
        # Saved models know every cell by this name.
        self.lstm = make_cell(cell, *sizes, window, lstm_kwargs)
        self.head = nn.Linear(lstm_hidden_size, int(action_space.n))

    def encode(self, observations: Any) -> th.Tensor:
        encoded: th.Tensor = self.encoder(
            self.extract_features(observations, self.features_extractor)
        )
        return encoded

    def forward(self, observations: Any, memory: Memory) -> tuple[th.Tensor, Memory]:
        """One step: the action values, and the memory after reading the observations."""
        outputs, memory = lstm_step(self.lstm, self.encode(observations), memory)
        return self.head(outputs), memory
