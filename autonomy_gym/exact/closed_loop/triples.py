"""The exact table of triples (S', S, E) of a controller in an environment, and its measures.

With `history=m`, E is the window (E[t], ..., E[t−m]). No window spans two episodes, so the first m
steps of each episode give no triple. The table is found by weighting each pair by how often a
window starts there, and following it for m more steps while noting E.
"""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from autonomy_gym._utils.checks import check_choice, check_integer
from autonomy_gym._utils.types import Array, Floats, Ints
from autonomy_gym.exact.closed_loop.chain import ClosedLoop
from autonomy_gym.exact.closed_loop.controllers import Controller
from autonomy_gym.exact.markov.merging import number_labels
from autonomy_gym.exact.models import ModelSource, tabular_model
from autonomy_gym.information.joint import JointTable, number_pairs
from autonomy_gym.information.measures import Measures
from autonomy_gym.information.pid.decomposition import METHODS

MAX_HISTORY, MAX_EPISODE_STEPS, MAX_WINDOW_ENTRIES = 1_000, 10**6, 4 * 10**6


def measures(
    env: ModelSource,
    controller: Controller | tuple[ArrayLike, ArrayLike, ArrayLike],
    env_state: str | Iterable[Hashable] = "state",
    history: int = 0,
    episode_steps: int | None = None,
    *,
    pid: str = "broja",
) -> Measures:
    """Compute the exact measures of a finite-state controller in a tabular environment.

    Args:
        env: An environment with a tabular model, its id, or a `TabularModel`. Its time limit is
            not read.
        controller: A `Controller`, or its three tables as a tuple or as any object's attributes.
        env_state: What E is: `"state"`, `"observation"`, or a label for each state.
        history: How many earlier values of E are conditioned on, besides the present one.
        episode_steps: Pool the triples of an episode that is cut after this many steps. By
            default they are those of the long run, in which termination restarts both environment
            and controller.
        pid: The decomposition, `"broja"` or `"sx"`.

    Returns:
        The measures of the triple (S', S, E), in bits.

    Raises:
        NoModelError: If `env` has no tabular model.
        ValueError: If the controller doesn't fit the environment, an argument is out of range, or
            the table would be past the size limits.

    Example:
        >>> import gymnasium as gym
        >>> from autonomy_gym import exact
        >>> env = gym.make("autonomy_gym/RepeatingPattern-v0", hide_prob=0.9)
        >>> round(exact.measures(env, exact.pattern_follower(), "observation").a_m, 2)
        1.49
    """
    check_choice("pid", pid, METHODS)
    history = check_integer("history", history, minimum=0, maximum=MAX_HISTORY)
    if episode_steps is not None:
        episode_steps = check_integer("episode_steps", episode_steps, maximum=MAX_EPISODE_STEPS)
    model = tabular_model(env, ignore=["rewards"])
    loop = ClosedLoop.of(model, Controller.read(controller), _labels(env_state, model.n_states))
    _check_window_size(loop, history)
    if episode_steps is None:
        window_starts = loop.long_run_visits()
    else:
        window_starts = loop.episode_visits(episode_steps - history)
    return Measures.from_joint(
        _tabulate(loop, window_starts, history),
        pid=pid,
        history=history,
        agent_state="memory",
        env_state=env_state if isinstance(env_state, str) else "labels",
    )


def _labels(env_state: Any, n_states: int) -> Ints | None:
    if callable(env_state):
        raise ValueError(
            "No environment runs here, so env_state cannot be a function of one. Pass 'state', "
            f"'observation', or a sequence with a label for each of the {n_states} states."
        )
    if env_state is not None and not isinstance(env_state, str):
        return number_labels("env_state", env_state, n_states)[0]
    check_choice("env_state", env_state, ("state", "observation"))
    return np.arange(n_states) if env_state == "state" else None


