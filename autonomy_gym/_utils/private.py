"""Every use of another library's private names. Each has a test that fails if it changes."""

import sys
from types import FrameType
from typing import Any

_HOOK_TABLES = (
    # Modules
    "_forward_hooks",
    "_forward_pre_hooks",
    "_backward_hooks",
    "_backward_pre_hooks",
    # Tensors also have `_backward_hooks`
    "_post_accumulate_grad_hooks",
    # Optimizers
    "_optimizer_step_pre_hooks",
    "_optimizer_step_post_hooks",
)


def has_hooks(*owners: Any) -> bool:
    """Whether any of these modules, tensors or optimizers has a hook, or torch a global one."""
    from torch.nn.modules import module
    from torch.optim import optimizer

    return bool(
        module._global_forward_hooks
        or module._global_forward_pre_hooks
        or module._global_backward_hooks
        or module._global_backward_pre_hooks
        or optimizer._global_optimizer_pre_hooks
        or optimizer._global_optimizer_post_hooks
        or any(getattr(owner, table, None) for owner in owners for table in _HOOK_TABLES)
    )


def is_dynamo_loaded() -> bool:
    """Whether anything can have been through `torch.compile`."""
    return "torch._dynamo" in sys.modules


def uncompiled_path(path: str) -> str:
    """A submodule's dotted path, without the levels that `torch.compile` adds."""
    return ".".join(part for part in path.split(".") if part != "_orig_mod")


def episode_limit(time_limit: Any) -> int:
    """The steps that Gymnasium's `TimeLimit` allows."""
    return int(time_limit._max_episode_steps)


def space_generator(space: Any) -> Any:
    """A space's random generator or None. Reading `np_random` would create one."""
    return space._np_random


def last_observation(model: Any) -> Any:
    """What an SB3 model will act on next."""
    return model._last_obs


def last_raw_observation(model: Any) -> Any:
    """The same before VecNormalize, or None if the model kept none."""
    return getattr(model, "_last_original_obs", None)


def final_timestep(model: Any) -> int:
    """The timestep that the present call of `learn` is to reach."""
    return int(model._total_timesteps)


def env_of_worker(frame: FrameType) -> Any:
    """The environment that this frame of `SubprocVecEnv`'s worker serves."""
    return frame.f_locals["env"]


# Numba's option that leaves out reference counting, for code that allocates no array.
WITHOUT_REFERENCE_COUNTS = {"_nrt": False}
