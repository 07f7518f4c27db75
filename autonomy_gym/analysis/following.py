"""Putting the agent back into recorded steps with one thing changed, and following the effect."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from autonomy_gym._utils.types import Array, Bools, Floats, Ints
from autonomy_gym.estimation import EstimationWarning
from autonomy_gym.rollouts.adapters.responses import distance
from autonomy_gym.rollouts.adapters.state_layout import stack_rows
from autonomy_gym.rollouts.episodes import Episode
from autonomy_gym.rollouts.frozen import FrozenModel
from autonomy_gym.rollouts.replay import RecordedSteps, advance

Target = Literal["memory", "observation"]
STEPS_BETWEEN_THINNINGS = 1_000_000
FIRST_UNITS = 32


@dataclass
class Thinning:
    """Bounds the work of `follow`: each time that it has done much, every other time step goes."""

    recorded: RecordedSteps
    n_followed: int = 0

    def __call__(self, lag: int, origins: Ints) -> Bools:
        self.n_followed += len(origins)
        return self.keeps(origins)

    def keeps(self, origins: Ints) -> Bools:
        stride = 2 ** min(self.n_followed // STEPS_BETWEEN_THINNINGS, 30)
        return np.asarray(self.recorded.step[origins] % stride == 0)


def follow(
    frozen: FrozenModel,
    recorded: RecordedSteps,
    origins: Ints,
    donors: Ints,
    target: Target,
    is_wanted: Callable[[int, Ints], Bools | bool] = lambda lag, origins: True,
) -> Iterator[tuple[Ints, Floats]]:
    """For each lag from 0: the places in `origins` still followed, and how far their actions move.

    At each origin the agent gets its donor's memory or observation. It then reads the episode's
    real later observations. An origin is dropped at its episode's end, once the change is
    forgotten, or when it is no longer wanted.
    """
    agent, memories = frozen.agent.for_replay(recorded.memories)
    known = recorded.responses_of(agent) if agent.is_plain_network else None
    agent, inputs = recorded.as_read_by(agent)
    remembered, shown = (donors, origins) if target == "memory" else (origins, donors)
    followed, lag = np.arange(len(origins)), 0
    real, altered = memories[origins], memories[remembered]
    while len(followed):
        now = origins[followed] + lag
        starts = recorded.restarts[now if lag else remembered]
        read = now if lag else shown
        if known is not None:
            response, real = known[now], memories[np.minimum(now + 1, len(memories) - 1)]
        else:
            # Both meet the same random numbers, so that an agent's own noise moves nothing.
            frozen.reseed(lag)
            response, real = advance(agent, real, recorded.restarts[now], inputs, now)
            frozen.reseed(lag)
        changed, altered = advance(agent, altered, starts, inputs, read)
        yield followed, distance(response, changed).astype(float)

        lag += 1
        if real.shape != altered.shape:
            real, altered = np.split(stack_rows([real, altered]), 2)
        # A recorded memory was rounded in another batch, which shows in units that are near 0.
        goes_on = _still_differ(real, altered, least_size=float(known is not None))
        goes_on &= recorded.steps_after[now] > 0
        goes_on &= is_wanted(lag, origins[followed])
        followed, real, altered = followed[goes_on], real[goes_on], altered[goes_on]


def _still_differ(real: Array, altered: Array, least_size: float) -> Bools:
    """By row. Two memories that agree to rounding have forgotten the change."""

    def differ(first: Array, second: Array) -> Bools:
        if first.dtype.kind != "f":
            return np.asarray((first != second).any(axis=1))
        rounding = 1e-6 * (np.abs(first) + least_size)
        return np.asarray((np.abs(first - second) > rounding).any(axis=1))

    # Most rows show it in their first few units.
    found = differ(real[:, :FIRST_UNITS], altered[:, :FIRST_UNITS])
    found[~found] = differ(real[~found], altered[~found])
    return found


def donors_at_any_step(recorded: RecordedSteps, receivers: Ints, rng: np.random.Generator) -> Ints:
    """For each receiver a random step, of another episode if there is one."""
    lengths = (recorded.step + recorded.steps_after + 1)[receivers]
    if recorded.episode[-1] == 0:
        return rng.integers(len(recorded), size=len(receivers))
    ends = receivers + recorded.steps_after[receivers] + 1
    donors: Ints = (ends + rng.integers(len(recorded) - lengths)) % len(recorded)
    return donors


def pair_by_step(recorded: RecordedSteps, rng: np.random.Generator) -> tuple[Ints, Ints]:
    """The steps that another episode reached too, and that of one such episode for each."""
    order = np.argsort(recorded.step, kind="stable")
    steps = recorded.step[order]
    n_alike, first = np.bincount(steps)[steps], np.searchsorted(steps, steps)
    hops = 1 + (rng.random(len(order)) * (n_alike - 1)).astype(int)
    donors = order[first + (np.arange(len(order)) - first + hops) % n_alike]
    return order[n_alike > 1], donors[n_alike > 1]


def cut_notice(episodes: list[Episode]) -> str:
    """An effect at an episode's end goes unseen where the budget cuts it."""
    if 2 * sum(episode.is_cut for episode in episodes) <= len(episodes):
        return ""
    longest = max(episode.length for episode in episodes)
    return (
        f"Most episodes were cut after {longest:,} steps, so what happens later was not seen. "
        "If they do end, raise n_steps to play them whole."
    )


def warn_if_cut(episodes: list[Episode]) -> None:
    if notice := cut_notice(episodes):
        warnings.warn(notice, EstimationWarning, stacklevel=3)
