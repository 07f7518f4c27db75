"""What a smooth function of E predicts of the next memory.

The function is fitted to changes from step to step. Fitted to levels, a slowly changing E would
name the episode, and so account for a memory that has nothing to do with it. No sample is
predicted by a fit that saw it.
"""

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from autonomy_gym._utils.types import Floats, Ints
from autonomy_gym.estimation.geometry import standardize
from autonomy_gym.estimation.samples import Samples

N_WAVES, WAVE_DIMENSIONS = 384, 6
# In radians for each standard deviation of E.
FREQUENCIES = (0.6, 3.0)
N_FOLDS, BLOCK_STEPS = 4, 6
# As a share of a feature's mean square.
PENALTY = 1e-3


def predict(features: Floats, target: Floats, samples: Samples, rng: np.random.Generator) -> Floats:
    """Ridge regression of a centered target on the features and on random waves of them."""
    waves = np.hstack([features, _waves(features, target, rng)])
    fold: Ints = np.arange(len(target)) // BLOCK_STEPS % N_FOLDS
    steps = np.flatnonzero((np.diff(samples.episode) == 0) & (np.diff(fold) == 0))
    moves, changes = (values[steps + 1] - values[steps] for values in (waves, target))
    shape = _apply(_ridge(moves, changes, fold[steps]), waves - waves.mean(axis=0), fold)

    # Changes don't settle how far the levels follow. Other episodes do.
    design, fold = np.hstack([features, shape]), samples.group % N_FOLDS
    prediction = _apply(_ridge(design, target, fold), design, fold)
    slopes = (prediction * target).sum(axis=0) / (prediction**2).sum(axis=0).clip(min=1e-12)
    shrunk: Floats = prediction * slopes.clip(0, 1)
    return shrunk


def _ridge(design: Floats, target: Floats, fold: Ints) -> list[Floats]:
    """The weights without each fold."""
    parts = [(design[fold == k], target[fold == k]) for k in range(N_FOLDS)]
    grams, crosses = [x.T @ x for x, _ in parts], [x.T @ y for x, y in parts]
    gram, cross = np.sum(grams, axis=0, dtype=float), np.sum(crosses, axis=0, dtype=float)
    gram[np.diag_indices_from(gram)] += PENALTY * gram.diagonal().mean() + 1e-6
    return [
        cho_solve(cho_factor(gram - own_gram), cross - own_cross).astype(np.float32)
        for own_gram, own_cross in zip(grams, crosses, strict=True)
    ]


def _apply(weights: list[Floats], design: Floats, fold: Ints) -> Floats:
    prediction = np.empty((len(design), weights[0].shape[1]), np.float32)
    for k, matrix in enumerate(weights):
        prediction[fold == k] = design[fold == k] @ matrix
    return prediction


def _waves(points: Floats, target: Floats, rng: np.random.Generator) -> Floats:
    """Random Fourier features, of the directions of E that are most related to `target`."""
    if points.shape[1] > WAVE_DIMENSIONS:
        axes = np.linalg.svd(points.T @ target)[0]
        points = standardize(points @ axes[:, :WAVE_DIMENSIONS])
    n_waves = min(N_WAVES, 32 * 2 ** points.shape[1], len(points) // 8)
    frequencies = rng.standard_normal((points.shape[1], n_waves))
    frequencies *= np.geomspace(*FREQUENCIES, n_waves) / np.sqrt(max(points.shape[1], 1))
    phases = rng.uniform(0, 2 * np.pi, n_waves)
    waves: Floats = np.cos(points @ frequencies.astype(np.float32) + phases.astype(np.float32))
    return waves
