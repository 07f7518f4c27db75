"""Running a plain MLP-LSTM through the compiled kernels, on the very memory that torch uses.

Parameters and Adam's moments are moved into flat arrays of which torch's tensors become views.
Saving, loading and target updates then need no copying, and either route can take the next step.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor
from torch import nn

from autonomy_gym._utils.types import Floats, Ints
from autonomy_gym.agents.recurrent_dqn import kernels
from autonomy_gym.agents.recurrent_dqn.buffers import Sequences
from autonomy_gym.agents.recurrent_dqn.network import RecurrentQNetwork

# Past this size the arithmetic outweighs torch's overhead, and torch can use several threads.
MAX_PARAMETERS = 500_000
MAX_TABULATED_OBSERVATIONS = 1024


class CompiledNetwork:
    """The kernels' view of a network. `is_ready()` says whether they can stand in for it now."""

    def __init__(self, network: RecurrentQNetwork) -> None:
        self.network = network
        self._shapes = _shapes(network)
        self._fingerprint: list[int] = []
        self._is_plain = False
        self._adam_state: object = None

    def __reduce__(self) -> tuple[Any, ...]:
        # A copy of a view is no view, so a copy starts afresh.
        return type(self), (self.network,), {"_shapes": self._shapes}

    def is_ready(self) -> bool:
        fingerprint = _fingerprint(self.network)
        if fingerprint is None:
            return False
        if fingerprint != self._fingerprint:
            # The kernels check no bounds, so the layers must fit together as when built.
            self._is_plain = _is_plain(self.network) and _shapes(self.network) == self._shapes
            if self._is_plain:
                self._adopt_parameters()
            self._fingerprint = _fingerprint(self.network) or []
        return self._is_plain

    def can_take_steps_of(self, optimizer: th.optim.Optimizer) -> bool:
        """Whether this is plain Adam over all parameters, which `update` then continues."""
        group = optimizer.param_groups[0]
        if type(optimizer) is not th.optim.Adam or len(optimizer.param_groups) > 1:
            return False
        if group["weight_decay"] or group["amsgrad"] or group["maximize"]:
            return False
        if [id(p) for p in group["params"] if p.requires_grad] != self._ids:
            return False
        return self._adam_state is optimizer.state or self._adopt_moments(optimizer)

    def read(self, observations: Any, memory: Floats) -> tuple[Ints, Floats]:
        """Greedy actions and the next memory, for memories shaped (2, 1, batch, hidden)."""
        inputs, index = self._tabulate(observations, 1, memory.shape[2])
        by_env = np.ascontiguousarray(memory.transpose(2, 0, 1, 3))
        actions, memories = kernels.read(self.flat, self._layout, inputs, index, by_env)
        return actions, memories[:, 1:]

    def update(
        self,
        target: "CompiledNetwork",
        batch: Sequences,
        optimizer: th.optim.Optimizer,
        double_q: bool,
        max_grad_norm: float,
    ) -> float:
        """Take one step of Adam, and return the loss."""
        length, size = batch.actions.shape
        steps = len(batch.waiting) + length + 1
        inputs, index = self._tabulate(batch.observations, steps, size, axes=2)
        loss, gradient = kernels.loss_and_gradient(
            self.flat, target.flat, self._layout, inputs, index, *batch[1:], double_q
        )
        group = optimizer.param_groups[0]
        settings: Any = tuple(
            map(float, (group["lr"], *group["betas"], group["eps"], max_grad_norm))
        )
        kernels.adam_step(self.flat, gradient, self._moments, self._counts, settings)
        return loss

    def _tabulate(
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
        inputs = np.ascontiguousarray(features, np.float32).reshape(count, self._layout[0, 3])
        return inputs, np.arange(count).reshape(steps, size)

    def _adopt_parameters(self) -> None:
        network, space = self.network, self.network.observation_space
        self._parameters = list(network.parameters())
        self._ids = [id(parameter) for parameter in self._parameters]
        self.flat = np.concatenate([p.detach().numpy().ravel() for p in self._parameters])
        for parameter, view in zip(self._parameters, self._views(self.flat), strict=True):
            parameter.data = view
        self._adam_state = None

        sizes = [0, *(parameter.numel() for parameter in self._parameters)]
        starts = dict(zip(self._ids, np.cumsum(sizes), strict=False))
        lstm: Any = network.lstm
        maps: list[Any] = [
            *((layer.weight, layer.bias) for layer in list(network.encoder)[::2]),
            (lstm.weight_ih_l0, lstm.bias_ih_l0),
            (lstm.weight_hh_l0, lstm.bias_hh_l0),
            (network.head.weight, network.head.bias),
        ]
        self._layout = np.array([(starts[id(w)], starts[id(b)], *w.shape) for w, b in maps])
        self._is_vector = isinstance(space, spaces.Box | spaces.MultiBinary) and not is_image_space(
            space
        )
        self._one_hot = None
        if isinstance(space, spaces.Discrete) and space.n <= MAX_TABULATED_OBSERVATIONS:
            self._one_hot = np.eye(int(space.n), dtype=np.float32)

    def _adopt_moments(self, optimizer: th.optim.Optimizer) -> bool:
        states = [optimizer.state[parameter] for parameter in self._parameters]
        counts = np.array([float(state.get("step", 0)) for state in states], np.float32)
        if counts.min() != counts.max():  # Some parameters were frozen for a while.
            return False
        self._counts, self._moments = counts, np.zeros((2, len(self.flat)), np.float32)
        for name, flat in zip(("exp_avg", "exp_avg_sq"), self._moments, strict=True):
            for state, view in zip(states, self._views(flat), strict=True):
                state[name] = view.copy_(state[name]) if name in state else view
        for state, count in zip(states, th.from_numpy(counts), strict=True):
            state["step"] = count
        self._adam_state = optimizer.state
        return True

    def _views(self, flat: Floats) -> Iterable[th.Tensor]:
        parts = np.split(flat, np.cumsum([p.numel() for p in self._parameters])[:-1])
        return (th.from_numpy(a).view_as(p) for a, p in zip(parts, self._parameters, strict=True))


def _fingerprint(network: RecurrentQNetwork) -> list[int] | None:
    """What changes when a layer is replaced or moved, or None while a hook awaits torch's pass."""
    # The public iterators would take longer than the forward pass that this guards.
    marks = []
    modules: list[Any] = [network]
    for module in modules:
        if module._forward_hooks or module._forward_pre_hooks or module._backward_hooks:
            return None
        modules += module._modules.values()
        marks.append(id(module))
        for parameter in module._parameters.values():
            if parameter is not None:
                marks.append(parameter.data_ptr())
    return marks


def _shapes(network: RecurrentQNetwork) -> list[th.Size]:
    return [parameter.shape for parameter in network.parameters()]


def _is_plain(network: RecurrentQNetwork) -> bool:
    layers, parameters = list(network.encoder), list(network.parameters())
    kinds = [type(layer) for layer in (*layers, network.lstm, network.head)]
    return (
        type(network) is RecurrentQNetwork
        and type(network.features_extractor) in (FlattenExtractor, CombinedExtractor)
        and kinds == [nn.Linear, nn.ReLU] * (len(layers) // 2) + [nn.LSTM, nn.Linear]
        # Two for each linear layer and four for one LSTM layer: none is missing, and none extra.
        and len(parameters) == len(layers) + 6
        and all(p.device.type == "cpu" and p.dtype == th.float32 for p in parameters)
        and sum(p.numel() for p in parameters) <= MAX_PARAMETERS
    )


def _as_tensors(observations: Any, axes: int) -> Any:
    """Tensors whose leading `axes` axes are merged into one."""
    if isinstance(observations, dict):
        return {key: _as_tensors(part, axes) for key, part in observations.items()}
    return th.as_tensor(observations).flatten(0, axes - 1)
