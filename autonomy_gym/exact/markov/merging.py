"""Merging the states of a chain by a label, as in Appendix A of Ingel et al. (2022).

With μ the long-run distribution, the merged chain steps from label a to label b with probability

    Σ_{i in a} Σ_{j in b} μ[i] P[i, j]  /  Σ_{i in a} μ[i].

This is true of any one step in the long run. Over several steps the labels need not be Markov.
"""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from autonomy_gym._utils.types import Floats, Ints, MatrixLike
from autonomy_gym.exact.markov.chains import checked_chain, long_run_distribution
from autonomy_gym.information.joint import JointTable
from autonomy_gym.information.measures import Measures

Labeling: TypeAlias = Callable[[int], Hashable] | Iterable[Hashable]


@dataclass(frozen=True, eq=False)
class MergedChain:
    """A chain whose states are labels. Labels with no long-run mass are left out.

    Attributes:
        labels: The label of each merged state.
        distribution: The long-run share of each.
        transitions: The probability of a step between them, in the long run.
    """

    labels: list[Any]
    distribution: Floats
    transitions: sparse.csr_array


def merge_states(transitions: MatrixLike, initial: ArrayLike, label: Labeling) -> MergedChain:
    """Merge the states of a chain that have equal labels, weighted by the long run.

    Args:
        transitions: `transitions[i, j]` is the probability of a step from i to j. It may be dense
            or sparse.
        initial: The distribution of the first state.
        label: A hashable label for each state, as a sequence or a function of the state.

    Returns:
        The merged chain. It is true of any one step, though the labels need not be Markov.

    Raises:
        ValueError: If this is no Markov chain, or `label` doesn't label each state.

    Example:
        >>> from autonomy_gym import exact
        >>> cycle = [[0, 1, 0], [0, 0, 1], [1, 0, 0]]
        >>> merged = exact.merge_states(cycle, [1, 0, 0], ["low", "low", "high"])
        >>> merged.labels, merged.transitions.toarray().tolist()
        (['low', 'high'], [[0.5, 0.5], [1.0, 0.0]])
    """
    matrix, start = checked_chain(transitions, initial)
    numbers, labels = number_labels("label", label, len(start))
    occupancy = long_run_distribution(matrix, start)
    masses = np.bincount(numbers, occupancy).astype(float)
    visited = np.flatnonzero(masses)
    share = np.divide(occupancy, masses[numbers], out=np.zeros_like(occupancy), where=occupancy > 0)
    steps = matrix.tocoo()
    merged = sparse.csr_array(
        (share[steps.row] * steps.data, (numbers[steps.row], numbers[steps.col])),
        shape=(len(labels), len(labels)),
    )[visited][:, visited]
    merged.eliminate_zeros()
    return MergedChain([labels[k] for k in visited], masses[visited], merged)


def chain_measures(
    transitions: MatrixLike,
    initial: ArrayLike,
    agent_state: Labeling,
    env_state: Labeling,
    *,
    pid: str = "broja",
) -> Measures:
    """Compute the long-run measures of a chain in which S and E are labels of the state.

    Args:
        transitions: `transitions[i, j]` is the probability of a step from i to j. It may be dense
            or sparse.
        initial: The distribution of the first state.
        agent_state: S for each state, as a sequence or a function of the state.
        env_state: E for each state, likewise.
        pid: The decomposition, `"broja"` or `"sx"`.

    Returns:
        The measures of the triple (S', S, E), in bits.

    Raises:
        ValueError: If this is no Markov chain, or a labeling doesn't label each state.

    Example:
        >>> import numpy as np
        >>> from autonomy_gym import exact
        >>> counter = np.roll(np.eye(8), 1, axis=1)
        >>> measures = exact.chain_measures(counter, counter[0], range(8), lambda state: state % 2)
        >>> round(measures.a_m, 6)
        2.0
    """
    return Measures.from_joint(chain_table(transitions, initial, agent_state, env_state), pid=pid)


def chain_table(
    transitions: MatrixLike, initial: ArrayLike, agent_state: Labeling, env_state: Labeling
) -> JointTable:
    """The long-run share of each triple (S', S, E)."""
    matrix, start = checked_chain(transitions, initial)
    agent, _ = number_labels("agent_state", agent_state, len(start))
    env, _ = number_labels("env_state", env_state, len(start))
    merged = merge_states(matrix, start, zip(agent.tolist(), env.tolist(), strict=True))
    agent, env = np.transpose(merged.labels)
    steps = merged.transitions.tocoo()
    flows = merged.distribution[steps.row] * steps.data
    return JointTable.from_columns(agent[steps.col], agent[steps.row], env[steps.row], flows)


def number_labels(name: str, label: Labeling, n_states: int) -> tuple[Ints, list[Any]]:
    """Each state's label as a number from 0, and the labels in that order."""
    values: Any = map(label, range(n_states)) if callable(label) else label
    if isinstance(values, np.ndarray):
        values = map(tuple, values.tolist()) if values.ndim == 2 else values.tolist()
    number_of: dict[Hashable, int] = {}
    try:
        numbers = [number_of.setdefault(value, len(number_of)) for value in values]
    except TypeError as error:
        raise ValueError(
            f"{name} must give each state a hashable label, such as a number, a tuple or a "
            f"frozenset: {error}."
        ) from error
    if len(numbers) != n_states:
        raise ValueError(f"{name} must label each of the {n_states} states, got {len(numbers)}.")
    return np.array(numbers), list(number_of)
