"""Counting where an agent can be after exactly n steps, where every step is deterministic."""

import numpy as np

from autonomy_gym._utils.jit import kernel
from autonomy_gym._utils.types import Ints
from autonomy_gym.exact.open_loop.world import World

# Searches from this many starts run at once, each in one bit of an integer.
BATCH = 64


@kernel
def count_ends(world: World, starts: Ints, horizon: int) -> Ints:
    """The number of end states or observations of each start, or 0 where a step is stochastic."""
    n_states, n_actions, offsets = world.n_states, world.n_actions, world.offsets
    # Bit i of `present[state]` says that `starts[i]` reaches it. `layer` lists the nonzero ones.
    present, following = np.zeros(world.width, np.int64), np.zeros(world.width, np.int64)
    layer, next_layer = np.empty(world.width, np.int64), np.empty(world.width, np.int64)
    size = 0
    for bit, start in enumerate(starts):
        if present[start] == 0:
            layer[size] = start
            size += 1
        present[start] |= 1 << bit

    certain, step = -1, 0
    while step < horizon + world.has_sensor:
        first, stride = (0, n_actions) if step < horizon else (n_states * n_actions, 1)
        next_size = 0
        for state in layer[:size]:
            bits = present[state] & certain
            if bits == 0:
                continue
            for row in range(first + state * stride, first + (state + 1) * stride):
                if offsets[row + 1] - offsets[row] > 1:
                    certain &= ~bits
                end = world.columns[offsets[row]]
                if following[end] == 0:
                    next_layer[next_size] = end
                    next_size += 1
                following[end] |= bits
        has_settled = next_size == size
        for state in layer[:size]:
            has_settled &= present[state] == following[state]
            present[state] = 0
        present, following, layer, next_layer = following, present, next_layer, layer
        size = next_size
        step = max(step + 1, horizon) if has_settled else step + 1

    counts = np.zeros(len(starts), np.int64)
    for end in layer[:size]:
        bits = present[end] & certain
        for bit in range(len(starts)):
            counts[bit] += (bits >> bit) & 1
    return counts


def paths(world: World, start: int, steps: int) -> tuple[Ints, Ints]:
    """The states that `steps` certain steps reach, and actions that lead there, by state."""
    states, moves = np.array([start]), []
    for _ in range(steps):
        rows = states[:, None] * world.n_actions + np.arange(world.n_actions)
        states, move = np.unique(world.columns[world.offsets[rows]], return_index=True)
        moves.append(move)
    actions = np.empty((len(states), steps), dtype=np.int64)
    parents = np.arange(len(states))
    for step in reversed(range(steps)):
        parents, actions[:, step] = np.divmod(moves[step][parents], world.n_actions)
    return states, actions


def distinguishable_paths(world: World, start: int, horizon: int) -> Ints:
    """One sequence of actions for each end that `count_ends` counts."""
    states, actions = paths(world, start, horizon)
    if not world.has_sensor:
        return actions
    seen = world.columns[world.offsets[world.n_states * world.n_actions + states]]
    return actions[np.unique(seen, return_index=True)[1]]
