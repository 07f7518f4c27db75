"""Environments for measuring on, wrapped as the agent saw them in training."""

import copy
import pickle
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np
from gymnasium.wrappers import NormalizeObservation, TimeLimit
from stable_baselines3.common.env_util import is_wrapped as has_wrapper
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecEnv

from autonomy_gym._utils.private import episode_limit
from autonomy_gym.rollouts.environments.batches import Batch, LocalBatch, VectorBatch, new_game
from autonomy_gym.rollouts.environments.copies import Snapshot, check_engines
from autonomy_gym.rollouts.environments.layers import Env, EnvLike, Perturbation, is_wrapped, layers
from autonomy_gym.rollouts.environments.pickling import Allowance, CopyError
from autonomy_gym.rollouts.environments.sources import (
    WHAT_TO_PASS,
    Borrowed,
    Copies,
    Made,
    is_trained_on,
    open_source,
)
from autonomy_gym.rollouts.environments.vec_wrappers import WrapperStack, choose_wrappers
from autonomy_gym.rollouts.isolation import preserved_generators

Result = TypeVar("Result")
RESETS_COMPARED = 10
# How NumPy, Cython, Numba and OpenCV say that an array may not be written.
READ_ONLY = re.compile(r"read-?only|not writ(e)?able", re.IGNORECASE)


@dataclass(frozen=True)
class Lanes:
    """One batch of environments: `venv` as the agent sees it, and `batch` beneath its wrappers."""

    venv: VecEnv
    batch: Batch


