"""Algorithms that learn, and loading saved models."""

from typing import TYPE_CHECKING

from autonomy_gym._utils.lazy import lazy_exports

if TYPE_CHECKING:
    from autonomy_gym.agents.recurrent_dqn import RecurrentDQN as RecurrentDQN

__getattr__, __dir__, __all__ = lazy_exports(__name__, {"recurrent_dqn": ["RecurrentDQN"]})
