"""From trajectories to `Measures`."""

import warnings
from collections.abc import Iterable
from dataclasses import asdict, dataclass, is_dataclass, replace
from typing import Any

import numpy as np

from autonomy_gym._utils.checks import check_choice, check_integer
from autonomy_gym._utils.threads import one_thread
from autonomy_gym.estimation.diagnosis import diagnose
from autonomy_gym.estimation.discretizers import Clusters, Discretizer
from autonomy_gym.estimation.inference import bias_corrected, plug_in, to_measures
from autonomy_gym.estimation.samples import Samples
from autonomy_gym.estimation.trajectories import Trajectories
from autonomy_gym.information.measures import Measures
from autonomy_gym.information.pid.decomposition import METHODS

MAX_HISTORY = 100


class EstimationWarning(UserWarning):
    """An estimate is undersampled or under-resolved. The message says what to change."""


@dataclass(frozen=True)
class Estimator:
    """The settings of `estimate`, checked at once. Call it on `Trajectories`; it never warns.

    Attributes:
        discretizer: `Clusters()` by default. `Bins()` is the estimator of Ingel et al.
        history: m in A_m: how many earlier states count as part of E.
        pid: `"broja"` or `"sx"`.
        burn_in: How many steps to drop from the start of each episode.
        condition_on_time: Whether every measure is given the time step.
        intervals: Whether to report 95% intervals.
        seed: The same seed gives the same result.

    Raises:
        ValueError: If a setting is out of range.

    Example:
        >>> import numpy as np
        >>> import autonomy_gym as ag
        >>> bits = np.random.default_rng(0).integers(2, size=3000)
        >>> parity = np.cumsum([0, *bits]) % 2
        >>> estimator = ag.Estimator(ag.Clusters(blur=0.2))
        >>> estimator.method
        'Clusters(blur=0.2)'
        >>> round(estimator(ag.Trajectories.from_episodes(parity, bits)).synergy, 1)
        1.0
    """

    discretizer: Discretizer | None = None
    history: int = 0
    pid: str = "broja"
    burn_in: int = 0
    condition_on_time: bool = False
    intervals: bool = True
    seed: int = 0

    def __post_init__(self) -> None:
        if isinstance(self.discretizer, type) or not isinstance(
            self.discretizer, Discretizer | None
        ):
            raise ValueError(
                "discretizer must be ag.Clusters(), ag.Bins() or None, with the parentheses, "
                f"got {self.discretizer!r}."
            )
        for name, maximum in (("history", MAX_HISTORY), ("burn_in", None), ("seed", None)):
            value = check_integer(name, getattr(self, name), minimum=0, maximum=maximum)
            object.__setattr__(self, name, value)
        for name in ("condition_on_time", "intervals"):
            check_choice(name, getattr(self, name), (False, True))
        check_choice("pid", self.pid, METHODS)

    @property
    def method(self) -> str:
        """Names the quantity estimated. Values whose methods differ must not be pooled."""
        discretizer = self.discretizer or Clusters()
        settings: dict[str, Any] = asdict(discretizer) if is_dataclass(discretizer) else {}
        given = (f"{name}={value}" for name, value in settings.items() if value is not None)
        text = f"{type(discretizer).__name__}({' '.join(given)})"
        for name in ("pid", "burn_in", "condition_on_time"):
            if getattr(self, name) != getattr(Estimator, name):
                text += f" {name}={getattr(self, name)}"
        # It goes into one cell of a CSV file.
        return " ".join(text.replace(",", " ").split())

    def __call__(self, trajectories: Trajectories) -> Measures:
        samples = Samples.of(trajectories, self.history, self.burn_in, self.condition_on_time)
        discretizer = self.discretizer or Clusters()
        rng = np.random.default_rng(self.seed)
        # Matrices this small gain nothing from threads, which would only compete with torch's.
        with one_thread():
            symbols = discretizer.symbols(samples, rng)
            if discretizer.corrects_bias:
                terms = bias_corrected(samples, symbols, self.pid, rng)
            else:
                terms = plug_in(samples, symbols, self.pid, with_margins=self.intervals)
        return replace(
            to_measures(terms, self.pid, reactive=samples.reactive, with_intervals=self.intervals),
            diagnostics=diagnose(samples, symbols, terms, discretizer.corrects_bias),
            blur=symbols.blur,
            read_as=symbols.description or type(discretizer).__name__,
            history=self.history,
            agent_state=trajectories.agent_state,
            env_state=trajectories.env_state,
            source=trajectories.source,
        )


