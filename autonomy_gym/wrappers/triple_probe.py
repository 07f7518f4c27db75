"""Reading the triple (S', S, E) of each step inside an environment, and sending it along in `info`.

From outside, an episode's last state is out of sight: a vector environment resets before it
returns. And asking a worker process for its state would cost as much as a second step.
"""

import struct
import traceback
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import gymnasium as gym

from autonomy_gym._utils.env_view import ThroughWrappers
from autonomy_gym.wrappers.state_numbers import state_number

StateFunction: TypeAlias = Callable[[Any], Any]

# `DummyVecEnv` deep-copies every info, which costs far less for bytes than for a tuple.
_TRIPLE = struct.Struct("3q")


class TripleProbe:
    """Takes the place of `env.step`, as a worker's environment cannot be wrapped afterward."""

    def __init__(
        self, env: gym.Env[Any, Any], key: str, agent_state: StateFunction, env_state: StateFunction
    ) -> None:
        self._step, self._view, self._key = env.step, ThroughWrappers(env), key
        self._functions = {"agent_state": agent_state, "env_state": env_state}

    @classmethod
    def attach(cls, env: gym.Env[Any, Any], **arguments: Any) -> None:
        vars(env)["step"] = cls(env, **arguments)

    def __call__(self, action: Any) -> tuple[Any, ...]:
        self._failure = ""
        before, env_state = self._read("agent_state"), self._read("env_state")
        observation, reward, terminated, truncated, info = self._step(action)
        triple = _TRIPLE.pack(self._read("agent_state"), before, env_state)
        # The environment may keep its dict, or hand out the same one each time.
        info = {**info, self._key: self._failure or triple}
        return observation, reward, terminated, truncated, info

    def __reduce__(self) -> tuple[Any, ...]:
        # A copy of the environment, such as one to measure on, gets its own `step` back.
        return partial, (self._step,)

    def _read(self, name: str) -> int:
        try:
            return state_number(self._functions[name](self._view))
        except Exception as error:
            # Raised here, it would end a worker process and reach the user as an EOFError.
            cause = f"{type(error).__name__}: {error}\n\n{traceback.format_exc()}"
            self._failure = f"AutonomyReward cannot read {name}. {cause}"
            return 0


def take_triple(info: dict[str, Any], key: str) -> tuple[int, int, int]:
    """Remove what a probe has sent from a step's info, and return it or raise its error."""
    sent = info.pop(key, None)
    if type(sent) is bytes:
        return _TRIPLE.unpack(sent)
    raise ValueError(
        sent
        or "A step's info has lost the states that AutonomyReward put there. Apply it before any "
        "vector wrapper that replaces the infos, and after all changes to `venv.envs`."
    )
