"""The open-loop channel from one state, as a cascade over only the states that it can reach.

Until a step is stochastic, all that matters of the actions is where they led, so the first
stage chooses one of those states. Each later step is a stage, in which actions that do the same in
every reachable state count as one choice. The sensor is a last stage with a single choice.

States are numbered in the order in which they are found. Starts whose surroundings look alike
therefore get identical stages, and need to be solved only once.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from autonomy_gym._utils.jit import kernel
from autonomy_gym._utils.types import Floats, Ints
from autonomy_gym.exact.open_loop.reachability import paths
from autonomy_gym.exact.open_loop.world import World
from autonomy_gym.information.capacity.cascade import Stages

# The limits for one state.
MAX_SEQUENCES = 2**26  # Each takes 10 bytes.
MAX_OPERATIONS = 10**11  # Multiplications, to find the entropy of every sequence.
MAX_ENTRIES = 2**25  # Of all stages together, and of the solver's dense matrix.
MAX_SOLVER_ROWS = 4096

# Numba would compile a function once more for each of Python's own True and False.
_ACT: Any = np.False_
_SENSE: Any = np.True_


@dataclass(frozen=True)
class OpenLoopChannel:
    """`origins` are the first stage's choices, and `actions[stage - 1, choice]` the others'."""

    world: World
    start: int
    certain_steps: int
    origins: Ints
    actions: Ints
    stages: Stages

    def sequences(self, inputs: Ints) -> Ints:
        """The actions, as `[input, step]`, that the cascade's `inputs` stand for."""
        choices = self.stages.choices_of(inputs)
        states, lead_ins = paths(self.world, self.start, self.certain_steps)
        later = np.arange(len(self.actions) - self.world.has_sensor)
        lead_in = lead_ins[np.searchsorted(states, self.origins[choices[:, 0]])]
        return np.hstack([lead_in, self.actions[later, choices[:, later + 1]]])


class Unroller:
    def __init__(self, world: World, horizon: int) -> None:
        self.world, self.horizon = world, horizon
        self._numbers = np.full(world.width, -1)

    def feasible_horizon(self, starts: Ints) -> int:
        """The largest horizon, up to ours, that is within the limits for all of `starts`."""
        horizon = self.horizon
        # A shuffle meets a costly start early, which cuts short the survey of all the others.
        for start in np.random.default_rng(0).permutation(starts).tolist():
            horizon = _survey(self.world, start, horizon, self._numbers)[0]
        return horizon

    def channel(self, start: int) -> OpenLoopChannel:
        _, certain, origins, size = _survey(self.world, start, self.horizon, self._numbers)
        actions, fields = _unroll(self.world, origins, self.horizon - certain, size, self._numbers)
        return OpenLoopChannel(self.world, start, certain, origins, actions, Stages(*fields))


@kernel
def _survey(world: World, start: int, horizon: int, numbers: Ints) -> tuple[int, int, Ints, int]:
    """The steps within the limits, the certain steps, where those lead, and the stages' entries."""
    layer = origins = np.full(1, start)
    certain_steps, sequences, operations, entries, seen_entries = 0, 1.0, 0.0, 1, 0
    for step in range(horizon):
        actions, reached, n_entries = _step(world, layer, _ACT, numbers)
        if certain_steps == step and n_entries == len(layer) * len(actions):
            certain_steps, origins = step + 1, reached
            sequences, entries = float(len(reached)), len(reached)
        else:
            operations += sequences * n_entries
            sequences *= len(actions)
            entries += n_entries
        layer, width = reached, len(reached)
        if world.has_sensor:
            _, seen, seen_entries = _step(world, layer, _SENSE, numbers)
            width = max(width, len(seen))
        if certain_steps > step and seen_entries <= len(layer):
            continue  # At this horizon the ends are only counted.
        solver_rows = min(sequences, width)
        if (
            sequences > MAX_SEQUENCES
            or operations + sequences * (seen_entries + width) > MAX_OPERATIONS
            or max(entries + seen_entries, solver_rows * width) > MAX_ENTRIES
            or solver_rows > MAX_SOLVER_ROWS
        ):
            return step, certain_steps, origins, 0
    return horizon, certain_steps, origins, entries + seen_entries


@kernel
def _unroll(
    world: World, origins: Ints, steps: int, size: int, numbers: Ints
) -> tuple[Ints, tuple[Ints, Ints, Ints, Ints, Ints, Floats]]:
    n_stages = 1 + steps + world.has_sensor
    widths, choices = np.ones(n_stages + 1, np.int64), np.ones(n_stages, np.int64)
    first_row = np.zeros(n_stages + 1, np.int64)
    actions = np.zeros((n_stages - 1, world.n_actions), np.int64)
    # The first stage is the identity, and these values are right for it.
    offsets, columns, probabilities = np.arange(size + 1), np.arange(size), np.ones(size)
    layer = origins
    widths[1] = choices[0] = first_row[1] = row = entry = len(origins)
    for stage in range(1, n_stages):
        is_sensor = stage > steps
        distinct, reached, _ = _step(world, layer, is_sensor, numbers)
        for number, state in enumerate(reached):
            numbers[state] = number
        for choice, action in enumerate(distinct):
            actions[stage - 1, choice] = action
            for state in layer:
                source = _row(world, state, action, is_sensor)
                for index in range(world.offsets[source], world.offsets[source + 1]):
                    columns[entry] = numbers[world.columns[index]]
                    probabilities[entry] = world.probabilities[index]
                    entry += 1
                row += 1
                offsets[row] = entry
        for state in reached:
            numbers[state] = -1
        layer = reached
        widths[stage + 1], choices[stage], first_row[stage + 1] = len(layer), len(distinct), row
    return actions, (widths, choices, first_row, offsets[: row + 1], columns, probabilities)


@kernel
def _step(world: World, layer: Ints, is_sensor: bool, numbers: Ints) -> tuple[Ints, Ints, int]:
    """The actions that differ somewhere in `layer`, what they reach, and by how many entries."""
    actions = np.zeros(1 if is_sensor else world.n_actions, np.int64)
    n_actions = n_entries = 0
    for action in range(len(actions)):
        for earlier in actions[:n_actions]:
            if _act_alike(world, layer, action, earlier):
                break
        else:
            actions[n_actions] = action
            n_actions += 1
            for state in layer:
                row = _row(world, state, action, is_sensor)
                n_entries += world.offsets[row + 1] - world.offsets[row]

    reached, count = np.empty(min(n_entries, world.width), np.int64), 0
    for action in actions[:n_actions]:
        for state in layer:
            row = _row(world, state, action, is_sensor)
            for index in range(world.offsets[row], world.offsets[row + 1]):
                end = world.columns[index]
                if numbers[end] < 0:
                    numbers[end], reached[count] = count, end
                    count += 1
    for end in reached[:count]:
        numbers[end] = -1
    return actions[:n_actions], reached[:count], n_entries


@kernel
def _act_alike(world: World, layer: Ints, action: int, other: int) -> bool:
    for state in layer:
        row, other_row = state * world.n_actions + action, state * world.n_actions + other
        first, shift = world.offsets[row], world.offsets[other_row] - world.offsets[row]
        if world.offsets[other_row + 1] - world.offsets[row + 1] != shift:
            return False
        for index in range(first, world.offsets[row + 1]):
            if (
                world.columns[index] != world.columns[index + shift]
                or world.probabilities[index] != world.probabilities[index + shift]
            ):
                return False
    return True


@kernel
def _row(world: World, state: int, action: int, is_sensor: bool) -> int:
    if is_sensor:
        return world.n_states * world.n_actions + state
    return state * world.n_actions + action
