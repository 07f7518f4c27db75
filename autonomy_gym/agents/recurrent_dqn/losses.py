"""The loss on a batch of sequences, in torch.

The online network starts from the stored memory z and reads o, o', ...; the target network starts
from the stored z' and reads o', o'', .... Each step's target is r + gamma Q_target(o', a'), where
a' is the online network's greedy action under double Q-learning, and else the target network's. For
one step with no burn-in and plain targets, that is DQN on samples (o, z, a, z', o', r).
"""

from typing import Any

import torch as th
from torch.nn.functional import smooth_l1_loss

from autonomy_gym._utils.lstm import lstm_step
from autonomy_gym.agents.recurrent_dqn.buffers import Sequences
from autonomy_gym.agents.recurrent_dqn.network import RecurrentQNetwork


def sequence_loss(
    online: RecurrentQNetwork, target: RecurrentQNetwork, batch: Sequences, double_q: bool
) -> th.Tensor:
    device = online.device
    waiting, memory, next_memory, actions, rewards, discounts, weights = (
        th.as_tensor(array, device=device) for array in batch[1:]
    )
    length = len(actions)
    values = _unroll(online, batch.observations, waiting, memory, 0, length + double_q)
    with th.no_grad():
        next_values = _unroll(target, batch.observations, waiting, next_memory, 1, length)
        next_actions = (values[1:] if double_q else next_values).argmax(-1, keepdim=True)
        targets = rewards + discounts * next_values.gather(-1, next_actions)[..., 0]
    taken = values[:length].gather(-1, actions[..., None])[..., 0]
    errors = smooth_l1_loss(taken, targets, reduction="none")
    return (weights * errors).sum() / weights.sum()


def _unroll(
    network: RecurrentQNetwork,
    observations: Any,
    waiting: th.Tensor,
    memory: th.Tensor,
    first: int,
    length: int,
) -> th.Tensor:
    """Burn in from step `first` with no gradient, and return the next `length` steps' values."""
    burn_in, batch_size = waiting.shape
    h, c = memory.permute(1, 2, 0, 3).contiguous()

    def encode(start: int, steps: int) -> th.Tensor:
        flat = _flatten(observations, slice(start, start + steps), memory.device)
        return network.encode(flat).reshape(steps, batch_size, -1)

    if burn_in:
        with th.no_grad():
            for features, waits in zip(encode(first, burn_in), waiting[..., None], strict=True):
                _, (new_h, new_c) = lstm_step(network.lstm, features, (h, c))
                h, c = th.where(waits, h, new_h), th.where(waits, c, new_c)
    outputs, _ = network.lstm(encode(first + burn_in, length), (h, c))
    values: th.Tensor = network.head(outputs)
    return values


def _flatten(observations: Any, steps: slice, device: th.device) -> Any:
    if isinstance(observations, dict):
        return {key: _flatten(part, steps, device) for key, part in observations.items()}
    return th.as_tensor(observations[steps], device=device).flatten(0, 1)
