"""A copy is faithful and writes to nothing that training reads, or it is not used."""

import functools
import itertools
import multiprocessing
import random
import subprocess
import sys
import threading
import tracemalloc
import types
from dataclasses import dataclass
from functools import partial
from multiprocessing import shared_memory

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.utils import EzPickle
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv

import autonomy_gym as ag
from autonomy_gym.callbacks import AutonomyCallback
from autonomy_gym.rollouts.budget import Budget
from autonomy_gym.rollouts.environments.copies import Snapshot
from autonomy_gym.rollouts.environments.pickling import Allowance
from tests.support import Counter, RandomEnv, play, same_weights

pytestmark = pytest.mark.filterwarnings("ignore::autonomy_gym.estimation.EstimationWarning")


def small_ppo(env):
    options = {"n_steps": 32, "batch_size": 32, "n_epochs": 1, "policy_kwargs": {"net_arch": [4]}}
    return PPO("MlpPolicy", env, seed=0, **options)


def returns_of(callback):
    assert not callback.failures
    return [result.values["performance/return"] for result in callback.results]


class Paying(RandomEnv):
    """Pays whatever `pay` says, five times an episode."""

    def __init__(self):
        super().__init__(length=5)

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, float(self.pay()), *rest


@dataclass
class Progress:
    steps: int = 0


helpers = types.ModuleType("helpers")
exec("def noise(): return rng.normal()", vars(helpers))
LEVELS = PROGRESS = TOTAL = VISITS = None


def count_up(counts=[0]):  # noqa: B006
    counts[0] += 1
    return counts[0]


def make_ticker():
    ticks = 0

    def tick():
        nonlocal ticks
        ticks += 1
        return ticks

    return tick


@functools.cache
def the_progress():
    return Progress()


class OnClass(Paying):
    steps = 0

    def pay(self):
        OnClass.steps += 1
        return self.steps


class NewOnClass(Paying):
    def pay(self):
        type(self).steps = getattr(type(self), "steps", 0) + 1
        return self.steps


class Iterating(Paying):
    def pay(self):
        return next(LEVELS)


class Rebinding(Paying):
    def pay(self):
        global TOTAL
        TOTAL += 1
        return TOTAL


class InArray(Paying):
    def pay(self):
        VISITS[self.age] += 1
        return VISITS[self.age]


class InObject(Paying):
    def __init__(self):
        super().__init__()
        self.progress = PROGRESS

    def pay(self):
        self.progress.steps += 1
        return PROGRESS.steps


class InOtherModule(Paying):
    def pay(self):
        return helpers.noise()


class ImportingLate(Paying):
    def pay(self):
        from helpers import rng

        return rng.normal()


class InDefault(Paying):
    def pay(self):
        return count_up()


class InClosure(Paying):
    def pay(self):
        return ticker()


class Singleton(type):
    instances = {}  # noqa: RUF012

    def __call__(cls):
        return cls.instances.setdefault(cls, super().__call__())


class Curriculum(Progress, metaclass=Singleton):
    pass


class InSingleton(Paying):
    def pay(self):
        Curriculum().steps += 1
        return Curriculum().steps


class OnFunction(Paying):
    def pay(self):
        count_up.calls += 1
        return count_up.calls


class NewInModule(Paying):
    def pay(self):
        helpers.calls = getattr(helpers, "calls", 0) + 1
        return helpers.calls


class InConstructor(Paying):
    def __init__(self):
        super().__init__()
        helpers.noise()

    def pay(self):
        return helpers.noise()


class PastTheWriteFlag(Paying):
    visits = np.zeros(20_000)

    def pay(self):
        np.add.at(self.visits, 0, 1)
        return self.visits[0]


ticker = make_ticker()
SHARING = [
    OnClass,
    NewOnClass,
    Iterating,
    Rebinding,
    InArray,
    InObject,
    InOtherModule,
    ImportingLate,
    InDefault,
    InClosure,
    InSingleton,
    OnFunction,
    NewInModule,
    InConstructor,
    PastTheWriteFlag,
]


@pytest.fixture
def start_over(monkeypatch):
    monkeypatch.setitem(sys.modules, "helpers", helpers)

    def start_over():
        global LEVELS, PROGRESS, TOTAL, VISITS, ticker
        LEVELS, PROGRESS, TOTAL, ticker = itertools.count(), Progress(), 0, make_ticker()
        # Large enough to be shared at first, until a copy writes to it.
        VISITS = np.zeros(300_000)
        OnClass.steps, count_up.__defaults__ = 0, ([0],)
        helpers.rng = np.random.default_rng(0)
        count_up.calls = PastTheWriteFlag.visits[0] = 0
        Singleton.instances.clear()
        vars(helpers).pop("calls", None)
        if "steps" in vars(NewOnClass):
            del NewOnClass.steps

    start_over()
    return start_over


