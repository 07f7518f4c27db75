"""Swapping a frozen agent's memory or observation while it plays, and the return that it loses."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from autonomy_gym._utils.types import Bools
from autonomy_gym.analysis.following import Target
from autonomy_gym.analysis.reliance.intervals import Estimate, mean_estimate
from autonomy_gym.rollouts.adapters import Adapter
from autonomy_gym.rollouts.adapters.state_layout import stack_rows
from autonomy_gym.rollouts.budget import MAX_STEPS, Budget
from autonomy_gym.rollouts.episodes import Episode, returns_by_game
from autonomy_gym.rollouts.evaluation import Evaluation
from autonomy_gym.rollouts.observations import pack, unpack
from autonomy_gym.rollouts.replay import RecordedSteps

INTERVENTIONS = ("swap", "swap_once", "reset")
# A disturbed agent may take longer over its episodes, up to this factor in all.
SLOWDOWN_ALLOWED = 10


def return_drop(
    evaluation: Evaluation,
    baseline: list[Episode],
    recorded: RecordedSteps,
    target: Target,
    kind: str,
) -> Estimate:
    """The mean return lost when the baseline's games are played again, under intervention."""
    compared = returns(baseline)
    lengths = np.bincount([e.index for e in baseline], [e.length for e in baseline]).astype(int)
    budget = Budget(int(lengths.sum()), min_lanes=len(lengths))
    if any(episode.game_return is not None for episode in baseline):
        longest = evaluation.envs.time_limit or SLOWDOWN_ALLOWED * lengths.sum() / len(compared)
        n_games = max(compared) + 1
        budget = Budget(min(MAX_STEPS, int(longest * n_games)), n_games)
    rng = np.random.default_rng(evaluation.seed)
    steps = [int(rng.integers(length)) for length in lengths]
    swap = _Swap(evaluation.agent, recorded, target, kind, steps, rng)
    disturbed = returns_by_game(evaluation.roll_out(budget, intervention=swap))
    drops = np.array([compared[game] - disturbed[game] for game in compared if game in disturbed])
    return mean_estimate(drops)


def returns(episodes: list[Episode]) -> dict[int, float]:
    """By game: of those that ended or, where none did, of all that the budget cut."""
    ended = [episode for episode in episodes if episode.game_return is not None]
    return returns_by_game(ended or episodes)


@dataclass
class _Swap:
    agent: Adapter
    recorded: RecordedSteps
    target: Target
    kind: str
    once_at: list[int]
    rng: np.random.Generator

    def __call__(
        self, wave: dict[int, Episode], observations: Any, state: Any, starts: Bools
    ) -> tuple[Any, Any, Bools]:
        agent = self.agent
        if self.target == "memory" and self.kind == "reset":
            return observations, *agent.start(len(starts))
        lanes = [lane for lane, episode in wave.items() if self._is_due(episode)]
        donors = self.rng.integers(len(self.recorded), size=len(lanes))
        if self.target == "observation":
            packed = pack(observations).copy()
            packed[lanes] = self.recorded.observations[donors]
            return unpack(packed), state, starts
        memories = self.recorded.memories[np.zeros(len(starts), dtype=int)]
        if state is not None:
            memories = agent.read_memory(state, len(starts)).astype(memories.dtype)
        memories, swapped = np.split(
            stack_rows([memories, self.recorded.memories[donors]]), [len(starts)]
        )
        memories[lanes], starts = swapped, starts.copy()
        starts[lanes] = self.recorded.restarts[donors]
        return observations, agent.set_memory(memories, starts), starts

    def _is_due(self, episode: Episode) -> bool:
        if self.kind != "swap_once":
            return True
        age = episode.earlier_steps + episode.length
        return age == self.once_at[episode.index % len(self.once_at)]
