"""How `Clusters` chooses its symbols.

1. If the memories form islands, and what varies within an island is noise, the islands are the
   agent's states.
2. Otherwise the directions that are noise are removed, and islands are sought again.
3. Otherwise the memory is a continuum, and gets `RESOLUTION` cells. That number is fixed, because a
   continuum has no best one, and values at different resolutions can't be compared.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from autonomy_gym._types import Floats, Ints
from autonomy_gym.estimation.denoising import Dynamics, damp_noisy_units
from autonomy_gym.estimation.dependence import held_out_information
from autonomy_gym.estimation.driven import Coordinates
from autonomy_gym.estimation.env_symbols import env_symbols, predicted_env_symbols
from autonomy_gym.estimation.environment import Environment
from autonomy_gym.estimation.geometry import (
    means,
    merge,
    principal_components,
    small_cells,
    standardize,
    variance,
)
from autonomy_gym.estimation.islands import SAME_STATE, find_islands
from autonomy_gym.estimation.labels import count, label_rows
from autonomy_gym.estimation.samples import Samples, Symbols

RESOLUTION = 32
MAX_DIMENSIONS = 64
N_SMALL_CELLS = 100
# More islands than RESOLUTION count only if they are this far apart.
WIDE_GAP = 0.2
# The share of the variance that may go unresolved.
TOLERANCE = 0.002
MUCH_NOISE = 0.03


@dataclass(frozen=True, eq=False)
class View:
    """The memories as points, covered by small cells."""

    points: Floats
    cells: Ints


def cluster(samples: Samples, n_clusters: int | None, rng: np.random.Generator) -> Symbols:
    env = Environment(samples, rng)
    if samples.memory.dtype.kind != "f":
        return env_symbols(label_rows(samples.memory), env)
    points = standardize(samples.memory)
    if points.size == 0:
        return env_symbols(np.zeros(len(points), dtype=int), env)
    if not samples.reactive:
        points = damp_noisy_units(points, samples.before, env.features)
    points = principal_components(points, min(MAX_DIMENSIONS, len(samples) // 4), rng)
    dynamics = (
        None if samples.reactive else Dynamics(points, samples.before, env.features, env.classes)
    )

    limit, tolerance = (n_clusters, 0.0) if n_clusters else (RESOLUTION, TOLERANCE)
    views = []
    for view in _views(points, limit, dynamics, rng):
        views.append(view)
        states = _states(points, view.cells, dynamics)
        if states is not None and n_clusters in (None, count(states)):
            return env_symbols(states, env)
        if states is not None:
            break
    else:
        coordinates = None if env.recurs or samples.reactive else Coordinates.of(view.points, env)
        if coordinates is not None:
            memory, predicted, surrogates = coordinates.cut(limit, rng)
            symbols = predicted_env_symbols(memory, predicted, surrogates, env)
            return replace(symbols, finer=coordinates.cut(2 * limit, rng)[0])

    candidates = [(merge(view.points, view.cells, limit, tolerance), view) for view in views]
    memory, view = _most_predictable(candidates, env)
    return replace(
        env_symbols(memory, env), finer=merge(view.points, view.cells, 2 * limit, tolerance)
    )


def _views(
    points: Floats, limit: int, dynamics: Dynamics | None, rng: np.random.Generator
) -> Iterator[View]:
    """The memories as they are, and then without their noise if they have much."""
    n_cells = max(min(N_SMALL_CELLS, len(points) // 4), min(3 * limit, len(points) // 2))
    cells = small_cells(points, n_cells, rng)
    yield View(points, cells)
    if dynamics is not None:
        denoised = dynamics.dependent_part(points, cells)
        if TOLERANCE < variance(denoised) / variance(points) < 1 - MUCH_NOISE:
            yield View(denoised, small_cells(denoised, n_cells, rng))


def _states(points: Floats, cells: Ints, dynamics: Dynamics | None) -> Ints | None:
    """The islands, if nothing within them matters."""
    negligible = TOLERANCE * variance(points)
    for islands in find_islands(points, cells, SAME_STATE):
        n_islands = count(islands)
        if (
            n_islands > RESOLUTION
            and count(next(find_islands(points, islands, WIDE_GAP))) < 0.9 * n_islands
        ):
            return None
        within = points - means(points, islands)[islands]
        if dynamics is not None and variance(within) >= negligible:
            within = dynamics.dependent_part(within, islands if n_islands > 1 else cells)
        if variance(within) < negligible:
            return islands
    return None


def _most_predictable(candidates: list[tuple[Ints, View]], env: Environment) -> tuple[Ints, View]:
    if len(candidates) == 1:
        return candidates[0]
    return max(candidates, key=lambda pair: held_out_information(pair[0], env.classes, env.samples))