@pytest.mark.parametrize("given", ["none", "factory", "instance"])
@pytest.mark.parametrize("kind", SHARING)
def test_nothing_that_training_reads_is_written(kind, given, start_over):
    kind()
    plain = small_ppo(kind()).learn(64)
    start_over()
    eval_env = {"none": None, "factory": kind, "instance": kind()}[given]
    callback = AutonomyCallback(eval_env, 32, n_steps=50, intervals=False)
    assert same_weights(plain, small_ppo(kind()).learn(64, callback))
    assert [result.measures.source for result in callback.results] == ["rollouts"] * 3


@pytest.mark.parametrize("given", [lambda kind: None, lambda kind: kind])
@pytest.mark.parametrize("kind", [OnClass, Iterating, Rebinding, InObject, InDefault, InClosure])
def test_shared_state_is_seen_as_training_left_it(kind, given, start_over):
    callback = AutonomyCallback(given(kind), 32, n_steps=20, intervals=False)
    small_ppo(kind()).learn(64, callback)
    # Each step pays the number of steps so far, and a measurement goes on for 20 more.
    assert returns_of(callback) == pytest.approx([5 * (t + 10) for t in (0, 32, 64)], abs=3)


def test_an_object_that_one_factory_hands_to_both_is_left_alone():
    class Counting(Holding):
        def pay(self):
            self.held.steps += 1
            return self.held.steps

    def make():
        return Counting(progress)

    progress, callback = Progress(), AutonomyCallback(make, 32, n_steps=20, intervals=False)
    small_ppo(make()).learn(64, callback)
    assert progress.steps == 64
    assert returns_of(callback) == pytest.approx([5 * (t + 10) for t in (0, 32, 64)], abs=3)


class Tile:
    pass


FLOOR, GOAL = object(), Tile()


class Line(RandomEnv):
    """Relies on a view into an array, and on the identity of constants."""

    def __init__(self, is_locked=False):
        super().__init__()
        self.cells, self.state = [FLOOR] * 4 + [GOAL], np.zeros((2, 3), dtype=int, order="F")
        self.place = self.state[1, 1:]
        self.lock = is_locked and threading.Lock()

    def reset(self, *, seed=None, options=None):
        self.state[:] = 0
        return super().reset(seed=seed)

    def step(self, action):
        self.place += 1
        cell = self.cells[self.state[1, 2]]
        return super().step(action)[0], float(cell is FLOOR), cell is GOAL, False, {}


@pytest.mark.parametrize("env", [None, Line, Line(), Line(is_locked=True)])
def test_views_and_constants_are_kept(env):
    episodes = play(small_ppo(Line()), env, Budget(40))
    assert {(episode.length, episode.total_reward) for episode in episodes} == {(4, 3)}


class Forgetful(Paying, EzPickle):
    """Pickles only its constructor's arguments, and a slot besides its dict."""

    __slots__ = ("bonus",)

    def __init__(self):
        Paying.__init__(self)
        EzPickle.__init__(self)
        self.wage, self.bonus = (1,), 0

    def pay(self):
        return self.wage[0] + self.bonus


class Forwarding(gym.Wrapper):
    def __getattr__(self, name):
        return getattr(self.env, name)


def test_an_objects_own_pickling_loses_nothing():
    env = Forgetful()
    env.wage, env.bonus = (2,), 1
    assert {e.total_reward for e in play(Counter(), Forwarding(env), Budget(20))} == {15}


def test_a_closure_over_the_environment_follows_the_copy():
    env = RandomEnv(length=4)
    shaped = gym.wrappers.TransformReward(env, lambda _: env.age)
    assert {episode.total_reward for episode in play(Counter(), shaped, Budget(20))} == {10}
    assert env.age == 0


def test_generators_are_fresh_and_keep_their_kind_and_device():
    held = [random.Random(0), np.random.RandomState(0), torch.Generator("cpu"), np.random.rand]
    snapshot = Snapshot.of([held], Allowance())
    first, second = (snapshot.open().copy(snapshot, 0) for _ in range(2))
    assert first[0].random() != second[0].random()
    assert first[1].rand() != second[1].rand()
    assert first[2].initial_seed() != second[2].initial_seed()
    assert first[2].device == held[2].device
    assert first[3].__self__ is np.random.rand.__self__


