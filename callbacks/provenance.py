"""What was trained on what, so that a report can tell which logs are seeds of one experiment.

An object is described by its class, and by those of its constructor's arguments that it keeps.
"""

import hashlib
import inspect
import re
from collections.abc import Mapping
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.preprocessing import get_obs_shape

from autonomy_gym._utils.private import final_timestep
from autonomy_gym.rollouts.environments.batches import Batch, VectorBatch
from autonomy_gym.rollouts.environments.layers import Env, layers, vector_layers
from autonomy_gym.rollouts.environments.vec_wrappers import BYSTANDERS

# Arguments that differ between the seeds of one experiment, or that change no result.
_IGNORED = {"env", "venv", "policy", "seed", "device", "verbose", "tensorboard_log"}
_SILENT = (
    Monitor,
    gym.wrappers.OrderEnforcing,
    gym.wrappers.PassiveEnvChecker,
    gym.wrappers.RecordEpisodeStatistics,
    gym.wrappers.RecordVideo,
    *BYSTANDERS,
)
UNKNOWN = "?"
MAX_DEPTH, MAX_HASHED = 4, 1_000_000


def setup_of(model: BaseAlgorithm, measured_on: Batch | None, **measuring: Any) -> dict[str, Any]:
    """Plain values by name. `is_complete` says whether they hold all of the task's arguments."""
    try:
        return _setup_of(model, measured_on, measuring)
    except Exception:
        # A user's object may refuse to be looked at, which is no reason not to measure.
        return {"agent": type(model).__name__, "seed": _plain(model.seed), "is_complete": False}


def _setup_of(
    model: BaseAlgorithm, measured_on: Batch | None, measuring: Mapping[str, Any]
) -> dict[str, Any]:
    assert model.env is not None
    *wrappers, base = vector_layers(model.env)
    setup = _task_of(VectorBatch(base))
    if shown := [w for w in wrappers[::-1] if not isinstance(w, _SILENT)]:
        # SB3's keep their arguments, or else these show in the observations' shape.
        calls = (_call_of(w, is_whole=not type(w).__module__.startswith("stable_")) for w in shown)
        setup["vector_wrappers"] = f"{', '.join(calls)} to {get_obs_shape(model.observation_space)}"
    if measured_on is not None:
        setup |= {f"eval_env.{name}": value for name, value in _task_of(measured_on, 1).items()}
    is_complete = not any(re.search(rf"(^|=)\{UNKNOWN}", str(value)) for value in setup.values())
    agent = {"policy": type(model.policy).__name__, "n_envs": model.n_envs} | {
        name: value for name, value in _arguments(model).items() if value != UNKNOWN
    }
    return {
        "agent": type(model).__name__,
        **setup,
        **{f"agent.{name}": value for name, value in agent.items()},
        **{name: _plain(value) for name, value in measuring.items() if value is not None},
        "total_timesteps": final_timestep(model),
        "seed": _plain(model.seed),
        "is_complete": is_complete,
    }


def _task_of(batch: Batch, n_lanes: int | None = None) -> dict[str, Any]:
    if isinstance(batch, VectorBatch) and not batch.is_reachable:
        return {"env_id": UNKNOWN}
    tasks = batch.apply(_describe_env, list(range(n_lanes or batch.num_envs)))
    names = dict.fromkeys(name for task in tasks for name in task)
    by_lane = {name: [task.get(name) for task in tasks] for name in names}
    return {
        name: values[0] if values.count(values[0]) == len(values) else _plain(values)
        for name, values in by_lane.items()
    }


def _describe_env(env: Env) -> dict[str, Any]:
    *wrappers, core = layers(env)
    # Another kind of `spec` may stand there, and a wrapper's would copy the arguments.
    spec = core.spec if isinstance(core.spec, gym.envs.registration.EnvSpec) else None
    settings = {name: _plain(v) for name, v in spec.kwargs.items()} if spec else _arguments(core)
    settings.pop("render_mode", None)
    shown = [_call_of(wrapper) for wrapper in wrappers[::-1] if not isinstance(wrapper, _SILENT)]
    return {
        "env_id": spec.id if spec else type(core).__name__,
        **{f"env.{name}": value for name, value in settings.items()},
        **({"wrappers": ", ".join(shown)} if shown else {}),
    }


def _call_of(wrapper: Any, *, is_whole: bool = True) -> str:
    arguments = (f"{n}={v}" for n, v in _arguments(wrapper).items() if is_whole or v != UNKNOWN)
    return f"{type(wrapper).__name__}({', '.join(arguments)})"


def _arguments(owner: Any) -> dict[str, Any]:
    """The attribute of the same name stands for each, also if it is private."""
    kept = {name.lstrip("_"): value for name, value in vars(owner).items()}
    return {
        name: _plain(kept[name]) if name in kept else UNKNOWN
        for name in inspect.signature(type(owner)).parameters
        if name not in _IGNORED and not name.startswith("_")
    }


def _plain(value: Any, depth: int = 0) -> Any:
    """A number, a flag, None or short text, which is the same in every process."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool | int | float):
        return value
    text = _text(value, partial(_plain, depth=depth + 1)) if depth < MAX_DEPTH else "…"
    is_long = len(text) > 200
    return f"{text[:160]}… {_digest(text.encode(errors='replace'))}" if is_long else text


def _text(value: Any, inner: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, np.ndarray):
        sample = value.flat[:: max(value.size // MAX_HASHED, 1)]
        content = (
            str(inner(sample.tolist())).encode() if value.dtype.hasobject else sample.tobytes()
        )
        return f"array{value.shape} {_digest(content)}"
    if isinstance(value, Mapping):
        value = [f"{key}={inner(item)}" for key, item in value.items()]
    if isinstance(value, list | tuple):
        return f"({', '.join(str(inner(item)) for item in value[:10_000])})"
    if isinstance(value, partial):
        return f"{inner(value.func)}{inner([*value.args, *value.keywords.items()])}"
    if inspect.isfunction(value):
        held = inspect.getclosurevars(value).nonlocals
        constants = [item for item in value.__code__.co_consts if isinstance(item, int | float)]
        return f"{value.__name__}{inner([*held.values(), *constants, *(value.__defaults__ or ())])}"
    if isinstance(value, type):
        return value.__name__
    return re.sub(r" at 0x[0-9a-f]+", "", repr(value))


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:8]
