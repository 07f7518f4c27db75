"""The policies of `RecurrentDQN`. Their state is (h, c), each (layers, n_envs, hidden)."""

from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import CombinedExtractor, NatureCNN
from stable_baselines3.common.type_aliases import Schedule
from stable_baselines3.common.utils import obs_as_tensor
from stable_baselines3.dqn.policies import DQNPolicy

from autonomy_gym._utils.checks import check_choice, check_integer
from autonomy_gym._utils.lstm import Memory
from autonomy_gym._utils.types import Array, Floats, Ints
from autonomy_gym.agents.recurrent_dqn.compiled.route import CompiledRoute
from autonomy_gym.agents.recurrent_dqn.network import RecurrentQNetwork


class MlpLstmPolicy(DQNPolicy):
    """A recurrent Q-network and its target.

    Args:
        observation_space: The environment's observations.
        action_space: Its actions, numbered from 0.
        lr_schedule: The learning rate, as a function of the remaining progress.
        net_arch: The widths of the layers before the LSTM; one layer of 64 by default.
        lstm_hidden_size: The units of each LSTM layer.
        n_lstm_layers: The number of LSTM layers.
        initial_memory: An episode's first h and c: `"zeros"`, or `"normal"` for standard normal.
        compiled: Whether to use the compiled kernels wherever they equal torch.
        **kwargs: `DQNPolicy`'s other arguments.

    Raises:
        ValueError: If an argument is out of range, or the actions are not numbered from 0.
    """

    q_net: RecurrentQNetwork  # type: ignore[assignment]
    q_net_target: RecurrentQNetwork  # type: ignore[assignment]

    def __init__(
        self,
        observation_space: spaces.Space[Any],
        action_space: "spaces.Discrete[Any]",
        lr_schedule: Schedule,
        net_arch: list[int] | None = None,
        *,
        lstm_hidden_size: int = 64,
        n_lstm_layers: int = 1,
        initial_memory: str = "zeros",
        compiled: bool = True,
        **kwargs: Any,
    ) -> None:
        if action_space.start != 0:
            raise ValueError(
                f"Actions must be numbered from 0, got {action_space}. "
                "Shift them with gymnasium.wrappers.TransformAction."
            )
        self.lstm_hidden_size = check_integer("lstm_hidden_size", lstm_hidden_size)
        self.n_lstm_layers = check_integer("n_lstm_layers", n_lstm_layers)
        self.initial_memory = check_choice("initial_memory", initial_memory, ("zeros", "normal"))
        self.compiled = compiled
        if net_arch is None:
            net_arch = [] if kwargs.get("features_extractor_class") is NatureCNN else [64]
        super().__init__(observation_space, action_space, lr_schedule, net_arch, **kwargs)
        self.compiled_route = CompiledRoute.for_new(self)

    def make_q_net(self) -> RecurrentQNetwork:  # type: ignore[override]
        return RecurrentQNetwork(
            **self._update_features_extractor(self.net_args),
            lstm_hidden_size=self.lstm_hidden_size,
            n_lstm_layers=self.n_lstm_layers,
        ).to(self.device)

    def initial_state(
        self, n: int = 1, rng: np.random.Generator | None = None
    ) -> tuple[Floats, ...]:
        """(h, c) at the start of `n` episodes. Random ones come from NumPy's global generator."""
        shape = (2, self.n_lstm_layers, n, self.lstm_hidden_size)
        draw = np.zeros if self.initial_memory == "zeros" else (rng or np.random).standard_normal
        return tuple(draw(shape).astype(np.float32))

    def forward(self, obs: Any, memory: Memory) -> tuple[th.Tensor, Memory]:  # type: ignore[override]
        """The greedy actions, and the memory after reading the observations."""
        values, memory = self.q_net(obs, memory)
        return values.argmax(dim=1), memory

    def read(self, observations: Any, memory: Floats) -> tuple[Ints, Floats]:
        """`forward` on a batch of arrays, with h and c stacked as (2, layers, batch, hidden)."""
        if result := self.compiled_route.read(self, observations, memory):
            return result
        device = self.device
        h, c = th.as_tensor(memory, device=device).contiguous()
        with th.no_grad():
            actions, state = self(obs_as_tensor(observations, device), (h, c))
        return actions.cpu().numpy(), th.stack(state).cpu().numpy()

    def predict(
        self,
        observation: Any,
        state: tuple[Array, ...] | None = None,
        episode_start: Array | None = None,
        deterministic: bool = False,
    ) -> tuple[Array, tuple[Array, ...]]:
        """The greedy actions and the next state, which starts anew where `episode_start` is set."""
        self.set_training_mode(False)
        observations, n, is_batch = self._as_batch(observation)
        memory = np.array(self.initial_state(n) if state is None else state, np.float32, order="C")
        if memory.shape != (shape := (2, self.n_lstm_layers, n, self.lstm_hidden_size)):
            raise ValueError(
                f"For {n} observation(s), state must be (h, c), each of shape {shape[1:]}, got "
                f"{memory.shape}. Pass the state that predict returned, or None to start anew."
            )
        if state is not None and episode_start is not None and np.count_nonzero(episode_start):
            starts = np.broadcast_to(np.ravel(episode_start).astype(bool), n)
            memory[:, :, starts] = self.initial_state(int(starts.sum()))
        actions, (h, c) = self.read(observations, memory)
        return actions if is_batch else actions.squeeze(axis=0), (h, c)

    def set_training_mode(self, mode: bool) -> None:
        # SB3 calls this at every step, and walking the modules would cost more than acting.
        if self.training != mode or self.q_net.training != mode:
            super().set_training_mode(mode)

    def _as_batch(self, observation: Any) -> tuple[Any, int, bool]:
        """Arrays with a batch axis, its length, and whether the caller gave one."""
        if isinstance(observation, np.ndarray) and 0 < observation.ndim <= 2:
            if observation.shape[1:] == self.observation_space.shape:
                return observation, len(observation), True
        elif isinstance(observation, tuple) and isinstance(observation[-1], dict):
            raise ValueError("predict takes the observation alone: obs, info = env.reset().")
        tensors, is_batch = self.obs_to_tensor(observation)
        if isinstance(tensors, dict):
            arrays = {key: part.cpu().numpy() for key, part in tensors.items()}
            return arrays, len(next(iter(arrays.values()))), is_batch
        return tensors.cpu().numpy(), len(tensors), is_batch

    def _get_constructor_parameters(self) -> dict[str, Any]:
        names = ("lstm_hidden_size", "n_lstm_layers", "initial_memory", "compiled")
        return super()._get_constructor_parameters() | {name: getattr(self, name) for name in names}


class CnnLstmPolicy(MlpLstmPolicy):
    """The policy for images."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **{"features_extractor_class": NatureCNN, **kwargs})


class MultiInputLstmPolicy(MlpLstmPolicy):
    """The policy for dictionary observations."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **{"features_extractor_class": CombinedExtractor, **kwargs})