class Holding(Paying):
    def __init__(self, held):
        super().__init__()
        self.held = held

    def pay(self):
        return 1


class Tidy(Paying):
    def __del__(self):
        self.close()


class CallingOut(Paying):
    def pay(self):
        return subprocess.PIPE


class Cached(Paying):
    def pay(self):
        the_progress().steps += 1
        return 1


class Registered(Paying):
    latest = None

    def __init__(self):
        super().__init__()
        Registered.latest = self

    def pay(self):
        return self.latest.age


engine = types.ModuleType("engine")
engine.__file__, engine.advance = "engine.so", lambda client: client


class DrivingById(Paying):
    def pay(self):
        return engine.advance(0)


class Engine(Paying, EzPickle):
    def __init__(self, is_rebuilt):
        Paying.__init__(self)
        self.is_rebuilt, self.world, self.bodies = is_rebuilt, threading.Lock(), [threading.Lock()]

    def reset(self, **options):
        if self.is_rebuilt or self.world is None:
            self.world = threading.Lock()
        return super().reset(**options)

    def pay(self):
        return 1


def cached(stack):
    the_progress()
    return Cached()


def shared_block(stack):
    block = shared_memory.SharedMemory(create=True, size=8)
    stack += [block.close, block.unlink]
    return Holding(block)


def proxy(stack):
    manager = multiprocessing.get_context("fork").Manager()
    stack.append(manager.shutdown)
    return Holding(manager.dict())


def open_file(stack):
    file = open(__file__)  # noqa: PTH123, SIM115
    stack.append(file.close)
    return Holding(file)


def tensor_views(stack):
    state = torch.zeros(4)
    return Holding([state, state.numpy()])


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (proxy, "DictProxy"),
        (shared_block, "SharedMemory"),
        (open_file, "open file"),
        (tensor_views, "a tensor and an array"),
        (cached, "the_progress"),
        (lambda _: Holding([{"price": 1.0 * n} for n in range(300_000)]), "over 32 MB"),
        (lambda _: Tidy(), "__del__"),
        (lambda _: Holding(step for step in range(3)), "generator"),
        (lambda _: Holding(torch.zeros(10_000_000)), "over 32 MB"),
        (lambda _: CallingOut(), "subprocess"),
        (lambda _: DrivingById(), "engine"),
        (lambda _: Registered(), "through a global"),
        (lambda _: Engine(is_rebuilt=False), "'world'.*outlasts a reset"),
    ],
)
def test_what_cannot_be_copied_is_named(build, cause):
    cleanups = []
    try:
        with pytest.raises(ValueError, match=f"cannot be copied: .*{cause}.*eval_env"):
            ag.measure(small_ppo(build(cleanups)), None)
    finally:
        for cleanup in cleanups:
            cleanup()


class Ordinary(Paying):
    """Keeps an action of SB3's, an opponent and views of a tensor, and is never rendered."""

    def __init__(self):
        super().__init__()
        self.action_space, self.opponent = spaces.MultiBinary(2), small_ppo(RandomEnv()).learn(32)
        self.state = torch.zeros(4)
        self.part = self.state[2:]

    def step(self, action):
        self.last_action = action
        return super().step(action)

    def pay(self):
        self.part += 1
        return self.state[3] - self.state[2] + (self.state[3] == self.part[1])

    def render(self, out=sys.stdout):
        subprocess.call("clear")


def test_ordinary_things_are_no_obstacle():
    callback = AutonomyCallback(eval_freq=32, n_steps=20, source="rollouts")
    small_ppo(Ordinary()).learn(32, callback)
    assert returns_of(callback) == [5, 5]


def test_a_cache_that_a_copy_fills_first_is_its_own():
    the_progress.cache_clear()
    callback = AutonomyCallback(eval_freq=32, n_steps=20)
    small_ppo(Cached()).learn(32, callback)
    assert (the_progress().steps, callback.results[-1].measures.source) == (32, "training")


def test_stock_wrappers_come_out_of_a_worker_and_a_functions_state_does_not():
    env = SubprocVecEnv([lambda: gym.wrappers.FlattenObservation(Holding(1))], start_method="fork")
    assert len(play(small_ppo(env), None, Budget(20))) == 4
    env.close()
    env = SubprocVecEnv([InDefault], start_method="fork")
    with pytest.raises(ValueError, match="count_up keeps state"):
        play(small_ppo(env))
    env.close()


