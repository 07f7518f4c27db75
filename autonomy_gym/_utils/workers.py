"""Calling a function on the environments inside the worker processes of a `SubprocVecEnv`."""

import inspect
import pickle
from collections.abc import Callable
from typing import Any

import cloudpickle

from autonomy_gym._utils.private import env_of_worker


def call_in_workers(venv: Any, function: Callable[[Any], Any], lanes: list[int]) -> list[Any]:
    """`function(env)` for each lane. Its error is raised here, and the worker lives on."""
    venv.set_attr(_call_on_env.__name__, _call_on_env, lanes)
    replies = venv.env_method(_call_on_env.__name__, cloudpickle.dumps(function), indices=lanes)
    results = [pickle.loads(reply) for reply in replies]
    for result in results:
        if isinstance(result, Exception):
            raise result
    return results


def _call_on_env(function: bytes) -> bytes:
    # SB3 calls this without its environment, which only the calling frame holds.
    env = env_of_worker(inspect.currentframe().f_back)  # type: ignore[arg-type, union-attr]
    delattr(env, _call_on_env.__name__)
    try:
        return pickle.dumps(pickle.loads(function)(env))
    except Exception as error:
        return pickle.dumps(error)
