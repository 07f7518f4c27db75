"""A channel with exponentially many inputs, held as the few small stages that make it.

An input is one choice a_t for each stage t, and its row is the product of sparse matrices

    W(a) = P_1[a_1] P_2[a_2] ... P_n[a_n],

of which the first has a single row. The stages are cut in two. The first half gives a table of
*heads*, each a distribution over the states at the cut. The second half, a *tail*, is applied to
many heads at once. Of a row we keep only its entropy and its most likely output. The mean of any
f(output) in every row is then one matrix product: the heads, times f pulled back through each tail.

Inputs are numbered with the first stage's choice as the least significant digit.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from autonomy_gym._utils.jit import kernel
from autonomy_gym._utils.types import Floats, Ints

# Heads that pass through a tail together, in the lanes of the processor's vector instructions.
LANES = 128
# Entries of a table that is worked on at once, so that it stays in the processor's cache.
BLOCK_ENTRIES = 2**17
MAX_GROUPS = 2**15

_vectorized = partial(kernel, fastmath={"contract"})


class Stages(NamedTuple):
    """Stage t leads from `widths[t]` states to `widths[t + 1]`, and has `choices[t]` choices.

    All stages share one CSR matrix, with the row `first_row[t] + choice * widths[t] + state`.
    """

    widths: Ints
    choices: Ints
    first_row: Ints
    offsets: Ints
    columns: Ints
    probabilities: Floats

    @classmethod
    def from_matrix(cls, channel: Any) -> "Stages":
        """The single stage whose choices are the rows of `channel`."""
        rows = sparse.csr_array(channel, dtype=float)
        n_rows, n_outputs = rows.shape
        integers = ([1, n_outputs], [n_rows], [0, n_rows], rows.indptr, rows.indices)
        widths, choices, first_row, offsets, columns = (np.array(i, np.int64) for i in integers)
        return cls(widths, choices, first_row, offsets, columns, rows.data)

    def choices_of(self, inputs: Ints) -> Ints:
        """The choice at each stage, as `[input, stage]`."""
        place_values = np.cumprod(self.choices) // self.choices
        return np.asarray(inputs[:, None] // place_values % self.choices)


class Cascade:
    """A channel, with the `entropies` of its rows in nats.

    `advance` is told the fraction of the work that is done, step by step.
    """

    def __init__(self, stages: Stages, advance: Callable[[float], object] | None = None) -> None:
        self.stages = stages
        choices, widths = stages.choices.tolist(), stages.widths.tolist()
        self.n_inputs, self.n_outputs = math.prod(choices), widths[-1]
        self._cut = _cheapest_cut(choices, widths)
        self._heads = _heads(stages, self._cut)
        n_heads = self._heads.shape[1]
        entropies = np.empty((self.n_inputs // n_heads, n_heads))
        modes = np.empty(entropies.shape, dtype=np.int16)
        lanes = min(LANES, max(8, BLOCK_ENTRIES // max(widths)))
        for first in range(0, n_heads, lanes):
            block = np.ascontiguousarray(self._heads[:, first : first + lanes])
            _describe_rows(stages, self._cut, block, first, entropies, modes)
            if advance:
                advance(block.shape[1] / n_heads)
        self.entropies, self._modes = entropies.ravel(), modes.ravel()

    def rows(self, inputs: Ints) -> Floats:
        return _rows(self.stages, self._cut, self._heads, inputs)

    def leaders(
        self, values: Floats, entropy_weight: float, by_mode: bool = True
    ) -> tuple[Ints, Floats]:
        """Score each input as W(a) · values − entropy_weight × H(W(a)).

        Returns the best input of each group, and its score. An empty group scores −inf. Inputs
        are grouped by their most likely output or, without `by_mode`, by their number.
        """
        tails = _pull_back(self.stages, self._cut, values).T
        n_heads = self._heads.shape[1]
        n_groups = min(self.n_outputs, MAX_GROUPS)
        inputs, scores = np.zeros(n_groups, dtype=np.int64), np.full(n_groups, -np.inf)
        step = max(1, BLOCK_ENTRIES // n_heads)
        for first in range(0, len(tails), step):
            means = (tails[first : first + step] @ self._heads).ravel()
            start, stop = first * n_heads, first * n_heads + len(means)
            groups = self._modes[start:stop]
            if not by_mode:
                groups = (np.arange(start, stop) * n_groups // self.n_inputs).astype(groups.dtype)
            _keep_leaders(
                means, self.entropies[start:stop], entropy_weight, groups, start, inputs, scores
            )
        return inputs, scores


def _cheapest_cut(choices: list[int], widths: list[int]) -> int:
    """The number of stages in a head for which the heads and tails take the least memory."""
    n_heads, n_tails, sizes = 1, math.prod(choices), []
    for n_choices, width in zip(choices, widths[1:], strict=True):
        n_heads, n_tails = n_heads * n_choices, n_tails // n_choices
        # Few heads leave the vector lanes empty, so tails count for more.
        sizes.append((n_heads + 8 * n_tails) * width)
    return sizes.index(min(sizes)) + 1


@_vectorized
def _push(stages: Stages, stage: int, choice: int, before: Floats, after: Floats, at: int) -> None:
    """Add to `after[:, at:]` what a choice makes of the distributions in `before`'s columns."""
    width, lanes = stages.widths[stage], before.shape[1]
    first = stages.first_row[stage] + choice * width
    for state in range(width):
        source = before[state]
        for entry in range(stages.offsets[first + state], stages.offsets[first + state + 1]):
            target, probability = after[stages.columns[entry], at:], stages.probabilities[entry]
            for lane in range(lanes):
                target[lane] += probability * source[lane]


