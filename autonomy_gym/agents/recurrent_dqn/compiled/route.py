"""The choice between the kernels and torch, which is made anew at every use.

The kernels stand in for torch only while the policy is the small MLP-LSTM that was built, and it
and its optimizer are stock. Anything else runs in torch.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor
from torch import nn

from autonomy_gym._utils.private import has_hooks
from autonomy_gym._utils.types import Floats, Ints
from autonomy_gym.agents.recurrent_dqn.buffers import Sequences
from autonomy_gym.agents.recurrent_dqn.compiled import kernels
from autonomy_gym.agents.recurrent_dqn.compiled.flat import FlatAdam, FlatNetwork
from autonomy_gym.agents.recurrent_dqn.compiled.stock import Snapshot, are_stock, is_in_special_mode
from autonomy_gym.agents.recurrent_dqn.network import RecurrentQNetwork

# Past this size the arithmetic outweighs torch's overhead, and torch can use several threads.
MAX_PARAMETERS = 500_000
# The entries of Adam's parameter group that the kernel follows. All others must be off.
ADAM_SETTINGS = ("params", "lr", "betas", "eps")


class CompiledRoute:
    """Acts and updates for a policy, or returns None to leave that to torch."""

    def __init__(self, architecture: list[Any] | None) -> None:
        self._architecture = architecture
        self._policy: object = None
        self._flat: dict[str, FlatNetwork] = {}
        # What acting rests on, and what updating does besides.
        self._acting: Snapshot | None = None
        self._updating: Snapshot | None = None
        # None where the full check failed.
        self._online: FlatNetwork | None = None
        self._learner: tuple[FlatNetwork, FlatAdam] | None = None

    @classmethod
    def for_new(cls, policy: Any) -> "CompiledRoute":
        route = cls(_architecture(policy.q_net) if _has_kernels(policy.q_net) else None)
        if policy.compiled:
            # Before anyone holds a view of a parameter, which moving it would cut loose.
            route._flatten(policy, "q_net")
            route._flatten(policy, "q_net_target")
        return route

    def __reduce__(self) -> tuple[Any, ...]:
        # A copy of a view is no view, so a copy starts afresh.
        return type(self), (self._architecture,)

    def read(self, policy: Any, observations: Any, memory: Floats) -> tuple[Ints, Floats] | None:
        """Greedy actions and the next memory, for memories shaped (2, 1, batch, hidden)."""
        if (online := self._check_acting(policy)) is None:
            return None
        inputs, index = online.tabulate(observations, 1, memory.shape[2])
        by_env = np.ascontiguousarray(memory.transpose(2, 0, 1, 3))
        actions, memories = kernels.read(online.values, online.layout, inputs, index, by_env)
        return actions, memories[:, 1:]

    def update(
        self, policy: Any, batches: Iterable[Sequences], double_q: bool, max_grad_norm: float
    ) -> list[float] | None:
        """Take a step of Adam on each batch, and return the losses."""
        online = self._check_acting(policy)
        if online is None or (learner := self._check_updating(policy, online)) is None:
            return None
        (target, adam), group = learner, policy.optimizer.param_groups[0]
        settings: Any = tuple(
            map(float, (group["lr"], *group["betas"], group["eps"], max_grad_norm))
        )
        losses = []
        for batch in batches:
            length, size = batch.actions.shape
            steps = len(batch.waiting) + length + 1
            inputs, index = online.tabulate(batch.observations, steps, size, axes=2)
            loss, gradient = kernels.loss_and_gradient(
                online.values, target.values, online.layout, inputs, index, *batch[1:], double_q
            )
            kernels.adam_step(online.values, gradient, adam.moments, adam.counts, settings)
            losses.append(loss)
        return losses

    def _check_acting(self, policy: Any) -> FlatNetwork | None:
        if self._architecture is None or not policy.compiled:
            return None
        if policy is not self._policy or self._acting is None or not self._acting.holds():
            network = policy.q_net
            self._online = self._flatten(policy, "q_net") if are_stock([policy]) else None
            self._acting = Snapshot([policy, *network.modules()], [*network.parameters()])
            self._policy, self._updating = policy, None
        online = self._online
        return online if online and not is_in_special_mode(online.parameters[0]) else None

    def _check_updating(
        self, policy: Any, online: FlatNetwork
    ) -> tuple[FlatNetwork, FlatAdam] | None:
        optimizer = policy.optimizer
        if not _is_plain_adam(optimizer, online.parameters):
            return None
        if self._updating is None or not self._updating.holds():
            is_stock = are_stock([optimizer]) and not has_hooks(*online.parameters)
            target = self._flatten(policy, "q_net_target") if is_stock else None
            with th.inference_mode(False), th.no_grad():
                self._learner = (target, FlatAdam(optimizer, online)) if target else None
            network = policy.q_net_target
            states = self._learner[1].states if self._learner else []
            tensors = [*network.parameters(), *(t for state in states for t in state.values())]
            self._updating = Snapshot([optimizer, *network.modules()], tensors, states)
        # The counts differ where some parameters were frozen for a while.
        is_in_step = self._learner and len(set(self._learner[1].counts.tolist())) == 1
        return self._learner if is_in_step else None

    def _flatten(self, policy: Any, name: str) -> FlatNetwork | None:
        network, parameters = getattr(policy, name), list(policy.parameters())
        if not (
            are_stock(network.modules())
            # The kernels check no bounds, so the layers must fit together as when built.
            and _architecture(network) == self._architecture
            and all(_is_plain_parameter(parameter) for parameter in parameters)
            # The policy holds two networks that share no memory, and nothing else.
            and len({p.data_ptr() for p in parameters}) == 2 * len(list(network.parameters()))
        ):
            return None
        if name not in self._flat or not self._flat[name].is_view_of(network):
            with th.inference_mode(False):
                self._flat[name] = FlatNetwork(network)
        return self._flat[name]


def _has_kernels(network: RecurrentQNetwork) -> bool:
    if type(network) is not RecurrentQNetwork:
        return False
    kinds = [type(layer) for layer in network.encoder]
    return (
        type(network.features_extractor) in (FlattenExtractor, CombinedExtractor)
        and not list(network.features_extractor.parameters())
        and kinds == [nn.Linear, nn.ReLU] * (len(kinds) // 2)
        and type(network.lstm) is nn.LSTM
        and network.lstm.bias
        and network.lstm.num_layers == 1
        and sum(parameter.numel() for parameter in network.parameters()) <= MAX_PARAMETERS
    )


def _architecture(network: Any) -> list[Any]:
    """All that decides what a stock network computes, except the values of its parameters."""
    return [
        repr(network),
        *map(type, network.modules()),
        *((name, parameter.shape) for name, parameter in network.named_parameters()),
        *(getattr(network, name, None) for name in ("observation_space", "normalize_images")),
    ]


def _is_plain_parameter(parameter: th.Tensor) -> bool:
    is_private = parameter.is_cpu and not parameter.is_shared()
    return type(parameter) is nn.Parameter and parameter.dtype == th.float32 and is_private


def _is_plain_adam(optimizer: th.optim.Optimizer, parameters: list[nn.Parameter]) -> bool:
    """Whether this is Adam with no options, over just these parameters, none of them frozen."""
    if type(optimizer) is not th.optim.Adam or len(optimizer.param_groups) != 1:
        return False
    (group,) = optimizer.param_groups
    return not any(value for name, value in group.items() if name not in ADAM_SETTINGS) and [
        id(p) for p in group["params"] if p.requires_grad
    ] == [*map(id, parameters)]
