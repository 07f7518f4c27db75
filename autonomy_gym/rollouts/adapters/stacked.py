"""An agent together with its frame stack: it reads one frame, and remembers the earlier ones."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecEnv

from autonomy_gym._utils.types import Array, Bools, Floats
from autonomy_gym.rollouts.adapters.base import Adapter
from autonomy_gym.rollouts.frames import FrameStack, to_parts
from autonomy_gym.rollouts.observations import unpack


class StackedAdapter(Adapter):
    """Its state is the core's, the earlier frames, and whether no frame has been read yet."""

    def __init__(self, core: Adapter, stack: FrameStack, example: Array) -> None:
        self._core, self._stack = core, stack
        self.is_q_learner = core.is_q_learner
        super().__init__(core.model, core.action_space, example)
        self.takes_masks = core.takes_masks

    @property
    def core(self) -> Adapter:
        return self._core

    @property
    def exploration_rate(self) -> float:
        return self._core.exploration_rate

    def core_state(self, state: Any) -> Any:
        return state[0]

    def observe(self, venv: VecEnv, shown: Any) -> Any:
        return self._stack.latest_frames(venv, shown)

    def renew_exploration_noise(self, n_lanes: int, step: int) -> None:
        self._core.renew_exploration_noise(n_lanes, step)

    def one_observation_for_all(self) -> AbstractContextManager[None]:
        # The same frame makes other stacks in other lanes.
        return nullcontext()

    def _initial_state(self, n_lanes: int) -> Any:
        state = self._core.start(n_lanes)[0]
        return None if state is None and self._core.is_recurrent else self._empty(state, n_lanes)

    def _act(
        self, observations: Any, state: Any, starts: Bools, deterministic: bool, masks: Array | None
    ) -> tuple[Array, Any]:
        def act(shown: Any, state: Any) -> tuple[Array, Any]:
            return self._core.act(shown, state, starts, deterministic, masks)

        return self._step(act, observations, state, starts)

    def _respond(self, observations: Any, state: Any, starts: Bools) -> tuple[Floats, Any]:
        def respond(shown: Any, state: Any) -> tuple[Floats, Any]:
            return self._core.respond(shown, state, starts)

        return self._step(respond, observations, state, starts)

    def _step(
        self, step: Callable[[Any, Any], tuple[Array, Any]], frames: Any, state: Any, starts: Bools
    ) -> tuple[Array, Any]:
        core_state, earlier, is_empty = state or self._empty(None, len(starts))
        is_new, padding, stacks = starts | is_empty, self._stack.padding, {}
        for key, latest in to_parts(frames).items():
            stacks[key] = np.concatenate([earlier[key], latest[:, None]], axis=1)
            stacks[key][is_new, :-1] = padding[key] if padding else latest[is_new, None]
        result, core_state = step(self._stack.show(stacks), core_state)
        kept = {key: rows[:, 1:] for key, rows in stacks.items()}
        return result, (core_state, kept, np.zeros(len(starts), dtype=bool))

    def _empty(self, core_state: Any, n_lanes: int) -> Any:
        earlier = {
            key: np.zeros((n_lanes, self._stack.size - 1, *rows.shape[1:]), rows.dtype)
            for key, rows in to_parts(unpack(self.example)).items()
        }
        return core_state, earlier, np.ones(n_lanes, dtype=bool)
