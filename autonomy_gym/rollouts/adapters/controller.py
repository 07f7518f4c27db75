"""A finite-state controller, which states the chances of its own transitions."""

from typing import Any

import numpy as np

from autonomy_gym._utils.types import Array, Floats
from autonomy_gym.exact import Controller
from autonomy_gym.rollouts.adapters.base import Adapter


class ControllerAdapter(Adapter):
    def for_replay(self, memories: Array) -> tuple[Adapter, Array]:
        """Its exact responses, free of the luck of its own transitions."""
        believer = Adapter(_BeliefController(self.model), self.action_space, self.example)
        return believer, (memories == np.arange(len(self.model.initial))).astype(float)


class _BeliefController:
    """Carries a distribution over the controller's states in place of one of them."""

    def __init__(self, controller: Controller) -> None:
        self._controller = controller

    def initial_state(self, n_lanes: int) -> Floats:
        return np.tile(self._controller.initial, (n_lanes, 1))

    def predict(self, observation: Array, state: Floats, **_: Any) -> tuple[Array, Floats]:
        beliefs = np.empty_like(state)
        for shown in np.unique(observation):
            lanes = observation == shown
            beliefs[lanes] = state[lanes] @ self._controller.update[:, shown]
        return self.action_probabilities(beliefs).argmax(axis=1), beliefs

    def action_probabilities(self, state: Floats) -> Floats:
        return np.asarray(state @ self._controller.act)
