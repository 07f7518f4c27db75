"""An agent's whole action distribution, in one form for every action space.

A response has the shape `(parts, options)`, and the distance between two is the largest, over
the parts, of half the absolute difference. So it lies between 0 and 1:

- A discrete action is one part that holds its probabilities, and the distance is the total
  variation. An agent that states no probabilities puts all on its deterministic action.
- `MultiDiscrete` and `MultiBinary` actions have such a part for each component.
- A continuous action has a part for each dimension, and the distance is the move of the
  deterministic action as a share of its range (of 2, where it is unbounded).
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

from autonomy_gym._utils.types import Array, Floats
from autonomy_gym.estimation.states import to_numpy


def distance(first: Floats, second: Floats) -> Floats:
    """Between responses, along their leading axes."""
    return np.asarray(np.minimum(np.abs(first - second).sum(axis=-1).max(axis=-1) / 2, 1))


def of_continuous(actions: Array, space: spaces.Box) -> Floats:
    ranges = space.high.astype(float) - space.low
    ranges = np.where((ranges > 0) & (ranges < 1e6), ranges, 2.0)
    return np.asarray(2 * actions.reshape(-1, *space.shape) / ranges).reshape(-1, ranges.size, 1)


def of_probabilities(by_part: list[Any]) -> Floats:
    parts = [np.asarray(to_numpy(part)) for part in by_part]
    responses = np.zeros((len(parts[0]), len(parts), max(part.shape[1] for part in parts)))
    for index, part in enumerate(parts):
        responses[:, index, : part.shape[1]] = part
    return responses


def of_certain(actions: Array, space: Any, n_lanes: int) -> Floats:
    if isinstance(space, spaces.MultiBinary):
        options, chosen = 2, actions
    else:
        options = space.n if isinstance(space, spaces.Discrete) else space.nvec.max()
        chosen = actions - space.start
    return np.asarray(chosen.reshape(n_lanes, -1, 1) == np.arange(options), dtype=np.float32)


@contextmanager
def one_observation_for_all(network: torch.nn.Module | None) -> Iterator[None]:
    """While every lane reads the same observation, run a CNN on it once."""
    n_lanes = 0

    def take_first(module: torch.nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
        nonlocal n_lanes
        [batch] = inputs
        is_dict = isinstance(batch, dict)
        n_lanes = len(next(iter(batch.values())) if is_dict else batch)
        return ({key: rows[:1] for key, rows in batch.items()} if is_dict else batch[:1],)

    def give_to_all(module: torch.nn.Module, inputs: Any, features: torch.Tensor) -> torch.Tensor:
        return features.repeat(n_lanes, 1)

    children = network.children() if network is not None else ()
    with ExitStack() as hooks:
        for child in children:
            if isinstance(child, BaseFeaturesExtractor) and any(True for _ in child.parameters()):
                hooks.enter_context(child.register_forward_pre_hook(take_first))
                hooks.enter_context(child.register_forward_hook(give_to_all))
        yield
