"""The environment as it is handed to a user's function."""

from typing import Any

import gymnasium as gym


class ThroughWrappers:
    """An environment on which `env.x` finds `x` at any depth, as `env.unwrapped.x` does."""

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        self._env, self.unwrapped = env, env.unwrapped
        self._owners: dict[str, Any] = {}

    def __getattr__(self, name: str) -> Any:
        # Searching the wrappers anew takes as long as a simple environment's step.
        if name not in self._owners:
            layer = self._env
            while isinstance(layer, gym.Wrapper) and not hasattr(layer, name):
                layer = layer.env
            found = getattr(layer, name)
            self._owners[name] = layer
            return found
        return getattr(self._owners[name], name)
