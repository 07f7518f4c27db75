"""The order in which to remove a chain's states, and the dense blocks that this gives.

Removing a state links all its neighbors. A minimum-degree order keeps the new links few. The
states then form a forest, in which a state's parent is the first of its neighbors to be removed
after it. States with nearly the same neighbors are removed in one block, a *front*.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from autonomy_gym._utils.jit import kernel
from autonomy_gym._utils.types import Ints
from autonomy_gym.exact.markov.minimum_degree import minimum_degree_order

MAX_BYTES = 8 * 10**9
# About a minute on one core.
MAX_OPERATIONS = 1.5e12
_BYTES_PER_LINK, _BYTES_PER_FRONT_ENTRY = 12, 48
_FEW_STATES = 128


class Plan(NamedTuple):
    """States are named by their rank in `order`, and children come before their parents.

    Front f removes the ranks `starts[f]:starts[f + 1]`. It spans the ascending ranks
    `members[offsets[f]:offsets[f + 1]]`, and hands what is left to the front `parent[f]`.
    """

    order: Ints
    starts: Ints
    offsets: Ints
    members: Ints
    parent: Ints


class FillInError(ValueError):
    """Elimination would take more time or memory than the limit."""

    def __str__(self) -> str:
        return (
            f"These {self.args[0]:,} states mix slowly and are so densely linked that solving for "
            f"them would pass the limit of {MAX_OPERATIONS:g} operations (about a minute) or "
            f"{MAX_BYTES / 1e9:g} GB. Use a smaller model."
        )


def plan_elimination(links: sparse.csr_array, max_operations: float) -> Plan:
    """Plan for a matrix with a symmetric pattern, or refuse before the memory is taken."""
    indptr, indices = links.indptr.astype(np.int64), links.indices.astype(np.int64)
    n_states = links.shape[0]
    order = (
        minimum_degree_order(links, max_operations)
        if n_states > _FEW_STATES
        else np.arange(n_states)
    )
    if order is None:
        raise FillInError(n_states)
    parent, n_later = _forest(indptr, indices, order, MAX_BYTES // _BYTES_PER_LINK)
    if not len(parent):
        raise FillInError(len(order))
    head, widths, subtree = _merge_into_fronts(parent, n_later)
    # With the largest subtree first, few fronts are ever open at once.
    place = _postorder(parent, subtree, np.argsort(subtree, kind="stable"))
    heads = np.flatnonzero(head == np.arange(len(head)))
    heads = heads[np.argsort(place[heads])]
    widths, sizes = widths[heads], widths[heads] + n_later[heads]
    kept, working = int(sizes @ widths), int(sizes.max()) ** 2
    n_bytes = _BYTES_PER_LINK * kept + _BYTES_PER_FRONT_ENTRY * working
    # The search for an order left out the hubs.
    if n_bytes > MAX_BYTES or 2 * np.square(n_later, dtype=float).sum() > max_operations:
        raise FillInError(len(order))

    front = np.searchsorted(place[heads], place[head])
    front_parent = np.where(parent[heads] < 0, -1, front[parent[heads]])
    order = order[np.argsort(front, kind="stable")]
    starts, offsets = (np.append(0, np.cumsum(counts)) for counts in (widths, sizes))
    members = _members(indptr, indices, order, np.sort(front), front_parent, offsets)
    return Plan(order, starts, offsets, members, front_parent)


@kernel
def _forest(indptr: Ints, indices: Ints, order: Ints, max_links: int) -> tuple[Ints, Ints]:
    """By rank in `order`: the parent, and the number of neighbors at removal. Empty if too many."""
    n_states = len(order)
    rank, parent = np.empty_like(order), np.empty_like(order)
    n_later, seen_by = np.empty_like(order), np.empty_like(order)
    for k in range(n_states):
        rank[order[k]], parent[k], n_later[k], seen_by[k] = k, -1, 0, k
    n_links = 0
    for k in range(n_states):
        for entry in range(indptr[order[k]], indptr[order[k] + 1]):
            # The link to k is handed up from an earlier neighbor to all its ancestors.
            j = rank[indices[entry]]
            while j < k and seen_by[j] != k:
                seen_by[j] = k
                n_later[j] += 1
                n_links += 1
                if parent[j] < 0:
                    parent[j] = k
                j = parent[j]
        if n_links > max_links:
            return parent[:0], n_later[:0]
    return parent, n_later


@kernel
def _merge_into_fronts(parent: Ints, n_later: Ints) -> tuple[Ints, Ints, Ints]:
    """By node: the last node of its front, the pivots merged into it, and its subtree's size."""
    head, widths, subtree = np.empty_like(parent), np.empty_like(parent), np.empty_like(parent)
    for j in range(len(parent)):
        head[j], widths[j], subtree[j] = j, 1, 1
    for j in range(len(parent)):
        above = parent[j]
        if above < 0:
            continue
        subtree[above] += subtree[j]
        apart, together = widths[j] + n_later[j], widths[j] + widths[above] + n_later[above]
        # Merging costs arithmetic on zeros, which is cheaper in large fronts, and saves a handover.
        handover = 32 + n_later[j] ** 2 * min(1 + n_later[j] // 16, 32)
        if widths[j] * float(together**2 - apart**2) <= handover:
            head[j] = above
            widths[above] += widths[j]
    for j in range(len(parent) - 1, -1, -1):
        head[j] = head[head[j]]
    return head, widths, subtree


@kernel
def _postorder(parent: Ints, subtree: Ints, smallest_first: Ints) -> Ints:
    """Each node's place in an order that keeps every subtree together, with its root last."""
    place = np.empty_like(parent)
    # The last entry serves the roots, whose parent is -1.
    taken = np.empty(len(parent) + 1, np.int64)
    for j in range(len(taken)):
        taken[j] = 0
    for j in smallest_first:
        place[j] = -1 - taken[parent[j]]
        taken[parent[j]] += subtree[j]
    for j in range(len(parent) - 1, -1, -1):
        place[j] += place[parent[j]] if parent[j] >= 0 else len(parent)
    return place


@kernel
def _members(
    indptr: Ints, indices: Ints, order: Ints, front: Ints, parent: Ints, offsets: Ints
) -> Ints:
    members, rank = np.empty(offsets[-1], np.int64), np.empty_like(order)
    filled = np.empty_like(parent)
    for k in range(len(order)):
        rank[order[k]], filled[front[k]] = k, offsets[front[k]]
    for k in range(len(order)):
        members[filled[front[k]]] = k
        filled[front[k]] += 1
        for entry in range(indptr[order[k]], indptr[order[k] + 1]):
            f = front[rank[indices[entry]]]
            while f < front[k] and members[filled[f] - 1] != k:
                members[filled[f]] = k
                filled[f] += 1
                f = parent[f]
    return members