def _tabulate(loop: ClosedLoop, window_starts: Floats, history: int) -> JointTable:
    # weights[window so far, pair]
    weights = sparse.csr_array(window_starts[None])
    if history:
        steps, symbol, target = _steps_by_symbol(loop)
    for _ in range(history):
        window, outcome, mass = _extend(weights, steps, symbol)
        shape = (window.max(initial=0) + 1, len(window_starts))
        weights = sparse.csr_array((mass, (window, target[outcome])), shape=shape)

    reads, symbol, next_memory, memory = _by_outcome(
        loop, loop.origin, loop.probability, loop.symbol, loop.next_memory, loop.memory[loop.origin]
    )
    window, outcome, mass = _extend(weights, reads, symbol)
    if not mass.any():
        raise ValueError(
            f"history={history} needs episodes of more than {history} steps, and there are none. "
            "Lower history, or raise episode_steps if that is what ends them."
        )
    return JointTable.from_columns(next_memory[outcome], memory[outcome], window, mass)


def _extend(weights: sparse.csr_array, steps: Any, symbol: Ints) -> tuple[Ints, Ints, Floats]:
    """Each entry's longer window, outcome and weight, after one more step."""
    entries = (weights @ steps).tocoo()
    window, _ = number_pairs(entries.row.astype(np.int64), symbol[entries.col])
    return window, entries.col, entries.data


def _steps_by_symbol(loop: ClosedLoop) -> tuple[Any, ...]:
    """`[pair, outcome]` probabilities of a whole step, and each outcome's symbol and next pair."""
    onward = loop.onward.tocoo()
    odds = loop.probability[onward.row] * onward.data
    return _by_outcome(loop, loop.origin[onward.row], odds, loop.symbol[onward.row], onward.col)


def _by_outcome(loop: ClosedLoop, origin: Ints, odds: Floats, *columns: Ints) -> tuple[Any, ...]:
    """`[pair, outcome]` probabilities, then the outcomes: the distinct rows of the columns."""
    outcome: Ints = np.zeros(len(origin), np.int64)
    for column in columns:
        outcome, n_outcomes = number_pairs(outcome, column.astype(np.int64))
    distinct = np.empty((len(columns), n_outcomes), np.int64)
    distinct[:, outcome] = columns
    matrix = sparse.csr_array((odds, (origin, outcome)), shape=(len(loop.start), n_outcomes))
    return matrix, *distinct


def _check_window_size(loop: ClosedLoop, history: int) -> None:
    """Refuse a history for which a bound on the number of entries passes the limit.

    No more windows can end in a pair than there are paths to it, paths of the environment alone
    to its state, or sequences of symbols.
    """
    if not history:
        return
    steps, symbol, target = _steps_by_symbol(loop)
    origin, outcome = steps.tocoo().coords
    symbol, target = symbol[outcome], target[outcome]
    state, next_state = loop.env_state[origin], loop.env_state[target]
    env_step, n_env_steps = number_pairs(number_pairs(state, symbol)[0], next_state)
    env_steps = np.empty((2, n_env_steps), np.int64)
    env_steps[:, env_step] = state, next_state

    by_pair: Array = np.ones(len(loop.start))
    by_state: Array = np.ones(loop.env_state.max() + 1)
    n_sequences = 1.0
    n_symbols = len(np.unique(loop.symbol))
    for length in range(1, history + 1):
        n_sequences = min(n_sequences * n_symbols, 2.0 * MAX_WINDOW_ENTRIES)
        by_state = np.bincount(env_steps[1], by_state[env_steps[0]], len(by_state))
        by_state = np.minimum(by_state, n_sequences)
        by_pair = np.bincount(target, by_pair[origin], len(by_pair))
        by_pair = np.minimum(by_pair, by_state[loop.env_state])
        if by_pair[loop.origin].sum() > MAX_WINDOW_ENTRIES:
            raise ValueError(
                f"history={history} could need a table of more than {MAX_WINDOW_ENTRIES:,} "
                f"entries, which is the limit. Pass at most history={length - 1} here."
            )
