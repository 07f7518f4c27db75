"""Empowerment and causal path entropy: what an agent can do in n steps, in bits.

From a state, the agent draws a sequence a of n actions from a distribution w, carries it out
blindly, and ends in x. Then

    empowerment           ξ   = max_w I(a; x)
    causal path entropy   S_c = max_w H(x)
    noise entropy         N   = max_w H(x | a),    and   ξ ≤ S_c ≤ ξ + N.

Where every step is deterministic, ξ = S_c = log2 of the number of possible ends.
"""

import reprlib
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from autonomy_gym._utils.checks import check_choice, check_integer
from autonomy_gym._utils.types import Floats, Ints
from autonomy_gym.envs.model import TabularModel
from autonomy_gym.exact.models import ModelSource, NoModelError, tabular_model
from autonomy_gym.exact.open_loop.channels import MEASURES, Distribution, OpenLoopSolver
from autonomy_gym.exact.open_loop.world import Sensor, World


@dataclass(frozen=True, eq=False)
class ControlValues:
    """Empowerment, causal path entropy or noise entropy, by start state.

    Attributes:
        states: The start states.
        bits: The value of each, in the shape of `states`.
        gap: A certified bound on the error. The true maximum lies in [bits, bits + gap].
        distributions: Where asked for, each state's optimal distribution, as a dict from action
            sequences to their probabilities, the most likely first. The last may be vanishingly
            small.
    """

    states: Ints
    bits: Floats
    gap: Floats
    distributions: dict[int, Distribution] = field(default_factory=dict, repr=False)


def empowerment(
    env: ModelSource,
    horizon: int,
    *,
    states: ArrayLike | None = None,
    sensor: Sensor = None,
    distributions: bool = False,
    progress: bool = True,
) -> ControlValues:
    """Compute the most information that a sequence of actions can carry into the end state.

    Args:
        env: An environment with a tabular model, its id, or a `TabularModel`. A state that is
            entered with `terminated` is never left.
        horizon: The number of actions, which are chosen in advance.
        states: One start state or several. By default, all.
        sensor: How the end state is seen: by default as it is, `"observation"` for the
            environment's own observations, or a matrix of P(observation | state).
        distributions: Whether to return an optimal distribution over action sequences too.
        progress: Whether to show progress once the work has taken a second.

    Returns:
        The value of each start state in bits, with a certified bound on its error.

    Raises:
        NoModelError: If `env` has no tabular model.
        ValueError: If `states` or `sensor` doesn't fit the model, or `horizon` is past the limits.
            The message then names the largest that is feasible.

    Example:
        >>> from autonomy_gym import exact
        >>> print(exact.empowerment("Maze-v0", horizon=1, states=0).bits.round(3))  # log2(3 cells)
        1.585
    """
    return control_values(env, horizon, ["empowerment"], states, sensor, distributions, progress)[0]


def causal_path_entropy(
    env: ModelSource,
    horizon: int,
    *,
    states: ArrayLike | None = None,
    sensor: Sensor = None,
    distributions: bool = False,
    progress: bool = True,
) -> ControlValues:
    """Compute the most entropy that the end state can have after a sequence of actions.

    Args:
        env: An environment with a tabular model, its id, or a `TabularModel`. A state that is
            entered with `terminated` is never left.
        horizon: The number of actions, which are chosen in advance.
        states: One start state or several. By default, all.
        sensor: How the end state is seen: by default as it is, `"observation"` for the
            environment's own observations, or a matrix of P(observation | state).
        distributions: Whether to return an optimal distribution over action sequences too.
        progress: Whether to show progress once the work has taken a second.

    Returns:
        The value of each start state in bits, with a certified bound on its error.

    Raises:
        NoModelError: If `env` has no tabular model.
        ValueError: If `states` or `sensor` doesn't fit the model, or `horizon` is past the limits.
            The message then names the largest that is feasible.

    Example:
        >>> from autonomy_gym import exact
        >>> print(exact.causal_path_entropy("Parity-v0", horizon=2, states=0).bits.round(3))
        2.0
    """
    return control_values(
        env, horizon, ["causal_path_entropy"], states, sensor, distributions, progress
    )[0]


def noise_entropy(
    env: ModelSource,
    horizon: int,
    *,
    states: ArrayLike | None = None,
    sensor: Sensor = None,
    distributions: bool = False,
    progress: bool = True,
) -> ControlValues:
    """Compute the end state's entropy after the noisiest sequence of actions.

    Args:
        env: An environment with a tabular model, its id, or a `TabularModel`. A state that is
            entered with `terminated` is never left.
        horizon: The number of actions, which are chosen in advance.
        states: One start state or several. By default, all.
        sensor: How the end state is seen: by default as it is, `"observation"` for the
            environment's own observations, or a matrix of P(observation | state).
        distributions: Whether to return an optimal distribution over action sequences too.
        progress: Whether to show progress once the work has taken a second.

    Returns:
        The value of each start state in bits, with a certified bound on its error.

    Raises:
        NoModelError: If `env` has no tabular model.
        ValueError: If `states` or `sensor` doesn't fit the model, or `horizon` is past the limits.
            The message then names the largest that is feasible.

    Example:
        >>> from autonomy_gym import exact
        >>> print(exact.noise_entropy("Parity-v0", horizon=1, states=0).bits.round(3))
        1.0
    """
    (values,) = control_values(
        env, horizon, ["noise_entropy"], states, sensor, distributions, progress
    )
    return values


def control_values(
    env: ModelSource,
    horizon: int,
    measures: Sequence[str],
    states: ArrayLike | None = None,
    sensor: Sensor = None,
    distributions: bool = False,
    progress: bool = True,
) -> list[ControlValues]:
    """Several measures at once, by name, which share the work of building each state's channel."""
    for measure in measures:
        check_choice("measure", measure, MEASURES)
    horizon = check_integer("horizon", horizon)
    world = World.of(dynamics(env, sensor), sensor)
    states = _check_states(states, world.n_states)
    starts, place = np.unique(states, return_inverse=True)
    solver = OpenLoopSolver(world, horizon, measures, distributions)
    bits, gaps, by_state = solver.solve(starts, progress)
    return [
        ControlValues(states, np.asarray(bits[i, place]), np.asarray(gaps[i, place]), by_state[i])
        for i in range(len(measures))
    ]


def dynamics(env: Any, sensor: Sensor = None) -> TabularModel:
    """A model that is true of `env`'s transitions, and of its observations if `sensor` is those."""
    if isinstance(sensor, str):
        return tabular_model(env, ignore=("rewards", "start"))
    return tabular_model(env, ignore=("rewards", "start", "observations"))


def shows_state(env: ModelSource) -> bool:
    """Whether `env`'s model says that each observation is the number of the state."""
    try:
        return bool((dynamics(env, "observation").observations.diagonal() == 1).all())
    except NoModelError:
        return False


def _check_states(states: ArrayLike | None, n_states: int) -> Ints:
    if states is None:
        return np.arange(n_states)
    chosen = np.array(list(states) if isinstance(states, Set | Iterator) else states)
    if chosen.size and (
        chosen.dtype.kind not in "iu" or chosen.min() < 0 or chosen.max() >= n_states
    ):
        raise ValueError(
            f"states must be integers in 0..{n_states - 1}, got {reprlib.repr(states)}."
        )
    return chosen.astype(np.int64)