class EvaluationEnvs:
    """Hands out batches of environments inside `in_use()`, and never steps those of training.

    `env=None` means `training`.
    """

    def __init__(self, env: EnvLike | None, training: VecEnv | None) -> None:
        chosen = training if env is None else env
        if chosen is None:
            raise ValueError(f"The model has no environment. {WHAT_TO_PASS}")
        self._training = training
        self._source, given = open_source(chosen, training)
        self._is_training = given is not None and is_trained_on(given, training)
        self.stack = WrapperStack(choose_wrappers(given, training))
        self._is_new, self._plays_in_turn = True, False

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Catch up with training, and keep what it reads out of the environments' reach."""
        self._normalization = None
        training = None if self._is_training else self._training
        if training and is_wrapped(training, NormalizeObservation):
            self._normalization = training.get_attr("obs_rms", 0)[0]
        if self._is_new:
            self._is_new = False
            with preserved_generators([np.random]), self._in_scope():
                self._plays_in_turn = self.attempt(self._follows_a_list)
        with self._in_scope():
            yield

    @contextmanager
    def _in_scope(self) -> Iterator[None]:
        with ExitStack() as self._scopes:
            self._enter_scopes()
            yield

    def attempt(self, play: Callable[[], Result]) -> Result:
        """Call `play`, and again on other environments if it shows the copies to fall short."""
        while True:
            try:
                return play()
            except Exception as error:
                source = self._source
                is_read_only = READ_ONLY.search(str(error))
                if not (isinstance(source, Copies) and (is_read_only or type(error) is CopyError)):
                    raise
                if not (is_read_only and source.share_less()):
                    self._play_in_place(source, error)
                self._scopes.close()
                self._enter_scopes()

    def check_played_copy(self) -> None:
        """Raise now if the training environment will be impossible to copy once it has played."""
        if self._is_training:
            try:
                check_engines(Snapshot.of(self._take(0, 1), Allowance()))
            except CopyError as error:
                raise UncopyableError(str(error)) from error

    def _enter_scopes(self) -> None:
        with preserved_generators([np.random]):
            if self._plays_in_turn:
                self._source.rewind()
            try:
                self._source.refresh()
            except CopyError as error:
                assert isinstance(self._source, Copies)
                self._play_in_place(self._source, error)
                self._source.refresh()
            self._scopes.enter_context(self._source.scope.entered())
            self._scopes.enter_context(self.stack.in_use())

    def _play_in_place(self, copies: Copies, cause: Exception) -> None:
        if self._is_training:
            raise UncopyableError(str(cause)) from cause
        self._source = Borrowed(copies.original, self._training)

    def _follows_a_list(self) -> bool:
        """Whether resets step through prepared trials, which lanes would play in unison."""
        if isinstance(self._source, Borrowed):
            return False

        def starts(env: Env) -> list[bytes]:
            _normalize_like(self._normalization, env)
            return [pickle.dumps(new_game(env, seed=0)[0]) for _ in range(RESETS_COMPARED)]

        first, second = self._source.twins()
        if isinstance(self._source, Made):
            self._source.renew_generators(2, seed=0)
        seen = starts(first)
        return len(set(seen)) > 1 and seen == starts(second)

    @property
    def _whole(self) -> VecEnv | None:
        return self._source.venv if isinstance(self._source, Borrowed) else None

    @property
    def max_lanes(self) -> int:
        # A lane of a whole vector environment cannot wait for the others between two lives.
        if self._plays_in_turn or (self._whole and VectorBatch(self._whole).has_lives):
            return 1
        if isinstance(self._source, Borrowed):
            return self._source.max_lanes
        return self.stack.fixed_lanes or self._source.max_lanes

    @property
    def example(self) -> Env | None:
        """One of the environments, unless they can only be stepped as a whole."""
        return None if self._whole else self._take(0, 1)[0]

    @property
    def time_limit(self) -> int | None:
        found = layers(env) if (env := self.example) else ()
        return min((episode_limit(w) for w in found if isinstance(w, TimeLimit)), default=None)

    def lanes(
        self,
        first_episode: int = 0,
        n_lanes: int = 1,
        perturbation: Perturbation | None = None,
        seed: int | None = None,
    ) -> Lanes:
        """At least `n_lanes` environments, of which that many are running, to begin new games."""
        batch: Batch
        if self._whole and perturbation:
            raise ValueError(
                "perturbations cannot wrap the environments inside this vector environment. "
                "Pass eval_env as an id or as a function that makes one environment."
            )
        if self._whole:
            batch = VectorBatch(self._whole)
        else:
            envs = self._take(first_episode, self.stack.fixed_lanes or n_lanes, seed)
            # The outermost monitor only sums the rewards, which a perturbation may yet change.
            envs = [_without_sole_monitor(env) for env in envs]
            batch = LocalBatch([perturbation(env) for env in envs] if perturbation else envs)
        if self._normalization is not None:
            batch.apply(partial(_normalize_like, self._normalization), [*range(batch.num_envs)])
        batch.running = list(range(n_lanes))
        if seed is not None:
            batch.seed(seed)
        return Lanes(self.stack.around(batch), batch)

    def close(self) -> None:
        self._source.close()

    def _take(self, first_episode: int, n_lanes: int, seed: int | None = None) -> list[Env]:
        # Whether environments had to be made must not change what the agent draws next.
        with preserved_generators([np.random]):
            envs = self._source.take(first_episode, n_lanes)
            if seed is not None and isinstance(self._source, Made):
                self._source.renew_generators(n_lanes, seed)
            return envs


class UncopyableError(CopyError):
    """The environment to measure on is the one that is training, and cannot be copied."""

    def __str__(self) -> str:
        return (
            "Measuring must not step the training environment, and that cannot be copied: "
            f"{self.cause}. {WHAT_TO_PASS}"
        )


def _without_sole_monitor(env: Env) -> Env:
    return env.env if type(env) is Monitor and not has_wrapper(env.env, Monitor) else env


def _normalize_like(statistics: Any, env: Env) -> None:
    if statistics is None:
        return
    normalizers = [layer for layer in layers(env) if isinstance(layer, NormalizeObservation)]
    if not normalizers:
        raise ValueError(
            "The agent trains under NormalizeObservation, which the environment to measure on "
            "lacks. Wrap both alike, or leave it out to measure on copies."
        )
    normalizers[0].obs_rms, normalizers[0].update_running_mean = copy.copy(statistics), False
