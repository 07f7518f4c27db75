"""An approximate minimum-degree order (Amestoy, Davis and Duff 1996) that gives up early.

A removed state links all its neighbors. Those links are never written out: the state stays in its
neighbors' lists as a *clique*, and swallows the cliques that it belonged to. States that come to
have the same list are *twins*, and go on as one. The cost of elimination is known along the way,
so a hopeless chain is found out in about the time that it takes to read it. SuperLU's ordering,
the only one in SciPy, cannot be stopped and takes minutes on such a chain.
"""

import numpy as np
from scipy import sparse

from autonomy_gym._utils.jit import kernel
from autonomy_gym._utils.types import Array, Ints

_STATE = np.dtype(
    [
        (name, np.int64 if name in ("tag", "key") else np.int32)
        for name in (
            "start",  # Where its neighbors lie in `lists`, or a clique's members in `members`.
            "stop",
            "count",  # The states that it stands for. It is 0 once removed, and for a hub.
            "weight",  # The states in its clique. It is 0 unless it is one.
            "degree",  # A bound on the states linked to it. For a clique: those not in the newest.
            "seen_by",  # The last removed state that reached it.
            "entry",  # Its latest place in `members`.
            "twin",  # The next in the ring of the states that it stands for.
            "tag",  # A random number. Their exclusive or over a list is the list's `key`.
            "key",
        )
    ]
)


def minimum_degree_order(links: sparse.csr_array, max_operations: float) -> Ints | None:
    """Order a symmetric pattern, or return None if eliminating it would cost more than this."""
    n_states, degree = links.shape[0], np.diff(links.indptr).astype(np.int64)
    # Hubs go last anyway, and would make the search quadratic.
    is_hub = degree > 10 * np.sqrt(n_states)
    states = np.zeros(n_states, _STATE).view(np.recarray)
    states["start"], states["stop"] = links.indptr[:-1], links.indptr[1:]
    states["count"], states["degree"], states["seen_by"] = ~is_hub, degree, -1
    states["twin"] = np.arange(n_states)
    states["tag"] = np.random.default_rng(0).integers(2**63, size=n_states)
    order = np.empty(n_states - is_hub.sum(), np.int64)
    top, by_key = np.full((2, n_states + 1), -1)
    if not _search(states, links.indices.astype(np.int32), top, by_key, order, max_operations):
        return None
    return np.concatenate([order, np.flatnonzero(is_hub)])


@kernel
def _search(
    states: Array, lists: Ints, top: Ints, by_key: Ints, order: Ints, max_operations: float
) -> bool:
    """Fill in `order`, and return whether that was done within the limit."""
    # The members of all cliques are also the entries of a stack for each degree.
    members, below = [0], [-1]
    for i in range(len(states)):
        states[i].entry = len(members)
        members.append(i)
        below.append(top[states[i].degree])
        top[states[i].degree] = states[i].entry

    n_removed, least, operations = 0, 0, 0.0
    while n_removed < len(order):
        entry = top[least]
        if entry < 0:
            least += 1
            continue
        top[least], p = below[entry], members[entry]
        pivot = states[p]
        if pivot.entry != entry or pivot.count == 0:
            continue

        start, pivot.count = len(members), 0
        for k in range(pivot.start, pivot.stop):
            other = states[lists[k]]
            is_clique, other.weight = other.weight > 0, 0
            for m in range(other.start, other.stop if is_clique else other.start + 1):
                i = members[m] if is_clique else lists[k]
                if states[i].count > 0 and states[i].seen_by != p:
                    states[i].seen_by = p
                    members.append(i)
                    below.append(-1)
        pivot.start, pivot.stop = start, len(members)
        _measure_cliques(states, lists, members, p)
        pivot.weight = _update_neighbors(states, lists, members, by_key, p)

        first, i = n_removed, p
        while n_removed == first or i != p:
            order[n_removed], i = i, states[i].twin
            n_removed += 1
        width, weight = float(n_removed - first), float(pivot.weight)
        operations += 2 / 3 * ((width + weight) ** 3 - weight**3)
        # No state that is left has fewer links. At best they all lie in cliques of this size.
        if operations + 2 / 3 * (len(order) - n_removed) * weight**2 > max_operations:
            return False

        for m in range(pivot.start, pivot.stop):
            state = states[members[m]]
            if state.count > 0:
                degree = min(state.degree + pivot.weight, len(order) - n_removed) - state.count
                state.degree, state.entry = degree, m
                below[m], top[degree], least = top[degree], m, min(least, degree)
    return True


@kernel
def _measure_cliques(states: Array, lists: Ints, members: list[int], p: int) -> None:
    """For each clique that overlaps that of p, count the states outside the overlap."""
    for m in range(states[p].start, states[p].stop):
        state = states[members[m]]
        for k in range(state.start, state.stop):
            clique = states[lists[k]]
            if clique.weight > 0:
                outside = clique.degree if clique.seen_by == p else clique.weight
                clique.degree, clique.seen_by = outside - state.count, p


@kernel
def _update_neighbors(states: Array, lists: Ints, members: list[int], by_key: Ints, p: int) -> int:
    """Replace in each member's list what the clique of p covers. Return the clique's weight.

    A member's degree is left as its links outside the clique.
    """
    weight = 0
    for m in range(states[p].start, states[p].stop):
        i = members[m]
        state = states[i]
        # The shift tells these keys from those of earlier rounds, whose lists may have held p.
        kept, degree, key = state.start, 0, states[p].tag >> 1
        for k in range(state.start, state.stop):
            other = states[lists[k]]
            if other.weight > 0:
                outside = other.degree
                other.weight *= outside > 0
            else:
                outside = 0 if other.seen_by == p else other.count
            if outside > 0:
                lists[kept], degree, key = lists[k], degree + outside, key ^ other.tag
                kept += 1
        # There is room, since the list has lost p itself or a clique that p swallowed.
        lists[kept], state.stop = p, kept + 1
        state.degree, state.key = min(state.degree, degree), key

        slot = key % len(by_key)
        if degree == 0:
            twin = states[p]
        else:
            weight += state.count
            if by_key[slot] < 0 or by_key[slot] == i or states[by_key[slot]].key != key:
                by_key[slot] = i
                continue
            twin = states[by_key[slot]]
            twin.count += state.count
        state.count, state.twin, twin.twin = 0, twin.twin, state.twin
    return weight
