"""Reading the triple (S', S, E) of each step inside an environment, and sending it along in `info`.

From outside, an episode's last state is out of sight: a vector environment resets before it
returns. And asking a worker process for its state would cost as much as a second step.
"""

import struct
import traceback
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, TypeAlias

import gymnasium as gym

from autonomy_gym._utils.env_view import ThroughWrappers
from autonomy_gym.wrappers.state_numbers import state_number

StateFunction: TypeAlias = Callable[[Any], Any]

# `DummyVecEnv` deep-copies every info, which costs far less for bytes than for a tuple.
_TRIPLE = struct.Struct("3q")
LOST = (
    "A step's info has lost the states that AutonomyReward put there. Apply it before any vector "
    "wrapper that replaces the infos, and after all changes to `venv.envs`."
)


class _StandIn(partial[Any]):
    """Takes the place of a method, which is its first argument."""

    def __reduce__(self) -> tuple[Any, ...]:
        # A copy of the environment, such as one to measure on, gets its own method back.
        return partial, self.args


class TripleProbe:
    """Stands in for `step` and `reset`, as a worker's environment cannot be wrapped afterward."""

    def __init__(
        self, env: gym.Env[Any, Any], key: str, agent_state: StateFunction, env_state: StateFunction
    ) -> None:
        self._view, self._key = ThroughWrappers(env), key
        self._agent_state, self._env_state = agent_state, env_state
        self._present: int | None = None
        """S, if the latest step has read it as its S'."""

    @classmethod
    def attach(cls, env: gym.Env[Any, Any], **arguments: Any) -> None:
        probe = cls(env, **arguments)
        vars(env).update(
            step=_StandIn(probe._step, env.step), reset=_StandIn(probe._reset, env.reset)
        )

    def _reset(self, reset: Any, /, *arguments: Any, **options: Any) -> Any:
        self._present = None
        return reset(*arguments, **options)

    def _step(self, step: Any, /, action: Any) -> tuple[Any, ...]:
        self._failure, before = "", self._present
        if before is None:
            before = self._read("agent_state", self._agent_state)
        env_state = self._read("env_state", self._env_state)
        observation, reward, terminated, truncated, info = step(action)
        after = self._read("agent_state", self._agent_state)
        self._present = None if self._failure else after
        # The environment may keep its dict, or hand out the same one each time.
        info = info.copy()
        info[self._key] = self._failure or _TRIPLE.pack(after, before, env_state)
        return observation, reward, terminated, truncated, info

    def _read(self, name: str, function: StateFunction) -> int:
        try:
            return state_number(function(self._view))
        except Exception as error:
            # Raised here, it would end a worker process and reach the user as an EOFError.
            cause = f"{type(error).__name__}: {error}\n\n{traceback.format_exc()}"
            self._failure = f"AutonomyReward cannot read {name}. {cause}"
            return 0


def take_triples(infos: Iterable[dict[str, Any]], key: str) -> list[tuple[int, int, int]]:
    """Remove what the probes have sent from a step's infos, and return it or raise their error."""
    sent = [info.pop(key, LOST) for info in infos]
    try:
        return [*_TRIPLE.iter_unpack(b"".join(sent))]
    except TypeError:
        raise ValueError(next(error for error in sent if isinstance(error, str))) from None
