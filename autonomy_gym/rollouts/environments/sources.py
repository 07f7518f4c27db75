"""Where evaluation gets its environments: copied, made, or borrowed from the user."""

from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import SyncVectorEnv
from gymnasium.wrappers import NormalizeObservation, NormalizeReward
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv

from autonomy_gym._utils.workers import call_in_workers
from autonomy_gym.envs.making import make_env
from autonomy_gym.rollouts.environments.copies import Copier, Snapshot, check_engines
from autonomy_gym.rollouts.environments.layers import (
    Env,
    EnvLike,
    layers,
    local_envs,
    vector_layers,
)
from autonomy_gym.rollouts.environments.pickling import Allowance, CopyError
from autonomy_gym.rollouts.environments.shared_state import Scope
from autonomy_gym.rollouts.isolation import GENERATOR_TYPES, generator_maker

MAX_LANES = 128
MAX_BYTES_IN_COPIES, MAX_BYTES_OF_GROWN = 128_000_000, 500_000_000
# Workers can share nothing, so they divide one allowance, but each may send this much.
MIN_BYTES_SENT = 4_000_000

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
    """Environments for evaluation alone. After `refresh`, use them inside `scope.entered()`."""

    max_lanes = MAX_LANES
    scope: Scope

    @abstractmethod
    def refresh(self) -> None:
        """Catch up with training."""

    @abstractmethod
    def take(self, first_episode: int, n_lanes: int) -> list[Env]:
        """Distinct environments for these consecutive episodes."""

    def twins(self) -> list[Env]:
        """Two environments of one task."""
        return self.take(0, 2)

    def rewind(self) -> None:  # noqa: B027
        """Have the environments start anew after the next `refresh`."""

    def close(self) -> None:  # noqa: B027
        """Close what this source opened."""


