"""Playing games with a frozen agent, and recording what was asked for.

A game is one episode, unless losing a life ends an episode too. Budgets count games.
"""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np
from sb3_contrib.common.maskable.utils import get_action_masks, is_masking_supported

from autonomy_gym._utils.types import Bools
from autonomy_gym.rollouts.adapters import Adapter
from autonomy_gym.rollouts.budget import ASSUMED_LENGTH, Budget, lanes_to_keep, wave_size
from autonomy_gym.rollouts.environments.batches import LocalBatch
from autonomy_gym.rollouts.environments.evaluation_envs import EvaluationEnvs, Lanes
from autonomy_gym.rollouts.environments.layers import Perturbation
from autonomy_gym.rollouts.episodes import Episode
from autonomy_gym.rollouts.recording import Recorder, Recording

Intervention = Callable[[dict[int, Episode], Any, Any, Bools], tuple[Any, Any, Bools]]
"""From the episodes by lane and `predict`'s observations, state and starts, to those to use."""


@dataclass(frozen=True)
class Rollout:
    """One run of games. Game `i` is reset with a seed that only `seed` and `i` decide."""

    agent: Adapter
    envs: EvaluationEnvs
    budget: Budget
    seed: int = 0
    deterministic: bool = True
    _: KW_ONLY
    recording: Recording = field(default_factory=Recording)
    perturbation: Perturbation | None = None
    intervention: Intervention | None = None

    def play(self) -> list[Episode]:
        time_limit = self.envs.time_limit
        n_steps = self.budget.steps(time_limit)
        # Given episodes alone, the budget is a bound that they seldom come near.
        recorder = Recorder(self.recording, self.budget.n_steps or 0)
        progress = _Progress(n_steps + self.budget.spare_steps, time_limit, recorder)
        first_seed = int(np.random.SeedSequence(self.seed).generate_state(1)[0]) // 2
        episodes: list[Episode] = []
        with recorder.listening():
            while progress.steps_left and len(progress.lengths) != self.budget.n_episodes:
                first, n_lanes = len(progress.lengths), self._next_wave_size(progress)
                lanes = self.envs.lanes(first, n_lanes, self.perturbation, first_seed + first)
                games = _Wave(self, lanes, progress).play()
                episodes += [episode for game in games for episode in game]
                progress.lengths += [sum(episode.length for episode in game) for game in games]
                if len(progress.lengths) >= self.budget.min_episodes:
                    usual = max(n_steps - sum(progress.lengths), 0)
                    progress.steps_left = min(progress.steps_left, usual)
        return episodes

    def _next_wave_size(self, progress: "_Progress") -> int:
        n_played, steps_left = len(progress.lengths), progress.steps_left
        fitting = wave_size(steps_left, progress.lengths, progress.time_limit)
        if n_played < self.budget.min_episodes:
            usual = steps_left - self.budget.spare_steps
            usually = wave_size(usual, progress.lengths, progress.time_limit)
            fitting = min(fitting, max(usually, self.budget.min_episodes - n_played))
        wanted = max(fitting, self.budget.min_lanes - n_played)
        episodes_left = self.budget.n_episodes - n_played if self.budget.n_episodes else wanted
        return min(wanted, episodes_left, steps_left, self.envs.max_lanes)


@dataclass
class _Progress:
    steps_left: int
    time_limit: int | None
    recorder: Recorder
    lengths: list[int] = field(default_factory=list)
    """Of the games so far."""


class _Wave:
    """One game in each running lane."""

    def __init__(self, rollout: Rollout, lanes: Lanes, progress: _Progress) -> None:
        self._rollout, self._progress = rollout, progress
        self._venv, self._batch = lanes.venv, lanes.batch
        self._games: dict[int, list[Episode]] = {lane: [] for lane in self._batch.running}
        self._longest = max(progress.lengths, default=progress.time_limit or ASSUMED_LENGTH)

    def play(self) -> list[list[Episode]]:
        first = len(self._progress.lengths)
        episodes = {lane: Episode(first + lane) for lane in self._games}
        while episodes:
            self._play_episodes(episodes)
            going_on = [lane for lane in self._games if self._goes_on(episodes.get(lane))]
            episodes = {
                lane: episodes[lane].next_in_game()
                for lane in going_on[: self._progress.steps_left]
            }
        return list(self._games.values())

    @staticmethod
    def _goes_on(episode: Episode | None) -> bool:
        return episode is not None and episode.terminated and episode.game_return is None

    def _play_episodes(self, episodes: dict[int, Episode]) -> None:
        rollout, agent, recorder = self._rollout, self._rollout.agent, self._progress.recorder
        venv, batch = self._venv, self._batch
        needs_masks = agent.takes_masks and is_masking_supported(venv)
        batch.running = list(episodes)
        observations = venv.reset()
        state, starts = agent.start(venv.num_envs)
        for lane, episode in episodes.items():
            episode.starts_by_flag = bool(starts[0])
            self._games[lane].append(episode)
        recorder.begin_wave(venv.num_envs, batch.running, state, self._longest)
        age = 0
        while batch.running:
            observations = agent.observe(venv, observations)
            self._record_env_states(episodes)
            recorder.add_observations(batch.running, observations)
            if rollout.intervention:
                observations, state, starts = rollout.intervention(
                    episodes, observations, state, starts
                )
            if not rollout.deterministic:
                agent.renew_exploration_noise(venv.num_envs, age)
            masks = get_action_masks(venv) if needs_masks else None
            actions, state = agent.act(observations, state, starts, rollout.deterministic, masks)
            recorder.add_step(batch.running, actions, state)
            observations, _, ended_by_wrapper, _ = venv.step(actions)
            starts = np.zeros(venv.num_envs, dtype=bool)
            age += 1
            self._record_outcomes(episodes, ended_by_wrapper.tolist())
            self._keep_within_budget(age)

        kept = {lane: episode for lane, episode in episodes.items() if lane in self._games}
        recorder.end_wave(kept)
        if (reader := rollout.recording.env_state) and isinstance(batch, LocalBatch):
            for episode, last in zip(kept.values(), reader.read(batch, list(kept)), strict=True):
                episode.final_env_state = last

    def _record_env_states(self, episodes: dict[int, Episode]) -> None:
        if reader := self._rollout.recording.env_state:
            running = self._batch.running
            for lane, state in zip(running, reader.read(self._batch, running), strict=True):
                episodes[lane].env_states.append(state)

    def _record_outcomes(self, episodes: dict[int, Episode], ended_by_wrapper: list[bool]) -> None:
        batch, still_running = self._batch, []
        self._progress.steps_left -= len(batch.running)
        for lane, (reward, terminated, truncated, info) in zip(
            batch.running, batch.outcomes, strict=True
        ):
            episode = episodes[lane]
            episode.add_step(reward, info)
            if terminated or truncated or ended_by_wrapper[lane]:
                episode.end(terminated, info, is_monitored=batch.is_monitored)
            else:
                still_running.append(lane)
        batch.running = still_running

    def _keep_within_budget(self, age: int) -> None:
        running, steps_left = self._batch.running, self._progress.steps_left
        n_kept = lanes_to_keep(steps_left, age, self._longest, self._rollout.budget.min_lanes)
        if n_kept >= len(running):
            return
        if steps_left >= len(running):
            # Later games go too, or those that happened to be short would be favored.
            self._games = {n: game for n, game in self._games.items() if n < running[n_kept]}
        self._batch.running = running[:n_kept]
