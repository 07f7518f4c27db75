"""Stochastic finite-state controllers, and a few whose measures are known."""

from collections.abc import Hashable, Iterable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from autonomy_gym._utils.checks import check_distributions, check_integer
from autonomy_gym._utils.types import Floats, Ints
from autonomy_gym.envs.repeating_pattern import RepeatingPatternEnv
from autonomy_gym.envs.t_maze import CUE_DOWN, CUE_UP, JUNCTION
from autonomy_gym.exact.markov.chains import as_probabilities

MAX_UPDATE_ENTRIES, MAX_ACTIONS = 10**8, 10**4


class Controller:
    """An agent with finitely many memory states, given by three tables of probabilities.

    It starts in state s with `initial[s]`. On an observation it moves to s' with
    `update[s, observation, s']`, and then acts with `act[s', action]`.
    """

    def __init__(self, initial: ArrayLike, update: ArrayLike, act: ArrayLike) -> None:
        tables = {"initial": initial, "update": update, "act": act}
        arrays = {name: as_probabilities(name, table) for name, table in tables.items()}
        _check_shapes(*(array.shape for array in arrays.values()))
        for name, array in arrays.items():
            check_distributions(name, array)
        self.initial, self.update, self.act = (
            np.asarray(array / array.sum(axis=-1, keepdims=True)) for array in arrays.values()
        )

    @classmethod
    def read(cls, controller: Any) -> Self:
        """From any object with `initial`, `update` and `act`, or from a tuple of the three."""
        if all(hasattr(controller, name) for name in ("initial", "update", "act")):
            return cls(controller.initial, controller.update, controller.act)
        if isinstance(controller, tuple | list) and len(controller) == 3:
            return cls(*controller)
        raise ValueError(
            "controller must be an exact.Controller or a tuple (initial, update, act), got "
            f"{type(controller).__name__}. Measure a trained model with ag.measure."
        )

    def initial_state(self, n: int) -> tuple[Ints]:
        """A first state for each of n environments, in the form that `predict` takes."""
        return (_draw(np.tile(self.initial, (n, 1))).reshape(1, n, 1),)

    def predict(
        self,
        observation: ArrayLike,
        state: tuple[Any, ...] | None = None,
        episode_start: ArrayLike | None = None,
        deterministic: bool = False,
    ) -> tuple[Ints, tuple[Ints]]:
        """The actions and the next state, for one observation or a batch, as in SB3.

        The state is a 1-tuple of integers with shape (1, n_envs, 1). Chance is part of a
        controller's definition, so it draws from NumPy's global generator whatever
        `deterministic` says.
        """
        shown = _indices("observation", observation, self.update.shape[1])
        # Drawn even if unused, so that runs from one seed share their later random numbers.
        memory = self.initial_state(len(shown))[0].ravel()
        if state is not None:
            held = _indices("state", state[0], len(self.initial))
            if len(held) != len(shown):
                raise ValueError(f"state is for {len(held)} environments, not for {len(shown)}.")
            memory = (
                held if episode_start is None else np.where(np.ravel(episode_start), memory, held)
            )
        memory = _draw(self.update[memory, shown])
        actions = _draw(self.act[memory])
        return actions.reshape(-1 if np.ndim(observation) else ()), (memory.reshape(1, -1, 1),)

    def action_probabilities(self, state: tuple[Any, ...]) -> Floats:
        """`[environment, action]`, for the state that `predict` returned."""
        return np.asarray(self.act[_indices("state", state[0], len(self.initial))])

    def __repr__(self) -> str:
        n_states, n_observations, _ = self.update.shape
        n_actions = self.act.shape[1]
        return (
            f"<Controller: {n_states} states, {n_observations} observations, {n_actions} actions>"
        )


