"""The ways to turn memories and environment states into symbols."""

from dataclasses import dataclass
from typing import ClassVar, Protocol, runtime_checkable

import numpy as np

from autonomy_gym._utils.checks import check_integer, check_number
from autonomy_gym._utils.types import Array, Floats, Ints
from autonomy_gym.estimation.clustering import cluster
from autonomy_gym.estimation.dependence import held_out_information
from autonomy_gym.estimation.diagnosis import GROUPED_ENV, MAX_GAIN
from autonomy_gym.estimation.labels import count, label_rows, singleton_share
from autonomy_gym.estimation.samples import Samples, Symbols

MAX_CLUSTERS, MAX_BLUR = 1024, 100
FEW_BINS = (
    "The memory has more structure than {:,} symbols show, so compare values at equal settings "
    "only. For a finer view, record more steps and pass more bins."
)


def check_blur(blur: object) -> float:
    size = check_number("blur", blur, minimum=0)
    if size > MAX_BLUR:
        raise ValueError(f"blur must be at most {MAX_BLUR}, which hides everything, got {blur!r}.")
    return size


@runtime_checkable
class Discretizer(Protocol):
    """Turns samples into symbols. It draws only from `rng`, so a seed fixes the result."""

    corrects_bias: ClassVar[bool]
    """Whether the measures are corrected for the finite sample, or are those of plain counts."""

    def symbols(self, samples: Samples, rng: np.random.Generator) -> Symbols: ...


@dataclass(frozen=True)
class Bins:
    """The estimator of Ingel et al. (2022): equal bins for each unit, and plain counts.

    It is here to reproduce their results. With many units nearly every memory gets a symbol of its
    own, and then even pure noise reads as autonomy.

    Args:
        n_bins: The number of bins for each unit.
        bounds: The range that they divide, for all units alike. Values outside it go to the
            outermost bins. The default is the range of the memories at hand.

    Raises:
        ValueError: If an argument is out of range.

    Example:
        >>> import numpy as np
        >>> import autonomy_gym as ag
        >>> clock = np.arange(3001) % 4 / 4
        >>> round(ag.estimate(clock, np.zeros(3000), ag.Bins(4, (0, 1))).a_m, 2)
        2.0
    """

    n_bins: int = 15
    bounds: tuple[float, float] | None = None
    corrects_bias: ClassVar[bool] = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "n_bins", check_integer("n_bins", self.n_bins, maximum=2**40))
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

    def symbols(self, samples: Samples, rng: np.random.Generator) -> Symbols:
        env, advice = samples.env_labels, []
        if singleton_share(env) > 0.5 and not samples.reactive:
            # States that never recur would explain everything, and so erase all autonomy.
            rows = samples.env
            binned = _bin(rows, rows.min(axis=0), rows.max(axis=0), self.n_bins)
            env, advice = label_rows(np.where(samples.env_is_nominal, rows, binned)), [GROUPED_ENV]

        memory = samples.memory
        if memory.dtype.kind != "f":
            return Symbols(label_rows(memory), env, "labels", advice=" ".join(advice))
        low, high = self.bounds or (memory.min(), memory.max())
        halves = _bin(memory, low, high, 2 * self.n_bins)
        labels = label_rows(halves // 2)
        if _gain(labels, label_rows(halves), env, samples) > MAX_GAIN:
            advice.insert(0, FEW_BINS.format(count(labels)))
        return Symbols(labels, env, f"{self.n_bins} bins for each unit", advice=" ".join(advice))


def _gain(labels: Ints, finer: Ints, env: Ints, samples: Samples) -> float:
    """How much more S, or S with E, tells about S' on held-out episodes with finer symbols."""
    if count(finer) <= count(labels):
        return 0.0
    # A reactive agent's symbols for E are those of S', which tell everything at any resolution.
    env = samples.stratum if samples.reactive else env
    coarse, fine = (held_out_information(memory, env, samples) for memory in (labels, finer))
    return float((fine - coarse).max())


def _bin(values: Floats, low: Array | float, high: Array | float, n_bins: int) -> Ints:
    span = np.subtract(high, low, dtype=float)
    positions = np.subtract(values, low, dtype=float)
    positions *= n_bins / np.where(span > 0, span, 1)
    return positions.clip(0, n_bins - 1).astype(np.min_scalar_type(n_bins))


@dataclass(frozen=True)
class Clusters:
    """The default estimator: the measures of the memory seen through noise of a stated size.

    The blurred memory is cut into cells, and the bias of a finite sample is removed. Integers, and
    floats that repeat exactly at different steps, are labels and are not blurred.

    Args:
        n_clusters: The most cells to use, up to 1,024. By default as many as the sample supports.
        blur: The standard deviation of the noise in every direction, as a share of the spread of
            the standardized units. Compare values at equal blur only.

    Raises:
        ValueError: If an argument is out of range.

    Example:
        >>> import numpy as np
        >>> import autonomy_gym as ag
        >>> rng = np.random.default_rng(0)
        >>> clock = np.arange(3001) % 2 + rng.normal(0, 0.01, 3001)
        >>> for blur in (0.1, 1.0):
        ...     measures = ag.estimate(clock, np.zeros(3000), ag.Clusters(blur=blur))
        ...     print(measures.blur, round(measures.a_m, 1))
        0.1 1.0
        1.0 0.2
    """

    n_clusters: int | None = None
    blur: float = 0.1
    corrects_bias: ClassVar[bool] = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "blur", check_blur(self.blur))
        if self.n_clusters is not None:
            n_clusters = check_integer("n_clusters", self.n_clusters, maximum=MAX_CLUSTERS)
            object.__setattr__(self, "n_clusters", n_clusters)

    def symbols(self, samples: Samples, rng: np.random.Generator) -> Symbols:
        return cluster(samples, self.n_clusters, self.blur, rng)
