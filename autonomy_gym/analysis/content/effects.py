"""How much more later actions change when a swapped memory had another value of a variable."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np
from scipy import sparse

from autonomy_gym._utils.types import Bools, Floats, Ints
from autonomy_gym.analysis.content.decoding import Z_95, Bounded
from autonomy_gym.analysis.following import follow
from autonomy_gym.reporting.answer import MOVES
from autonomy_gym.rollouts.frozen import FrozenModel
from autonomy_gym.rollouts.replay import RecordedSteps

# Episodes of up to 32 steps are followed whole. In longer ones, every step is followed for this
# many lags over the length, every other step twice as far, every fourth four times, and so on.
LAGS_TIMES_LENGTH, MIN_LAGS = 1024, 4


@dataclass(frozen=True, eq=False)
class Swaps:
    """Pairs of recorded steps, ordered by the receiver's time step, and the effects by lag."""

    kinds: Ints
    """How each donor was chosen."""
    receivers: Ints
    donors: Ints
    steps: Ints
    effects: sparse.csr_array
    shortest_reach: int

    @classmethod
    def of(
        cls, frozen: FrozenModel, recorded: RecordedSteps, pairs: list[tuple[Ints, Ints, int]]
    ) -> Self:
        """From groups of receivers, their donors and their kind."""
        columns = np.hstack([np.broadcast_arrays(*group) for group in pairs])
        receivers, donors, kinds = columns[:, np.argsort(recorded.step[columns[0]], kind="stable")]
        length = int(recorded.step.max()) + 1
        shortest = max(LAGS_TIMES_LENGTH // length, MIN_LAGS)

        def is_wanted(lag: int, origins: Ints) -> Bools:
            return np.asarray(
                (recorded.step[origins] - 1) % 2 ** (lag // shortest).bit_length() == 0
            )

        entries: list[tuple[Floats, Ints, Ints]] = [
            (np.zeros(0), np.zeros(0, int), np.zeros(0, int))
        ]
        by_lag = follow(frozen, recorded, receivers, donors, "memory", is_wanted)
        for lag, (followed, moves) in enumerate(by_lag):
            moved = np.flatnonzero(moves)
            entries.append((moves[moved], followed[moved], np.full(len(moved), lag)))
        moves, *places = map(np.concatenate, zip(*entries, strict=True))
        effects = sparse.csr_array((moves, places), shape=(len(receivers), length))
        return cls(kinds, receivers, donors, recorded.step[receivers], effects, shortest)

    def reach(self, step: int) -> float:
        """How many lags were followed from this step."""
        return self.shortest_reach * ((step - 1) & -(step - 1) or np.inf)

    def at(self, step: int) -> tuple[slice, Ints, Floats]:
        """This step's pairs, the lags at which any action moved, and `effects[pair, lag]` there."""
        pairs = slice(*self.steps.searchsorted([step, step + 1]))
        bounds = self.effects.indptr[pairs.start : pairs.stop + 1]
        entries = slice(bounds[0], bounds[-1])
        lags, columns = np.unique(self.effects.indices[entries], return_inverse=True)
        effects = np.zeros((len(bounds) - 1, len(lags)))
        effects[np.repeat(np.arange(len(effects)), np.diff(bounds)), columns] = self.effects.data[
            entries
        ]
        if len(lags):
            # Where lengths differ, each pair's effect comes at another lag. So add the largest.
            lags, effects = (
                np.append(lags, lags[-1]),
                np.column_stack([effects, effects.max(axis=1)]),
            )
        return pairs, lags, effects


def contrasts(effects: Floats, is_other: Bools) -> Floats:
    """In standard errors, how far the pairs `is_other[..., pair]` exceed the rest at each lag."""
    weights = is_other - is_other.mean(axis=-1, keepdims=True)
    scales = np.sqrt(np.square(weights).sum(axis=-1, keepdims=True)) * effects.std(axis=0)
    scores: Floats = weights @ effects / (scales + 1e-9)
    return scores


@dataclass(frozen=True)
class Peak:
    """Of one step's swaps, at the lag where the other value matters most."""

    score: float = 0.0
    """In standard errors."""
    lag: int = 0
    effect: Bounded = field(default_factory=Bounded)

    @classmethod
    def of(cls, lags: Ints, effects: Floats, is_other: Bools) -> Self:
        if not len(lags) or is_other.all() or not is_other.any():
            return cls(effect=Bounded(high=float(effects.max(initial=0))))
        scores, other, same = contrasts(effects, is_other), effects[is_other], effects[~is_other]
        gaps = other.mean(axis=0) - same.mean(axis=0)
        # Of the lags that are about as clear, the largest effect counts.
        best = int(np.where(scores >= 0.8 * scores.max(), gaps, -np.inf).argmax())
        error = np.sqrt(other[:, best].var() / len(other) + same[:, best].var() / len(same))
        bounds = np.clip(gaps[best] + Z_95 * error * np.array([0, -1, 1]), 0, 1)
        return cls(float(scores.max()), int(lags[best]), Bounded(*bounds.tolist()))


def beyond_chance(peaks: list[Peak], chance: float, swaps: Swaps) -> tuple[list[Bounded], Bools]:
    """Each step's effect, or 0 if it scores no more than `chance`; and whether that is use."""
    effects, due, pending = [], -1, Bounded()
    for step, peak in enumerate(peaks):
        effect = peak.effect if peak.score > chance else Bounded(high=peak.effect.high)
        if due >= step + swaps.reach(step) and pending.value > effect.value:
            # An earlier effect that is due beyond this step's reach passes through it.
            effect = pending
        elif effect.value > MOVES and step + peak.lag >= due:
            due, pending = step + peak.lag, effect
        effects.append(effect)
    return effects, np.array([effect.value > MOVES for effect in effects])
