"""The latest steps of training, heard without taking any."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from math import ceil
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecEnv

from autonomy_gym._utils.types import Array
from autonomy_gym.rollouts.budget import ASSUMED_LENGTH, ENDLESS_LANES
from autonomy_gym.rollouts.environments import vec_wrappers
from autonomy_gym.rollouts.environments.batches import Batch, VectorBatch
from autonomy_gym.rollouts.environments.frame_stacks import find_frame_stack
from autonomy_gym.rollouts.environments.layers import vector_layers
from autonomy_gym.rollouts.environments.sources import MAX_LANES
from autonomy_gym.rollouts.environments.taps import Tap
from autonomy_gym.rollouts.environments.vec_wrappers import WrapperStack
from autonomy_gym.rollouts.episodes import Episode
from autonomy_gym.rollouts.frames import FrameStack
from autonomy_gym.rollouts.observations import pack

# Beyond the steps to measure, the kept observations fill this at most, or are this many a lane.
MAX_BYTES, MIN_SPARE_STEPS = 500_000_000, 40
# The most steps that a recurrent agent reads to regain its memory in mid-episode.
LONGEST_LEAD_IN = 3_000

StateReading = Callable[[Batch, list[int]], list[Any]]


@dataclass(eq=False)
class Stretch:
    """An episode of one lane, or a part of a long one. Times count vector steps."""

    slot: int
    """The lane's place among those that are heard."""
    start: int
    episode_start: int
    is_start_known: bool
    """Whether the episode was heard from its first observation on."""
    steps: Episode = field(default_factory=lambda: Episode(0))
    env_states: list[Any] = field(default_factory=list)
    is_open: bool = True

    @property
    def end(self) -> int:
        return self.start + self.steps.length


@dataclass(frozen=True, eq=False)
class Excerpt:
    """Steps to measure, after `n_lead_in` that only bring the agent's memory up to date."""

    observations: Array
    n_lead_in: int
    env_states: list[Any]
    outcome: Episode
    """The rewards and verdicts of the stretch that this was cut from."""


