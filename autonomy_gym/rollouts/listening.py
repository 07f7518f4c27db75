"""Episodes that training has played, read again by the frozen model. No environment is stepped."""

from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from autonomy_gym._utils.private import last_observation
from autonomy_gym.rollouts.adapters import adapt
from autonomy_gym.rollouts.budget import Budget
from autonomy_gym.rollouts.environments.batches import Batch
from autonomy_gym.rollouts.environments.training_stream import Excerpt, TrainingStream
from autonomy_gym.rollouts.episodes import Episode, performance
from autonomy_gym.rollouts.frozen import FrozenModel
from autonomy_gym.rollouts.observations import unpack
from autonomy_gym.rollouts.recording import Recorder, Recording


class Listener(FrozenModel):
    """Create it once `learn` has begun, and `start` it."""

    source = "training"

    def __init__(self, model: BaseAlgorithm, *, seed: int = 0) -> None:
        super().__init__(model, seed)
        self._training = model.get_env()
        assert self._training is not None
        shown = last_observation(model)
        self.stream = TrainingStream(self._training, shown)
        self._last_shown: Any = None
        self._is_new = model.num_timesteps == 0
        with self.frozen():
            self.agent = adapt(model, self._training, shown, self.stream.frame_stack())

    def start(self, budget: Budget, recording: Recording) -> None:
        read = recording.env_state.read if recording.env_state else None
        is_recurrent = self.agent.core.is_recurrent
        self.stream.start(budget.steps(None), read, is_recurrent=is_recurrent, is_new=self._is_new)

    def resume(self, model: BaseAlgorithm) -> bool:
        """Go on after `close` if training continues where it stopped, and say whether it does."""
        is_same = model is self.model and model.get_env() is self._training
        # A reset gives the model new observations.
        if continues := is_same and last_observation(model) is self._last_shown:
            self.stream.resume()
        return continues

    def frozen(self) -> AbstractContextManager[None]:
        return self._isolated()

    def episodes(self, budget: Budget, recording: Recording) -> list[Episode]:
        excerpts = self.stream.latest(budget.n_episodes)
        self._outcomes = [excerpt.outcome for excerpt in excerpts]
        episodes = {excerpt: Episode(index) for index, excerpt in enumerate(excerpts)}
        recorder = Recorder(recording, sum(len(excerpt.observations) for excerpt in excerpts))
        with recorder.listening():
            for wave in _waves(excerpts):
                self._replay(wave, [episodes[excerpt] for excerpt in wave], recorder)
        return list(episodes.values())

    def performance(self, episodes: list[Episode]) -> dict[str, float]:
        """That of training itself. A game may outlast the steps at hand: then the latest counts."""
        latest = self.stream.latest_return
        return ({} if latest is None else {"return": latest}) | performance(self._outcomes)

    def batch(self) -> Batch:
        return self.stream.batch

    @property
    def shows_only_the_present(self) -> bool:
        return self.stream.is_memoryless and not self.stream.batch.stacks_frames

    def close(self) -> None:
        self.stream.pause()
        self._last_shown = last_observation(self.model)

    def _replay(self, wave: list[Excerpt], episodes: list[Episode], recorder: Recorder) -> None:
        venv = self.stream.stack.around(_Playback(wave, self.stream.tapped))
        leads = np.array([excerpt.n_lead_in for excerpt in wave])
        lengths = np.array([len(excerpt.observations) for excerpt in wave])
        state, starts = self.agent.start(len(wave))
        for excerpt, episode in zip(wave, episodes, strict=True):
            episode.length = len(excerpt.observations) - excerpt.n_lead_in
            episode.starts_by_flag = bool(starts[0]) and not excerpt.n_lead_in
            episode.env_states = excerpt.env_states

        observations = venv.reset()
        recorder.begin_wave(len(wave), list(range(len(wave))), state, int(max(lengths - leads)))
        for step in range(lengths.max()):
            observations, is_running = self.agent.observe(venv, observations), step < lengths
            measured = np.flatnonzero(is_running & (step >= leads)).tolist()
            recorder.add_observations(measured, observations)
            actions, state = self.agent.act(observations, state, starts)
            recorder.add_step(np.flatnonzero(is_running).tolist(), actions, state)
            observations, starts = venv.step(actions)[0], np.zeros(len(wave), dtype=bool)
        recorder.end_wave(dict(enumerate(episodes)))
        for episode in episodes:
            episode.actions = episode.actions[-episode.length :]
            episode.memories = {
                n: rows[-episode.length - 1 :] for n, rows in episode.memories.items()
            }


def _waves(excerpts: list[Excerpt]) -> list[list[Excerpt]]:
    """Excerpts of like lengths, since a wave computes all its lanes until the last has ended."""
    waves: list[list[Excerpt]] = []
    for excerpt in sorted(excerpts, key=lambda excerpt: -len(excerpt.observations)):
        if not waves or 2 * len(excerpt.observations) < len(waves[-1][0].observations):
            waves.append([])
        waves[-1].append(excerpt)
    return waves


class _Playback(Batch):
    """Shows recorded observations, whatever the actions, and then each lane's last one."""

    def __init__(self, excerpts: list[Excerpt], like: VecEnv) -> None:
        super().__init__(len(excerpts), like)
        self._rows = np.concatenate([excerpt.observations for excerpt in excerpts])
        ends = np.cumsum([len(excerpt.observations) for excerpt in excerpts])
        self._first, self._last = np.concatenate([[0], ends[:-1]]), ends - 1

    def reset(self) -> Any:
        self._now = self._first
        return unpack(self._rows[self._now])

    def step_wait(self) -> Any:
        self._now = np.minimum(self._now + 1, self._last)
        nothing = np.zeros(self.num_envs)
        return unpack(self._rows[self._now]), nothing, nothing > 0, [{}] * self.num_envs
