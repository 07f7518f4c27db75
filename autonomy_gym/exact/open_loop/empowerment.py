"""Empowerment and causal path entropy: what an agent can do in n steps, in bits.

From a state, the agent draws a sequence a of n actions from a distribution w, carries it out
blindly, and ends in x. Then

    empowerment           ξ   = max_w I(a; x)
    causal path entropy   S_c = max_w H(x)
    noise entropy         N   = max_w H(x | a),    and   ξ ≤ S_c ≤ ξ + N.

Where no step involves chance, ξ = S_c = log2 of the number of possible ends.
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
from autonomy_gym.exact.models import NoModelError, tabular_model
from autonomy_gym.exact.open_loop.channels import MEASURES, Distribution, OpenLoopSolver
from autonomy_gym.exact.open_loop.world import World


@dataclass(frozen=True, eq=False)
class ControlValues:
    """One measure, in arrays of the shape of `states`. The maximum lies in [bits, bits + gap].

    `distributions[state]`, where asked for, maps the action sequences that reach `bits` to their
    probabilities, the most likely first.
    """

    states: Ints
    bits: Floats
    gap: Floats
    distributions: dict[int, Distribution] = field(default_factory=dict, repr=False)


def empowerment(
    env: Any,
    horizon: int,
    *,
    states: ArrayLike | None = None,
    sensor: Any = None,
    distributions: bool = False,
    progress: bool = True,
) -> ControlValues:
    """The most information that `horizon` actions can carry into the end state.

    - `env`: an environment with a tabular model, its id, or a `TabularModel`. A state that is
      entered with `terminated` is never left.
    - `states`: one start or several. By default, all.
    - `sensor`: how the end state is seen. By default as it is; `"observation"` for the
      environment's own observations; or a matrix of P(observation | state).
    - `distributions`: also return an optimal distribution over action sequences.
    - `progress`: show a progress bar once the work has taken a while.
    """
    return control_values(env, horizon, ["empowerment"], states, sensor, distributions, progress)[0]


def causal_path_entropy(
    env: Any,
    horizon: int,
    *,
    states: ArrayLike | None = None,
    sensor: Any = None,
    distributions: bool = False,
    progress: bool = True,
) -> ControlValues:
    """The most entropy that the end state can have. Takes the arguments of `empowerment`."""
    return control_values(
        env, horizon, ["causal_path_entropy"], states, sensor, distributions, progress
    )[0]


def noise_entropy(
    env: Any,
    horizon: int,
    *,
    states: ArrayLike | None = None,
    sensor: Any = None,
    distributions: bool = False,
    progress: bool = True,
) -> ControlValues:
    """The end state's entropy after the noisiest actions. Takes the arguments of `empowerment`."""
    return control_values(env, horizon, ["noise_entropy"], states, sensor, distributions, progress)[
        0
    ]


def control_values(
    env: Any,
    horizon: int,
    measures: Sequence[str],
    states: ArrayLike | None = None,
    sensor: Any = None,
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


def dynamics(env: Any, sensor: Any = None) -> TabularModel:
    """A model that is true of `env`'s transitions, and of its observations if `sensor` is those."""
    if isinstance(sensor, str):
        return tabular_model(env, ignore=("rewards", "start"))
    return tabular_model(env, ignore=("rewards", "start", "observations"))


def shows_state(env: Any) -> bool:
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
