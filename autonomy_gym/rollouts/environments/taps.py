"""Overhearing what a method of one object returns."""

from collections.abc import Callable
from functools import partial
from typing import Any


class Tap:
    """Takes the method's place on `owner`, and passes each result to `listener` unchanged."""

    def __init__(self, owner: Any, name: str, listener: Callable[[Any], object]) -> None:
        self._owner, self._name = owner, name
        self._listener: Callable[[Any], object] | None = listener
        self._method, self._replaced = getattr(owner, name), vars(owner).get(name)
        vars(owner)[name] = self

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        result = self._method(*args, **kwargs)
        if self._listener:
            self._listener(result)
        return result

    def __reduce__(self) -> tuple[Any, ...]:
        # A checkpoint may pickle the owner, which then gets its own method.
        return partial, (getattr(type(self._owner), self._name), self._owner)

    def remove(self) -> None:
        """A tap that lies beneath another falls silent, and leaves with that one."""
        self._listener, attributes = None, vars(self._owner)
        while isinstance(top := attributes.get(self._name), Tap) and not top._listener:
            del attributes[self._name]
            if top._replaced is not None:
                attributes[self._name] = top._replaced
