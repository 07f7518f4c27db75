"""The task that a saved model plays: an environment, its arguments and its wrappers."""

import inspect
import math
import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym
from gymnasium import spaces
from gymnasium.envs.registration import load_env_creator
from gymnasium.wrappers import NormalizeObservation
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecFrameStack, VecNormalize

from autonomy_gym.envs import ENVIRONMENTS
from autonomy_gym.envs.making import full_id, make_env
from autonomy_gym.rollouts.environments.layers import Env, layers


@dataclass(frozen=True)
class Wrapper:
    """A class or function that wraps an environment, with its other arguments."""

    wrap: Callable[..., Any]
    arguments: Mapping[str, Any] = field(default_factory=dict)

    def __call__(self, env: Any) -> Any:
        try:
            return self.wrap(env, **self.arguments)
        except TypeError as error:
            raise ValueError(
                f"{self} cannot wrap the environment ({error}). Give --wrapper a function of "
                "your own that passes its arguments."
            ) from error

    def __str__(self) -> str:
        return _call(getattr(self.wrap, "__name__", repr(self.wrap)), self.arguments)


def resolve_wrapper(name: str) -> Callable[..., Any]:
    try:
        wrap: Callable[..., Any] = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(
            f"Cannot import the wrapper {name}: {error}. --wrapper takes a class, such as "
            "gymnasium.wrappers.FlattenObservation, whose package is installed or on PYTHONPATH."
        ) from error
    return wrap


@dataclass(frozen=True)
class Task:
    """Wrappers go on in the order of the fields, with VecNormalize before or after the stack."""

    env_id: str
    settings: Mapping[str, Any] = field(default_factory=dict)
    wrappers: tuple[Wrapper, ...] = ()
    vec_wrappers: tuple[Wrapper, ...] = ()
    frame_stack: int = 1
    normalizes: bool | None = None
    """Whether VecNormalize scaled the observations in training. None means unknown."""

    def __str__(self) -> str:
        parts = [_call(full_id(self.env_id), {**_our_defaults(self.env_id), **self.settings})]
        parts += map(str, (*self.wrappers, *self.vec_wrappers))
        if self.frame_stack > 1:
            parts.append(f"a stack of {self.frame_stack} frames")
        return " with ".join(parts)

    def build(self, expected: spaces.Space[Any], normalizer: VecNormalize | None) -> VecEnv:
        """The environment, for an agent that reads the space `expected`."""
        venv: VecEnv = DummyVecEnv([self._make])
        for wrapper in self.vec_wrappers:
            venv = wrapper(venv)
        self._check_stack(venv.observation_space, expected)

        # The statistics' shape says whether frames were stacked before or after normalizing.
        n_stack = self.frame_stack
        if n_stack > 1 and normalizer and _shapes(normalizer) != _shapes(venv):
            venv, n_stack = VecFrameStack(venv, n_stack), 1
        if normalizer is None:
            # This states that raw observations are meant, also where the model shows otherwise.
            venv = VecNormalize(venv, norm_obs=False)
        elif _shapes(normalizer) == _shapes(venv):
            normalizer.set_venv(venv)
            venv = normalizer
        else:
            raise ValueError(
                f"The statistics are for observations of shape {_shapes(normalizer)}, and these "
                f"have {_shapes(venv)}. Check --vecnormalize, --env and --wrapper."
            )
        return VecFrameStack(venv, n_stack) if n_stack > 1 else venv

    def _make(self) -> Env:
        # As in `make_vec_env`, so that a game lasts as long as it did there.
        env: Env = Monitor(make_env(self.env_id, **self.settings))
        for wrapper in self.wrappers:
            env = wrapper(env)
        if any(isinstance(w, NormalizeObservation) and w.update_running_mean for w in layers(env)):
            raise ValueError(
                "The statistics of NormalizeObservation are not saved with a model, so it would "
                "scale otherwise than in training. Give --wrapper a function of your own that "
                "restores its obs_rms and sets update_running_mean = False."
            )
        return env

    def _check_stack(self, shown: spaces.Space[Any], expected: spaces.Space[Any]) -> None:
        needed = _frames_in(expected, shown)
        if needed is None and self.frame_stack > 1:
            raise ValueError(
                f"The model's observations are no stack of this environment's {shown}. Check "
                "--env, --wrapper and --frame-stack."
            )
        if needed not in (None, self.frame_stack):
            raise ValueError(
                f"The model reads as much as {needed} of this environment's observations. Pass "
                f"--frame-stack {needed}, or check --env and --wrapper."
            )


def _frames_in(stack: spaces.Space[Any], frame: spaces.Space[Any]) -> int | None:
    """The number of frames of which `stack` is a stack, if it is one."""
    if isinstance(stack, spaces.Dict) and isinstance(frame, spaces.Dict):
        counts = {_frames_in(stack[k], frame[k]) if k in frame.keys() else None for k in stack}  # noqa: SIM118
        return counts.pop() if len(counts) == 1 else None
    if not (isinstance(stack, spaces.Box) and isinstance(frame, spaces.Box) and frame.shape):
        return None
    count = math.prod(stack.shape) // math.prod(frame.shape)
    *others, last = frame.shape
    # Frames join on the first axis or on the last, which moves to the front of an image.
    first, *rest = frame.shape
    stacked = ((count * first, *rest), (*others, count * last), (count * last, *others))
    return count if stack.shape in stacked else None


def _shapes(venv: VecEnv) -> Any:
    space: Any = venv.observation_space
    return {key: part.shape for key, part in space.items()} if space.shape is None else space.shape


def _our_defaults(env_id: str) -> dict[str, Any]:
    """Our environments are families of tasks, so an id alone says little."""
    if full_id(env_id) not in (f"autonomy_gym/{name}" for name in ENVIRONMENTS):
        return {}
    creator = load_env_creator(str(gym.spec(full_id(env_id)).entry_point))
    parameters = inspect.signature(creator).parameters.values()
    return {p.name: p.default for p in parameters if p.default not in (None, (), p.empty)}


def _call(name: str, arguments: Mapping[str, Any]) -> str:
    listed = ", ".join(f"{key}={value!r}" for key, value in arguments.items())
    return f"{name}({listed})" if listed else name
