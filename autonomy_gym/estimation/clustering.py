"""How `Clusters` makes its symbols: cut the memory into cells, blur it, and then read E."""

from dataclasses import replace
from math import ceil

import numpy as np

from autonomy_gym._utils.types import Ints
from autonomy_gym.estimation.cells import Cells
from autonomy_gym.estimation.env_symbols import with_env_symbols
from autonomy_gym.estimation.labels import count
from autonomy_gym.estimation.resolution import advice_on
from autonomy_gym.estimation.samples import Samples, Symbols
from autonomy_gym.estimation.units import exact_states

# The blur is drawn several times, for about this many triples in all.
MAX_DRAWS, ENOUGH_TRIPLES = 3, 9000
# One draw is enough if this share of the memories stays in its cell.
SETTLED = 0.75


def cluster(
    samples: Samples, n_clusters: int | None, blur: float, rng: np.random.Generator
) -> Symbols:
    states = exact_states(samples)
    may_merge = n_clusters if samples.memory.dtype.kind == "f" else None
    if states is not None and count(states) <= (may_merge or np.inf):
        symbols = Symbols(states, samples.env_labels, "labels")
        return with_env_symbols(symbols, Cells.of_labels(states), samples, rng)

    cells = Cells.of(samples, n_clusters, blur if states is None else 0.0, rng)
    first, *redrawn = _draws(cells, rng)
    symbols = Symbols(first, samples.env_labels, cells.kind, cells.blur, redrawn, cells.coarse)
    symbols = with_env_symbols(symbols, cells, samples, rng)
    return replace(symbols, advice=advice_on(cells, symbols, samples, n_clusters))


def _draws(cells: Cells, rng: np.random.Generator) -> list[Ints]:
    """Each memory's cell, under one draw of the blur or several."""
    most = min(ceil(ENOUGH_TRIPLES / len(cells.points)), MAX_DRAWS)
    draws = [cells.read(cells.points, rng) for _ in range(min(most, 2))]
    if np.mean(draws[0] == draws[-1]) > SETTLED:
        return draws[:1]
    return draws + [cells.read(cells.points, rng) for _ in range(most - 2)]
