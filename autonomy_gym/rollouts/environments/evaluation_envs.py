"""Environments for measuring on, wrapped as the agent saw them in training."""

import copy
import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import NormalizeObservation, TimeLimit
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from autonomy_gym.rollouts.environments import vec_wrappers
from autonomy_gym.rollouts.environments.batches import Batch, BorrowedBatch, LocalBatch
from autonomy_gym.rollouts.environments.copies import CopyError, Env, layers
from autonomy_gym.rollouts.environments.shared_state import ambient_generators
from autonomy_gym.rollouts.environments.sources import WHAT_TO_PASS, Borrowed, Source, open_source
from autonomy_gym.rollouts.isolation import preserved_generators

Perturbation = Callable[[Env], Env]
RESETS_COMPARED = 10


@dataclass(frozen=True)
class Lanes:
    """One batch of environments: `venv` as the agent sees it, and `batch` beneath its wrappers."""

    venv: VecEnv
    batch: Batch


class EvaluationEnvs:
    """Hands out batches of environments, and never steps those of training.

    `env` is an id, a factory, an environment or a vector environment; None means `training`.
    """

    def __init__(self, env: Any, training: VecEnv | None) -> None:
        if env is None and training is None:
            raise ValueError(f"The model has no environment. {WHAT_TO_PASS}")
        self._source, given = open_source(training if env is None else env, training)
        self._wrappers = vec_wrappers.choose_wrappers(given, training)
        # An unknown wrapper may hold arrays with a row for each environment.
        sizes = [w.num_envs for w in self._wrappers if type(w) not in vec_wrappers.RESIZABLE]
        self._fixed_lanes = sizes[0] if sizes else None
        self._training = None if env is None else training
        self._normalization: Any = None
        with self.in_use(refresh=False):
            self._plays_in_turn = self._follows_a_list()

    def _follows_a_list(self) -> bool:
        """Whether resets step through prepared trials, which lanes would play in unison."""
        source = self._source
        if isinstance(source, VecEnv | Borrowed) or source.max_lanes == 1:
            return False

        def starts(env: Env) -> list[bytes]:
            _normalize_as_in_training(env, self._normalization)
            return [pickle.dumps(env.reset(seed=0)[0]) for _ in range(RESETS_COMPARED)]

        first, second = source.twins()
        seen = starts(first)
        return len(set(seen)) > 1 and seen == starts(second)

    @property
    def max_lanes(self) -> int:
        if isinstance(self._source, VecEnv):
            return self._source.num_envs
        return 1 if self._plays_in_turn else self._fixed_lanes or self._source.max_lanes

    @property
    def example(self) -> Env | None:
        """One of the environments, or None where they live in other processes."""
        return _take(self._source, 0, 1)[0] if isinstance(self._source, Source) else None

    @property
    def time_limit(self) -> int | None:
        env = self.example
        limits = [
            w._max_episode_steps for w in (layers(env) if env else ()) if isinstance(w, TimeLimit)
        ]
        return min(limits, default=None)

    @property
    def shows_only_the_present(self) -> bool:
        """Whether what the agent reads is a function of the latest unstacked observation."""
        is_memoryless = all(type(wrapper) in vec_wrappers.MEMORYLESS for wrapper in self._wrappers)
        return is_memoryless and not self.lanes(0, 1).batch.stacks_frames

    @contextmanager
    def in_use(self, *, refresh: bool) -> Iterator[None]:
        if isinstance(self._source, VecEnv):
            yield
            return
        if refresh:
            self._source.refresh()
        if self._training and self._training.env_is_wrapped(NormalizeObservation, 0)[0]:
            self._normalization = self._training.get_attr("obs_rms", 0)[0]
        with preserved_generators(ambient_generators(self._source.code)):
            yield

    def lanes(
        self, first_episode: int, n_lanes: int, perturbation: Perturbation | None = None
    ) -> Lanes:
        """At least `n_lanes` environments, of which that many are running."""
        batch: Batch
        if isinstance(self._source, Source):
            envs = _take(self._source, first_episode, self._fixed_lanes or n_lanes)
            for env in envs:
                _normalize_as_in_training(env, self._normalization)
            batch = LocalBatch([perturbation(env) for env in envs] if perturbation else envs)
        elif perturbation:
            raise ValueError(
                "perturbations cannot wrap the environments inside this vector environment. "
                "Pass eval_env as an id or as a function that makes one environment."
            )
        else:
            batch = BorrowedBatch(self._source)
        batch.running = list(range(n_lanes))

        venv: VecEnv = batch
        for wrapper in self._wrappers:
            name = type(wrapper).__name__
            _check_space(f"The agent's {name}", wrapper.venv.observation_space, venv)
            try:
                venv = vec_wrappers.rebuild(wrapper, venv)
            except CopyError as error:
                raise CopyError(
                    f"The vector wrapper {name} holds something that cannot be copied, so the "
                    f"agent's view of the environment cannot be rebuilt: {error}. Move that part "
                    "into a Gymnasium wrapper or a callback."
                ) from error
        return Lanes(venv, batch)

    def check_fits(self, model: Any) -> None:
        """Raise if the agent states spaces that are not the environment's."""
        is_normalized = any(isinstance(wrapper, VecNormalize) for wrapper in self._wrappers)
        if vec_wrappers.was_normalized(model) and model.get_env() is None and not is_normalized:
            raise ValueError(
                "The model was trained under VecNormalize. Pass the environment with its "
                "statistics: VecNormalize.load(path, venv)."
            )
        venv = self.lanes(0, 1).venv
        if isinstance(getattr(model, "observation_space", None), spaces.Space):
            _check_space("The agent", model.observation_space, venv)
        actions = getattr(model, "action_space", None)
        if isinstance(actions, spaces.Space) and actions != venv.action_space:
            raise ValueError(
                f"The agent acts in {actions}, but the environment takes {venv.action_space}. "
                "Pass an environment that is made and wrapped as in training."
            )

    def close(self) -> None:
        if isinstance(self._source, Source):
            self._source.close()


