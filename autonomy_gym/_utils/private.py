"""Every use of another library's private names. Each has a test that fails if it changes."""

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
