"""Playing episodes with a frozen agent, and recording what was asked for."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np
from sb3_contrib.common.maskable.utils import get_action_masks, is_masking_supported

from autonomy_gym._utils.types import Array, Bools
from autonomy_gym.rollouts.adapters.frozen import FrozenAgent
from autonomy_gym.rollouts.agent_state import MemoryReader
from autonomy_gym.rollouts.budget import ASSUMED_LENGTH, Budget, lanes_to_keep, wave_size
from autonomy_gym.rollouts.env_state import StateReader
from autonomy_gym.rollouts.environments.batches import LocalBatch, pack
from autonomy_gym.rollouts.environments.evaluation_envs import EvaluationEnvs, Lanes, Perturbation
from autonomy_gym.rollouts.episodes import Episode

MAX_MEMORY_BYTES = 4_000_000_000

Intervention = Callable[[list[Episode], Any, Any, Bools], tuple[Any, Any, Bools]]
"""From a wave's episodes and `predict`'s observations, state and starts, to those to use."""


@dataclass(frozen=True)
class Recording:
    """What to keep of each step, besides its action and outcome."""

    memories: Mapping[str, MemoryReader] = field(default_factory=dict)
    env_state: StateReader | None = None
    observation_bytes: int = 0
    """Observations are kept, from the first episodes on, until they fill this."""


@dataclass(frozen=True)
class Rollout:
    """One run of episodes. Episode `i` is reset with a seed that only `seed` and `i` decide."""

    agent: FrozenAgent
    envs: EvaluationEnvs
    budget: Budget
    seed: int = 0
    deterministic: bool = True
    _: KW_ONLY
    usual_length: int | None = None
    """What every episode lasted before, if they agreed. It saves finding that out again."""
    recording: Recording = Recording()
    perturbation: Perturbation | None = None
    intervention: Intervention | None = None

    def play(self) -> list[Episode]:
        time_limit = self.envs.time_limit
        expected = self.usual_length or time_limit
        progress = _Progress(
            self.budget.steps(time_limit), self.recording.observation_bytes, expected
        )
        first_seed = int(np.random.SeedSequence(self.seed).generate_state(1)[0]) // 2
        episodes: list[Episode] = []
        with ExitStack() as stack:
            for reader in self.recording.memories.values():
                stack.enter_context(reader.listening())
            while progress.steps_left and len(episodes) != self.budget.n_episodes:
                n_lanes = self._next_wave_size(progress)
                lanes = self.envs.lanes(len(episodes), n_lanes, self.perturbation)
                lanes.venv.seed(first_seed + len(episodes))
                wave = _Wave(self, lanes, progress, len(episodes)).play()
                episodes += wave
                progress.lengths += [episode.length for episode in wave]
        return episodes

    def _next_wave_size(self, progress: "_Progress") -> int:
        n_played, steps_left = len(progress.lengths), progress.steps_left
        fitting = wave_size(steps_left, progress.lengths, progress.expected_length)
        wanted = max(fitting, self.budget.min_lanes - n_played)
        episodes_left = self.budget.n_episodes - n_played if self.budget.n_episodes else wanted
        return min(wanted, episodes_left, steps_left, self.envs.max_lanes)


@dataclass
class _Progress:
    steps_left: int
    observation_bytes_left: int
    expected_length: int | None
    lengths: list[int] = field(default_factory=list)


class _Tape:
    """Rows that arrive step by step for some lanes, and are read lane by lane."""

    def __init__(self) -> None:
        self._lanes: list[int] = []
        self._rows: list[Array] = []

    def append(self, lanes: list[int], rows: Array) -> None:
        self._lanes += lanes
        self._rows.append(rows[lanes])

    def by_lane(self, n_lanes: int) -> list[Any]:
        if not self._rows:
            return [()] * n_lanes
        ordered = np.concatenate(self._rows)[np.argsort(self._lanes, kind="stable")]
        return np.split(ordered, np.cumsum(np.bincount(self._lanes, minlength=n_lanes))[:-1])


class _Wave:
    """One episode in each running lane."""

    def __init__(self, rollout: Rollout, lanes: Lanes, progress: _Progress, first: int) -> None:
        self._rollout, self._progress = rollout, progress
        self._venv, self._batch = lanes.venv, lanes.batch
        self._episodes = [Episode(first + lane) for lane in self._batch.running]
        self._memories = {name: _Tape() for name in rollout.recording.memories}
        self._actions, self._observations = _Tape(), _Tape()
        self._longest = max(progress.lengths, default=progress.expected_length or ASSUMED_LENGTH)

    def play(self) -> list[Episode]:
        rollout, agent, venv = self._rollout, self._rollout.agent, self._venv
        needs_masks = agent.takes_masks and is_masking_supported(venv)
        observations = venv.reset()
        state, starts = agent.start(venv.num_envs)
        for episode in self._episodes:
            episode.starts_by_flag = bool(starts[0])
        if state is not None:
            self._record_memories(state, before_acting=True)
        age = 0
        while self._batch.running:
            self._record_inputs(observations)
            if rollout.intervention:
                observations, state, starts = rollout.intervention(
                    self._episodes, observations, state, starts
                )
            if not rollout.deterministic:
                agent.renew_exploration_noise(venv.num_envs, age)
            masks = get_action_masks(venv) if needs_masks else None
            actions, state = agent.act(observations, state, starts, rollout.deterministic, masks)
            self._record_memories(state)
            self._actions.append(self._batch.running, actions)
            observations, _, ended_by_wrapper, _ = venv.step(actions)
            starts = np.zeros(venv.num_envs, dtype=bool)
            age += 1
            self._record_outcomes(ended_by_wrapper.tolist())
            self._keep_within_budget(age)
        return self._finish()

    def _record_inputs(self, observations: Any) -> None:
        running, progress = self._batch.running, self._progress
        if reader := self._rollout.recording.env_state:
            for lane, state in zip(running, reader.read(self._batch, running), strict=True):
                self._episodes[lane].env_states.append(state)
        if progress.observation_bytes_left > 0:
            packed = pack(observations)
            row_bytes = packed[:1].nbytes
            if not self._episodes[0].length:
                fitting = progress.observation_bytes_left // (row_bytes * self._longest)
                self._n_observed_lanes = max(2, fitting)
            observed = [lane for lane in running if lane < self._n_observed_lanes]
            self._observations.append(observed, packed)
            progress.observation_bytes_left -= row_bytes * len(observed)

    def _record_memories(self, state: Any, before_acting: bool = False) -> None:
        for name, reader in self._rollout.recording.memories.items():
            if before_acting and not reader.reads_state:
                continue
            rows = reader.read(state)
            n_steps = min(self._progress.steps_left, int(self._rollout.budget.n_steps))
            if rows[0].nbytes * n_steps > MAX_MEMORY_BYTES:
                raise ValueError(
                    f"{n_steps:,} steps of {rows.shape[1]:,} units are past the limit of "
                    f"{MAX_MEMORY_BYTES / 1e9:.0f} GB. Lower n_steps, or pick another agent_state."
                )
            self._memories[name].append(self._batch.running, rows)

    def _record_outcomes(self, ended_by_wrapper: list[bool]) -> None:
        batch, still_running = self._batch, []
        self._progress.steps_left -= len(batch.running)
        for lane, (reward, terminated, truncated, info) in zip(
            batch.running, batch.outcomes, strict=True
        ):
            episode = self._episodes[lane]
            episode.add_step(reward, info)
            if terminated or truncated or ended_by_wrapper[lane]:
                episode.end(terminated, info)
            else:
                still_running.append(lane)
        batch.running = still_running

    def _keep_within_budget(self, age: int) -> None:
        running, steps_left = self._batch.running, self._progress.steps_left
        n_kept = lanes_to_keep(steps_left, age, self._longest)
        if n_kept >= len(running):
            return
        if steps_left >= len(running):
            # Later episodes go too, or those that happened to be short would be favored.
            del self._episodes[running[n_kept] :]
        self._batch.running = running[:n_kept]

    def _finish(self) -> list[Episode]:
        n_lanes, episodes = self._venv.num_envs, self._episodes
        actions, observations = self._actions.by_lane(n_lanes), self._observations.by_lane(n_lanes)
        memories = {name: tape.by_lane(n_lanes) for name, tape in self._memories.items()}
        for lane, episode in enumerate(episodes):
            episode.actions, episode.observations = actions[lane], observations[lane]
            episode.memories = {name: rows[lane] for name, rows in memories.items()}
        reader = self._rollout.recording.env_state
        if reader and isinstance(self._batch, LocalBatch):
            final_states = reader.read(self._batch, list(range(len(episodes))))
            for episode, state in zip(episodes, final_states, strict=True):
                episode.final_env_state = state
        return episodes
