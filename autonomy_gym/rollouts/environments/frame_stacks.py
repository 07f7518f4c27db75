"""Finding the frame stack among the wrappers."""

from math import prod
from typing import Any

import numpy as np
from gymnasium import ObservationWrapper, spaces, wrappers
from stable_baselines3.common.vec_env import VecEnv, VecFrameStack, VecNormalize, VecTransposeImage

from autonomy_gym.rollouts.environments.batches import Batch
from autonomy_gym.rollouts.environments.layers import Env, layers
from autonomy_gym.rollouts.environments.vec_wrappers import observations_beneath, wrappers_of
from autonomy_gym.rollouts.frames import FrameStack, Parts, to_parts

_RESHAPING = (wrappers.FlattenObservation, wrappers.ReshapeObservation)


def find_frame_stack(batch: Batch, vector_wrappers: list[Any]) -> FrameStack | None:
    """The only stack between these environments and the agent, if its view can be rebuilt."""
    places = [n for n, wrapper in enumerate(vector_wrappers) if type(wrapper) is VecFrameStack]
    above = vector_wrappers[places[0] + 1 :] if places else vector_wrappers
    is_rebuilt = all(type(wrapper) in (VecNormalize, VecTransposeImage) for wrapper in above)
    if len(places) + batch.stacks_frames != 1 or not is_rebuilt:
        return None
    if places:
        stack = _of_vector_wrapper(vector_wrappers[places[0]], above)
    elif (found := batch.apply(_describe_stack, [0])[0]) is not None:
        size, padding, shapes = found
        stack = FrameStack(size, padding, shapes, batch.observation_space, None, above, _beneath)
    else:
        return None
    return stack if stack.size > 1 else None


def _beneath(venv: VecEnv, shown: Any, n_wrappers: int) -> Any:
    for wrapper in wrappers_of(venv)[::-1][:n_wrappers]:
        shown = observations_beneath(wrapper, shown)
    return shown


def _of_vector_wrapper(wrapper: Any, above: list[Any]) -> FrameStack:
    stacks = to_parts(getattr(wrapper.stacked_obs, "sub_stacked_observations", wrapper.stacked_obs))
    frame = to_parts(wrapper.venv.observation_space)
    return FrameStack(
        size=wrapper.stacked_obs.n_stack,
        padding={key: np.zeros(space.shape, space.dtype) for key, space in frame.items()},
        shapes={key: space.shape for key, space in frame.items()},
        stacked_space=wrapper.observation_space,
        axes={key: 1 if stack.channels_first else -1 for key, stack in stacks.items()},
        above=above,
        beneath=_beneath,
    )


def _describe_stack(env: Env) -> tuple[int, Parts | None, dict[Any, tuple[int, ...]]] | None:
    *outer, stack = _down_to_innermost_stack(env)
    if any(
        isinstance(layer, ObservationWrapper | wrappers.FrameStackObservation)
        and type(layer) not in _RESHAPING
        for layer in outer
    ):
        return None
    space, padding = stack.env.observation_space, stack.padding_value
    if isinstance(space, spaces.Discrete) and isinstance(env.observation_space, spaces.Box):
        # Flattening has encoded each frame one-hot.
        space, padding = spaces.flatten_space(space), spaces.flatten(space, padding)
    shapes = {key: part.shape for key, part in to_parts(space).items()}
    shown = {key: part.shape for key, part in to_parts(env.observation_space).items()}
    if shapes.keys() != shown.keys() or any(
        shape is None or stack.stack_size * prod(shape) != prod(shown[key])
        for key, shape in shapes.items()
    ):
        return None
    return stack.stack_size, None if stack.padding_type == "reset" else to_parts(padding), shapes


def _down_to_innermost_stack(env: Env) -> list[Any]:
    found = layers(env)
    while not isinstance(found[-1], wrappers.FrameStackObservation):
        found.pop()
    return found
