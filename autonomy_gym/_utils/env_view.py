"""The environment as it is handed to a user's function."""

from typing import Any

import gymnasium as gym


class ThroughWrappers:
    """An environment on which `env.x` finds `x` at any depth, as `env.unwrapped.x` does."""

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        self._env, self.unwrapped = env, env.unwrapped

    def __getattr__(self, name: str) -> Any:
        return self._env.get_wrapper_attr(name)