def test_an_engine_that_each_reset_builds_anew_is_left_out():
    assert len(play(small_ppo(Engine(is_rebuilt=True)), None, Budget(20))) == 4


class Market(Paying):
    def __init__(self, prices):
        super().__init__()
        self.prices = prices

    def pay(self):
        return np.ravel(self.prices[-1][-1])[-1]


def mapped(folder):
    np.save(folder / "prices.npy", np.full((2500, 2500), 3.0))
    return np.load(folder / "prices.npy", mmap_mode="r+")


@pytest.mark.parametrize(
    "build",
    [
        lambda _: np.full((2500, 2500), 3.0),
        lambda _: [np.full(25_000, 3.0) for _ in range(250)],
        lambda _: np.lib.stride_tricks.sliding_window_view(np.full(6_000_000, 3.0), 10),
        mapped,
        lambda _: np.full((2500, 2500), 3.0, dtype=object),
    ],
)
def test_fifty_megabytes_of_data_are_shared(build, tmp_path):
    prices = build(tmp_path)
    model = small_ppo(make_vec_env(lambda: Market(prices), 8))
    tracemalloc.start()
    episodes = play(model, None, Budget(100))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert {episode.total_reward for episode in episodes} == {15}
    assert peak < 15_000_000


class Staged(RandomEnv):
    stage = 1

    @classmethod
    def set_stage(cls, stage):
        cls.stage = stage

    def step(self, action):
        return super().step(action)[0], self.stage, self.age == 2, False, {}


def test_each_workers_class_state_is_its_own():
    env = SubprocVecEnv([Staged] * 3, start_method="fork")
    env.env_method("set_stage", 5, indices=[0, 1])
    env.env_method("set_stage", 7, indices=2)
    episodes = play(small_ppo(env), None, Budget(n_episodes=6))
    env.close()
    assert [episode.total_reward for episode in episodes] == [10, 10, 14] * 2
    assert Staged.stage == 1


def test_a_copy_that_falls_short_gives_way_to_the_environment_itself():
    class Drawing(Paying):
        def __init__(self):
            super().__init__()
            self.clock = pytest.importorskip("pygame").time.Clock()

        def pay(self):
            return self.clock.get_time() + 1

    env = Drawing()
    assert {episode.total_reward for episode in play(Counter(), env, Budget(20))} == {5}
    assert env.age == 5
    callback = AutonomyCallback(eval_freq=32)
    small_ppo(DummyVecEnv([Drawing])).learn(32, callback)
    assert callback.results[-1].measures.source == "training"


def test_what_playing_makes_impossible_to_copy_is_listened_to_from_the_start():
    class ConnectingLate(Paying):
        def pay(self):
            self.connection = threading.Lock()
            return 1

    callback = AutonomyCallback(eval_freq=32)
    small_ppo(ConnectingLate()).learn(64, callback)
    assert returns_of(callback) == [5, 5]


@pytest.mark.parametrize("is_wrapped", [True, False])
def test_statistics_reach_a_vector_environment_that_is_played_in_place(is_wrapped):
    def make(is_wrapped=True):
        env = gym.make("CartPole-v1")
        env.unwrapped.lock = threading.Lock()
        return gym.wrappers.NormalizeObservation(env) if is_wrapped else env

    model = small_ppo(make()).learn(64)
    env = SubprocVecEnv([partial(make, is_wrapped)], start_method="fork")
    try:
        if is_wrapped:
            made, in_place = (ag.record_trajectories(model, e, n_episodes=3) for e in (make, env))
            assert in_place.memory == pytest.approx(made.memory, abs=1e-5)
        else:
            with pytest.raises(ValueError, match="trains under NormalizeObservation"):
                ag.measure(model, env)
    finally:
        env.close()


def test_a_tuple_observation_arrives_as_a_tuple():
    class Sticking:
        def predict(self, observation, state=None, episode_start=None, deterministic=True):
            assert type(observation) is tuple
            return (observation[0] < 17).astype(int), observation[0]

    env = RandomEnv(spaces.Tuple([spaces.Discrete(30), spaces.Discrete(2)]))
    recorded = ag.record_trajectories(Sticking(), env, 100)
    assert (recorded.memory.reshape(10, 10)[:, 1:].ravel() == recorded.env_states[:, 0]).all()
