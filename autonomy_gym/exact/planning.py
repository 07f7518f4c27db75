"""Policy iteration that keeps every iterate.

Each policy is evaluated exactly, by solving  (I − discount P) v = r.  Nothing is earned after a
step that terminates.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.sparse.linalg import splu

from autonomy_gym._utils.checks import check_probability
from autonomy_gym._utils.types import Bools, Floats, Ints
from autonomy_gym.exact.models import ModelSource, tabular_model

TIE_DECIMALS = 8


@dataclass(frozen=True, eq=False)
class Iterate:
    """One iteration of policy iteration.

    Attributes:
        values: The value of each state.
        action_values: `[state, action]`, the value of one step followed by `values`.
    """

    values: Floats
    action_values: Floats

    @property
    def greedy_policy(self) -> Floats:
        """`[state, action]`: uniform over the best action values."""
        return uniform_over_best(self.action_values)


def policy_iteration(
    env: ModelSource, discount: float = 0.9, *, first_policy: ArrayLike = 0
) -> list[Iterate]:
    """Find an optimal policy, and keep every iterate on the way.

    Improvement takes the first of the best actions, with their values rounded to 8 decimals. The
    policy sees the state, whatever the observations are.

    Args:
        env: An environment with a tabular model, its id, or a `TabularModel`.
        discount: The discount factor, below 1.
        first_policy: The policy to start from: one action, or one for each state.

    Returns:
        The iterates. Number 0 is the all-zero value function, number k the k-th evaluation, and
        the last is optimal. Each one's `greedy_policy` is uniform over its best actions.

    Raises:
        NoModelError: If `env` has no tabular model.
        ValueError: If `discount` or `first_policy` is out of range.

    Example:
        >>> from autonomy_gym import exact
        >>> optimal = exact.policy_iteration("FrozenLake-v1", discount=0.9)[-1]
        >>> print(optimal.values[0].round(4))
        0.0689
    """
    if check_probability("discount", discount) == 1:
        raise ValueError("discount must be below 1, so that every policy has a finite value.")
    model = tabular_model(env, ignore=["start"])
    policy = _checked_policy(first_policy, model.n_states, model.n_actions)
    rewards, discounted = model.expected_rewards(), discount * model.transitions("drop")
    states, identity = np.arange(model.n_states), sparse.eye_array(model.n_states, format="csr")

    iterates, tried = [Iterate(np.zeros(model.n_states), rewards)], set()
    # Any repeat ends the search, since rounding could make two equally good policies take turns.
    while policy.tobytes() not in tried:
        tried.add(policy.tobytes())
        system = identity - discounted[states * model.n_actions + policy]
        values = splu(system.tocsc(), relax=1, panel_size=1).solve(rewards[states, policy])
        action_values = rewards + (discounted @ values).reshape(rewards.shape)
        iterates.append(Iterate(values, action_values))
        policy = _is_best(action_values).argmax(axis=1)
    return iterates


def uniform_over_best(scores: Floats) -> Floats:
    """The policy that draws evenly from the actions with the highest `scores[state, action]`."""
    is_best = _is_best(scores)
    return np.asarray(is_best / is_best.sum(axis=1, keepdims=True))


def policy_chain(transitions: sparse.csr_array, policy: Floats) -> sparse.csr_array:
    """The chain of states under `policy[state, action]`, from rows `state * n_actions + action`."""
    states, actions = np.nonzero(policy)
    choices = policy[states, actions], (states, states * policy.shape[1] + actions)
    return sparse.csr_array(choices, shape=(len(policy), policy.size)) @ transitions


def _is_best(scores: Floats) -> Bools:
    # Noise is rounded off first, or it would split ties at a value such as 0.123456785.
    rounded = scores.round(TIE_DECIMALS + 3).round(TIE_DECIMALS)
    return np.asarray(rounded == rounded.max(axis=1, keepdims=True))


def _checked_policy(policy: ArrayLike, n_states: int, n_actions: int) -> Ints:
    actions = np.asarray(policy)
    if actions.shape not in ((), (n_states,)) or not np.isin(actions, range(n_actions)).all():
        raise ValueError(
            f"first_policy must be an action in 0..{n_actions - 1}, or one for each of the "
            f"{n_states} states."
        )
    return np.broadcast_to(actions, n_states).astype(np.intp)
