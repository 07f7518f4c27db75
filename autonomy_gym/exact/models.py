"""The tabular model of an environment, seen through its wrappers.

A model lists outcomes with their `terminated` flags and leaves their meaning to its reader.
Time limits are no part of it.
"""

from collections.abc import Collection, Iterable, Mapping
from copy import deepcopy
from numbers import Integral
from typing import Any, Literal, TypeAlias

import gymnasium as gym
import numpy as np
from gymnasium import wrappers

from autonomy_gym._utils.types import Floats
from autonomy_gym.envs.making import make_env
from autonomy_gym.envs.model import TabularModel
from autonomy_gym.envs.tabular import TabularEnv

ModelSource: TypeAlias = gym.Env[Any, Any] | TabularModel | str

_TRANSPARENT_WRAPPERS: tuple[type, ...] = (
    gym.Wrapper,
    wrappers.HumanRendering,
    wrappers.OrderEnforcing,
    wrappers.PassiveEnvChecker,
    wrappers.RecordEpisodeStatistics,
    wrappers.RecordVideo,
    wrappers.RenderCollection,
    wrappers.TimeLimit,
)
_WRAPPERS_THAT_CHANGE_ONLY: dict[str, tuple[type, ...]] = {
    "rewards": (gym.RewardWrapper, wrappers.NormalizeReward),
    "observations": (
        gym.ObservationWrapper,
        wrappers.DelayObservation,
        wrappers.FrameStackObservation,
        wrappers.TimeAwareObservation,
    ),
}
# By name, because importing it would load torch.
_MONITOR = ("stable_baselines3.common.monitor", "Monitor")


class NoModelError(ValueError):
    """The environment, as it is wrapped, has no tabular model that is known to be true.

    Example:
        >>> from autonomy_gym import exact
        >>> try:
        ...     exact.tabular_model("CartPole-v1")
        ... except exact.NoModelError:
        ...     print("Estimate it with ag.measure.")
        Estimate it with ag.measure.
    """


def tabular_model(
    env: ModelSource, *, ignore: Collection[Literal["observations", "rewards", "start"]] = ()
) -> TabularModel:
    """Read an environment's transitions, rewards and observations, through its wrappers.

    A wrapper that changes what happens takes part through its method
    `transform_model(model) -> TabularModel`.

    Args:
        env: One of our environments, any with a table `unwrapped.P`, the id of either, or a
            `TabularModel`.
        ignore: What the caller will not read. With `"observations"` or `"rewards"`, wrappers that
            change nothing else are passed over. With `"start"`, an unknown start is taken as
            uniform.

    Returns:
        The model. Time limits are no part of it.

    Raises:
        NoModelError: If the environment has no table, if the table is not the whole truth, or if
            a wrapper may change what happens and has no `transform_model`.
        ValueError: If the id is unknown.

    Example:
        >>> from autonomy_gym import exact
        >>> lake = exact.tabular_model("FrozenLake-v1")
        >>> lake.n_states, lake.n_actions
        (16, 4)
    """
    if isinstance(env, TabularModel):
        return env
    if isinstance(env, str):
        with make_env(env) as made:
            return tabular_model(made, ignore=ignore)
    if not isinstance(env, gym.Wrapper):
        return _own_model(getattr(env, "unwrapped", env), ignore)

    model = tabular_model(env.env, ignore=ignore)
    if hasattr(env, "transform_model"):
        transformed: TabularModel = env.transform_model(model)
        return transformed
    known = set(_TRANSPARENT_WRAPPERS).union(
        *(_WRAPPERS_THAT_CHANGE_ONLY.get(i, ()) for i in ignore)
    )
    for method in ("step", "reset"):
        definer = _classes_defining(env, method)[0]
        if definer not in known and (definer.__module__, definer.__name__) != _MONITOR:
            raise NoModelError(
                f"The wrapper {type(env).__name__} may change what happens in a way that no "
                "tabular model describes. Pass env.unwrapped to leave the wrappers out, or give "
                "this one a method transform_model(model)."
            )
    return model


def _classes_defining(env: Any, method: str) -> list[type]:
    return [cls for cls in type(env).__mro__ if method in vars(cls) and cls is not gym.Env]


def _own_model(env: Any, ignore: Collection[str]) -> TabularModel:
    name = type(env).__name__
    if not isinstance(env, TabularEnv) and not hasattr(env, "P"):
        raise NoModelError(
            f"{name} has no tabular model. Pass a single environment: one of autonomy_gym's, or "
            "one with a table `unwrapped.P`, such as FrozenLake-v1."
        )
    if getattr(env, "fickle_passenger", False):
        raise NoModelError(
            "Taxi's table P leaves out the fickle passenger. Make it with fickle_passenger=False."
        )
    definers = _classes_defining(env, "step")
    if any(cls is TabularEnv or cls.__module__.startswith("gymnasium.") for cls in definers[1:]):
        raise NoModelError(
            f"{name} overrides the `step` that its table describes. State its dynamics with "
            "TabularModel.from_outcomes, and pass that."
        )
    return env.model if isinstance(env, TabularEnv) else _read_table(env, ignore)


def _read_table(env: Any, ignore: Collection[str]) -> TabularModel:
    try:
        outcomes = [
            (state, action, *outcome)
            for state, by_action in _numbered(env.P)
            for action, row in _numbered(by_action)
            for outcome in row
        ]
        table = np.array(outcomes, dtype=float).reshape(len(outcomes), 6)
    except (TypeError, ValueError) as error:
        raise NoModelError(
            "P[state][action] must list (probability, next_state, reward, terminated), with "
            "states and actions numbered from 0."
        ) from error
    state, action, probability, next_state, reward, terminated = table.T
    return TabularModel.from_outcomes(
        state=state.astype(np.int64),
        action=action.astype(np.int64),
        next_state=next_state.astype(np.int64),
        probability=probability,
        reward=reward,
        terminated=terminated,
        initial=_read_start(env, ignore),
    )


def _numbered(entries: Any) -> Iterable[tuple[Any, Any]]:
    return entries.items() if isinstance(entries, Mapping) else enumerate(entries)


def _read_start(env: Any, ignore: Collection[str]) -> Floats:
    for attribute in ("initial_state_distrib", "isd"):
        if hasattr(env, attribute):
            return np.array(getattr(env, attribute), dtype=float)
    n_states = len(env.P)
    if "start" in ignore:
        return np.full(n_states, 1 / n_states)
    # Many environments state no distribution because they always start in one state.
    probe = deepcopy(env)
    starts = [probe.reset(seed=seed)[0] for seed in range(1000)] if hasattr(env, "reset") else []
    if not all(isinstance(start, Integral) for start in starts) or len(set(starts)) != 1:
        raise NoModelError(
            f"{type(env).__name__} does not say where it starts. Set "
            "env.unwrapped.initial_state_distrib to the probability of each state."
        )
    return np.eye(1, n_states, starts[0]).ravel()
