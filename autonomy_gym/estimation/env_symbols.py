"""Symbols for environment states that neither invent nor erase autonomy.

Symbols that are too coarse invent it, because S then tells what they leave out. States that never
recur erase it, because each seems to determine its S'. So states are their own symbols where they
recur. Otherwise a symbol starts as the cell of S' that E predicts, and a tree refines it.

What those symbols still invent is measured on a surrogate that has no autonomy: E's prediction,
plus the error that it made in a similar state of another episode.
"""

from dataclasses import replace

import numpy as np

from autonomy_gym._utils.types import Floats, Ints
from autonomy_gym.estimation import tree
from autonomy_gym.estimation.cells import Cells
from autonomy_gym.estimation.env_variables import FEW, Variables
from autonomy_gym.estimation.geometry import k_means, means, nearest, variance
from autonomy_gym.estimation.islands import find_islands
from autonomy_gym.estimation.labels import count, recurring_share, relabel
from autonomy_gym.estimation.regression import predict
from autonomy_gym.estimation.samples import Samples, Symbols
from autonomy_gym.estimation.terms import Triples

N_NEIGHBORS, MAX_CANDIDATES = 3, 3000
# A squared distance, as a share of that between two random states.
NEAR = 0.12
# A prediction hardly varies if it does so by this share of the memory's variance.
EVEN = 0.02


def with_env_symbols(
    symbols: Symbols, cells: Cells, samples: Samples, rng: np.random.Generator
) -> Symbols:
    """Replace the distinct states in `symbols` by groups of them, where that is needed."""
    group = samples.group
    is_small = count(symbols.env) <= FEW and recurring_share(symbols.env, group) > 0.5
    if samples.reactive or len(cells.centers) == 1 or (is_small and samples.env.shape[1] == 1):
        return symbols

    labels, target = symbols.coarsen(symbols.memory), cells.points[samples.after]
    after, before = labels[samples.after], labels[samples.before]
    every, moves = Variables.of(samples), target - cells.points[samples.before]
    # A generator of its own, so that the draws below don't depend on what is left out.
    kept = every.that_matter(after, before, moves, rng.spawn(1)[0])
    if kept.recur():
        return replace(symbols, env=kept.labels)

    features = kept.features(rng)
    prediction = predict(features, target, samples, rng)
    # A discrete state that is seen through noise forms islands, which then tell all.
    start = find_islands(
        features, k_means(features, min(2 * FEW, len(group) // 4), 0, rng, steps=1)
    )
    are_states = count(start) <= FEW and recurring_share(start, group) > 0.95
    if not are_states or variance(prediction - means(prediction, start)[start]) > EVEN:
        start = relabel(symbols.coarsen(cells.locate(prediction)))
    leaves = tree.grow(start, features, after, before, group)

    neighbors = _similar_states(features, group, rng)
    # Successive steps and draws take turns among the neighbors, or their errors would repeat.
    steps, errors = np.arange(len(group)), target - prediction
    turns = (neighbors[(steps + k) % len(neighbors), steps] for k in range(len(symbols.draws)))
    surrogate = replace(
        Triples.of(samples, symbols.draws, leaves),
        after=np.concatenate([cells.read(prediction + errors[rows], rng) for rows in turns]),
    )
    invented = surrogate.given_env()[0][0] - surrogate.entropy(surrogate.both)[0][0]
    distances = ((features - features[neighbors[0]]) ** 2).sum(axis=1)
    is_sparse = bool(np.quantile(distances, 0.05) > NEAR * 2 * variance(features))
    return replace(
        symbols,
        env=leaves,
        description=f"{symbols.description}, and E grouped by what it predicts",
        invented=max(float(invented), 0.0),
        may_invent=is_sparse or every.hold_names(),
    )


def _similar_states(features: Floats, group: Ints, rng: np.random.Generator) -> Ints:
    """In each row, a near state for each sample: the nearest first, each from another group."""
    pool = rng.permutation(len(group))[:MAX_CANDIDATES]
    pools = [pool[group[pool] == g] for g in np.unique(group[pool])]
    found = np.array([rows[nearest(features, features[rows])] for rows in pools])
    distances = np.array([((features[rows] - features) ** 2).sum(axis=1) for rows in found])
    distances[group[found] == group] = np.inf
    return np.take_along_axis(found, distances.argsort(axis=0)[:N_NEIGHBORS], axis=0)
