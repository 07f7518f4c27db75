"""Recorded steps, and the agent's response when it is put back into them or into variations."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from autonomy_gym._utils.types import Array, Bools, Floats, Ints
from autonomy_gym.rollouts.adapters import Adapter
from autonomy_gym.rollouts.adapters.state_layout import stack_rows
from autonomy_gym.rollouts.agent_state import whole_memory
from autonomy_gym.rollouts.budget import Budget
from autonomy_gym.rollouts.env_state import StateReader
from autonomy_gym.rollouts.episodes import Episode
from autonomy_gym.rollouts.observations import unpack
from autonomy_gym.rollouts.recording import Recording

WHOLE_STATE = "whole state"
REPLAYED_BYTES = 500_000_000
MAX_ROWS_AT_ONCE, MAX_OBSERVATION_BYTES_AT_ONCE = 2048, 16_000_000


@dataclass(frozen=True, eq=False)
class RecordedSteps:
    """The steps whose observations were kept, in order, each with the memory that read it."""

    observations: Array
    memories: Array
    restarts: Bools
    """`episode_start`. Where the agent doesn't show its first state, the memory is a stand-in."""
    episode: Ints
    step: Ints
    steps_after: Ints
    """How many later steps of the same episode follow."""
    _features: dict[Adapter, Array] = field(default_factory=dict)
    _responses: dict[Adapter, Floats] = field(default_factory=dict)

    @classmethod
    def of(cls, episodes: list[Episode]) -> Self:
        kept = [episode for episode in episodes if len(episode.observations)]
        lengths = np.array([len(episode.observations) for episode in kept])
        step = np.concatenate([np.arange(length) for length in lengths])
        memories = [memories_before(e)[:n] for e, n in zip(kept, lengths, strict=True)]
        return cls(
            observations=np.concatenate([episode.observations for episode in kept]),
            memories=np.concatenate(memories),
            restarts=(step == 0) & np.repeat([e.starts_by_flag for e in kept], lengths),
            episode=np.repeat(np.arange(len(kept)), lengths),
            step=step,
            steps_after=np.repeat(lengths, lengths) - 1 - step,
        )

    def as_read_by(self, agent: Adapter) -> tuple[Adapter, Array]:
        """An agent that responds alike, and its input at each step. A CNN then runs only once."""
        if (found := agent.encoder()) is None:
            return agent, self.observations
        reader, encode = found
        if agent not in self._features:
            batches = _batches(self.observations, len(self))
            self._features[agent] = np.concatenate(
                [encode(unpack(self.observations[rows])) for rows in batches]
            )
        return reader, self._features[agent]

    def responses_of(self, agent: Adapter) -> Floats:
        """At every step, of the agent that was recorded."""
        if agent not in self._responses:
            reader, inputs = self.as_read_by(agent)
            steps = np.arange(len(self))
            self._responses[agent], _ = advance(reader, self.memories, self.restarts, inputs, steps)
        return self._responses[agent]

    def __len__(self) -> int:
        return len(self.step)


def replayable(agent: Adapter, env_state: StateReader | None = None) -> Recording:
    """What must be kept of episodes to put the agent back into their steps."""
    memories = {WHOLE_STATE: whole_memory(agent)} if agent.is_recurrent else {}
    return Recording(memories, env_state, REPLAYED_BYTES)


def affordable(budget: Budget, agent: Adapter) -> Budget:
    """A default budget, less the steps for which there is no room, as with stacks of images."""
    n_units = agent.read_memory(agent.predict_example(2), 2).shape[1] if agent.is_recurrent else 0
    room = REPLAYED_BYTES // (agent.example.nbytes + n_units * np.float32().nbytes)
    n_steps = min(budget.steps(None), room)
    return replace(budget, n_steps=n_steps, spare_steps=min(budget.spare_steps, room - n_steps))


def memories_before(episode: Episode) -> Array:
    """The memory before each step and after the last. An unknown first one has a stand-in."""
    if WHOLE_STATE not in episode.memories:
        return np.zeros((episode.length + 1, 0))
    rows = episode.memories[WHOLE_STATE]
    return rows if episode.shows_first_memory(WHOLE_STATE) else np.concatenate([rows[:1], rows])


def advance(
    agent: Adapter, memories: Array, restarts: Bools, observations: Array, shown: Ints
) -> tuple[Floats, Array]:
    """The response and the next memory when each memory reads `observations[shown]`."""
    responses, next_memories = [], []
    for rows in _batches(observations, len(memories)):
        held, starts = memories[rows], restarts[rows]
        state = agent.set_memory(held, starts) if agent.is_recurrent else None
        response, state = agent.respond(unpack(observations[shown[rows]]), state, starts)
        responses.append(response)
        next_memories.append(agent.read_memory(state, len(held)) if agent.is_recurrent else held)
    return np.concatenate(responses), stack_rows(next_memories)


def _batches(observations: Array, n_rows: int) -> list[slice]:
    fitting = MAX_OBSERVATION_BYTES_AT_ONCE // observations[:1].nbytes
    size = int(np.clip(fitting, 1, MAX_ROWS_AT_ONCE))
    return [slice(start, start + size) for start in range(0, n_rows, size)]