@kernel
def _heads(stages: Stages, cut: int) -> Floats:
    """The distribution at the cut, as `[state, head]`."""
    heads = np.ones((1, 1))
    for stage in range(cut):
        count = heads.shape[1]
        longer = np.zeros((stages.widths[stage + 1], count * stages.choices[stage]))
        for choice in range(stages.choices[stage]):
            _push(stages, stage, choice, heads, longer, choice * count)
        heads = longer
    return heads


@_vectorized
def _pull_back(stages: Stages, cut: int, values: Floats) -> Floats:
    """The mean of `values` at the output, as `[state at the cut, tail]`."""
    means = values.copy().reshape(-1, 1)
    for stage in range(len(stages.choices) - 1, cut - 1, -1):
        width, n_choices, count = stages.widths[stage], stages.choices[stage], means.shape[1]
        earlier = np.zeros((width, count * n_choices))
        for choice in range(n_choices):
            first = stages.first_row[stage] + choice * width
            for state in range(width):
                row = first + state
                for entry in range(stages.offsets[row], stages.offsets[row + 1]):
                    column, probability = stages.columns[entry], stages.probabilities[entry]
                    for tail in range(count):
                        earlier[state, tail * n_choices + choice] += (
                            probability * means[column, tail]
                        )
        means = earlier
    return means


@kernel
def _rows(stages: Stages, cut: int, heads: Floats, inputs: Ints) -> Floats:
    rows = np.empty((len(inputs), stages.widths[-1]))
    for index, number in enumerate(inputs):
        rest, head = divmod(number, heads.shape[1])
        row = heads[:, head].copy()
        for stage in range(cut, len(stages.choices)):
            rest, choice = divmod(rest, stages.choices[stage])
            first = stages.first_row[stage] + choice * len(row)
            later = np.zeros(stages.widths[stage + 1])
            for state, mass in enumerate(row):
                if mass > 0:
                    for entry in range(
                        stages.offsets[first + state], stages.offsets[first + state + 1]
                    ):
                        later[stages.columns[entry]] += mass * stages.probabilities[entry]
            row = later
        for output, mass in enumerate(row):
            rows[index, output] = mass
    return rows


@kernel
def _describe_rows(
    stages: Stages, cut: int, heads: Floats, first: int, entropies: Floats, modes: Ints
) -> None:
    """Fill in `[tail, first + head]` for every tail, walking the tree of tails depth first."""
    choices, widths = stages.choices[cut:], stages.widths[cut:]
    depth = len(choices)
    levels = [heads]
    for level in range(depth):
        levels.append(np.empty((widths[level + 1], heads.shape[1])))
    path = np.zeros(depth, dtype=np.int64)
    changed = 0
    for _ in range(len(entropies)):
        for level in range(changed, depth):
            levels[level + 1].fill(0.0)
            _push(stages, cut + level, path[level], levels[level], levels[level + 1], 0)
        tail = 0
        for level in range(depth - 1, -1, -1):
            tail = tail * choices[level] + path[level]
        _describe_columns(levels[depth], entropies[tail, first:], modes[tail, first:])
        for changed in range(depth - 1, -1, -1):
            path[changed] = (path[changed] + 1) % choices[changed]
            if path[changed] > 0:
                break


@_vectorized
def _describe_columns(table: Floats, entropies: Floats, modes: Ints) -> None:
    n_outputs, lanes = table.shape
    total, peak, mode = np.zeros(lanes), np.zeros(lanes), np.zeros(lanes, dtype=np.int64)
    for output in range(n_outputs):
        masses = table[output]
        for lane in range(lanes):
            mass = masses[lane]
            total[lane] -= mass * _log(mass)
            is_peak = mass > peak[lane]
            mode[lane] += is_peak * (output - mode[lane])
            peak[lane] = max(peak[lane], mass)
    for lane in range(lanes):
        entropies[lane], modes[lane] = total[lane], mode[lane] % MAX_GROUPS


_SQRT_HALF_BITS = int(np.float64(0.5**0.5).view(np.int64))
_ATANH_SERIES = tuple(2 / power for power in range(19, 0, -2))


@partial(kernel, fastmath={"contract"}, forceinline=True)
def _log(x: float) -> float:
    """ln x to double precision, and finite at 0. Unlike the C library's, it vectorizes.

    With x = m 2^e and m within a factor √2 of 1, ln x = e ln 2 + 2 atanh((m − 1) / (m + 1)).
    """
    bits = np.float64(x).view(np.int64)
    exponent = (bits - _SQRT_HALF_BITS) >> 52
    mantissa = np.int64(bits - (exponent << 52)).view(np.float64)
    z = (mantissa - 1) / (mantissa + 1)
    series = 0.0
    for coefficient in _ATANH_SERIES:
        series = series * (z * z) + coefficient
    return float(np.int32(exponent) * math.log(2) + z * series)


@kernel
def _keep_leaders(
    means: Floats,
    entropies: Floats,
    entropy_weight: float,
    groups: Ints,
    first: int,
    inputs: Ints,
    scores: Floats,
) -> None:
    for index, mean in enumerate(means):
        score, group = mean - entropy_weight * entropies[index], groups[index]
        if score > scores[group]:
            inputs[group], scores[group] = first + index, score
