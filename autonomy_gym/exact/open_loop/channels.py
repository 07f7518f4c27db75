"""Solving the open-loop channel of many starts: by counting where that is exact, else in full."""

from collections.abc import Callable, Sequence

import numpy as np

from autonomy_gym._utils.progress import Advance, progress_bar
from autonomy_gym._utils.threads import one_thread
from autonomy_gym._utils.types import Floats, Ints
from autonomy_gym.exact.open_loop.reachability import BATCH, count_ends, distinguishable_paths
from autonomy_gym.exact.open_loop.unrolling import MAX_SEQUENCES, Unroller
from autonomy_gym.exact.open_loop.world import World, digest
from autonomy_gym.information.capacity.cascade import Cascade, Stages
from autonomy_gym.information.capacity.solver import (
    Optimum,
    capacity,
    max_noise_entropy,
    max_output_entropy,
)

MEASURES: dict[str, Callable[[Cascade], Optimum]] = {
    "empowerment": capacity,
    "causal_path_entropy": max_output_entropy,
    "noise_entropy": max_noise_entropy,
}
MAX_HORIZON = 10_000

Distribution = dict[tuple[int, ...], float]


class HorizonError(ValueError):
    """The horizon is past the limits. `feasible` is the largest that is not."""

    def __init__(self, horizon: int, feasible: int) -> None:
        super().__init__(horizon, feasible)
        self.horizon, self.feasible = horizon, feasible

    def __str__(self) -> str:
        cause = (
            f"no horizon may exceed {MAX_HORIZON:,}"
            if self.feasible == MAX_HORIZON
            else "under noise, the work grows with the number of action sequences (at most "
            f"{MAX_SEQUENCES:,} from a state) and with the number of states that they reach"
        )
        return (
            f"horizon={self.horizon:,} is past the limit: {cause}. "
            f"The largest feasible horizon here is {self.feasible}."
        )


class OpenLoopSolver:
    def __init__(
        self, world: World, horizon: int, measures: Sequence[str], wants_distributions: bool
    ) -> None:
        self._world, self._horizon, self._measures = world, horizon, measures
        self._wants_distributions = wants_distributions
        self._unroller = Unroller(world, min(horizon, MAX_HORIZON))
        self._optima_by_digest: dict[bytes, list[Optimum]] = {}

    def solve(
        self, starts: Ints, progress: bool
    ) -> tuple[Floats, Floats, list[dict[int, Distribution]]]:
        """Bits and gaps as `[measure, start]`, and each measure's distributions by start."""
        counts = self._count(starts, progress)
        uncounted = np.flatnonzero(counts == 0)
        feasible = self._unroller.feasible_horizon(starts[uncounted])
        if feasible < self._horizon:
            raise HorizonError(self._horizon, feasible)

        counts_options = np.array([name != "noise_entropy" for name in self._measures])
        bits = np.outer(counts_options, np.log2(np.maximum(counts, 1)))
        gaps = np.zeros_like(bits)
        distributions: list[dict[int, Distribution]] = [{} for _ in self._measures]
        if self._wants_distributions:
            for start in starts[counts > 0].tolist():
                paths = distinguishable_paths(self._world, start, self._horizon)
                for by_start in distributions:
                    by_start[start] = _distribution(paths, np.full(len(paths), 1 / len(paths)))

        title = f"Solving at horizon {self._horizon}"
        with one_thread(), progress_bar(title, len(uncounted), show=progress) as advance:
            for place, start in zip(uncounted.tolist(), starts[uncounted].tolist(), strict=True):
                channel = self._unroller.channel(start)
                for index, best in enumerate(self._optima(channel.stages, advance)):
                    bits[index, place], gaps[index, place] = best.bits, best.gap
                    if self._wants_distributions:
                        sequences = channel.sequences(best.inputs)
                        distributions[index][start] = _distribution(sequences, best.weights)
        return bits, gaps, distributions

    def _count(self, starts: Ints, progress: bool) -> Ints:
        world, horizon = self._world, self._unroller.horizon
        if self._horizon > horizon and len(world.columns) == len(world.offsets) - 1:
            raise HorizonError(self._horizon, horizon)
        counts = np.zeros_like(starts)
        with progress_bar(f"Counting at horizon {horizon}", len(starts), show=progress) as advance:
            for first in range(0, len(starts), BATCH):
                batch = starts[first : first + BATCH]
                counts[first : first + BATCH] = count_ends(world, batch, horizon)
                advance(len(batch))
        return counts

    def _optima(self, stages: Stages, advance: Advance) -> list[Optimum]:
        key = digest(stages)
        if key in self._optima_by_digest:
            advance(1)
        else:
            # The rows' entropies take most of the time where it is long.
            cascade = Cascade(stages, lambda fraction: advance(0.8 * fraction))
            self._optima_by_digest[key] = [MEASURES[name](cascade) for name in self._measures]
            advance(0.2)
        return self._optima_by_digest[key]


def _distribution(sequences: Ints, weights: Floats) -> Distribution:
    order = np.argsort(-weights, kind="stable")
    return dict(zip(map(tuple, sequences[order].tolist()), weights[order].tolist(), strict=True))
