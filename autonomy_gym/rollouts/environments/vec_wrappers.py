"""The vector wrappers that stand between an agent and its environments, rebuilt for evaluation."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.vec_env import (
    VecCheckNan,
    VecEnv,
    VecExtractDictObs,
    VecFrameStack,
    VecMonitor,
    VecNormalize,
    VecTransposeImage,
    VecVideoRecorder,
)

from autonomy_gym._utils.private import last_raw_observation
from autonomy_gym.rollouts.environments.copies import Snapshot
from autonomy_gym.rollouts.environments.layers import vector_layers
from autonomy_gym.rollouts.environments.pickling import Allowance, CopyError
from autonomy_gym.wrappers.autonomy_reward import AutonomyReward

BYSTANDERS = (VecCheckNan, VecMonitor, VecVideoRecorder)
MEMORYLESS = (VecExtractDictObs, VecNormalize, VecTransposeImage)
# These can be rebuilt around any number of environments.
RESIZABLE = (*MEMORYLESS, VecFrameStack)
# From what these show, the observation beneath them can be had back.
INVERTIBLE = (VecNormalize, VecTransposeImage, VecFrameStack)


class WrapperStack:
    """Vector wrappers, innermost first, to put around other environments inside `in_use()`."""

    def __init__(self, wrappers: list[Any]) -> None:
        self.wrappers = wrappers
        self._custom = [wrapper for wrapper in wrappers if type(wrapper) not in RESIZABLE]

    @property
    def fixed_lanes(self) -> int | None:
        """An unknown wrapper may hold arrays with a row for each environment."""
        return self._custom[0].num_envs if self._custom else None

    @property
    def is_memoryless(self) -> bool:
        return all(type(wrapper) in MEMORYLESS for wrapper in self.wrappers)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        unlinked = [object.__new__(type(wrapper)) for wrapper in self._custom]
        for clone, wrapper in zip(unlinked, self._custom, strict=True):
            vars(clone).update(vars(wrapper), venv=None, class_attributes={})
        try:
            self._snapshot = Snapshot.of(unlinked, Allowance(arrays=Allowance.total))
        except CopyError as error:
            names = " or ".join(type(wrapper).__name__ for wrapper in self._custom)
            raise CopyError(
                f"the vector wrapper {names} cannot be rebuilt around other environments: {error}"
            ) from error
        self._copier = self._snapshot.open()
        with self._copier.scope.entered():
            yield

    def around(self, venv: VecEnv) -> VecEnv:
        for wrapper in self.wrappers:
            reader = f"The agent's {type(wrapper).__name__}"
            check_observations(reader, wrapper.venv.observation_space, venv)
            venv = self._rebuild(wrapper, venv)
        return venv

    def _rebuild(self, wrapper: Any, venv: VecEnv) -> VecEnv:
        if type(wrapper) is VecNormalize:
            normalizer = copy.deepcopy(wrapper)
            normalizer.training = False
            normalizer.set_venv(venv)
            return normalizer
        if type(wrapper) is VecFrameStack:
            stack = wrapper.stacked_obs
            return VecFrameStack(venv, stack.n_stack, _channel_order(stack))
        if type(wrapper) is VecTransposeImage:
            return VecTransposeImage(venv, wrapper.skip)
        if type(wrapper) is VecExtractDictObs:
            return VecExtractDictObs(venv, wrapper.key)
        clone: VecEnv = self._copier.copy(self._snapshot, self._custom.index(wrapper))
        vars(clone).update(venv=venv, class_attributes=wrapper.class_attributes)
        if isinstance(clone, VecNormalize):
            clone.training = False
        return clone


def wrappers_of(env: Any) -> list[Any]:
    """The vector wrappers that affect the agent, innermost first."""
    return [layer for layer in vector_layers(env)[-2::-1] if not is_bystander(layer)]


def is_bystander(layer: Any) -> bool:
    """Whether a frozen agent acts the same without it. Left out, AutonomyReward counts nothing."""
    return type(layer) in BYSTANDERS or isinstance(layer, AutonomyReward)


def was_normalized(model: Any) -> bool:
    """Whether a model shows that it trained under VecNormalize. An off-policy one cannot."""
    keeps_raw_observations = last_raw_observation(model) is not None
    return keeps_raw_observations and not isinstance(model, OffPolicyAlgorithm)


def choose_wrappers(given: Any, training: VecEnv | None) -> list[Any]:
    """The training wrappers, with their live statistics, unless `given` brings others."""
    own, trained = wrappers_of(given), wrappers_of(training)
    remaining = iter(map(type, trained))
    if all(type(wrapper) in remaining for wrapper in own):
        return trained
    normalizers = [wrapper for wrapper in trained if isinstance(wrapper, VecNormalize)]
    chosen = [
        normalizers.pop(0) if normalizers and isinstance(wrapper, VecNormalize) else wrapper
        for wrapper in own
    ]
    if any(normalizer.norm_obs for normalizer in normalizers):
        raise ValueError(
            "The agent trains under VecNormalize, which the environment to measure on lacks. "
            "Wrap both alike, or pass one with no vector wrappers to have them added."
        )
    return chosen


def observations_beneath(wrapper: Any, shown: Any) -> Any:
    """The latest observations that one of `INVERTIBLE` read, given those that it showed."""
    if type(wrapper) is VecNormalize:
        return wrapper.get_original_obs()

    def undo(rows: Any, shape: tuple[int, ...], stack: Any) -> Any:
        if rows.shape[1:] == shape:
            return rows
        if stack is None:
            return np.moveaxis(rows, 1, -1)
        return rows[:, -shape[0] :] if stack.channels_first else rows[..., -shape[-1] :]

    space, stack = wrapper.venv.observation_space, vars(wrapper).get("stacked_obs")
    if not isinstance(space, spaces.Dict):
        return undo(shown, space.shape, stack)
    parts = {key: stack and stack.sub_stacked_observations[key] for key in space}
    return {key: undo(shown[key], space[key].shape, parts[key]) for key in space}  # type: ignore[arg-type]


def check_observations(reader: str, expected: spaces.Space[Any], venv: VecEnv) -> None:
    if not _same_layout(expected, venv.observation_space):
        raise ValueError(
            f"{reader} reads {expected}, but the environment shows {venv.observation_space}. "
            "Pass an environment that is made and wrapped as in training."
        )


def _same_layout(expected: Any, shown: Any) -> bool:
    """Bounds may differ, as under normalization, and `predict` transposes images itself."""
    if isinstance(expected, spaces.Dict) and isinstance(shown, spaces.Dict):
        same_keys = expected.keys() == shown.keys()
        return same_keys and all(_same_layout(expected[key], shown[key]) for key in expected)
    if isinstance(expected, spaces.Box) and isinstance(shown, spaces.Box):
        transposed = shown.shape[-1:] + shown.shape[:-1]
        return expected.shape == shown.shape or (
            is_image_space(shown) and expected.shape == transposed
        )
    return bool(expected == shown)


def _channel_order(stack: Any) -> Any:
    if hasattr(stack, "sub_stacked_observations"):
        return {key: _channel_order(part) for key, part in stack.sub_stacked_observations.items()}
    return "first" if stack.channels_first else "last"
