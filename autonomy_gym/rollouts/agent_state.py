"""What counts as the agent's state S, and how to read it at each step."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from autonomy_gym._utils.types import Array
from autonomy_gym.rollouts.adapters.base import Adapter
from autonomy_gym.rollouts.adapters.state_layout import StateLayout

AgentState = str | Callable[[Any], Any]
NAMED_CHOICES = ("memory", "hidden", "behavior")
# Where SB3's and sb3-contrib's policies keep the layers that give the action.
_ACTION_HEADS = ("action_net", "q_net.q_net", "quantile_net.quantile_net", "actor.mu")


@dataclass(frozen=True)
class MemoryReader:
    """`read(state, n_lanes)` gives a row for each lane, after a `predict` while `listening`."""

    name: str
    read: Callable[[Any, int], Array]
    reads_state: bool = True
    """Whether it needs only the state, so that it can read the one before the first step."""
    listening: Callable[[], AbstractContextManager[None]] = nullcontext
    is_memoryless: bool = False


def whole_memory(agent: Adapter, name: str = "memory") -> MemoryReader:
    """All that the agent carries from step to step, a frame stack included."""
    return MemoryReader(name, agent.read_memory)


def memory_reader(agent: Adapter, choice: AgentState) -> MemoryReader:
    """The chosen part of the agent's own state. Only its behavior takes in a frame stack."""
    if choice == "behavior" and agent.is_recurrent:
        return whole_memory(agent, "behavior")
    reader = _core_reader(agent.core, choice)
    return replace(reader, read=lambda state, n: reader.read(agent.core_state(state), n))


def _core_reader(agent: Adapter, choice: AgentState) -> MemoryReader:
    if callable(choice):
        name = f"function {getattr(choice, '__name__', type(choice).__name__)}"
        return MemoryReader(name, _by_lane(agent, choice, name))
    if choice not in NAMED_CHOICES:
        return _LayerTap(agent, _find_module(agent, choice), "output").reader(f"module {choice}")
    if choice == "hidden" and (cell := _cell_without_h(agent)) is not None:
        return _LayerTap(agent, cell, "output").reader("hidden")
    if agent.is_recurrent:
        read = agent.layout.last_layer_hidden if choice == "hidden" else agent.read_memory
        return MemoryReader(choice, read)
    if choice == "behavior":
        raise ValueError(
            'agent_state="behavior" compares memories, and this agent\'s `predict` returns no '
            "state. A frame stack counts if only reshaping, VecNormalize or VecTransposeImage "
            "comes after it. Leave agent_state out to measure its last hidden layer."
        )
    return _LayerTap(agent, _action_layer(agent), "input").reader("last hidden layer")


class _LayerTap:
    """Catches the input or the output of a module's latest call."""

    def __init__(self, agent: Adapter, module: torch.nn.Module, side: str) -> None:
        self._agent, self._module, self._side = agent, module, side
        self._caught: Any = None

    def reader(self, name: str) -> MemoryReader:
        def take_caught(state: Any) -> Any:
            caught, self._caught = self._caught, None
            if caught is None:
                raise ValueError(
                    f"agent_state: the {name} is not called when the agent acts. Name one of its "
                    "layers, or another module."
                )
            return caught

        with self._listening():
            read = _by_lane(self._agent, take_caught, name)
            # A custom layer may keep a memory in its attributes. A repeated input would show that.
            first, second = (read(self._agent.predict_example(2), 2) for _ in range(2))
        is_memoryless = self._agent.is_feed_forward and np.array_equal(first, second)
        return MemoryReader(name, read, False, self._listening, is_memoryless)

    @contextmanager
    def _listening(self) -> Iterator[None]:
        with self._module.register_forward_hook(self._catch):
            yield

    def _catch(self, module: torch.nn.Module, inputs: Any, output: Any) -> None:
        caught = inputs if self._side == "input" else output
        while isinstance(caught, tuple | list):
            caught = caught[0]
        # A later layer may work in place.
        self._caught = caught.clone()


def _by_lane(agent: Adapter, pick: Callable[[Any], Any], name: str) -> Callable[[Any, int], Array]:
    """From `predict`'s state to what `pick` gives, with a row for each lane."""
    of_two, of_three = (pick(agent.predict_example(n_lanes)) for n_lanes in (2, 3))
    layout = StateLayout(of_two, of_three, f"The {name}")
    return lambda state, n_lanes: layout.flatten(pick(state), n_lanes)


def _cell_without_h(agent: Adapter) -> torch.nn.Module | None:
    """A cell whose state need not hold its output. In our policies, the one that acts is first."""
    return next((m for m in agent.modules().values() if getattr(m, "lacks_h", False)), None)


def _find_module(agent: Adapter, name: Any) -> torch.nn.Module:
    modules = agent.modules()
    if not isinstance(name, str) or not name or name not in modules:
        own = [path for path in agent.modules(with_holders=False) if path]
        raise ValueError(
            f"agent_state must be {', '.join(map(repr, NAMED_CHOICES))}, a function of the state "
            f"or a module's name, got {name!r}. Its modules are: {', '.join(own) or 'none'}."
        )
    return modules[name]


def _action_layer(agent: Adapter) -> torch.nn.Module:
    modules = agent.modules()
    for path in _ACTION_HEADS:
        parts = modules[path].modules() if path in modules else ()
        if linear := [part for part in parts if isinstance(part, torch.nn.Linear)]:
            return linear[-1]
    raise ValueError(
        "This agent's `predict` returns no state, and it has no SB3 action layer to read. Pass "
        "agent_state= the name of one of its modules, or a function that returns its state."
    )