class TrainingStream:
    """Keeps what a vector environment returns, beneath the wrappers whose state will change.

    `stack` holds those wrappers, so that the steps can be replayed with the present statistics.
    """

    def __init__(self, training: VecEnv, shown: Any) -> None:
        """`shown` is what the agent was shown last."""
        self._training, outer = training, vector_layers(training)
        self.tapped = next(
            layer
            for layer in outer
            if not (type(layer) in vec_wrappers.INVERTIBLE or vec_wrappers.is_bystander(layer))
        )
        wrappers = vec_wrappers.wrappers_of(training)
        self.stack = WrapperStack(wrappers[len(vec_wrappers.wrappers_of(self.tapped)) :])
        self.is_memoryless = WrapperStack(wrappers).is_memoryless
        # Rewards and states are those of the environments, unless a wrapper regroups the lanes.
        self._base = outer[-1] if outer[-1].num_envs == training.num_envs else self.tapped
        self.batch = VectorBatch(self._base)
        # A slice copies the observations several times as fast as a list of lanes.
        self._rows = slice(None, None, ceil(training.num_envs / MAX_LANES))
        self._lanes = self.batch.running[self._rows]
        self.batch.running = self._lanes
        for wrapper in reversed(self.stack.wrappers):
            shown = vec_wrappers.observations_beneath(wrapper, shown)
        self._first_observations = shown
        self._taps: list[Tap] = []
        self._error: Exception | None = None
        self.latest_return: float | None = None

    def frame_stack(self) -> FrameStack | None:
        return find_frame_stack(self.batch, vec_wrappers.wrappers_of(self._training))

    def start(
        self, n_steps: int, read_states: StateReading | None, *, is_recurrent: bool, is_new: bool
    ) -> None:
        """Begin to keep `n_steps` at hand. `is_new` says that the episodes have just begun."""
        rows = pack(self._first_observations)[self._rows]
        n_each = ceil(n_steps / len(rows))
        spare = max(MAX_BYTES // rows.nbytes - n_each, MIN_SPARE_STEPS)
        stacks = [vars(wrapper).get("stacked_obs") for wrapper in self.stack.wrappers]
        frames = self.frame_stack()
        self._lead_in = 1 + max(sum(s.n_stack for s in stacks if s), frames.size if frames else 0)
        self._lead_in += min(LONGEST_LEAD_IN, spare // 2) if is_recurrent else 0
        self._longest = min(max(ASSUMED_LENGTH, n_steps // ENDLESS_LANES), spare // 4)
        size = n_each + 2 * self._longest + self._lead_in + 1
        self._ring = np.empty((size, *rows.shape), rows.dtype)
        self._n_steps, self._read_states, self._is_recurrent = n_steps, read_states, is_recurrent
        self._now = self._n_closed_steps = 0
        self._closed: deque[Stretch] = deque()
        self._open: list[Stretch] = []
        if self._base is self.tapped:
            self.batch.observations = self._first_observations
            self._begin(self._first_observations, is_start_known=is_new)
        self.resume()

    def resume(self) -> None:
        self.pause()
        base, tapped = self._base, self.tapped
        if base is not tapped:
            self._taps += [
                Tap(base, "reset", partial(setattr, self.batch, "observations")),
                Tap(base, "step_wait", self.batch.note_step),
            ]
        step = "step" if tapped is self._training else "step_wait"
        self._taps += [
            Tap(tapped, "reset", partial(self._guarded, self._on_reset)),
            Tap(tapped, step, partial(self._guarded, self._on_step)),
        ]

    def pause(self) -> None:
        """Leave the vector environment as it was."""
        while self._taps:
            self._taps.pop().remove()

    def latest(self, n_episodes: int | None) -> list[Excerpt]:
        """The latest steps, as whole episodes where there are enough of those."""
        if error := self._error:
            self._error = None
            raise error

        def priority(stretch: Stretch) -> tuple[bool, bool, int]:
            is_in_doubt = self._is_recurrent and not stretch.is_start_known
            # Episodes that run in step would all be in the same early phase.
            is_young = stretch.is_open and stretch.start == stretch.episode_start
            return is_in_doubt, is_young, -stretch.end

        excerpts: list[Excerpt] = []
        steps_left = self._n_steps
        for stretch in sorted([*self._closed, *self._open], key=priority):
            if not steps_left or len(excerpts) == n_episodes:
                break
            if stretch.steps.length and stretch.start > self._now - len(self._ring):
                excerpts.append(self._excerpt(stretch, min(stretch.steps.length, steps_left)))
                steps_left -= len(excerpts[-1].observations) - excerpts[-1].n_lead_in
        return excerpts

    def _excerpt(self, stretch: Stretch, n_steps: int) -> Excerpt:
        start = stretch.end - n_steps if stretch.is_open else stretch.start
        first = max(stretch.episode_start, start - self._lead_in, self._now - len(self._ring) + 1)
        observations = self._ring[np.arange(first, start + n_steps) % len(self._ring), stretch.slot]
        states = stretch.env_states[start - stretch.start :][:n_steps]
        return Excerpt(observations, start - first, states, stretch.steps)

    def _guarded(self, hear: Callable[[Any], None], result: Any) -> None:
        """An error of ours must not stop training. It fails the next measurement."""
        try:
            hear(result)
        except Exception as error:
            self._error, self._open = error, []

    def _on_reset(self, observations: Any) -> None:
        if self._base is self.tapped:
            self.batch.observations = observations
        for stretch in self._open:
            self._close(stretch)
        self._now += 1
        self._begin(observations, is_start_known=True)

    def _on_step(self, result: Any) -> None:
        observations, _, dones, _ = result
        if self._base is self.tapped:
            self.batch.note_step(result)
        self._now += 1
        if not self._open:
            self._begin(observations, is_start_known=False)
            return
        for stretch, (reward, terminated, _, info) in zip(
            self._open, self.batch.outcomes, strict=True
        ):
            steps, slot = stretch.steps, stretch.slot
            steps.add_step(reward, info)
            if dones[self._lanes[slot]]:
                steps.end(terminated, info, is_monitored=self.batch.is_monitored)
                self._note_return(stretch, info)
                self._open[slot] = Stretch(slot, self._now, self._now, is_start_known=True)
                self._close(stretch)
            elif steps.length == self._longest:
                rest = steps.next_in_game()
                self._open[slot] = replace(stretch, start=self._now, steps=rest, env_states=[])
                self._close(stretch)
        self._keep(observations)

    def _note_return(self, stretch: Stretch, info: dict[str, Any]) -> None:
        if not (stretch.is_start_known or (self.batch.is_monitored and "episode" in info)):
            stretch.steps.game_return = None
        if stretch.steps.game_return is not None:
            self.latest_return = stretch.steps.game_return

    def _begin(self, observations: Any, *, is_start_known: bool) -> None:
        slots = range(len(self._lanes))
        self._open = [Stretch(slot, self._now, self._now, is_start_known) for slot in slots]
        self._keep(observations)

    def _keep(self, observations: Any) -> None:
        self._ring[self._now % len(self._ring)] = pack(observations)[self._rows]
        if self._read_states:
            states = self._read_states(self.batch, self._lanes)
            for stretch, state in zip(self._open, states, strict=True):
                stretch.env_states.append(state)

    def _close(self, stretch: Stretch) -> None:
        stretch.is_open = False
        self._closed.append(stretch)
        self._n_closed_steps += stretch.steps.length
        while self._n_closed_steps - self._closed[0].steps.length >= self._n_steps:
            self._n_closed_steps -= self._closed.popleft().steps.length
