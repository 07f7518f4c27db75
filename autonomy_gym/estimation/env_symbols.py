"""Symbols for environment states that neither invent nor erase autonomy.

Symbols that are too coarse invent it, because S then tells what they leave out. States that never
recur erase it, because each seems to determine its S'. So states are their own symbols where they
recur. Otherwise a symbol starts as the cell of S' that E predicts, and a tree refines it.

What those symbols still invent is measured on a surrogate that has no autonomy: E's prediction,
plus the error that it made in a similar state of another episode.
"""

from dataclasses import replace

import numpy as np

from autonomy_gym._utils.types import Bools, Floats, Ints
from autonomy_gym.estimation import tree
from autonomy_gym.estimation.cells import Cells
from autonomy_gym.estimation.dependence import depends_on
from autonomy_gym.estimation.env_variables import FEW, as_features, recurs, telling_columns
from autonomy_gym.estimation.geometry import nearest, variance
from autonomy_gym.estimation.labels import combine, count, label_rows, recurring_share, relabel
from autonomy_gym.estimation.regression import predict
from autonomy_gym.estimation.samples import Samples, Symbols
from autonomy_gym.estimation.terms import Triples

# A similar state is sought among at most this many.
N_NEIGHBORS, MAX_CANDIDATES = 3, 3000
# A squared distance, as a share of that between two random states.
NEAR = 0.12


def with_env_symbols(
    symbols: Symbols, cells: Cells, samples: Samples, rng: np.random.Generator
) -> Symbols:
    """Complete the symbols of a memory with those of E."""
    env, group = samples.env, samples.group
    if count(samples.env_labels) <= FEW and recurs(env, samples.env_labels, group):
        return symbols
    after, before = (
        symbols.coarsen(symbols.memory[rows]) for rows in (samples.after, samples.before)
    )
    target = cells.points[samples.after]
    # A generator of its own, so that the draws below don't depend on what is left out.
    kept = _columns_that_matter(
        env, after, before, target - cells.points[samples.before], group, rng.spawn(1)[0]
    )
    labels = label_rows(env[:, kept])
    if recurs(env[:, kept], labels, group):
        return replace(symbols, env=labels)

    features = as_features(env[:, kept], samples.env_is_nominal[kept], rng)
    prediction = predict(features, target, samples, rng)
    predicted = relabel(cells.coarse[cells.locate(prediction)])
    leaves = tree.grow(predicted, features, after, before, group)

    neighbors = _similar_states(features, group, rng)
    # Successive steps and draws take turns among the neighbors, or their errors would repeat.
    steps = np.arange(len(group))
    turns = [
        neighbors[(steps + draw) % len(neighbors), steps] for draw in range(len(symbols.draws))
    ]
    surrogates = [cells.read(prediction + (target - prediction)[rows], rng) for rows in turns]
    surrogate = replace(
        Triples.of(samples, symbols.draws, leaves), after=np.concatenate(surrogates)
    )
    invented = surrogate.given_env()[0][0] - surrogate.entropy(surrogate.both)[0][0]
    distances = ((features - features[neighbors[0]]) ** 2).sum(axis=1)
    is_sparse = np.quantile(distances, 0.05) > NEAR * 2 * variance(features)
    return replace(
        symbols,
        env=leaves,
        description=f"{symbols.description}, and E grouped by what it predicts",
        invented=max(float(invented), 0.0),
        may_invent=bool(is_sparse) or _holds_names(env, group),
    )


def _columns_that_matter(
    env: Floats, after: Ints, before: Ints, moves: Floats, group: Ints, rng: np.random.Generator
) -> Bools:
    """Those that tell alone, and the discrete ones if they tell together, as in XOR."""
    kept = telling_columns(env, after, before, moves, group)
    wider = kept | [len(np.unique(column)) <= FEW for column in env.T]
    given = combine(before, label_rows(env[:, kept]))
    if (wider > kept).any() and depends_on(after, label_rows(env[:, wider]), given, rng):
        return wider
    return kept if kept.any() else ~kept


def _similar_states(features: Floats, group: Ints, rng: np.random.Generator) -> Ints:
    """In each row, a near state for each sample: the nearest first, each from another group."""
    pool = rng.permutation(len(group))[:MAX_CANDIDATES]
    pools = [pool[group[pool] == g] for g in np.unique(group[pool])]
    found = np.array([rows[nearest(features, features[rows])] for rows in pools])
    distances = np.array([((features[rows] - features) ** 2).sum(axis=1) for rows in found])
    distances[group[found] == group] = np.inf
    return np.take_along_axis(found, distances.argsort(axis=0)[:N_NEIGHBORS], axis=0)


def _holds_names(env: Floats, group: Ints) -> bool:
    """Whether E holds names, such as hashes, which neither recur nor have neighbors."""
    whole = (column for column in env.T if not (column % 1).any())
    return any(recurring_share(label_rows(column), group) <= 0.5 for column in whole)
