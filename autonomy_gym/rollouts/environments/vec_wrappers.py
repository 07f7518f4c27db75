"""The vector wrappers that stand between an agent and its environments, rebuilt for evaluation."""

import copy
from typing import Any

from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.vec_env import (
    VecCheckNan,
    VecEnv,
    VecEnvWrapper,
    VecExtractDictObs,
    VecFrameStack,
    VecMonitor,
    VecNormalize,
    VecTransposeImage,
    VecVideoRecorder,
)

from autonomy_gym.rollouts.environments.copies import Snapshot

_BYSTANDERS = (VecCheckNan, VecMonitor, VecVideoRecorder)
MEMORYLESS = (VecExtractDictObs, VecNormalize, VecTransposeImage)
# These can be rebuilt around any number of environments.
RESIZABLE = (*MEMORYLESS, VecFrameStack)


def wrappers_of(env: Any) -> list[VecEnvWrapper]:
    """The vector wrappers that affect the agent, innermost first."""
    if not isinstance(env, VecEnvWrapper):
        return []
    return wrappers_of(env.venv) + ([] if type(env) in _BYSTANDERS else [env])


def was_normalized(model: Any) -> bool:
    """Whether a model shows that it trained under VecNormalize. An off-policy one cannot."""
    keeps_raw_observations = getattr(model, "_last_original_obs", None) is not None
    return keeps_raw_observations and not isinstance(model, OffPolicyAlgorithm)


def choose_wrappers(given: Any, training: VecEnv | None) -> list[VecEnvWrapper]:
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


def rebuild(wrapper: VecEnvWrapper, venv: VecEnv) -> VecEnv:
    """A wrapper like `wrapper` around `venv`, sharing nothing that it changes."""
    if type(wrapper) is VecNormalize:
        normalizer = copy.deepcopy(wrapper)
        normalizer.training = False
        normalizer.set_venv(venv)
        return normalizer
    if type(wrapper) is VecFrameStack:
        return VecFrameStack(venv, wrapper.stacked_obs.n_stack, _channel_order(wrapper.stacked_obs))
    if type(wrapper) is VecTransposeImage:
        return VecTransposeImage(venv, wrapper.skip)
    if type(wrapper) is VecExtractDictObs:
        return VecExtractDictObs(venv, wrapper.key)

    links = {"venv": venv, "class_attributes": wrapper.class_attributes}
    state = {name: value for name, value in vars(wrapper).items() if name not in links}
    clone = object.__new__(type(wrapper))
    vars(clone).update(Snapshot(state).copy(), **links)
    if isinstance(clone, VecNormalize):
        clone.training = False
    return clone


def _channel_order(stack: Any) -> Any:
    if hasattr(stack, "sub_stacked_observations"):
        return {key: _channel_order(part) for key, part in stack.sub_stacked_observations.items()}
    return "first" if stack.channels_first else "last"
