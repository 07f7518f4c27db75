"""Swapping a frozen agent's memory or observation for another, and what that changes."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from autonomy_gym._utils.types import Bools, Floats, Ints
from autonomy_gym.analysis.reliance.intervals import Interval, mean_interval, swap_interval
from autonomy_gym.rollouts.adapters.beliefs import without_chance
from autonomy_gym.rollouts.adapters.responses import distance
from autonomy_gym.rollouts.budget import MAX_STEPS, Budget
from autonomy_gym.rollouts.environments.batches import pack, unpack
from autonomy_gym.rollouts.episodes import Episode
from autonomy_gym.rollouts.evaluation import Evaluation
from autonomy_gym.rollouts.replay import Moments, advance

Target = Literal["memory", "observation"]
INTERVENTIONS = ("swap", "swap_once", "reset")
# A disturbed agent may take longer over its episodes, up to this factor in all.
SLOWDOWN_ALLOWED = 10


def action_shift(
    evaluation: Evaluation, moments: Moments, target: Target, most_swaps: int | None = None
) -> tuple[float, Interval]:
    """The mean distance between the response at a moment and that with another moment's part."""
    rng = np.random.default_rng(evaluation.seed)
    agent, memories = without_chance(evaluation.agent, moments.memories)
    receivers = rng.permutation(len(moments))[:most_swaps]
    donors = rng.integers(len(moments), size=len(receivers))

    def responses(remembered: Ints, shown: Ints) -> Floats:
        evaluation.reseed()
        restarts = moments.restarts[remembered]
        return advance(agent, memories[remembered], restarts, moments.observations, shown)[0]

    swapped = responses(donors, receivers) if target == "memory" else responses(receivers, donors)
    effects = distance(responses(receivers, receivers), swapped).astype(float)
    return float(effects.mean()), swap_interval(effects, moments.episode, receivers, donors)


def return_drop(
    evaluation: Evaluation, baseline: list[Episode], moments: Moments, target: Target, kind: str
) -> tuple[float, Interval]:
    """The mean return lost when the baseline's episodes are played again, under intervention."""
    compared = comparable(baseline)
    n_steps = sum(episode.length for episode in baseline)
    budget = Budget(n_steps, min_lanes=len(baseline))
    if compared[0].is_whole:
        longest = evaluation.envs.time_limit or SLOWDOWN_ALLOWED * n_steps / len(compared)
        n_episodes = compared[-1].index + 1
        budget = Budget(min(MAX_STEPS, int(longest * n_episodes)), n_episodes)
    rng = np.random.default_rng(evaluation.seed)
    steps = [int(rng.integers(episode.length)) for episode in baseline]
    swap = _Swap(evaluation, moments, target, kind, steps, rng)
    disturbed = {e.index: e.total_reward for e in evaluation.roll_out(budget, intervention=swap)}
    drops = np.array(
        [e.total_reward - disturbed[e.index] for e in compared if e.index in disturbed]
    )
    return float(drops.mean()), mean_interval(drops)


def comparable(episodes: list[Episode]) -> list[Episode]:
    """Whole episodes or, where none ends, all that the budget cut."""
    return [episode for episode in episodes if episode.is_whole] or episodes


@dataclass
class _Swap:
    evaluation: Evaluation
    moments: Moments
    target: Target
    kind: str
    once_at: list[int]
    rng: np.random.Generator

    def __call__(
        self, wave: list[Episode], observations: Any, state: Any, starts: Bools
    ) -> tuple[Any, Any, Bools]:
        agent = self.evaluation.agent
        if self.target == "memory" and self.kind == "reset":
            return observations, *agent.start(len(starts))
        lanes = [lane for lane, episode in enumerate(wave) if self._is_due(episode)]
        donors = self.rng.integers(len(self.moments), size=len(lanes))
        if self.target == "observation":
            packed = pack(observations).copy()
            packed[lanes] = self.moments.observations[donors]
            return unpack(packed), state, starts
        memories = self.moments.memories[np.zeros(len(starts), dtype=int)]
        if state is not None:
            memories = agent.layout.flatten(state).astype(memories.dtype)
        memories[lanes], starts = self.moments.memories[donors], starts.copy()
        starts[lanes] = self.moments.restarts[donors]
        return observations, agent.layout.unflatten(memories), starts

    def _is_due(self, episode: Episode) -> bool:
        if self.kind != "swap_once":
            return True
        return episode.length == self.once_at[episode.index % len(self.once_at)]
