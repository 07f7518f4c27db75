"""The long run of any finite Markov chain.

The Cesàro limit  lim (1/n) Σ_{t<n} initial P^t  lives on the closed communicating classes. It is
each one's stationary distribution, weighted by the probability of ending up there.

Those weights are a stationary problem too. Send every step that enters a closed class to a new
state, which starts the chain again. The transient states and the new one then form a closed
class, and the weights are in proportion to the stationary flows along the redirected steps.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.sparse import csgraph

from autonomy_gym._utils.checks import check_distributions
from autonomy_gym._utils.types import Bools, Floats, Ints, MatrixLike
from autonomy_gym.exact.markov.aggregation import LARGE_CLASS, settled_masses
from autonomy_gym.exact.markov.elimination import shares, stationary_masses
from autonomy_gym.exact.markov.ordering import MAX_OPERATIONS


def long_run_distribution(transitions: MatrixLike, initial: ArrayLike) -> Floats:
    """Find the share of time that a Markov chain spends in each state in the long run.

    The chain may be periodic, reducible or nearly decoupled. The diagonal is taken to be whatever
    makes a row sum to exactly 1.

    Args:
        transitions: `transitions[i, j]` is the probability of a step from i to j. It may be dense
            or sparse.
        initial: The distribution of the first state.

    Returns:
        The limit of the mean distribution over the first n steps.

    Raises:
        ValueError: If the shapes don't agree, a row is no distribution, or solving would take more
            than about a minute or 8 GB.

    Example:
        >>> from autonomy_gym import exact
        >>> exact.long_run_distribution([[0, 1], [1, 0]], initial=[1, 0])
        array([0.5, 0.5])
    """
    matrix, start = checked_chain(transitions, initial)
    states = np.flatnonzero(reachable(matrix, np.flatnonzero(start)))
    rates = _without_diagonal(_restricted(matrix, states))
    label, is_recurrent = communicating_classes(rates)
    recurrent = np.flatnonzero(is_recurrent)
    within = shares(*_masses(_restricted(rates, recurrent), label[recurrent]), label[recurrent])
    weights = _class_weights(rates, start[states], label, is_recurrent)
    distribution = np.zeros(len(start))
    with np.errstate(under="ignore"):
        distribution[states[recurrent]] = within * (weights / weights.sum())[label[recurrent]]
    return distribution


def checked_chain(transitions: Any, initial: ArrayLike) -> tuple[sparse.csr_array, Floats]:
    """A copy of the chain that stores each possible step once, and no other."""
    if not sparse.issparse(transitions):
        transitions = as_probabilities("transitions", transitions)
    shape = transitions.shape
    if len(shape) != 2 or shape[0] != shape[1] or not shape[0]:
        raise ValueError(
            f"transitions must be square, with a row and a column per state, got shape {shape}."
        )
    matrix = sparse.csr_array(transitions, dtype=float, copy=True)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    check_distributions("transitions", matrix)
    start = as_probabilities("initial", initial)
    if start.shape != shape[:1]:
        raise ValueError(
            f"initial must hold a probability for each of the {shape[0]} states, got shape "
            f"{start.shape}."
        )
    check_distributions("initial", start)
    return matrix, start


def as_probabilities(name: str, values: Any) -> Floats:
    """A dense array of floats. Rows of unequal length are an error that names one."""
    if sparse.issparse(values):
        values = values.toarray()
    try:
        return np.asarray(values, dtype=float)
    except (TypeError, ValueError) as error:
        rows = values if isinstance(values, list | tuple) else ()
        lengths = [len(row) if hasattr(row, "__len__") else 1 for row in rows]
        for i, length in enumerate(lengths):
            if length != lengths[0]:
                raise ValueError(
                    f"row {i} of {name} has length {length}, but row 0 has length {lengths[0]}."
                ) from error
        raise ValueError(f"{name} must be an array of probabilities: {error}") from error


def reachable(steps: sparse.csr_array, sources: Ints) -> Bools:
    """The states to which some path leads from a source. Every stored entry is a step."""
    n_states = steps.shape[0]
    indices = np.concatenate([steps.indices, sources])
    entries = np.ones(len(indices)), indices, np.append(steps.indptr, len(indices))
    with_root = sparse.csr_array(entries, shape=(n_states + 1, n_states + 1))
    found = np.zeros(n_states + 1, dtype=bool)
    found[csgraph.breadth_first_order(with_root, n_states, return_predecessors=False)] = True
    return found[:-1]


def communicating_classes(steps: sparse.csr_array) -> tuple[Ints, Bools]:
    """Each state's class, and whether that class is closed."""
    n_classes, label = csgraph.connected_components(steps, connection="strong")
    origin = np.repeat(label, np.diff(steps.indptr))
    is_closed = np.ones(n_classes, dtype=bool)
    is_closed[origin[origin != label[steps.indices]]] = False
    return label, is_closed[label]


def with_restart(steps: sparse.csr_array, ending: Floats, start: Floats) -> sparse.csr_array:
    """Add a last state, entered with the probabilities `ending` and left according to `start`."""
    column, row = sparse.csr_array(ending[:, None]), sparse.csr_array(np.append(start, 0)[None])
    return sparse.csr_array(sparse.vstack([sparse.hstack([steps, column]), row]))


def _restricted(matrix: sparse.csr_array, states: Ints) -> sparse.csr_array:
    return matrix if len(states) == matrix.shape[0] else matrix[states][:, states]


def _without_diagonal(matrix: sparse.csr_array) -> sparse.csr_array:
    return sparse.csr_array(matrix - sparse.diags_array(matrix.diagonal()))


def _masses(rates: sparse.csr_array, label: Ints) -> tuple[Floats, Ints]:
    """Stationary masses, as fraction and exponent, of a chain whose classes are all closed."""
    fraction, exponent = np.ones(len(label)), np.zeros(len(label), np.int64)
    sizes = np.bincount(label)
    is_unsolved = sizes[label] > 1
    for large in np.flatnonzero(sizes > LARGE_CLASS):
        states = np.flatnonzero(label == large)
        masses = settled_masses(
            _restricted(rates, states), MAX_OPERATIONS * len(states) / len(label)
        )
        if masses is not None:
            fraction[states], exponent[states] = np.frexp(masses)
            is_unsolved[states] = False
    if len(states := np.flatnonzero(is_unsolved)):
        fraction[states], exponent[states] = stationary_masses(_restricted(rates, states))
    return fraction, exponent


def _class_weights(
    rates: sparse.csr_array, start: Floats, label: Ints, is_recurrent: Bools
) -> Floats:
    """By label, the probability of ending up in each class."""
    if np.ptp(label[is_recurrent]) == 0:
        return np.asarray(np.bincount(label, is_recurrent))
    weights = np.bincount(label, start * is_recurrent).astype(float)
    transient = np.flatnonzero(~is_recurrent)
    if not len(transient):
        return weights

    rows, undecided = rates[transient], start[transient].sum()
    restarting = with_restart(rows[:, transient], rows @ is_recurrent, start[transient] / undecided)
    fraction, exponent = _masses(restarting, np.zeros(len(transient) + 1, int))
    steps = rows.tocoo()
    source, target, odds = (a[is_recurrent[steps.col]] for a in (*steps.coords, steps.data))
    odds_fraction, odds_exponent = np.frexp(odds)
    flows = shares(
        fraction[source] * odds_fraction, exponent[source] + odds_exponent, np.zeros_like(source)
    )
    return np.asarray(weights + undecided * np.bincount(label[target], flows, len(weights)))
