"""One run of the repeating-pattern study of Ingel et al. (2022), sections 3.2 and 4.2.

The task's observations don't depend on the agent's actions. So a pool of episodes is recorded once
from each test environment, and the rollouts of every checkpoint play back a fresh draw from the
pools, as one batch. That is several times faster than stepping environments 633 times a run.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self

import gymnasium as gym
import numpy as np
import pandas as pd
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import DummyVecEnv

from autonomy_gym._utils.checks import check_choice, check_integer
from autonomy_gym._utils.types import Bools, Ints
from autonomy_gym.agents.recurrent_dqn import RecurrentDQN
from autonomy_gym.analysis.autonomy import Observer
from autonomy_gym.envs.making import make_env
from autonomy_gym.envs.repeating_pattern import HIDDEN
from autonomy_gym.estimation import Bins, Estimator, Trajectories
from autonomy_gym.exact import pattern_follower
from autonomy_gym.rollouts.adapters import adapt
from autonomy_gym.rollouts.agent_state import memory_reader
from autonomy_gym.rollouts.budget import Budget
from autonomy_gym.rollouts.environments.batches import Batch
from autonomy_gym.rollouts.environments.evaluation_envs import Lanes
from autonomy_gym.rollouts.evaluation import Evaluation
from autonomy_gym.rollouts.playing import Rollout
from autonomy_gym.rollouts.recording import Recording
from autonomy_gym.wrappers import ObservationSwap, PatternChange

PATTERN, CHANGED_PATTERN = (2, 1, 1), (2, 2, 2)
SWAP_PROB = 0.2
CHECKPOINT_STEPS, N_EPISODES, EPISODE_STEPS, N_BINS = 100, 20, 30, 15
CHECKPOINTS_PER_DEFAULT_ESTIMATE = 10
FLAGS = ("undersampled", "under_resolved")
POOL_EPISODES = 400
N_TRAINING_ENVS = 10
LEARNERS: dict[str, dict[str, Any]] = {
    "paper": {},
    # Nothing refreshes the stored memories, so replaying only recent ones learns sooner.
    "fast": {"learning_rate": 3e-3, "buffer_size": 3_000},
}


class Episodes(NamedTuple):
    """What the agent is shown, and the states behind it. Both are (episodes, steps)."""

    observations: Ints
    states: Ints

    @classmethod
    def record(cls, env: gym.Env[Any, Any], seed: int) -> Self:
        """Any agent would be shown the same."""
        with (
            Evaluation(pattern_follower(PATTERN), env, seed=seed) as evaluation,
            evaluation.frozen(),
        ):
            recording = Observer(evaluation, for_probing=True).recording
            episodes = evaluation.episodes(Budget(n_episodes=POOL_EPISODES), recording)
        observations = np.array([episode.observations for episode in episodes])
        return cls(observations, np.array([episode.env_states for episode in episodes]))

    @property
    def hidden(self) -> Bools:
        return self.states >= len(PATTERN)

    def match(self, actions: Ints, pattern: tuple[int, ...]) -> Bools:
        """Which of the actions play `pattern`."""
        matches: Bools = actions + 1 == np.take(pattern, self.states % len(pattern))
        return matches


class Checkpoint(NamedTuple):
    timesteps: int
    successes: dict[str, float]
    trajectories: Trajectories


class Playback(Batch):
    """Environments for a `Rollout` that show `observations[lane, step]`, whatever the actions."""

    time_limit, is_monitored = EPISODE_STEPS, False

    def __init__(self, observations: Ints, like: RecurrentDQN) -> None:
        super().__init__(len(observations), like)
        self._observations, self.max_lanes = observations, len(observations)

    def lanes(self, *_: Any) -> Lanes:
        return Lanes(self, self)

    def reset(self) -> Ints:
        self._step = 0
        return self._observations[:, 0]

    def step_wait(self) -> Any:
        self._step = (self._step + 1) % EPISODE_STEPS
        self.outcomes = [(0.0, False, self._step == 0, {})] * self.num_envs
        nothing = np.zeros(self.num_envs)
        return self._observations[:, self._step], nothing, nothing > 0, [{}] * self.num_envs


class Checkpoints(BaseCallback):
    """Tries the frozen agent on the task and on both perturbations, and keeps the results."""

    def __init__(self, hide_prob: float, rng: np.random.Generator) -> None:
        super().__init__()
        self._rng = rng
        self._pools = [
            Episodes.record(env, seed=int(rng.integers(2**31)))
            for env in (
                _make_task(hide_prob),
                ObservationSwap(_make_task(hide_prob), SWAP_PROB),
                PatternChange(_make_task(hide_prob), CHANGED_PATTERN),
            )
        ]
        self.taken: list[Checkpoint] = []

    def _init_callback(self) -> None:
        shown = np.array([[HIDDEN]])
        self._agent = adapt(self.model, Playback(shown, self.model), shown[0])
        self._recording = Recording({"h": memory_reader(self._agent, "hidden")})

    def _on_step(self) -> bool:
        if self.num_timesteps % CHECKPOINT_STEPS == 0:
            self.taken.append(self.take(self.num_timesteps))
        return True

    def take(self, timesteps: int) -> Checkpoint:
        drawn = self._rng.choice(POOL_EPISODES, N_EPISODES, replace=False)
        plain, noisy, changed = (Episodes(*(part[drawn] for part in pool)) for pool in self._pools)
        shown = np.concatenate([plain.observations, noisy.observations, changed.observations])
        playback, budget = Playback(shown, self.model), Budget(n_steps=shown.size)
        episodes = Rollout(self._agent, playback, budget, recording=self._recording).play()
        hidden = [episode.memories["h"] for episode in episodes[:N_EPISODES]]
        on_plain, on_noisy, on_changed = np.split(np.array([e.actions for e in episodes]), 3)
        correct, follows = (
            plain.match(on_plain, PATTERN),
            changed.match(on_changed, CHANGED_PATTERN),
        )
        outcomes = {
            "success": correct,
            "hidden_success": correct[plain.hidden],
            "noise_success": noisy.match(on_noisy, PATTERN),
            "change_success": follows,
            "plays_new_when_visible": follows[~changed.hidden],
            "plays_old_when_hidden": changed.match(on_changed, PATTERN)[changed.hidden],
        }
        return Checkpoint(
            timesteps,
            {name: float(hits.mean()) if hits.size else np.nan for name, hits in outcomes.items()},
            Trajectories.from_episodes(
                hidden, plain.states, agent_state="hidden", env_state="state"
            ),
        )


@dataclass(frozen=True)
class PatternRun:
    """A sweep's job: train the paper's agent, and measure it every 100 steps."""

    timesteps: int = 63_300
    learner: str = "paper"

    def __post_init__(self) -> None:
        check_choice("learner", self.learner, LEARNERS)
        if check_integer("timesteps", self.timesteps, maximum=1_000_000) % CHECKPOINT_STEPS:
            raise ValueError(f"timesteps must be a multiple of 100, got {self.timesteps}.")

    def __call__(self, seed: int, hide_prob: float) -> pd.DataFrame:
        checkpoints = self.train(seed, hide_prob)
        return pd.DataFrame([*binned_rows(checkpoints), *default_rows(sparse(checkpoints))])

    def train(self, seed: int, hide_prob: float) -> list[Checkpoint]:
        # SB3 gives consecutive seeds to the environments, so consecutive runs would share most.
        rng = np.random.default_rng(seed)
        env = DummyVecEnv([partial(_make_task, hide_prob)] * N_TRAINING_ENVS)
        # One step of ten environments stands for the preset's ten steps of one.
        model = RecurrentDQN.from_preset(
            "paper", env, train_freq=1, seed=int(rng.integers(2**31)), **LEARNERS[self.learner]
        )
        model.set_logger(Logger(None, []))
        checkpoints = Checkpoints(hide_prob, rng)
        model.learn(self.timesteps, checkpoints)
        return checkpoints.taken


def sparse(checkpoints: list[Checkpoint]) -> list[Checkpoint]:
    """Every tenth checkpoint, ending with the last."""
    return checkpoints[::-CHECKPOINTS_PER_DEFAULT_ESTIMATE][::-1]


def binned_rows(checkpoints: list[Checkpoint]) -> Iterator[dict[str, Any]]:
    """The paper's estimates. Its bins divide one range, that of all units over the whole run."""
    memories = [checkpoint.trajectories.memory for checkpoint in checkpoints]
    bins = Bins(N_BINS, (min(m.min() for m in memories), max(m.max() for m in memories)))
    for pid in ("broja", "sx"):
        yield from _rows(checkpoints, "bins", Estimator(bins, pid=pid, intervals=False))


def default_rows(checkpoints: list[Checkpoint]) -> Iterator[dict[str, Any]]:
    return _rows(checkpoints, "default", Estimator(intervals=False), FLAGS)


def _rows(
    checkpoints: list[Checkpoint], name: str, estimator: Estimator, flags: tuple[str, ...] = ()
) -> Iterator[dict[str, Any]]:
    for timesteps, successes, trajectories in checkpoints:
        measures = estimator(trajectories)
        yield {
            "timesteps": timesteps,
            "estimator": name,
            "pid": measures.pid,
            **measures.values(),
            **{flag: float(getattr(measures.diagnostics, flag)) for flag in flags},
            **successes,
        }


def _make_task(hide_prob: float) -> gym.Env[Any, Any]:
    return make_env(
        "RepeatingPattern-v0", pattern=PATTERN, hide_prob=hide_prob, max_episode_steps=EPISODE_STEPS
    )
