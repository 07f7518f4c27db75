"""The options of `measure`, stated once for all that take them."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Any, ParamSpec, Protocol, TypeVar

from autonomy_gym.estimation import Clusters, Estimator
from autonomy_gym.rollouts.adapters import Agent
from autonomy_gym.rollouts.agent_state import AgentState
from autonomy_gym.rollouts.budget import Budget
from autonomy_gym.rollouts.env_state import EnvState
from autonomy_gym.rollouts.environments.layers import EnvLike

Arguments = ParamSpec("Arguments")
Options = TypeVar("Options")
Result = TypeVar("Result", covariant=True)


@dataclass(frozen=True)
class RolloutOptions:
    n_steps: int | None = None
    n_episodes: int | None = None
    deterministic: bool = True
    env_state: EnvState = None
    agent_state: AgentState = "memory"
    seed: int = 0

    @property
    def budget(self) -> Budget:
        return Budget.checked(self.n_steps, self.n_episodes)


@dataclass(frozen=True)
class MeasureOptions(Estimator, RolloutOptions):
    """Those of the rollouts, and then those of the estimator, which this also is."""

    @property
    def blur(self) -> float:
        """The discretizer's, or the usual one if it has none."""
        return float(getattr(self.discretizer, "blur", Clusters.blur))


class Analysis(Protocol[Arguments, Result]):
    def __call__(
        self, model: Agent, env: EnvLike | None, *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Result: ...


def takes(
    options: Callable[Arguments, Options],
) -> Callable[[Callable[[Agent, EnvLike | None, Options], Result]], Analysis[Arguments, Result]]:
    """Let callers pass the fields of `options` in place of a function's last argument."""

    def decorate(function: Callable[..., Result]) -> Any:
        @wraps(function)
        def call(model: Agent, env: EnvLike | None, *args: Any, **kwargs: Any) -> Result:
            return function(model, env, options(*args, **kwargs))

        return spelled_out(options)(call)

    return decorate


def spelled_out(options: Callable[..., Any]) -> Callable[[Options], Options]:
    """Have `help()` list the fields of `options` in place of a function's last argument."""

    def decorate(function: Any) -> Any:
        signature = inspect.signature(function)
        *own, last = signature.parameters.values()
        kind = last.KEYWORD_ONLY if last.kind is last.VAR_KEYWORD else last.kind
        added = [
            field.replace(kind=kind) for field in inspect.signature(options).parameters.values()
        ]
        function.__signature__ = signature.replace(parameters=own + added)
        return function

    return decorate
