"""What counts as the environment's state E, and how to read it at each step."""

import copy
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from scipy import sparse

from autonomy_gym._utils.checks import check_choice
from autonomy_gym._utils.env_view import ThroughWrappers
from autonomy_gym.envs.tabular import TabularEnv
from autonomy_gym.exact.models import tabular_model
from autonomy_gym.rollouts.environments.batches import Batch, VectorBatch
from autonomy_gym.rollouts.environments.layers import Env, layers

EnvState = str | Callable[[Any], Any] | None
# Larger arrays, such as images, are kept as a sketch that preserves equality and distances.
LARGEST_KEPT_ARRAY, SKETCH_SIZE = 256, 64


@dataclass(frozen=True)
class StateReader:
    name: str
    _read: Callable[[Batch, list[int]], list[Any]]
    fixes_observation: bool = False
    """Whether the unstacked observation is a function of this state by construction."""

    def read(self, batch: Batch, lanes: list[int]) -> list[Any]:
        return [state if type(state) is int else _kept(state) for state in self._read(batch, lanes)]


def state_reader(batch: Batch, choice: EnvState) -> StateReader:
    if callable(choice):
        return _function_reader(choice)
    check_choice("env_state, unless it is a function,", choice, (None, "state", "observation"))
    has_state = choice != "observation" and _has_state(batch)
    if choice == "state" and not has_state:
        raise ValueError(
            'env_state="state" needs an environment with get_state(), taking no argument. '
            'Pass "observation", or a '
            "function of the environment that returns its state."
        )
    if not has_state:
        return StateReader(
            "observation", lambda batch, lanes: batch.unstacked_observations(lanes), True
        )
    is_shown = bool(batch.envs) and _shows_a_function_of_state(batch.envs[0])
    return StateReader("state", lambda batch, lanes: batch.call("get_state", lanes), is_shown)


def _has_state(batch: Batch) -> bool:
    if not batch.has_attr("get_state"):
        return False
    is_out_of_reach = isinstance(batch, VectorBatch) and not batch.is_reachable
    return is_out_of_reach or batch.apply(_takes_no_argument, [0])[0]


def _takes_no_argument(env: Env) -> bool:
    try:
        inspect.signature(env.get_wrapper_attr("get_state")).bind()
    except TypeError:
        return False
    return True


def _function_reader(function: Callable[[Any], Any]) -> StateReader:
    def read(batch: Batch, lanes: list[int]) -> list[Any]:
        states = batch.apply(lambda env: function(ThroughWrappers(env)), lanes)
        if states and all(state is None for state in states) and not batch.outcomes:
            raise ValueError("The env_state function returned None. It must return the state.")
        return states

    return StateReader(f"function {getattr(function, '__name__', type(function).__name__)}", read)


def _shows_a_function_of_state(env: Env) -> bool:
    if not isinstance(layers(env)[-1], TabularEnv):
        return False
    try:
        model = tabular_model(env, ignore=["rewards"])
    except ValueError:
        return False
    return bool(model.observations.count_nonzero() == model.n_states)


def _kept(state: Any) -> Any:
    """The state in a form that is small, and that the environment can no longer change."""
    if isinstance(state, np.ndarray) and state.dtype.kind in "biuf":
        is_large = state.size > LARGEST_KEPT_ARRAY
        return _sketcher(state.size) @ state.ravel() if is_large else state.copy()
    if isinstance(state, dict):
        return {key: _kept(part) for key, part in state.items()}
    if isinstance(state, tuple):
        return getattr(state, "_make", tuple)(map(_kept, state))
    return state if isinstance(state, np.generic | float | str) else copy.deepcopy(state)


@lru_cache(maxsize=8)
def _sketcher(size: int) -> sparse.csr_array:
    rng = np.random.default_rng(0)
    buckets = rng.permutation(size) % SKETCH_SIZE
    return sparse.csr_array((rng.normal(size=size), (buckets, np.arange(size))))
