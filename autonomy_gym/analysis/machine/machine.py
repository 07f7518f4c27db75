"""A finite-state machine that plays, converts to a controller, and draws itself."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from autonomy_gym._utils.checks import check_integer
from autonomy_gym._utils.types import Array, Bools, Ints
from autonomy_gym.analysis.machine.symbols import Inputs, Names, Symbols
from autonomy_gym.analysis.machine.table import Table
from autonomy_gym.exact.closed_loop.controllers import MAX_UPDATE_ENTRIES, Controller

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Edge(NamedTuple):
    state: int
    observation: Any
    action: Any
    next_state: int
    share: float


def within_masks(actions: Array, masks: Bools | None, space: Any) -> Array:
    """Put the first allowed option in place of each part of an action that is barred."""
    if masks is None or not masks.size:
        return actions
    parts, lanes = actions.reshape(len(actions), -1).copy(), np.arange(len(actions))
    # Without `nvec`, the parts have equally many options.
    sizes: Any = getattr(space, "nvec", masks.shape[1] // parts.shape[1])
    ends = np.cumsum(np.resize(sizes, parts.shape[1]))
    starts = np.resize(getattr(space, "start", 0), parts.shape[1])
    for chosen, start, allowed in zip(parts.T, starts, np.split(masks, ends[:-1], 1), strict=True):
        is_barred = ~allowed[lanes, chosen - start]
        chosen[is_barred] = start + allowed[is_barred].argmax(axis=1)
    return parts.reshape(actions.shape)


@dataclass(frozen=True, eq=False, repr=False)
class Player:
    """A table that acts as an SB3 model does."""

    _table: Table
    _inputs: Inputs
    _actions: Symbols
    action_space: spaces.Space[Any]

    def initial_state(self, n: int) -> tuple[Ints]:
        """State 0 for each of n environments, in the form that `predict` takes."""
        return (np.zeros((1, n, 1), dtype=np.int64),)

    def predict(
        self,
        observation: Any,
        state: tuple[Any, ...] | None = None,
        episode_start: ArrayLike | None = None,
        deterministic: bool = True,
        action_masks: ArrayLike | None = None,
    ) -> tuple[Array, tuple[Ints]]:
        """Read one observation or a batch, and act, as an SB3 model does.

        On an observation that it never met in its present state, the machine stays in that state.
        It takes the observation's most common action or, if that is new altogether, the state's.

        Args:
            observation: As the agent read it, or as it was before `VecNormalize`,
                `VecTransposeImage` and a frame stack. Of a stack, only the latest frame counts.
            state: What the last call returned, or None at the start of every episode.
            episode_start: For each environment, whether its episode has just begun.
            deterministic: Ignored, since the machine always is.
            action_masks: The allowed actions. The first stands in for one that is not allowed.

        Returns:
            The actions, and the next state: a 1-tuple of integers with shape (1, n_envs, 1).

        Raises:
            ValueError: If the observation has another shape, or the state is not the machine's.
        """
        given = episode_start if state is None else state[0]
        shown = self._inputs.read(observation, None if given is None else np.size(given))
        held = np.zeros(shown.size, dtype=np.int64) if state is None else np.ravel(state[0])
        if episode_start is not None:
            held = np.where(np.ravel(episode_start), 0, held)
        if not ((held >= 0) & (held < self._table.n_states) & (held % 1 == 0)).all():
            raise ValueError(f"state must hold whole numbers in 0..{self._table.n_states - 1}.")
        masks = None
        if action_masks is not None:
            masks = np.asarray(action_masks, dtype=bool).reshape(shown.size, -1)
        edges = held.astype(np.int64), self._inputs.number(shown.ravel(), masks)
        targets, choices = self._completed
        actions = within_masks(self._action_values[choices[edges]], masks, self.action_space)
        return actions if shown.ndim else actions[0, ...], (targets[edges].reshape(1, -1, 1),)

    @cached_property
    def _completed(self) -> tuple[Ints, Ints]:
        return self._table.completed()

    @cached_property
    def _action_values(self) -> Array:
        return np.array(self._actions.values).astype(self.action_space.dtype)


@dataclass(frozen=True, eq=False, repr=False)
class Machine(Player):
    """A Mealy machine: its state and the observation decide the action and the next state.

    Every episode starts in state 0. The three figures come from episodes that the machine was not
    learned from, and both returns from the same seeds.

    Attributes:
        n_states: The number of states.
        agreement: The share of the agent's steps on which the machine, reading the same
            observations, takes the same action.
        machine_return: The mean return when the machine plays by itself.
        agent_return: The agent's.
        keep: "actions" or "return".
        observations: The distinct observations that it was learned from.
        actions: The distinct actions.
        edges: Each transition that was seen, as a named tuple of `state`, `observation`, `action`,
            `next_state` and its `share` of the steps.
        action_space: The environment's.

    Example:
        >>> import autonomy_gym as ag
        >>> machine = ag.extract_machine(ag.exact.parity(), "Parity-v0", n_episodes=50)
        >>> action, state = machine.predict(1)
        >>> int(action), int(machine.predict(1, state)[0])
        (1, 0)
        >>> machine.to_controller()
        <Controller: 2 states, 2 observations, 2 actions>
    """

    _observations: Symbols
    agreement: float
    machine_return: float
    agent_return: float
    keep: str

    @property
    def n_states(self) -> int:
        return self._table.n_states

    @property
    def observations(self) -> list[Any]:
        return list(self._observations.values)

    @property
    def actions(self) -> list[Any]:
        return list(self._actions.values)

    @property
    def edges(self) -> list[Edge]:
        by_input = [self._observations.values[number] for number in self._inputs.observations]
        return self._edges(by_input, self._actions.values)

    def to_controller(self) -> Controller:
        """The same behavior as an `exact.Controller`.

        A controller acts from its state, so it has one for each pair of a next state and an action
        that occurs. It numbers a `Discrete` space from 0, a one-hot observation by the place of its
        1, and any other value by its position in `observations` or `actions`.

        Returns:
            A deterministic controller.

        Raises:
            ValueError: If an observation came with several action masks, which a controller cannot
                read, or the controller would be past its limit of size.
        """
        if len(self._inputs.observations) > len(self._observations.values):
            raise ValueError(
                "A controller reads only the observation, but this machine also reads the action "
                "mask, which the observation does not decide."
            )
        inputs = np.full(self._observations.n_indices, self._inputs.usual[-1])
        inputs[self._observations.indices] = self._inputs.usual[:-1]
        used, columns = np.unique(inputs, return_inverse=True)
        targets, choices = (array[:, used] for array in self._completed)
        n_actions = self._actions.n_indices
        pairs = targets * n_actions + self._actions.indices[choices]
        kept = np.unique(pairs)
        if kept[0] >= n_actions:
            kept = np.append(0, kept)  # No edge leads back to the start.
        size = len(kept) ** 2 * len(inputs)
        check_integer("the size of the controller's update", size, maximum=MAX_UPDATE_ENTRIES)
        states, actions = np.divmod(kept, n_actions)
        moved = np.searchsorted(kept, pairs)[states][:, columns]
        certain = np.eye(len(kept))
        return Controller(certain[0], certain[moved], actions[:, None] == np.arange(n_actions))

    def plot(self, observation_names: Names = None, action_names: Names = None) -> "Figure":
        """Draw the state diagram, or a table of the transitions where that would be too crowded.

        Args:
            observation_names: A list or a dict of names, by the numbers of `to_controller`.
            action_names: Likewise.

        Returns:
            A Matplotlib figure, to show or to `savefig`.
        """
        from autonomy_gym.reporting.machine_diagram import draw_machine

        return draw_machine(self._labeled_edges(observation_names, action_names), str(self))

    def to_dot(self, observation_names: Names = None, action_names: Names = None) -> str:
        """The whole state diagram in Graphviz's language.

        Args:
            observation_names: As for `plot`.
            action_names: As for `plot`.

        Returns:
            The text of a `.dot` file.
        """
        from autonomy_gym.reporting.machine_diagram import to_dot

        return to_dot(self._labeled_edges(observation_names, action_names), str(self))

    def __str__(self) -> str:
        return (
            f"{self.n_states} state{'s' * (self.n_states > 1)}, agreement {self.agreement:.1%}, "
            f"return {self.machine_return:.4g} beside the agent's {self.agent_return:.4g}"
        )

    def __repr__(self) -> str:
        return f"<Machine: {self}>"

    def _edges(self, inputs: list[Any], actions: list[Any]) -> list[Edge]:
        table = self._table
        shares = table.visits / table.visits.sum()
        return [
            Edge(
                s,
                inputs[i],
                actions[table.actions[s, i]],
                int(table.targets[s, i]),
                float(shares[s, i]),
            )
            for s, i in np.argwhere(table.visits).tolist()
        ]

    def _labeled_edges(self, observation_names: Names, action_names: Names) -> list[Edge]:
        names = self._observations.named(observation_names)
        n_masks = np.bincount(self._inputs.observations)
        labels = [
            names[shown] + f" mask {''.join(map(str, mask))}" * int(n_masks[shown] > 1)
            for shown, mask in self._inputs.by_mask
        ]
        return self._edges(labels, self._actions.named(action_names))