def _take(source: Source, first_episode: int, n_lanes: int) -> list[Env]:
    # Whether environments had to be made must not change what the agent draws next.
    with preserved_generators([np.random]):
        return source.take(first_episode, n_lanes)


def _normalize_as_in_training(env: Env, statistics: Any) -> None:
    if statistics is None:
        return
    normalizers = [layer for layer in layers(env) if isinstance(layer, NormalizeObservation)]
    if not normalizers:
        raise ValueError(
            "The agent trains under NormalizeObservation, which the environment to measure on "
            "lacks. Wrap both alike, or leave it out to measure on copies."
        )
    normalizers[0].obs_rms, normalizers[0].update_running_mean = copy.copy(statistics), False


def _check_space(reader: str, expected: spaces.Space[Any], venv: VecEnv) -> None:
    if not _same_layout(expected, venv.observation_space):
        raise ValueError(
            f"{reader} reads {expected}, but the environment shows {venv.observation_space}. "
            "Pass an environment that is made and wrapped as in training."
        )


def _same_layout(expected: Any, shown: Any) -> bool:
    """Bounds may differ, as under normalization, and `predict` transposes images itself."""
    if isinstance(expected, spaces.Dict) and isinstance(shown, spaces.Dict):
        same_keys = expected.keys() == shown.keys()
        return same_keys and all(_same_layout(expected[key], shown[key]) for key in expected)
    if isinstance(expected, spaces.Box) and isinstance(shown, spaces.Box):
        transposed = shown.shape[-1:] + shown.shape[:-1]
        return expected.shape == shown.shape or (
            is_image_space(shown) and expected.shape == transposed
        )
    return bool(expected == shown)
