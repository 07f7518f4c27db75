"""The grid study of Ingel et al. (2022), sections 3.1 and 4.1.

The agent has no memory. Its state S is f(l, e): the set of corners in which it could end up from
its place l, if the food stayed at e. E is the food alone, and the triple is

    (S', S, E) = (f(l', e'), f(l, e), e).

So S has already read E, whereas `ag.measure` and `exact.measures` take the S that is about to read
it. The values here are not comparable with theirs.
"""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from autonomy_gym._utils.checks import check_choice, check_integer
from autonomy_gym._utils.types import Floats, Ints
from autonomy_gym.envs.food_grid import (
    N_FOOD_STATES,
    FoodGridEnv,
    corner_places,
    destination_places,
)
from autonomy_gym.envs.model import certain_observations
from autonomy_gym.envs.moves import STAY
from autonomy_gym.exact.markov.chains import communicating_classes, reachable
from autonomy_gym.exact.markov.merging import chain_table
from autonomy_gym.exact.planning import policy_chain, policy_iteration, uniform_over_best
from autonomy_gym.information.joint import JointTable
from autonomy_gym.information.measures import Measures
from autonomy_gym.information.pid.decomposition import METHODS

GREEDY_RULES = ("neighbor_value", "action_value")
MAX_SIZE, DISCOUNT = 100, 0.9


def grid_study(
    vanish_prob: float,
    start: str = "fixed",
    greedy: str = "action_value",
    pid: str = "broja",
    *,
    size: int = 5,
    discount: float = DISCOUNT,
) -> list[Measures]:
    """Measure each iteration of policy iteration on `FoodGrid-v0`, as Ingel et al. (2022) do.

    S is the set of corners that the agent heads for, and E the food. S has already read E, so the
    values are not comparable with those of `measures`.

    Args:
        vanish_prob: The probability that the food disappears in a step.
        start: `"fixed"` for agent and food in the top-left corner, or `"uniform"`.
        greedy: How values become the policy that is measured. `"action_value"` is uniform over the
            best action values. `"neighbor_value"`, which gives the published figures, is uniform
            over the moves to the cell of highest value, with the food held fixed.
        pid: The decomposition, `"broja"` or `"sx"`.
        size: The number of cells along a side, up to 100.
        discount: The discount factor, below 1.

    Returns:
        The long-run measures of each iteration, from the all-zero value function to the optimal.

    Raises:
        ValueError: If an argument is out of range or none of its choices.

    Example:
        >>> from autonomy_gym import exact
        >>> iterations = exact.grid_study(vanish_prob=0.1, size=3)
        >>> iterations[-1].env_state
        'food'
    """
    check_choice("pid", pid, METHODS)
    return [
        grid_measures(table, pid)
        for table in grid_tables(vanish_prob, start, greedy, size, discount)
    ]


def grid_tables(
    vanish_prob: float, start: str, greedy: str, size: int, discount: float
) -> Iterator[JointTable]:
    """The table of triples at each iteration."""
    env = FoodGridEnv(check_integer("size", size, maximum=MAX_SIZE), vanish_prob, start)
    transitions = env.model.transitions()
    food = np.arange(env.model.n_states) % N_FOOD_STATES
    for policy in grid_policies(env, greedy, discount):
        corners = destination_corners(env.size, policy)
        yield chain_table(policy_chain(transitions, policy), env.model.initial, corners, food)


def grid_measures(table: JointTable, pid: str) -> Measures:
    return Measures.from_joint(table, pid=pid, agent_state="destination corners", env_state="food")


def grid_policies(env: FoodGridEnv, greedy: str, discount: float = DISCOUNT) -> Iterator[Floats]:
    """`policy[state, action]` at each iteration of policy iteration from "always stay".

    With "action_value" it is uniform over the best action values, and ends optimal. With
    "neighbor_value" it is uniform over the moves that lead to the cell of highest value, with the
    food held fixed, staying included and wall bumps excluded. That ignores the cost of moving.
    """
    check_choice("greedy", greedy, GREEDY_RULES)
    reached = _reached_with_frozen_food(env.size)
    bumps = reached == reached[:, [STAY]]
    bumps[:, STAY] = False
    for iterate in policy_iteration(env, discount, first_policy=STAY):
        if greedy == "action_value":
            yield iterate.greedy_policy
        else:
            yield uniform_over_best(np.where(bumps, -np.inf, iterate.values[reached]))


def destination_corners(size: int, policy: Floats) -> Ints:
    """By state, the corners that keep a share of the long run if the food is frozen.

    Bit c is set for corner c, counted from 0: top-left, top-right, bottom-left, bottom-right.
    """
    moves = certain_observations(_reached_with_frozen_food(size).ravel(), len(policy))
    frozen = policy_chain(moves, policy)
    _, is_recurrent = communicating_classes(frozen)
    backward = sparse.csr_array(frozen.T)
    corners = np.zeros(len(policy), dtype=np.int64)
    for bit, place in enumerate(corner_places(size)):
        states = place * N_FOOD_STATES + np.arange(N_FOOD_STATES)
        corners[reachable(backward, states[is_recurrent[states]])] |= 1 << bit
    return corners


def _reached_with_frozen_food(size: int) -> Ints:
    """The next state, as `[state, action]`."""
    place, food = np.divmod(np.arange(size**2 * N_FOOD_STATES), N_FOOD_STATES)
    return np.asarray(destination_places(size)[place] * N_FOOD_STATES + food[:, None])
