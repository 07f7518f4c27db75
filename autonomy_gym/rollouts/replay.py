"""Recorded moments, and the agent's response when it is put back into them or into variations."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from autonomy_gym._utils.types import Array, Bools, Floats, Ints
from autonomy_gym.rollouts.adapters.frozen import FrozenAgent
from autonomy_gym.rollouts.adapters.responses import respond
from autonomy_gym.rollouts.environments.batches import unpack
from autonomy_gym.rollouts.episodes import Episode

WHOLE_STATE = "whole state"
MAX_ROWS_AT_ONCE, MAX_OBSERVATION_BYTES_AT_ONCE = 2048, 16_000_000


@dataclass(frozen=True, eq=False)
class Moments:
    """The steps whose observations were kept, in order, each with the memory that read it."""

    observations: Array
    memories: Array
    restarts: Bools
    """`episode_start`. Where the agent doesn't show its first state, the memory is a stand-in."""
    episode: Ints
    step: Ints
    steps_after: Ints
    """How many later steps of the same episode follow."""

    @classmethod
    def of(cls, episodes: list[Episode]) -> Self:
        kept = [episode for episode in episodes if len(episode.observations)]
        lengths = np.array([len(episode.observations) for episode in kept])
        step = np.concatenate([np.arange(length) for length in lengths])
        memories = []
        for episode, length in zip(kept, lengths, strict=True):
            rows = episode.memories.get(WHOLE_STATE, np.zeros((length + 1, 0)))
            is_first_unknown = len(rows) == episode.length
            memories.append(
                (np.concatenate([rows[:1], rows]) if is_first_unknown else rows)[:length]
            )
        return cls(
            observations=np.concatenate([episode.observations for episode in kept]),
            memories=np.concatenate(memories),
            restarts=(step == 0) & kept[0].starts_by_flag,
            episode=np.repeat(np.arange(len(kept)), lengths),
            step=step,
            steps_after=np.repeat(lengths, lengths) - 1 - step,
        )

    def __len__(self) -> int:
        return len(self.step)


def advance(
    agent: FrozenAgent, memories: Array, restarts: Bools, observations: Array, shown: Ints
) -> tuple[Floats, Array]:
    """The response and the next memory when each memory reads `observations[shown]`."""
    fitting = MAX_OBSERVATION_BYTES_AT_ONCE // observations[:1].nbytes
    size = int(np.clip(fitting, 1, MAX_ROWS_AT_ONCE))
    responses, next_memories = [], []
    for start in range(0, len(memories), size):
        rows = slice(start, start + size)
        state = agent.layout.unflatten(memories[rows]) if agent.is_recurrent else None
        response, state = respond(agent, unpack(observations[shown[rows]]), state, restarts[rows])
        responses.append(response)
        next_memories.append(agent.layout.flatten(state) if agent.is_recurrent else memories[rows])
    return np.concatenate(responses), np.concatenate(next_memories)