def estimate(
    memory: Any,
    env_states: Any,
    discretizer: Discretizer | None = None,
    history: int = 0,
    pid: str = "broja",
    burn_in: int = 0,
    seed: int = 0,
    *,
    condition_on_time: bool = False,
    intervals: bool = True,
    reactive: bool = False,
) -> Measures:
    """Estimate the autonomy measures of recorded episodes, in bits.

    A result that is undersampled or under-resolved comes with an `EstimationWarning`.

    Args:
        memory: An array or tensor `(episodes, T+1, units)`, a list of `(T+1, units)` of any
            lengths, or a single run `(T+1, units)`. Integers are labels, used as they are.
        env_states: The T states that each episode's agent read: numbers, strings, arrays, or
            tuples, dicts and dataclasses of those. A DataFrame has a state in each row.
            `env_states[t]` takes `memory[t]` to `memory[t + 1]`.
        discretizer: `Clusters()` by default. `Bins()` is the estimator of Ingel et al.
        history: m in A_m: how many earlier states count as part of E, up to 100. Each episode's
            first m triples are dropped.
        pid: `"broja"`, or `"sx"`, whose atoms may be negative.
        burn_in: How many steps to drop from the start of each episode.
        seed: The same seed gives the same result.
        condition_on_time: Whether every measure is given the time step, so that a clock reads 0.
            This needs many episodes.
        intervals: Whether to report 95% intervals. `Bins` is faster without.
        reactive: Whether each memory is by construction a function of the state just read. A_m is
            then exactly 0, and `env_states` may be None. `measure` sets it where it applies.

    Returns:
        The eight fields with their intervals, and what they rest on.

    Raises:
        ValueError: If the arrays don't fit together, hold NaN, or give fewer than 10 samples.

    Example:
        >>> import numpy as np
        >>> import autonomy_gym as ag
        >>> bits = np.random.default_rng(0).integers(2, size=3000)
        >>> parity = np.cumsum([0, *bits]) % 2
        >>> measures = ag.estimate(parity, bits)
        >>> round(measures.a_m, 1), round(measures.a_star, 1)
        (1.0, 0.0)
    """
    estimator = Estimator(discretizer, history, pid, burn_in, condition_on_time, intervals, seed)
    return with_warning(
        estimator(Trajectories.from_episodes(memory, env_states, reactive=reactive))
    )


def with_warning(measures: Measures, stacklevel: int = 3) -> Measures:
    """Pass a result through, and warn of its flags at the line that called our caller."""
    if measures.diagnostics.advice:
        warnings.warn(measures.diagnostics.advice, EstimationWarning, stacklevel=stacklevel)
    return measures


def resolution_curve(
    trajectories: Trajectories,
    resolutions: Iterable[int] = (2, 4, 8, 16, 32, 64),
    *,
    blur: float = Clusters.blur,
    **options: Any,
) -> dict[int, Measures]:
    """The measures with each number of cells. They level off where the cells are fine enough.

    Args:
        trajectories: The recorded episodes.
        resolutions: The most cells to use, for each result.
        blur: As for `Clusters`.
        **options: Those of `Estimator`.

    Returns:
        A result for each number of cells.

    Example:
        >>> import numpy as np
        >>> import autonomy_gym as ag
        >>> clock = ag.Trajectories.from_episodes(np.arange(3001) % 4 / 4, np.zeros(3000))
        >>> curve = ag.resolution_curve(clock, (1, 4, 8))
        >>> [round(measures.a_m, 1) for measures in curve.values()]
        [0.0, 2.0, 2.0]
    """
    return {n: Estimator(Clusters(n, blur), **options)(trajectories) for n in resolutions}
