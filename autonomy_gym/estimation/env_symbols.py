"""Symbols for environment states that neither invent nor erase autonomy.

Symbols that are too coarse invent it, because S then tells what they leave out. States that never
recur erase it, because each seems to determine its S'. So states are kept as they are where they
recur and their differences matter, and are otherwise grouped by what they tell about S'.
"""

import numpy as np

from autonomy_gym._utils.types import Ints
from autonomy_gym.estimation import tree
from autonomy_gym.estimation.dependence import depends_on
from autonomy_gym.estimation.entropy import conditional_entropy
from autonomy_gym.estimation.environment import Environment
from autonomy_gym.estimation.geometry import small_cells
from autonomy_gym.estimation.islands import find_islands
from autonomy_gym.estimation.labels import combine, count, recurring_share
from autonomy_gym.estimation.samples import Samples, Symbols


def env_symbols(memory: Ints, env: Environment) -> Symbols:
    samples = env.samples
    after, before = memory[samples.after], memory[samples.before]
    if samples.reactive:
        return Symbols(memory, after)
    if env.is_small:
        return Symbols(memory, env.labels)

    # What a smooth model predicts lets the tree follow curved boundaries.
    features = np.hstack([env.features, env.predict_labels(after)])
    leaves = tree.grow(_env_islands(env), features, after, before, samples.group)
    loses_env = any(
        depends_on(after, env.labels, given, env.rng) for given in (leaves, combine(leaves, before))
    )
    if loses_env and env.recurs:
        return Symbols(memory, env.labels)
    loses_env = loses_env or env.is_opaque or count(leaves) >= tree.MAX_LEAVES
    return Symbols(memory, leaves, loses_env=loses_env, may_invent=env.is_sparse)


def predicted_env_symbols(
    memory: Ints, predicted: Ints, surrogates: list[Ints], env: Environment
) -> Symbols:
    """Start from the cell of S' that each E predicts."""
    samples = env.samples
    after, before = memory[samples.after], memory[samples.before]
    leaves = tree.grow(predicted, env.features, after, before, samples.group)
    invented = _invented(surrogates, before, leaves, samples)
    return Symbols(
        memory, leaves, loses_env=env.is_opaque, invented=invented, may_invent=env.is_sparse
    )


def _env_islands(env: Environment) -> Ints:
    """The islands of E if it is a discrete state seen through noise, and else a single class."""
    points = env.features
    if not env.recurs and points.size:
        cells = small_cells(points, min(tree.MAX_LEAVES, len(points) // 4), env.rng)
        islands = next(find_islands(points, cells))
        is_shared = recurring_share(islands, env.samples.group) > 0.95
        if is_shared and count(islands) <= 0.6 * count(cells):
            return islands
    return np.zeros(len(points), dtype=int)


def _invented(surrogates: list[Ints], before: Ints, env: Ints, samples: Samples) -> float:
    """I(S'; S | E) of surrogates whose true value is 0."""
    env = combine(env, samples.stratum)
    informations = [
        conditional_entropy(after, env, samples.group)[0][0]
        - conditional_entropy(after, combine(env, before), samples.group)[0][0]
        for after in surrogates
    ]
    return max(float(np.mean(informations)), 0.0)
