"""The bits that memories hold of some variables, by a decoder that is scored on other episodes.

The decoder is a ridge regression on the blurred memory: linear, or with radial features too,
whichever errs less. Its gain in log-likelihood is a lower bound on the mutual information.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import log_softmax, softmax

from autonomy_gym._utils.types import Floats, Ints
from autonomy_gym.analysis.content.variables import Values
from autonomy_gym.estimation.geometry import means, principal_axes
from autonomy_gym.estimation.labels import count, indicators

N_FOLDS = 5
MAX_DIMENSIONS, MAX_LANDMARKS, SAMPLES_PER_FEATURE = 48, 64, 4
PENALTIES = np.array([0.03, 3.0])
# From predicted indicators to probabilities: sharpened by one of these, or mixed with the prior.
SHARPNESS = np.array([0.0, 1, 2, 4, 7, 12, 20, 40])[:, None, None]
PRIOR_SHARES = np.array([0.002, 0.02, 0.1])[:, None, None]
# Directions that are this much fainter than the blur are left out.
FAINT = 0.1
Z_95 = 1.96


@dataclass(frozen=True)
class Bounded:
    """A value and its 95% interval."""

    value: float = 0.0
    low: float = 0.0
    high: float = 0.0


def stored_bits(
    points: Floats,
    labels: Ints | None,
    variables: list[Values],
    blur: float,
    rng: np.random.Generator,
) -> list[Bounded]:
    """`points` are centered memories. Exact `labels` of them are read without the blur."""
    n = len(points)
    limit = min(MAX_DIMENSIONS, n // SAMPLES_PER_FEATURE)
    seen = points @ principal_axes(points, limit, (FAINT * blur) ** 2 + 1e-12, rng)
    seen = seen + blur * rng.standard_normal(seen.shape)
    exact = indicators(labels) if labels is not None and labels.any() else seen[:, :0]
    if not (seen.size or exact.size):
        return [Bounded()] * len(variables)
    linear = np.hstack([np.ones((n, 1)), seen, exact])
    features = np.hstack([linear, _radial_features(seen, rng)])
    targets = np.hstack([values.targets for values in variables])
    predictions = _held_out_predictions(features, linear.shape[1], targets)

    found, ends = [], np.cumsum([values.targets.shape[1] for values in variables])
    for values, candidates in zip(variables, np.split(predictions, ends[:-1], axis=2), strict=True):
        best = candidates[np.square(candidates - values.targets).sum(axis=(1, 2)).argmin()]
        gains = (_gaussian_gains if values.is_continuous else _class_gains)(best, values) / np.log(
            2
        )
        # The sample's own entropy varies too, which the gains of a perfect decoder hardly show.
        margin = Z_95 * gains.std() / np.sqrt(n) + 1 / n
        value = float(np.clip(gains.mean(), 0, values.entropy))
        found.append(Bounded(value, max(value - margin, 0), value + margin))
    return found


def strength(points: Floats, classes: Ints) -> Bounded:
    """The root mean square distance between the mean memories for two different classes."""
    n, n_classes = len(classes), count(classes)
    if not points.size:
        return Bounded()
    shares, own_means = np.bincount(classes) / n, means(points, classes)[classes]
    within = points - own_means
    # Means of finite samples lie apart by chance too.
    chance = np.vdot(within, within) / max(n - n_classes, 1) * (n_classes - 1) / n
    between = np.vdot(own_means, own_means) / n - chance
    along = np.einsum("ij,ij->i", within, own_means)
    margin = Z_95 * np.sqrt(4 * np.mean(along**2) / n + 2 * chance**2 / (n_classes - 1))
    squares = 2 * (between + np.array([0, -margin, margin])) / (1 - shares @ shares)
    return Bounded(*np.sqrt(squares.clip(min=0)).tolist())


def _radial_features(seen: Floats, rng: np.random.Generator) -> Floats:
    if not seen.size:
        return seen
    landmarks = seen[
        rng.permutation(len(seen))[: min(MAX_LANDMARKS, len(seen) // SAMPLES_PER_FEATURE)]
    ]
    nearness = seen @ landmarks.T - np.square(landmarks).sum(axis=1) / 2
    # Each point shares its weight among its few nearest landmarks.
    fourth, _, _, first = np.sort(nearness[:MAX_LANDMARKS])[:, -4:].T
    features: Floats = softmax(nearness / (np.mean(first - fourth) + 1e-9), axis=1)
    return features


def _held_out_predictions(features: Floats, n_linear: int, targets: Floats) -> Floats:
    """`[model, sample, target]`, each from the other folds."""
    folds = [slice(fold, None, N_FOLDS) for fold in range(N_FOLDS)]
    grams = np.array([features[fold].T @ features[fold] for fold in folds])
    crosses = np.array([features[fold].T @ targets[fold] for fold in folds])
    grams, crosses = grams.sum(axis=0) - grams, crosses.sum(axis=0) - crosses
    predictions = np.empty((2, len(PENALTIES), *targets.shape))
    for model, width in zip(predictions, (n_linear, features.shape[1]), strict=True):
        ridges = PENALTIES[:, None, None, None] * np.diag(np.arange(width) > 0)
        weights = np.linalg.solve(grams[:, :width, :width] + ridges, crosses[:, :width])
        for index, fold in enumerate(folds):
            model[:, fold] = features[fold, :width] @ weights[:, index]
    return predictions.reshape(-1, *targets.shape)


def _class_gains(predicted: Floats, values: Values) -> Floats:
    """The nats gained on each sample over guessing by the classes' shares."""
    prior, own = (
        values.targets.mean(axis=0),
        (slice(None), np.arange(len(predicted)), values.classes),
    )
    sharpened = log_softmax(np.log(prior) + SHARPNESS * (predicted - prior), axis=2)[own]
    chances = predicted.clip(min=1e-9)
    chances /= chances.sum(axis=1, keepdims=True)
    mixed = np.log(((1 - PRIOR_SHARES) * chances + PRIOR_SHARES * prior)[own])
    scores = np.vstack([sharpened, mixed])
    gains: Floats = scores[scores.sum(axis=1).argmax()] - np.log(prior)[values.classes]
    return gains


def _gaussian_gains(predicted: Floats, values: Values) -> Floats:
    residuals = predicted - values.targets
    # The scores are uncorrelated along any axes, and the errors along these.
    axes = np.linalg.eigh(residuals.T @ residuals)[1]
    squares = np.square(residuals @ axes)
    errors = squares.mean(axis=0).clip(min=1e-6)
    gains = (np.square(values.targets @ axes) - squares / errors - np.log(errors)) / 2
    return np.asarray(gains[:, errors < 1].sum(axis=1))
