"""The policies of `RecurrentDQN`. Their state is a tuple with the cell's own arrays."""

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
from autonomy_gym.agents.cells import CellChoice, format_of
from autonomy_gym.agents.recurrent_dqn.compiled.route import CompiledRoute
from autonomy_gym.agents.recurrent_dqn.network import RecurrentQNetwork

_CELL_OPTIONS = ("cell", "window", "lstm_hidden_size", "n_lstm_layers", "lstm_kwargs")


class MlpLstmPolicy(DQNPolicy):
    """A recurrent Q-network and its target.

    Args:
        observation_space: The environment's observations.
        action_space: Its actions, numbered from 0.
        lr_schedule: The learning rate, as a function of the remaining progress.
        net_arch: The widths of the layers before the cell; one layer of 64 by default.
        cell: `"lstm"`, `"gru"`, `"rnn"`, `"attention"`, or the class of a module that is built and
            called as `torch.nn.GRU` is.
        window: The steps that attention sees, the present one included; 32 by default.
        lstm_hidden_size: The units of each layer of the cell.
        n_lstm_layers: The number of its layers.
        lstm_kwargs: Further arguments of the cell's constructor.
        initial_memory: An episode's first state: `"zeros"`, or `"normal"` for standard normal.
        compiled: Whether to use the compiled kernels wherever they equal torch.
        **kwargs: `DQNPolicy`'s other arguments.

    Raises:
        ValueError: If an argument is out of range, the actions are not numbered from 0, or the
            cell acts otherwise step by step than on a whole sequence.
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
        cell: CellChoice = "lstm",
        window: int | None = None,
        lstm_hidden_size: int = 64,
        n_lstm_layers: int = 1,
        lstm_kwargs: dict[str, Any] | None = None,
        initial_memory: str = "zeros",
        compiled: bool = True,
        **kwargs: Any,
    ) -> None:
        if action_space.start != 0:
            raise ValueError(
                f"Actions must be numbered from 0, got {action_space}. "
                "Shift them with gymnasium.wrappers.TransformAction."
            )
        self.cell, self.window, self.lstm_kwargs = cell, window, lstm_kwargs
        self.lstm_hidden_size = check_integer("lstm_hidden_size", lstm_hidden_size)
        self.n_lstm_layers = check_integer("n_lstm_layers", n_lstm_layers)
        self.initial_memory = check_choice("initial_memory", initial_memory, ("zeros", "normal"))
        self.compiled = compiled
        if net_arch is None:
            net_arch = [] if kwargs.get("features_extractor_class") is NatureCNN else [64]
        super().__init__(observation_space, action_space, lr_schedule, net_arch, **kwargs)
        self.state_format = format_of(self.q_net.lstm)
        self.compiled_route = CompiledRoute.for_new(self)

    def make_q_net(self) -> RecurrentQNetwork:  # type: ignore[override]
        options = {name: getattr(self, name) for name in _CELL_OPTIONS}
        network = RecurrentQNetwork(**self._update_features_extractor(self.net_args), **options)
        return network.to(self.device)

    def initial_state(
        self, n: int = 1, rng: np.random.Generator | None = None
    ) -> tuple[Floats, ...]:
        """The state with which `n` episodes start. A random one is from `rng`, or else NumPy's."""
        n_layers, n_units = self.state_format.memory_shape
        draw = np.zeros if self.initial_memory == "zeros" else (rng or np.random).standard_normal
        return self.state_format.unpack(draw((2, n_layers, n, n_units)).astype(np.float32))

    def forward(self, obs: Any, memory: Memory) -> tuple[th.Tensor, Memory]:  # type: ignore[override]
        """The greedy actions, and the memory after reading the observations."""
        values, memory = self.q_net(obs, memory)
        return values.argmax(dim=1), memory

    def read(self, observations: Any, memory: Floats) -> tuple[Ints, Floats]:
        """`forward` on a batch of arrays, with the memory stacked as (2, layers, batch, units)."""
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
        form = self.state_format
        parts = self.initial_state(n) if state is None else form.checked(state, n)
        memory = np.array(form.pack(parts), np.float32, order="C")
        if state is not None and episode_start is not None and np.count_nonzero(episode_start):
            starts = np.broadcast_to(np.ravel(episode_start).astype(bool), n)
            memory[:, :, starts] = form.pack(self.initial_state(int(starts.sum())))
        actions, memory = self.read(observations, memory)
        return actions if is_batch else actions.squeeze(axis=0), form.unpack(memory)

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
        names = (*_CELL_OPTIONS, "initial_memory", "compiled")
        return super()._get_constructor_parameters() | {name: getattr(self, name) for name in names}


class CnnLstmPolicy(MlpLstmPolicy):
    """The policy for images."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **{"features_extractor_class": NatureCNN, **kwargs})


class MultiInputLstmPolicy(MlpLstmPolicy):
    """The policy for dictionary observations."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **{"features_extractor_class": CombinedExtractor, **kwargs})
