"""Epsilon-greedy exploration, in which each environment tosses its own coin."""

from collections.abc import Callable

import numpy as np

from autonomy_gym._utils.types import Bools, Floats, Ints


def epsilon_greedy(
    actions: Ints,
    rate: float | Floats,
    n_actions: int,
    draw: Callable[[tuple[int, ...]], Floats],
    allowed: Bools | None = None,
) -> Ints:
    """Replace each action, with probability `rate`, by a random one of those `allowed`.

    Actions are numbered from 0, and `draw` gives uniform numbers of a shape.
    """
    coins, choices = draw((2, *actions.shape))
    if allowed is None:
        random_actions = (choices * n_actions).astype(np.int64)
    else:
        ranks = allowed.cumsum(axis=1)
        random_actions = (ranks > choices[:, None] * ranks[:, -1:]).argmax(axis=1)
    return np.where(coins < rate, random_actions, actions)


def epsilon_greedy_probabilities(probabilities: Floats, rate: float) -> Floats:
    """The distribution of `epsilon_greedy`, given that of the actions."""
    mixed: Floats = (1 - rate) * probabilities + rate / probabilities.shape[-1]
    return mixed
