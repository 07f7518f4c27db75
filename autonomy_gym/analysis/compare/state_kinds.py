"""What kind of thing an agent's S is. Measures of different kinds differ for that reason alone."""

import numpy as np

from autonomy_gym.estimation import Trajectories
from autonomy_gym.rollouts.adapters import Adapter

# A window of two inputs moves half of its numbers along at each step.
MIN_SHARE_MOVED = 1 / 3
STEPS_COMPARED = 500


def kind_of_state(agent: Adapter, trajectories: Trajectories, *, is_stacked: bool) -> str:
    if trajectories.agent_state == "behavior":
        return "its behavioral classes"
    core = agent.core
    if not core.is_recurrent:
        read = "a frame stack" if is_stacked else "the present input"
        return f"a layer's features of {read}"
    if trajectories.agent_state.startswith("module "):
        return "a layer's output"
    if (trajectories.agent_state == "memory" and core.layout.varies) or _is_window(trajectories):
        return "a buffer of past inputs"
    return "a hidden state" if trajectories.memory.dtype.kind == "f" else "a discrete state"


def _is_window(trajectories: Trajectories) -> bool:
    """Whether many units are, step after step, exact copies of what others held a step before."""
    is_last = np.zeros(len(trajectories.memory), dtype=bool)
    is_last[np.cumsum(trajectories.lengths + 1) - 1] = True
    steps = np.flatnonzero(~is_last)[:STEPS_COMPARED]
    # Adding 0 makes the two signed zeros alike.
    before, after = (trajectories.memory[rows].T + 0 for rows in (steps, steps + 1))
    held = {unit.tobytes() for unit in before}
    changing = after[(before != after).any(axis=1)]
    n_moved = sum(unit.tobytes() in held for unit in changing)
    return bool(n_moved and n_moved >= MIN_SHARE_MOVED * len(changing))
