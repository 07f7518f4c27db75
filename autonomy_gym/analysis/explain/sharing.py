"""One rollout that serves several analyses, each of which reads its own E."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from autonomy_gym.rollouts.budget import Budget
from autonomy_gym.rollouts.env_state import StateReader
from autonomy_gym.rollouts.environments.batches import Batch
from autonomy_gym.rollouts.episodes import Episode
from autonomy_gym.rollouts.evaluation import Evaluation
from autonomy_gym.rollouts.recording import Recording


def play_for_all(
    evaluation: Evaluation, budget: Budget, wishes: Mapping[str, Recording]
) -> dict[str, list[Episode]]:
    """The same episodes for each name, as if only its own recording had been made."""
    readers = {name: wish.env_state for name, wish in wishes.items() if wish.env_state}
    recording = Recording(
        {key: reader for wish in wishes.values() for key, reader in wish.memories.items()},
        _Together("", readers=tuple(readers.values())) if readers else None,
        max(wish.observation_bytes for wish in wishes.values()),
    )
    episodes = evaluation.episodes(budget, recording)
    own = {
        name: [replace(e, env_states=[states[place] for states in e.env_states]) for e in episodes]
        for place, name in enumerate(readers)
    }
    return {name: own.get(name, episodes) for name in wishes}


@dataclass(frozen=True)
class _Together(StateReader):
    _read: Any = None
    readers: tuple[StateReader, ...] = field(kw_only=True)

    def read(self, batch: Batch, lanes: list[int]) -> list[Any]:
        return list(zip(*(reader.read(batch, lanes) for reader in self.readers), strict=True))
