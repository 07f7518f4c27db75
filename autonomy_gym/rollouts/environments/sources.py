"""Where evaluation gets its environments: copied, made, or borrowed from the user."""

from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import partial
from itertools import count
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import SyncVectorEnv
from gymnasium.wrappers import NormalizeObservation, NormalizeReward
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv

from autonomy_gym.envs.making import make_env
from autonomy_gym.rollouts.environments.copies import (
    CopyError,
    Env,
    Snapshot,
    fetch_from_worker,
    layers,
)
from autonomy_gym.rollouts.isolation import GENERATOR_TYPES, fresh_generator

MAX_LANES = 128
MAX_BYTES_IN_COPIES = 256_000_000

WHAT_TO_PASS = (
    "Pass a separate environment to measure on (the callback's eval_env): an id, a function that "
    "makes one, an environment or an SB3 vector environment."
)


class _Seeds:
    """Evaluation restarts NumPy's global generator often. New environments must not repeat."""

    def __init__(self) -> None:
        self._seeds = count(int(np.random.randint(2**31)))  # noqa: NPY002

    def advance(self) -> None:
        np.random.seed(next(self._seeds))  # noqa: NPY002


class Source(ABC):
    """Environments for evaluation alone."""

    max_lanes = MAX_LANES
    code: list[Any]
    """Classes and modules that these environments share with those of training."""

    @abstractmethod
    def take(self, first_episode: int, n_lanes: int) -> list[Env]:
        """Distinct environments for these consecutive episodes."""

    def twins(self) -> list[Env]:
        """Two environments of one task."""
        return self.take(0, 2)

    def refresh(self) -> None:  # noqa: B027
        """Catch up with changes to the originals."""

    def close(self) -> None:  # noqa: B027
        """Close what this source opened."""


class Copies(Source):
    """Copies of live environments, taken anew for each measurement so as to follow a curriculum.

    The originals take turns by episode, as they may hold different tasks. Copies are not closed:
    that could release something that the original still uses.
    """

    def __init__(self, fetch: Callable[[int], Env], n_originals: int) -> None:
        self._fetch, self._n_originals = fetch, n_originals
        self.refresh()

    def refresh(self) -> None:
        self._snapshots = [Snapshot(self._fetch(index)) for index in range(self._n_originals)]
        self._seeds = _Seeds()
        self._copies: dict[int, list[Env]] = defaultdict(list)
        self.code = [item for snapshot in self._snapshots for item in snapshot.code]
        largest = max(snapshot.n_bytes for snapshot in self._snapshots)
        self.max_lanes = min(MAX_LANES, max(1, MAX_BYTES_IN_COPIES // largest))

    def take(self, first_episode: int, n_lanes: int) -> list[Env]:
        envs, used = [], Counter[int]()
        for episode in range(first_episode, first_episode + n_lanes):
            original = episode % self._n_originals
            copies = self._copies[original]
            if used[original] == len(copies):
                copies.append(self._copy(original))
            envs.append(copies[used[original]])
            used[original] += 1
        return envs

    def twins(self) -> list[Env]:
        return [self._copy(0), self._copy(0)]

    def _copy(self, original: int) -> Env:
        self._seeds.advance()
        return _quieted(self._snapshots[original].copy())


class Made(Source):
    """Environments from a factory, kept from one measurement to the next."""

    def __init__(self, factory: Callable[[], Env], first: Env) -> None:
        self._factory, self._seeds = factory, _Seeds()
        self._envs = [self._with_own_generators(first)]
        self.code = [factory, *map(type, layers(first))]

    def take(self, first_episode: int, n_lanes: int) -> list[Env]:
        while len(self._envs) < n_lanes:
            self._seeds.advance()
            self._envs.append(self._with_own_generators(self._factory()))
        return self._envs[:n_lanes]

    def _with_own_generators(self, env: Env) -> Env:
        """A factory may give all its environments one seed, or the generator of training."""
        self._seeds.advance()
        for layer in layers(env):
            for name, value in vars(layer).items():
                if type(value) in GENERATOR_TYPES:
                    vars(layer)[name] = fresh_generator(type(value))
        return env

    def close(self) -> None:
        while self._envs:
            self._envs.pop().close()


class Borrowed(Source):
    """The user's own evaluation environments, where they cannot be copied."""

    def __init__(self, envs: list[Env]) -> None:
        self._envs, self.max_lanes = envs, len(envs)
        self.code = [type(layer) for env in envs for layer in layers(env)]

    def take(self, first_episode: int, n_lanes: int) -> list[Env]:
        return [self._envs[(first_episode + lane) % len(self._envs)] for lane in range(n_lanes)]


def open_source(env: Any, training: VecEnv | None) -> tuple[Source | VecEnv, Any]:
    """The source for whatever a user passed, and the instance (if any) whose wrappers count.

    A vector environment that cannot be copied is its own source.
    """
    if isinstance(env, str):
        env = partial(make_env, env)
    elif isinstance(env, EnvSpec):
        env = env.make
    if callable(env) and not isinstance(env, gym.Env | VecEnv):
        factory, env = env, env()
        if isinstance(env, gym.Env) and not _is_trained_on(env, training):
            made = Made(factory, env)
            first, second = made.take(0, 2)
            if first.unwrapped is not second.unwrapped:
                return made, None
    if not isinstance(env, gym.Env | VecEnv | SyncVectorEnv):
        raise ValueError(f"Cannot measure on {env!r}. {WHAT_TO_PASS}")

    base: Any = env.unwrapped if isinstance(env, VecEnv) else env
    local = _local_envs(base)
    try:
        if local:
            return Copies(local.__getitem__, len(local)), env
        if type(base) is SubprocVecEnv:
            return Copies(partial(fetch_from_worker, base), base.num_envs), env
        raise CopyError(f"{type(base).__name__} cannot be copied")
    except CopyError as error:
        if _is_trained_on(base, training):
            raise CopyError(
                f"Measuring must not step the training environment, and {error}. {WHAT_TO_PASS}"
            ) from error
        return Borrowed(local) if local else base, env


def _local_envs(base: Any) -> list[Env]:
    if isinstance(base, gym.Env):
        return [base]
    # A subclass may step differently, which copies of its environments would not reproduce.
    steps_plainly = isinstance(base, DummyVecEnv) and type(base).step_wait is DummyVecEnv.step_wait
    return list(base.envs) if steps_plainly or isinstance(base, SyncVectorEnv) else []


def _is_trained_on(base: Any, training: VecEnv | None) -> bool:
    if training is None:
        return False
    trained = {id(env.unwrapped) for env in getattr(training.unwrapped, "envs", ())}
    candidates = getattr(base, "envs", [base]) if isinstance(base, VecEnv) else _local_envs(base)
    return base is training.unwrapped or any(id(env.unwrapped) in trained for env in candidates)


def _quieted(env: Env) -> Env:
    if env.unwrapped.render_mode == "human":
        env.unwrapped.render_mode = None
    for layer in layers(env):
        if isinstance(layer, NormalizeObservation | NormalizeReward):
            layer.update_running_mean = False
    return env
