"""The ways to turn memories and environment states into symbols."""

from dataclasses import dataclass
from typing import ClassVar, Protocol, runtime_checkable

import numpy as np

from autonomy_gym._checks import check_integer
from autonomy_gym._types import Array, Floats, Ints
from autonomy_gym.estimation.labels import label_rows
from autonomy_gym.estimation.samples import Samples, Symbols


@runtime_checkable
class Discretizer(Protocol):
    corrects_bias: ClassVar[bool]

    def symbols(self, samples: Samples, seed: int) -> Symbols: ...


@dataclass(frozen=True)
class Bins:
    """The estimator of Ingel et al. (2022): equal bins for each unit, and plain counts.

    It is here to reproduce their results. With many units nearly every memory gets a symbol of its
    own, and then even pure noise reads as autonomy.

    Args:
        n_bins: The number of bins for each unit.
        bounds: The range that they divide, for all units alike. Values outside it go to the
            outermost bins. The default is the range of the memories at hand.
    """

    n_bins: int = 15
    bounds: tuple[float, float] | None = None
    corrects_bias: ClassVar[bool] = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "n_bins", check_integer("n_bins", self.n_bins, maximum=2**31))
        if self.bounds is None:
            return
        problem = f"bounds must be two finite numbers (low, high), low first, got {self.bounds!r}."
        try:
            low, high = map(float, self.bounds)
        except (TypeError, ValueError) as error:
            raise ValueError(problem) from error
        if not -np.inf < low < high < np.inf:
            raise ValueError(problem)
        object.__setattr__(self, "bounds", (low, high))

    def symbols(self, samples: Samples, seed: int) -> Symbols:
        memory = samples.memory
        if memory.dtype.kind == "f":
            memory = self._bin(memory, *(self.bounds or (memory.min(), memory.max())))
        return Symbols(label_rows(memory), samples.env_labels)

    def _bin(self, values: Floats, low: Array | float, high: Array | float) -> Ints:
        span = np.subtract(high, low, dtype=float)
        positions = (
            np.subtract(values, low, dtype=float) / np.where(span > 0, span, 1) * self.n_bins
        )
        return positions.clip(0, self.n_bins - 1).astype(np.min_scalar_type(self.n_bins))


@dataclass(frozen=True)
class Clusters:
    """Clusters of memories, with bias correction."""

    n_clusters: int | None = None
    corrects_bias: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if self.n_clusters is not None:
            object.__setattr__(self, "n_clusters", check_integer("n_clusters", self.n_clusters))

    def symbols(self, samples: Samples, seed: int) -> Symbols:
        def cells(rows: Array, k: int) -> Ints:
            distinct = label_rows(rows)
            if rows.dtype.kind != "f" or distinct.max() < k:
                return distinct
            centers = rows[np.random.default_rng(seed).choice(len(rows), k, replace=False)]
            return ((centers**2).sum(axis=1) - 2 * rows @ centers.T).argmin(axis=1)

        return Symbols(cells(samples.memory, self.n_clusters or 16), cells(samples.env, 64))
