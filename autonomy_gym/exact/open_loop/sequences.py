"""The information that a given distribution of action sequences sends through the open loop."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import entr

from autonomy_gym._utils.types import Floats, Ints
from autonomy_gym.exact.open_loop.world import World

MAX_ENTRIES_AT_ONCE = 5_000_000


@dataclass(frozen=True, eq=False)
class Plans:
    """Distributions over sequences: `actions[i]` has the weight `weights[i]` in `owner[i]`'s."""

    owner: Ints
    actions: Ints
    weights: Floats


def information_sent(world: World, starts: Ints, plans: Plans) -> Floats:
    """I(a; x) in bits for each owner, who starts in `starts[owner]`."""
    matrix, n_owners = world.matrix, len(starts)
    weights = plans.weights / np.bincount(plans.owner, plans.weights)[plans.owner]
    mixtures, noise = sparse.csr_array((n_owners, world.width)), np.zeros(n_owners)
    size = max(256, MAX_ENTRIES_AT_ONCE // world.width)
    for first in range(0, len(weights), size):
        batch = slice(first, first + size)
        owner = plans.owner[batch]
        ends = _ends(world, matrix, starts[owner], plans.actions[batch])
        shares = sparse.csr_array(
            (weights[batch], (owner, np.arange(len(owner)))), shape=(n_owners, len(owner))
        )
        mixtures += shares @ ends
        noise += shares @ _entropies(ends)
    has_choice = np.bincount(plans.owner, minlength=n_owners) > 1
    return np.asarray(np.maximum(_entropies(mixtures) - noise, 0) * has_choice / np.log(2))


def _ends(world: World, matrix: sparse.csr_array, starts: Ints, actions: Ints) -> sparse.csr_array:
    """The channel's row for each start and its sequence of actions."""
    masses, states, offsets = np.ones(len(starts)), starts, np.arange(len(starts) + 1)
    for step in range(actions.shape[1] + world.has_sensor):
        if step < actions.shape[1]:
            rows = states * world.n_actions + np.repeat(actions[:, step], np.diff(offsets))
        else:
            rows = world.n_states * world.n_actions + states
        ends = sparse.csr_array((masses, rows, offsets), (len(starts), matrix.shape[0])) @ matrix
        masses, states, offsets = ends.data, ends.indices.astype(np.int64), ends.indptr
    return ends


def _entropies(rows: sparse.csr_array) -> Floats:
    terms = sparse.csr_array((entr(rows.data), rows.indices, rows.indptr), rows.shape)
    return np.asarray(terms.sum(axis=1))
