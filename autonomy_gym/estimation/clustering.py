"""How `Clusters` chooses its symbols.

1. If the memories take a few values that keep coming back, or form islands within which only noise
   varies, those are the agent's states.
2. Otherwise the directions that are noise are removed, and islands are sought again.
3. Otherwise the memory has structure at every scale, and no resolution is the right one. It is then
   measured at a fixed one, so that results can be compared: `RESOLUTION` cells, seen through a
   slight blur. Without the blur, two memories that drift apart in training would turn from one
   symbol into two at once, and the curve would jump. With it, their difference fades in.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from autonomy_gym._utils.types import Floats, Ints
from autonomy_gym.estimation.denoising import Dynamics, unit_weights
from autonomy_gym.estimation.dependence import held_out_gain, held_out_information
from autonomy_gym.estimation.driven import Coordinates
from autonomy_gym.estimation.env_symbols import env_symbols, predicted_env_symbols
from autonomy_gym.estimation.environment import Environment
from autonomy_gym.estimation.geometry import (
    blurred,
    means,
    merge,
    nearest,
    principal_components,
    small_cells,
    variance,
    with_lone_columns,
)
from autonomy_gym.estimation.islands import find_islands
from autonomy_gym.estimation.labels import combine, count, label_rows, relabel
from autonomy_gym.estimation.samples import Samples, Symbols
from autonomy_gym.estimation.units import as_points, differ_by_rounding, size_classes

RESOLUTION = 32
# How many of those cells follow a continuous E, with own directions or without. If they were many,
# each would be visited by few episodes, and would name them.
DRIVEN_RESOLUTION = 8
# As a share of the spread of all memories.
BLUR = 0.05
# Shares of the variance: one that may go unresolved, and one of noise that is worth removing.
NEGLIGIBLE = 1e-4
MUCH_NOISE = 0.03
MAX_DIMENSIONS = 64
N_SMALL_CELLS = 100
# Where this share of the small cells are islands, there may be more states than cells.
CROWDED, N_MORE_CELLS = 0.8, 400
# States are told apart only if they have this many samples each, on average.
SAMPLES_PER_STATE = 6
# A unit is left out if this share of its variance lies within cells. It may carry this many bits.
LEFT_OUT, MAX_LOST = 0.25, 0.1


@dataclass(frozen=True, eq=False)
class View:
    """The memories as points, covered by small cells."""

    points: Floats
    cells: Ints

    def cut(self, limit: int, blur: float, rng: np.random.Generator) -> Ints:
        labels = merge(self.points, self.cells, limit, NEGLIGIBLE if blur else 0)
        seen = blurred(self.points, blur * np.sqrt(variance(self.points)), rng)
        return relabel(nearest(seen, means(self.points, labels)))


def cluster(samples: Samples, n_clusters: int | None, rng: np.random.Generator) -> Symbols:
    env = Environment(samples, rng)
    if samples.memory.dtype.kind != "f":
        return env_symbols(label_rows(samples.memory), env)
    states = None if n_clusters or samples.reactive else _exact_states(samples)
    if states is not None:
        return env_symbols(states, env)
    points = as_points(samples.memory)
    if points.size == 0:
        return env_symbols(np.zeros(len(points), dtype=int), env)
    if not samples.reactive:
        points *= unit_weights(points, samples.before, env.features, rng)
    symbols = _cluster_points(points, n_clusters, env, rng)
    if samples.reactive:
        return symbols
    sizes = size_classes(samples.memory)
    if sizes is not None:
        finer = symbols.memory if symbols.finer is None else symbols.finer
        symbols = replace(symbols, finer=combine(finer, sizes))
    return replace(symbols, loses_memory=_loses_a_unit(points, symbols, env))


def _exact_states(samples: Samples) -> Ints | None:
    """The distinct memories, if they are few and not tied to a step, as those that settle are."""
    most = len(samples) / SAMPLES_PER_STATE
    if len(np.unique(samples.memory[:, 0])) > most:
        return None
    states = label_rows(samples.memory)
    after = states[samples.after]
    visits = np.unique(combine(after, samples.step), return_index=True)[1]
    n_steps = np.bincount(relabel(after[visits]))
    if count(states) > most or np.mean(n_steps > 1) <= 0.95:
        return None
    return (
        None
        if differ_by_rounding(samples.memory[np.unique(states, return_index=True)[1]])
        else states
    )


def _cluster_points(
    units: Floats, n_clusters: int | None, env: Environment, rng: np.random.Generator
) -> Symbols:
    samples = env.samples
    components = principal_components(units, min(MAX_DIMENSIONS, len(samples) // 4), rng)
    points = with_lone_columns(components, units)
    # Nothing in a function of E is noise.
    dynamics = (
        None if samples.reactive else Dynamics(points, samples.before, env.features, env.classes)
    )

    views = []
    for view in _views(points, n_clusters or RESOLUTION, dynamics, rng):
        views.append(view)
        states = _states(points, view, dynamics, rng)
        if states is not None and n_clusters in (None, count(states)):
            return env_symbols(states, env)
        if states is not None:
            return _cut(views, n_clusters, env, rng)

    coordinates = None if env.recurs or samples.reactive else Coordinates.of(views[-1].points, env)
    if coordinates is None:
        return _cut(views, n_clusters, env, rng)
    limit = n_clusters or (RESOLUTION if coordinates.n_own else DRIVEN_RESOLUTION)
    symbols = predicted_env_symbols(*coordinates.cut(limit, rng), env)
    return replace(symbols, finer=coordinates.cut(4 * limit, rng)[0])


def _views(
    points: Floats, limit: int, dynamics: Dynamics | None, rng: np.random.Generator
) -> Iterator[View]:
    """The memories as they are, and then without their noise if they have much."""
    n_cells = min(max(N_SMALL_CELLS, 2 * limit + 32), max(len(points) // 4, limit), len(points))
    cells = small_cells(points, n_cells, rng)
    yield View(points, cells)
    if dynamics is not None:
        denoised = dynamics.dependent_part(points, cells)
        if NEGLIGIBLE < variance(denoised) / variance(points) < 1 - MUCH_NOISE:
            yield View(denoised, small_cells(denoised, n_cells, rng))


def _islands(points: Floats, view: View, rng: np.random.Generator) -> Iterator[Ints]:
    """Candidates for the states, from the view's cells and then, if those run out, from more."""
    n_islands = 0
    for islands in find_islands(points, view.cells):
        n_islands = count(islands)
        yield islands
    n_cells = min(N_MORE_CELLS, len(points) // SAMPLES_PER_STATE)
    if n_islands > CROWDED * N_SMALL_CELLS and n_cells > count(view.cells):
        # A generator of its own, so that a search in vain changes no result.
        for islands in find_islands(points, small_cells(view.points, n_cells, rng.spawn(1)[0])):
            # Scattered points are islands too, given a cell each.
            if np.mean(np.bincount(islands) == 1) < 0.1:
                yield islands


def _states(
    points: Floats, view: View, dynamics: Dynamics | None, rng: np.random.Generator
) -> Ints | None:
    """The islands, if nothing within them matters."""
    negligible, cells = NEGLIGIBLE * variance(points), view.cells
    for islands in _islands(points, view, rng):
        within: Floats = points - means(points, islands)[islands]
        if dynamics is not None and variance(within) >= negligible:
            within = dynamics.dependent_part(within, islands if count(islands) > 1 else cells)
        if variance(within) < negligible:
            return islands
    return None


def _loses_a_unit(units: Floats, symbols: Symbols, env: Environment) -> bool:
    """Whether the unit that varies most within cells tells about its own next value."""
    samples = env.samples
    within = units - means(units, symbols.memory)[symbols.memory]
    shares = np.einsum("ij,ij->j", within, within) / len(within)
    if shares.max() < LEFT_OUT:
        return False
    is_high = (units[:, shares.argmax()] > 0).astype(int)
    cells = combine(symbols.memory[samples.after], samples.stratum)
    for given in (cells, combine(cells, env.classes)):
        contexts = [given, combine(given, is_high[samples.before])]
        if held_out_gain(is_high[samples.after], contexts, samples.group).mean() > MAX_LOST:
            return True
    return False


def _cut(
    views: list[View], n_clusters: int | None, env: Environment, rng: np.random.Generator
) -> Symbols:
    """Cells at a fixed resolution, of the view whose cells are the most predictable."""
    limit = n_clusters or RESOLUTION
    # Blurred, a reactive agent's memory would no longer be a function of E.
    blur = 0 if n_clusters or env.samples.reactive else BLUR
    cuts = [(view.cut(limit, blur, rng), view) for view in views]
    if len(cuts) > 1:
        cuts.sort(key=lambda cut: held_out_information(cut[0], env.classes, env.samples)[-1])
    memory, view = cuts[-1]
    return replace(env_symbols(memory, env), finer=view.cut(2 * limit, blur / 2, rng))
