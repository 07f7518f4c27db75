"""Parameters and Adam's moments as flat arrays, of which torch's tensors become views.

Saving, loading and target updates then need no copying, and either route can take the next step.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space

from autonomy_gym._utils.types import Floats, Ints
from autonomy_gym.agents.recurrent_dqn.network import RecurrentQNetwork

MAX_TABULATED_OBSERVATIONS = 1024


class FlatNetwork:
    """A network as the kernels read it: `values`, and the `layout` of its layers in them."""

    def __init__(self, network: RecurrentQNetwork) -> None:
        self.network, self.parameters = network, list(network.parameters())
        self.values = np.concatenate([p.detach().numpy().ravel() for p in self.parameters])
        for parameter, view in zip(self.parameters, self.views(self.values), strict=True):
            parameter.data = view
        self._places = _places(network)

        sizes = [0, *(parameter.numel() for parameter in self.parameters)]
        starts = dict(zip(self.parameters, np.cumsum(sizes), strict=False))
        lstm: Any = network.lstm
        maps: list[Any] = [
            *((layer.weight, layer.bias) for layer in list(network.encoder)[::2]),
            (lstm.weight_ih_l0, lstm.bias_ih_l0),
            (lstm.weight_hh_l0, lstm.bias_hh_l0),
            (network.head.weight, network.head.bias),
        ]
        self.layout = np.array([(starts[w], starts[b], *w.shape) for w, b in maps])

        space = network.observation_space
        is_array = isinstance(space, spaces.Box | spaces.MultiBinary)
        self._is_vector = is_array and not is_image_space(space)
        self._one_hot = None
        if isinstance(space, spaces.Discrete) and space.n <= MAX_TABULATED_OBSERVATIONS:
            self._one_hot = np.eye(int(space.n), dtype=np.float32)

    def is_view_of(self, network: RecurrentQNetwork) -> bool:
        return network is self.network and _places(network) == self._places

    def views(self, flat: Floats) -> Iterator[th.Tensor]:
        """Tensors shaped like the parameters, which share the memory of `flat`."""
        parts = np.split(flat, np.cumsum([p.numel() for p in self.parameters])[:-1])
        for part, parameter in zip(parts, self.parameters, strict=True):
            yield th.from_numpy(part).view_as(parameter)

    def tabulate(
        self, observations: Any, steps: int, size: int, axes: int = 1
    ) -> tuple[Floats, Ints]:
        """Rows of features, and which of them each observation is."""
        count = steps * size
        if self._one_hot is not None:
            index = np.ascontiguousarray(observations, np.int64).reshape(steps, size)
            if len(self._one_hot) <= max(count, 16):
                return self._one_hot, index
        if self._is_vector:
            features = observations
        else:
            with th.no_grad():
                tensors = _as_tensors(observations, axes)
                features = self.network.extract_features(tensors, self.network.features_extractor)
        inputs = np.ascontiguousarray(features, np.float32).reshape(count, self.layout[0, 3])
        return inputs, np.arange(count).reshape(steps, size)


class FlatAdam:
    """Adam's two `moments` for a flat network, and the `counts` of each parameter's steps."""

    def __init__(self, optimizer: th.optim.Optimizer, network: FlatNetwork) -> None:
        self.states = [optimizer.state[parameter] for parameter in network.parameters]
        self.counts = np.array([float(state.get("step", 0)) for state in self.states], np.float32)
        self.moments = np.zeros((2, len(network.values)), np.float32)
        for name, flat in zip(("exp_avg", "exp_avg_sq"), self.moments, strict=True):
            for state, view in zip(self.states, network.views(flat), strict=True):
                state[name] = view.copy_(state[name]) if name in state else view
        for state, count in zip(self.states, th.from_numpy(self.counts), strict=True):
            state["step"] = count


def _places(network: RecurrentQNetwork) -> list[tuple[Any, ...]]:
    return [(id(p), p.data_ptr(), p.stride()) for p in network.parameters()]


def _as_tensors(observations: Any, axes: int) -> Any:
    """Tensors whose leading `axes` axes are merged into one."""
    if isinstance(observations, dict):
        return {key: _as_tensors(part, axes) for key, part in observations.items()}
    return th.as_tensor(observations).flatten(0, axes - 1)