def reactive(policy: ArrayLike, n_actions: int | None = None) -> Controller:
    """Answers the present observation alone. Its state is the action that it chose.

    `policy` lists an action for each observation, or is `[observation, action]` probabilities.
    """
    table = as_probabilities("policy", policy)
    if table.ndim not in (1, 2) or not table.size:
        raise ValueError(
            "policy must list an action, or a row of probabilities, for each observation, got "
            f"shape {table.shape}."
        )
    table = _one_hot("policy", table, n_actions) if table.ndim == 1 else table
    check_distributions("policy", table)
    n_states = table.shape[1]
    update = np.broadcast_to(table, (n_states, *table.shape))
    return Controller(np.eye(1, n_states)[0], update, np.eye(n_states))


def clock(actions: ArrayLike, n_observations: int, n_actions: int | None = None) -> Controller:
    """Plays `actions` in a cycle, blind to the observations. Its state is the phase."""
    act = _one_hot("actions", actions, n_actions)
    period = len(act)
    shape = (period, check_integer("n_observations", n_observations), period)
    _check_shapes((period,), shape, act.shape)
    tick = np.roll(np.eye(period), 1, axis=1)
    return Controller(np.eye(period)[-1], np.broadcast_to(tick[:, None], shape), act)


def pattern_follower(
    pattern: Iterable[Hashable] = (2, 1, 1), alphabet: Iterable[Hashable] | int | None = None
) -> Controller:
    """Never errs on RepeatingPattern with these arguments: a clock that starts in phase."""
    env = RepeatingPatternEnv(pattern, alphabet=alphabet)
    actions = [env.alphabet.index(symbol) for symbol in env.pattern]
    return clock(actions, env.model.n_observations, env.model.n_actions)


def parity() -> Controller:
    """Never errs on Parity. Its state is the parity of the bits so far."""
    held, bit = np.ogrid[:2, :2]
    return Controller([1, 0], np.eye(2)[held ^ bit], np.eye(2))


def cue_keeper() -> Controller:
    """Never errs on TMaze. Its state is the cue: 0 up, 1 down, and 2 before it has seen one."""
    moved = np.tile(np.arange(3)[:, None], JUNCTION + 1)
    moved[:, [CUE_UP, CUE_DOWN]] = 0, 1
    return Controller([0, 0, 1], np.eye(3)[moved], np.array([[1, 0], [0, 1], [0.5, 0.5]]))


def _check_shapes(*shapes: tuple[int, ...]) -> None:
    initial, update, act = shapes
    has_axes = [len(shape) for shape in shapes] == [1, 3, 2] and all(map(all, shapes))
    if not has_axes or not initial[0] == update[0] == update[2] == act[0]:
        raise ValueError(
            "A controller needs initial[s], update[s, observation, s'] and act[s', action], with "
            f"one number of states throughout, got shapes {initial}, {update} and {act}."
        )
    check_integer("the size of update", int(np.prod(update)), maximum=MAX_UPDATE_ENTRIES)


def _draw(rows: Floats) -> Ints:
    """One index for each row, from one uniform number each."""
    cumulative = rows.cumsum(axis=1)
    # The global generator is the one that SB3 and `ag.measure` seed.
    uniform = np.random.random((len(rows), 1))  # noqa: NPY002
    return np.asarray((cumulative <= uniform * cumulative[:, -1:]).sum(axis=1))


def _indices(name: str, values: Any, count: int) -> Ints:
    flat = np.ravel(values)
    is_numeric = flat.dtype.kind in "biuf"
    if not is_numeric or not ((flat >= 0) & (flat < count) & (flat % 1 == 0)).all():
        raise ValueError(f"{name} must hold whole numbers in 0..{count - 1}, got {values!r}.")
    return flat.astype(np.int64)


def _one_hot(name: str, actions: Any, n_actions: int | None) -> Floats:
    if np.ndim(actions) != 1 or not len(actions):
        raise ValueError(f"{name} must be a sequence of actions, got {actions!r}.")
    limit = MAX_ACTIONS if n_actions is None else check_integer("n_actions", n_actions)
    chosen = _indices(name, actions, limit)
    return np.asarray(chosen[:, None] == np.arange(n_actions or chosen.max() + 1), dtype=float)
