"""Whether the blur lets more through than the cells resolve, and what to change if so."""

import numpy as np

from autonomy_gym.estimation.cells import LEAST_BLUR, NOISY, Cells
from autonomy_gym.estimation.denoising import kurtosis, noise_axes, on_neighbors
from autonomy_gym.estimation.geometry import covariance, variance
from autonomy_gym.estimation.labels import combine
from autonomy_gym.estimation.samples import Samples, Symbols

# The bits that the blur may let through about the place within a cell. Values miss a part of them.
MAX_DETAIL = 0.6
# A memory whose main directions have a smaller excess kurtosis than this looks Gaussian.
MAX_KURTOSIS = 0.3
BLURS = (0.05, 0.1, 0.15, 0.2, 0.3, 0.5, 0.7, 1.0, 2.0)


def advice_on(cells: Cells, symbols: Symbols, samples: Samples, n_clusters: int | None) -> str:
    variances = np.linalg.eigvalsh(covariance(cells.residuals)).clip(min=0)

    def detail(blur: float) -> float:
        return float(np.log2(1 + variances / max(blur, LEAST_BLUR) ** 2).sum() / 2)

    is_noisy, n_cells = cells.noise_share > NOISY, len(cells.centers)
    if detail(cells.blur) <= MAX_DETAIL or (
        is_noisy and _leave_only_noise(cells, symbols, samples)
    ):
        return ""
    problem = f"At blur={cells.blur:g} the memory has more detail than {n_cells:,} cells show."
    if n_clusters:
        return f"{problem} Pass Clusters(n) with a larger n, or leave n out."
    enough = next((blur for blur in BLURS if detail(blur) < 0.8 * MAX_DETAIL), BLURS[-1])
    larger = f"discretizer=Clusters(blur={enough:g}), and compare values at equal blur only"
    if is_noisy or np.abs(kurtosis(cells.points[:, :4])).mean() < MAX_KURTOSIS:
        return f"{problem} It is noisy, so use ag.estimate_gaussian. Or pass {larger}."
    return f"{problem} Pass {larger}."


def _leave_only_noise(cells: Cells, symbols: Symbols, samples: Samples) -> bool:
    """Whether what the cells leave out has to do with neither the memory's steps nor E."""
    residuals, labels = cells.residuals, symbols.coarsen(cells.locate(cells.points))
    regressions = [
        *on_neighbors(cells.points + residuals, labels, samples),
        (samples.after, symbols.env),
        (samples.after, combine(symbols.env, labels[samples.before])),
    ]
    noise = noise_axes(residuals, regressions, least=0.3)
    return variance(residuals - residuals @ noise @ noise.T) < LEAST_BLUR**2
