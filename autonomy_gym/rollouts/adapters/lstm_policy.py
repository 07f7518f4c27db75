"""One step of RecurrentPPO's stock actor, through its own layers.

On small networks, most of `predict`'s time goes to sequence handling and to building a torch
distribution. A single step needs neither, and is about four times faster without them.
"""

from typing import Any

import torch
from gymnasium import spaces
from sb3_contrib.common.recurrent import policies
from stable_baselines3.common.policies import BaseModel

from autonomy_gym._utils.types import Array, Bools

_STOCK_POLICIES = (
    policies.RecurrentActorCriticPolicy,
    policies.RecurrentActorCriticCnnPolicy,
    policies.RecurrentMultiInputActorCriticPolicy,
)


def is_stock_categorical(policy: Any) -> bool:
    return (
        type(policy) in _STOCK_POLICIES
        and "predict" not in vars(policy)
        and isinstance(policy.action_space, spaces.Discrete)
        and type(policy.lstm_actor) is torch.nn.LSTM
        and not (policy.lstm_actor.bidirectional or policy.lstm_actor.proj_size)
    )


def is_hooked(policy: Any) -> bool:
    """Whether someone listens to the LSTM module, which `step` goes around."""
    return bool(policy.lstm_actor._forward_hooks or policy.lstm_actor._forward_pre_hooks)


def step(policy: Any, observations: Any, state: Any, starts: Bools) -> tuple[Array, Any]:
    """The logits of the actions, and the next `(h, c)`."""
    if starts.any():
        state = [part * ~starts[:, None] for part in state]
    hidden, cell = (torch.as_tensor(part, device=policy.action_net.weight.device) for part in state)
    tensor, _ = policy.obs_to_tensor(observations)
    signal = BaseModel.extract_features(policy, tensor, policy.pi_features_extractor)
    layers = []
    for layer, weights in enumerate(policy.lstm_actor.all_weights):
        layers.append(torch.lstm_cell(signal, (hidden[layer], cell[layer]), *weights))
        signal = layers[-1][0]
    logits = policy.action_net(policy.mlp_extractor.forward_actor(signal))
    next_state = tuple(torch.stack(parts).cpu().numpy() for parts in zip(*layers, strict=True))
    return logits.cpu().numpy(), next_state
