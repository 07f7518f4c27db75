"""DQN with a memory, trained on sequences that start from stored memory.

The replay follows Kapturowski et al. (2019), "Recurrent experience replay in distributed
reinforcement learning"; the targets follow van Hasselt et al. (2016).
"""

from collections.abc import Callable, Iterator
from copy import deepcopy
from io import BufferedIOBase
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3 import DQN
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback, Schedule

from autonomy_gym._utils.checks import check_choice, check_integer, check_probability
from autonomy_gym._utils.exploration import epsilon_greedy
from autonomy_gym._utils.types import Array, Floats, Ints
from autonomy_gym.agents.recurrent_dqn.buffers import (
    DictSequenceReplayBuffer,
    SequenceReplayBuffer,
    Sequences,
)
from autonomy_gym.agents.recurrent_dqn.losses import sequence_loss
from autonomy_gym.agents.recurrent_dqn.policies import (
    CnnLstmPolicy,
    MlpLstmPolicy,
    MultiInputLstmPolicy,
)
from autonomy_gym.agents.recurrent_dqn.presets import PRESETS


class RecurrentDQN(DQN):
    """A DQN with an LSTM or another cell, for `Discrete` actions. It is used like SB3's `DQN`.

    Args:
        policy: `"MlpLstmPolicy"`, `"CnnLstmPolicy"`, `"MultiInputLstmPolicy"` or such a class.
        env: The environment to learn from, or its id.
        learning_rate: A number, or a function of the remaining progress, from 1 to 0.
        buffer_size: The number of steps that the replay buffer holds.
        learning_starts: The number of random steps before the first update.
        batch_size: The number of sequences in an update.
        tau: The share of the online network that a target update copies.
        gamma: The discount factor.
        train_freq: Update after this many steps, or as in `(2, "episode")`.
        gradient_steps: The number of updates each time.
        sequence_length: The steps of a sequence that are learned from.
        burn_in: The steps before those, which only bring the stored memory up to date.
        double_q: Whether the online network chooses the action that the target network values.
        target_update_interval: The number of steps between target updates.
        **kwargs: `DQN`'s other arguments, except `n_steps` and `optimize_memory_usage`.
            `policy_kwargs` takes the arguments of `MlpLstmPolicy`, such as `cell`.

    Raises:
        ValueError: If an argument is out of range or not supported, or the actions are not
            numbered from 0.

    Example:
        >>> from autonomy_gym.agents import RecurrentDQN
        >>> model = RecurrentDQN("MlpLstmPolicy", "autonomy_gym/Parity-v0", seed=0).learn(600)
        >>> action, (h, c) = model.predict(1, deterministic=True)
        >>> h.shape
        (1, 1, 64)
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        "MlpLstmPolicy": MlpLstmPolicy,
        "CnnLstmPolicy": CnnLstmPolicy,
        "MultiInputLstmPolicy": MultiInputLstmPolicy,
    }
    policy: MlpLstmPolicy
    replay_buffer: SequenceReplayBuffer

    def __init__(
        self,
        policy: str | type[MlpLstmPolicy],
        env: GymEnv | str,
        learning_rate: float | Schedule = 1e-3,
        buffer_size: int = 100_000,
        learning_starts: int = 500,
        batch_size: int = 16,
        tau: float = 1.0,
        gamma: float = 0.9,
        train_freq: int | tuple[int, str] = 4,
        gradient_steps: int = 1,
        *,
        sequence_length: int = 16,
        burn_in: int = 4,
        double_q: bool = True,
        target_update_interval: int = 500,
        **kwargs: Any,
    ) -> None:
        if isinstance(policy, str):
            check_choice("policy", policy, self.policy_aliases)
        if kwargs.get("n_steps", 1) != 1 or kwargs.get("optimize_memory_usage"):
            raise ValueError("RecurrentDQN supports neither n_steps nor optimize_memory_usage.")
        self.sequence_length = check_integer("sequence_length", sequence_length)
        self.burn_in = check_integer("burn_in", burn_in, minimum=0)
        self.double_q = bool(double_q)
        # The training episodes' memory (2, layers, n_envs, hidden), and what it will be once the
        # step under way is stored.
        self._memory: Floats | None = None
        self._next_memory: Floats | None = None
        super().__init__(
            policy,
            env,
            learning_rate,
            check_integer("buffer_size", buffer_size),
            learning_starts,
            check_integer("batch_size", batch_size),
            tau,
            check_probability("gamma", gamma),
            train_freq,
            gradient_steps,
            target_update_interval=target_update_interval,
            **kwargs,
        )

    @classmethod
    def from_preset(cls, name: str, env: GymEnv | str, **overrides: Any) -> Self:
        """Make an agent on the CPU with named hyperparameters.

        Args:
            name: `"paper"` for the agent of Ingel et al. (2022), or `"fast"`.
            env: The environment to learn from, or its id.
            **overrides: Any of the class's arguments. `policy_kwargs` are merged with the preset's.

        Returns:
            The untrained agent.

        Raises:
            ValueError: If there is no such preset.
        """
        preset = deepcopy(PRESETS[check_choice("preset", name, PRESETS)])
        policy_kwargs = preset.get("policy_kwargs", {}) | (overrides.get("policy_kwargs") or {})
        settings = {"policy": "MlpLstmPolicy", "device": "cpu", **preset, **overrides}
        return cls(env=env, **settings | {"policy_kwargs": policy_kwargs})

    def initial_state(self, n: int = 1) -> tuple[Floats, ...]:
        """The state with which `n` episodes start."""
        return self.policy.initial_state(n)

    def predict(
        self,
        observation: Array | dict[str, Array] | int,
        state: tuple[Array, ...] | None = None,
        episode_start: Array | None = None,
        deterministic: bool = False,
    ) -> tuple[Array, tuple[Array, ...]]:
        """Read one observation or a batch, and act.

        Args:
            observation: One observation, or one for each environment.
            state: What the last call returned, or None at the start of every episode.
            episode_start: For each environment, whether its episode has just begun.
            deterministic: Whether to be greedy. Otherwise each environment explores with
                probability `exploration_rate`. The memory reads the observation either way.

        Returns:
            The actions and the next state. An LSTM's is (h, c), each (layers, n_envs, hidden).

        Raises:
            ValueError: If `state` doesn't fit the observations.
        """
        actions, state = self.policy.predict(observation, state, episode_start)
        if not deterministic:
            actions = self._explore(actions, self.exploration_rate, np.random.random)
        return actions, state

    def learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        log_interval: int = 4,
        tb_log_name: str = "RecurrentDQN",
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        return super().learn(
            total_timesteps, callback, log_interval, tb_log_name, reset_num_timesteps, progress_bar
        )

    def train(self, gradient_steps: int, batch_size: int = 100) -> None:
        policy = self.policy
        self._update_learning_rate(policy.optimizer)
        batches = self.replay_buffer.sample_sequences(
            gradient_steps,
            batch_size,
            length=self.sequence_length,
            burn_in=self.burn_in,
            gamma=self.gamma,
            rng=self._rng,
            env=self._vec_normalize_env,
        )
        losses = policy.compiled_route.update(policy, batches, self.double_q, self.max_grad_norm)
        loss = sum(losses or self._update_in_torch(batches)) / gradient_steps
        self._n_updates += gradient_steps
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
        self.logger.record("train/loss", loss)

    def set_random_seed(self, seed: int | None = None) -> None:
        super().set_random_seed(seed)
        # Training has its own generator, so that calling `predict` meanwhile doesn't change it.
        self._rng = np.random.default_rng(np.random.randint(2**31, size=4))  # noqa: NPY002

    def load_replay_buffer(
        self, path: str | Path | BufferedIOBase, truncate_last_traj: bool = True
    ) -> None:
        """Load a buffer. With `truncate_last_traj=False` its last episodes are continued."""
        own = self.replay_buffer
        super().load_replay_buffer(path)
        loaded, self.replay_buffer = self.replay_buffer, own
        if not isinstance(loaded, SequenceReplayBuffer) or _layout(loaded) != _layout(own):
            raise ValueError(
                "This replay buffer doesn't fit. Load one that a RecurrentDQN saved with the same "
                "spaces, cell size and number of environments."
            )
        self.replay_buffer = loaded
        if truncate_last_traj:
            loaded.cut_episodes()

    def _setup_model(self) -> None:
        # The buffer needs the memory's shape, but SB3 builds it before the policy.
        given, self.replay_buffer = self.replay_buffer, ()  # type: ignore[assignment]
        buffer_class = self.replay_buffer_class
        super()._setup_model()
        if buffer_class is None:
            is_dict = isinstance(self.observation_space, spaces.Dict)
            buffer_class = DictSequenceReplayBuffer if is_dict else SequenceReplayBuffer
        if not issubclass(buffer_class, SequenceReplayBuffer):
            raise ValueError("replay_buffer_class must be a subclass of SequenceReplayBuffer.")
        self.replay_buffer_class = buffer_class
        self.replay_buffer = given or buffer_class(
            self.buffer_size,
            self.observation_space,
            self.action_space,
            device=self.device,
            n_envs=self.n_envs,
            memory_shape=(2, *self.policy.state_format.memory_shape),
            **self.replay_buffer_kwargs,
        )

    def _setup_learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        reset_num_timesteps: bool = True,
        tb_log_name: str = "run",
        progress_bar: bool = False,
    ) -> tuple[int, BaseCallback]:
        # When a callback stops training, SB3 drops the step under way and so loses its place.
        if reset_num_timesteps or self._last_obs is None or self._next_memory is not None:
            self._last_obs = self._next_memory = None
            self._memory = self._first_memory(self.n_envs)
            self.replay_buffer.cut_episodes()
        return super()._setup_learn(
            total_timesteps, callback, reset_num_timesteps, tb_log_name, progress_bar
        )

    def _sample_action(
        self, learning_starts: int, action_noise: Any = None, n_envs: int = 1
    ) -> tuple[Array, Array]:
        assert self._memory is not None
        actions, self._next_memory = self.policy.read(self._last_obs, self._memory)
        rate = 1.0 if self.num_timesteps < learning_starts else self.exploration_rate
        actions = self._explore(actions, rate, self._rng.random)
        return actions, actions

    def _store_transition(  # type: ignore[override]
        self,
        replay_buffer: SequenceReplayBuffer,
        buffer_action: Array,
        new_obs: Any,
        reward: Array,
        dones: Array,
        infos: list[dict[str, Any]],
    ) -> None:
        before, after = self._memory, self._next_memory
        assert before is not None
        assert after is not None
        replay_buffer.add_memory(before.transpose(2, 0, 1, 3), after.transpose(2, 0, 1, 3), dones)
        super()._store_transition(replay_buffer, buffer_action, new_obs, reward, dones, infos)
        if n_done := np.count_nonzero(dones):
            after[:, :, dones] = self._first_memory(int(n_done))
        self._memory, self._next_memory = after, None

    def _first_memory(self, n: int) -> Floats:
        return np.array(self.policy.state_format.pack(self.policy.initial_state(n, self._rng)))

    def _explore(self, actions: Ints, rate: float, draw: Callable[..., Floats]) -> Ints:
        n_actions = int(self.action_space.n)  # type: ignore[attr-defined]
        return epsilon_greedy(actions, rate, n_actions, draw)

    def _update_in_torch(self, batches: Iterator[Sequences]) -> Iterator[float]:
        """Take a step on each batch, and yield its loss."""
        policy, optimizer = self.policy, self.policy.optimizer
        policy.set_training_mode(True)
        for batch in batches:
            loss = sequence_loss(policy.q_net, policy.q_net_target, batch, self.double_q)
            optimizer.zero_grad()
            loss.backward()
            th.nn.utils.clip_grad_norm_(policy.parameters(), self.max_grad_norm)
            optimizer.step()
            yield loss.item()

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_rng"]


def _layout(buffer: SequenceReplayBuffer) -> tuple[Any, ...]:
    return buffer.observation_space, buffer.action_space, buffer.memories.shape[1:]
