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

    On each observation it first moves to its next state, and then acts from that.

    Args:
        initial: `initial[s]` is the probability of starting in state s.
        update: `update[s, observation, s']` is that of moving from s to s'.
        act: `act[s', action]` is that of taking the action in s'.

    Attributes:
        initial: The first table, as an array whose rows sum to 1.
        update: The second.
        act: The third.

    Raises:
        ValueError: If the shapes don't agree, a row is no distribution, or `update` has more than
            100 million entries.

    Example:
        >>> import numpy as np
        >>> from autonomy_gym import exact
        >>> held, bit = np.ogrid[:2, :2]
        >>> exact.Controller(initial=[1, 0], update=np.eye(2)[held ^ bit], act=np.eye(2))
        <Controller: 2 states, 2 observations, 2 actions>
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
        """Read one observation or a batch, and act, as an SB3 model does.

        Args:
            observation: An integer, or one for each environment.
            state: What the last call returned, or None at the start of every episode.
            episode_start: For each environment, whether its episode has just begun.
            deterministic: Ignored. Randomness is part of a controller's definition, so it always
                draws, from NumPy's global generator.

        Returns:
            The actions, and the next state: a 1-tuple of integers with shape (1, n_envs, 1).

        Raises:
            ValueError: If an observation or a state is out of range, or their numbers differ.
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
    """Make a controller that answers the present observation alone.

    Args:
        policy: An action for each observation, or `[observation, action]` probabilities.
        n_actions: The number of actions, where `policy` lists actions. By default, one more than
            the largest.

    Returns:
        A controller whose state is the action that it chose.

    Raises:
        ValueError: If `policy` holds neither actions nor distributions.

    Example:
        >>> from autonomy_gym import exact
        >>> action, state = exact.reactive([1, 0]).predict(0)
        >>> int(action)
        1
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
    """Make a controller that plays a cycle of actions, whatever it observes.

    Args:
        actions: The cycle.
        n_observations: The number of observations that the environment has.
        n_actions: The number of actions. By default, one more than the largest in the cycle.

    Returns:
        A controller whose state is the phase.

    Raises:
        ValueError: If `actions` is empty or holds something other than an action.

    Example:
        >>> from autonomy_gym import exact
        >>> clock = exact.clock([0, 0, 1, 1], n_observations=2)
        >>> round(exact.measures("Parity-v0", clock).a_star, 6)
        2.0
    """
    act = _one_hot("actions", actions, n_actions)
    period = len(act)
    shape = (period, check_integer("n_observations", n_observations), period)
    _check_shapes((period,), shape, act.shape)
    tick = np.roll(np.eye(period), 1, axis=1)
    return Controller(np.eye(period)[-1], np.broadcast_to(tick[:, None], shape), act)


def pattern_follower(
    pattern: Iterable[Hashable] = (2, 1, 1), alphabet: Iterable[Hashable] | int | None = None
) -> Controller:
    """Make a controller that never errs on `RepeatingPattern-v0`.

    Args:
        pattern: The environment's pattern.
        alphabet: The environment's alphabet.

    Returns:
        A `clock` that starts in phase with the pattern.

    Raises:
        ValueError: If the environment would refuse these arguments.

    Example:
        >>> from autonomy_gym import exact
        >>> exact.pattern_follower("abb")
        <Controller: 3 states, 3 observations, 2 actions>
    """
    env = RepeatingPatternEnv(pattern, alphabet=alphabet)
    actions = [env.alphabet.index(symbol) for symbol in env.pattern]
    return clock(actions, env.model.n_observations, env.model.n_actions)


def parity() -> Controller:
    """Make a controller that never errs on `Parity-v0`.

    Returns:
        A controller whose state is the parity of the bits so far.

    Example:
        >>> from autonomy_gym import exact
        >>> round(exact.measures("Parity-v0", exact.parity(), "observation").synergy, 6)
        1.0
    """
    held, bit = np.ogrid[:2, :2]
    return Controller([1, 0], np.eye(2)[held ^ bit], np.eye(2))


def cue_keeper() -> Controller:
    """Make a controller that never errs on `TMaze-v0`.

    Returns:
        A controller whose state is the cue: 0 up, 1 down, and 2 before it has seen one.

    Example:
        >>> from autonomy_gym import exact
        >>> round(exact.measures("TMaze-v0", exact.cue_keeper(), "observation").a_m, 2)
        0.91
    """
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