class Copies(Source):
    """Copies of live environments, taken anew for each measurement so as to follow a curriculum.

    The originals take turns by episode, as they may hold different tasks. Copies are not closed:
    that could release something that the original still uses.
    """

    def __init__(self, original: Any) -> None:
        self.original: Any = vector_layers(original)[-1]
        self._allowance = Allowance()
        self._checked_engines: list[list[list[str]]] = []

    def refresh(self) -> None:
        snapshots = self._take_snapshots()
        largest = max(snapshot.largest_bytes for snapshot in snapshots)
        self.max_lanes = min(MAX_LANES, max(MAX_BYTES_IN_COPIES // largest, 1))
        # Once copies are in use, an environment that grows is better copied slowly than not at all.
        self._allowance = replace(self._allowance, total=MAX_BYTES_OF_GROWN)
        self._originals = [(s, index) for s in snapshots for index in range(len(s.originals))]
        self._copiers: dict[bytes, Copier] = {}
        for snapshot in snapshots:
            if snapshot.engines not in self._checked_engines:
                check_engines(snapshot)
                self._checked_engines.append(snapshot.engines)
        self._seeds = _Seeds()
        self._copies: dict[int, list[Env]] = defaultdict(list)
        self.scope = self._copier(snapshots[0]).scope

    def share_less(self) -> bool:
        """Give copies more arrays of their own from the next `refresh` on, if that is possible."""
        self._allowance = replace(self._allowance, arrays=4 * self._allowance.arrays)
        return self._allowance.arrays <= Allowance.total

    def take(self, first_episode: int, n_lanes: int) -> list[Env]:
        envs, used = [], Counter[int]()
        for episode in range(first_episode, first_episode + n_lanes):
            original = episode % len(self._originals)
            copies = self._copies[original]
            if used[original] == len(copies):
                copies.append(self._copy(original))
            envs.append(copies[used[original]])
            used[original] += 1
        return envs

    def twins(self) -> list[Env]:
        return [self._copy(0), self._copy(0)]

    def _take_snapshots(self) -> list[Snapshot]:
        original, kind = self.original, type(self.original)
        # A subclass may step differently, which copies of its environments would not reproduce.
        if not issubclass(kind, VecEnv) or _steps_like(kind, DummyVecEnv):
            return [Snapshot.of(local_envs(original), self._allowance)]
        if not _steps_like(kind, SubprocVecEnv):
            raise CopyError(f"it is a {kind.__name__}, whose environments cannot be reached")
        lanes = range(min(original.num_envs, MAX_LANES))
        allowance = Allowance(total=max(self._allowance.total // len(lanes), MIN_BYTES_SENT))
        return call_in_workers(original, partial(_snapshot_to_send, allowance), list(lanes))

    def _copier(self, snapshot: Snapshot) -> Copier:
        if snapshot.variables not in self._copiers:
            self._copiers[snapshot.variables] = snapshot.open()
        return self._copiers[snapshot.variables]

    def _copy(self, original: int) -> Env:
        self._seeds.advance()
        snapshot, index = self._originals[original]
        copier = self._copier(snapshot)
        env = _quieted(copier.copy(snapshot, index))
        return env if copier.scope is self.scope else _InScope(env, copier.scope)


class _InScope(gym.Wrapper[Any, Any, Any, Any]):
    """The copy of an environment whose worker's variables differ from the first worker's."""

    def __init__(self, env: Env, scope: Scope) -> None:
        super().__init__(env)
        self._scope = scope

    def reset(self, **options: Any) -> Any:
        with self._scope.entered():
            return self.env.reset(**options)

    def step(self, action: Any) -> Any:
        with self._scope.entered():
            return self.env.step(action)


class _Separate(Source):
    """The user's environments, which may run the same code as training and share its variables."""

    def __init__(self, given: Any, training: VecEnv | None) -> None:
        self._given, self._trained_on = given, local_envs(training)
        self._variables: Snapshot | None = None
        self.scope = Scope()

    def refresh(self) -> None:
        variables = Snapshot.of_variables(self._trained_on, unless_held_by=self._given)
        if self._variables is None or not variables.has_variables_of(self._variables):
            scope = variables.open().scope
            if scope.values:
                self._forget_variables()
            self._variables, self.scope = variables, scope

    def _forget_variables(self) -> None:
        """Called before the variables get new copies."""


class Made(_Separate):
    """Environments from a factory, kept for as long as what they share with training stays."""

    def __init__(self, factory: Callable[[], Any], training: VecEnv | None) -> None:
        super().__init__(factory, training)
        self._envs: list[Env] = []
        self._seeds = _Seeds()

    def take(self, first_episode: int, n_lanes: int) -> list[Env]:
        while len(self._envs) < n_lanes:
            self._seeds.advance()
            self._envs.append(self._given())
        return self._envs[:n_lanes]

    def renew_generators(self, n_lanes: int, seed: int) -> None:
        """A factory may give all its environments one seed, or the generator of training."""
        np.random.seed(seed)  # noqa: NPY002
        for env in self._envs[:n_lanes]:
            for attributes in map(vars, layers(env)):
                for name, value in attributes.items():
                    if type(value) in GENERATOR_TYPES:
                        attributes[name] = generator_maker(value)()

    def close(self) -> None:
        with self.scope.entered():
            while self._envs:
                self._envs.pop().close()
        self._variables, self._seeds = None, _Seeds()

    rewind = _forget_variables = close


class Borrowed(_Separate):
    """The user's own environments, played in place because they cannot be copied."""

    def __init__(self, given: Any, training: VecEnv | None) -> None:
        base = vector_layers(given)[-1]
        super().__init__(base, training)
        is_whole = isinstance(base, VecEnv) and not _steps_like(type(base), DummyVecEnv)
        self.venv: VecEnv | None = base if is_whole else None
        """A vector environment that can only be stepped as a whole."""
        self._envs = local_envs(base)
        self.max_lanes = base.num_envs if is_whole else len(self._envs)

    def take(self, first_episode: int, n_lanes: int) -> list[Env]:
        return [self._envs[(first_episode + lane) % len(self._envs)] for lane in range(n_lanes)]


def open_source(env: EnvLike, training: VecEnv | None) -> tuple[Source, Any]:
    """The source for whatever a user passed, and the instance (if any) whose wrappers count."""
    given: Any = env
    if isinstance(given, str):
        given = partial(make_env, given)
    elif isinstance(given, EnvSpec):
        given = given.make
    if callable(given) and not isinstance(given, gym.Env | VecEnv):
        made = Made(given, training)
        made.refresh()
        with made.scope.entered():
            [given] = made.take(0, 1)
            is_new = isinstance(given, gym.Env) and not is_trained_on(given, training)
            if is_new and made.take(0, 2)[1].unwrapped is not given.unwrapped:
                return made, None
    if not isinstance(given, gym.Env | VecEnv | SyncVectorEnv):
        raise ValueError(f"Cannot measure on {given!r}. {WHAT_TO_PASS}")
    return Copies(given), given


def is_trained_on(env: Any, training: VecEnv | None) -> bool:
    if training is None:
        return False
    trained = {id(local.unwrapped) for local in local_envs(training)}
    is_same_base = vector_layers(env)[-1] is vector_layers(training)[-1]
    return is_same_base or any(id(local.unwrapped) in trained for local in local_envs(env))


def _steps_like(kind: type, stock: type) -> bool:
    methods = ("reset", "step", "step_async", "step_wait")
    return issubclass(kind, stock) and all(getattr(kind, m) is getattr(stock, m) for m in methods)


def _snapshot_to_send(allowance: Allowance, env: Env) -> Snapshot:
    return Snapshot.of([env], allowance, sent=True)


def _quieted(env: Env) -> Env:
    if env.unwrapped.render_mode == "human":
        env.unwrapped.render_mode = None
    for layer in layers(env):
        if isinstance(layer, NormalizeObservation | NormalizeReward):
            layer.update_running_mean = False
    return env
