"""How `Clusters` makes its symbols: cut the memory into cells, blur it, and then read E."""

from dataclasses import replace
from math import ceil

import numpy as np

from autonomy_gym._utils.types import Ints
from autonomy_gym.estimation.cells import LEAST_BLUR, MAX_CELLS, NOISY, SAMPLES_PER_CELL, Cells
from autonomy_gym.estimation.denoising import noise_axes, on_neighbors
from autonomy_gym.estimation.env_symbols import with_env_symbols
from autonomy_gym.estimation.geometry import covariance, variance
from autonomy_gym.estimation.labels import combine, count
from autonomy_gym.estimation.samples import Samples, Symbols
from autonomy_gym.estimation.units import exact_states

# The blur is drawn several times, for up to this many triples in all.
MAX_DRAWS, ENOUGH_TRIPLES = 3, 9000
# One draw is enough if this share of the memories stays in its cell.
SETTLED = 0.75
# The bits of detail that may lie within cells. A value falls short by a fraction of them.
MAX_DETAIL = 0.6
LARGER_BLURS = (0.05, 0.1, 0.15, 0.2, 0.3, 0.5, 0.7, 1.0, 2.0)


def cluster(
    samples: Samples, n_clusters: int | None, blur: float, rng: np.random.Generator
) -> Symbols:
    states = exact_states(samples)
    is_float = samples.memory.dtype.kind == "f"
    if states is not None and not (is_float and count(states) > (n_clusters or np.inf)):
        cells = Cells.of_labels(states)
        symbols = Symbols(states, samples.env_labels, "labels")
        return symbols if samples.reactive else with_env_symbols(symbols, cells, samples, rng)

    cells = Cells.of(samples, n_clusters, blur if states is None else 0.0, rng)
    first, *others = _draws(cells, rng)
    symbols = Symbols(
        first, samples.env_labels, cells.kind, cells.blur, tuple(others), cells.coarse
    )
    if not samples.reactive:
        symbols = with_env_symbols(symbols, cells, samples, rng)
    return replace(symbols, advice=_cell_advice(cells, samples, symbols.env, n_clusters))


def _draws(cells: Cells, rng: np.random.Generator) -> list[Ints]:
    """The memories' cells, about as many times as there are cells that one memory may land in."""
    most = min(ceil(ENOUGH_TRIPLES / len(cells.points)), MAX_DRAWS)
    draws = [cells.read(cells.points, rng) for _ in range(min(most, 2))]
    if np.mean(draws[0] == draws[-1]) > SETTLED:
        return draws[:1]
    return draws + [cells.read(cells.points, rng) for _ in range(most - 2)]


def _cell_advice(cells: Cells, samples: Samples, env: Ints, n_clusters: int | None) -> str:
    """What to change, if the blur lets through more than the cells resolve, and that matters."""
    residuals = cells.residuals
    variances = np.linalg.eigvalsh(covariance(residuals)).clip(min=0)

    def detail(blur: float) -> float:
        return float(np.log2(1 + variances / max(blur, LEAST_BLUR) ** 2).sum() / 2)

    is_noisy = cells.noise_share > NOISY
    if detail(cells.blur) <= MAX_DETAIL or (is_noisy and _is_only_noise(cells, samples, env)):
        return ""
    problem = (
        f"At blur={cells.blur:g} the memory has more detail than {len(cells.centers):,} cells show."
    )
    if n_clusters:
        return f"{problem} Pass Clusters(n) with a larger n, or leave it out."
    enough = next((b for b in LARGER_BLURS if detail(b) < 0.8 * MAX_DETAIL), LARGER_BLURS[-1])
    larger = f"discretizer=Clusters(blur={enough:g}), and compare values at equal blur only"
    # Where steps seldom recur, they leave room for fewer cells than the samples would.
    if is_noisy or len(cells.centers) < 0.9 * min(len(samples) / SAMPLES_PER_CELL, MAX_CELLS):
        return f"{problem} It is noisy, so use ag.estimate_gaussian. Or pass {larger}."
    return f"{problem} Pass {larger}."


def _is_only_noise(cells: Cells, samples: Samples, env: Ints) -> bool:
    """Whether what the cells leave out has to do with neither the memory's steps nor E."""
    located, residuals = cells.locate(cells.points), cells.residuals
    regressions = [*on_neighbors(np.hstack([cells.points, residuals]), located, samples)]
    both = combine(env, cells.coarse[located[samples.before]])
    regressions += [(samples.after, env), (samples.after, both)]
    noise = noise_axes(residuals, regressions, least=0.3)
    return variance(residuals - residuals @ noise @ noise.T) < 1e-6
