"""The reward against counts kept by hand and the exact module, and in users' wrapper stacks."""

import copy
import dataclasses
import enum
import subprocess
import sys
from collections import Counter
from functools import partial
from math import exp

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.envs.box2d import LunarLander
from sb3_contrib import ARS
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import (
    DummyVecEnv,
    SubprocVecEnv,
    VecFrameStack,
    VecMonitor,
    VecNormalize,
)

import autonomy_gym as ag
from autonomy_gym import exact
from autonomy_gym.callbacks import AutonomyCallback
from autonomy_gym.envs.food_grid import FoodGridEnv
from autonomy_gym.exact.planning import policy_chain
from autonomy_gym.information.fading_counts import FadingCounts
from autonomy_gym.information.measures import FIELDS
from autonomy_gym.information.pointwise import FROM_BOTH, evaluate
from autonomy_gym.wrappers import AutonomyReward, IntrinsicReward
from autonomy_gym.wrappers.state_numbers import state_number
from tests.support import by_definition, same_weights

pytestmark = pytest.mark.filterwarnings("ignore::autonomy_gym.estimation.EstimationWarning")

GRID = "autonomy_gym/FoodGrid-v0"
STATES = {"agent_state": lambda env: env.place, "env_state": lambda env: env.wind}


class Ring(gym.Env):
    """The wind pushes the agent around a ring. Each step earns 1, and reports what happened."""

    observation_space, action_space = spaces.Box(0, 4, (2,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.wind, self.age = int(self.np_random.integers(4)), 0, 0
        return np.float32([self.place, self.wind]), {}

    def step(self, action):
        before = self.place, self.wind
        self.place = (self.place + int(action) * self.wind) % 4
        self.wind, self.age = int(self.np_random.integers(3)), self.age + 1
        info = {"triple": (self.place, *before), "age": self.age}
        ends = self.np_random.random() < 0.2
        return np.float32([self.place, self.wind]), 1, ends, False, info


def rings(n_envs=3, kind=DummyVecEnv, seed=0):
    options = {"start_method": "fork"} if kind is SubprocVecEnv else {}
    return make_vec_env(Ring, n_envs, seed, vec_env_cls=kind, vec_env_kwargs=options)


def walk(venv, n_steps):
    """The rewards and infos of random actions, by step."""
    rng = np.random.default_rng(0)
    venv.seed(0)
    venv.reset()
    steps = [
        venv.step(rng.integers(venv.action_space.n, size=venv.num_envs)) for _ in range(n_steps)
    ]
    return np.array([step[1] for step in steps]), [step[3] for step in steps]


def assert_paid_by_hand(venv, field, fade_steps, history=0):
    counts, winds = Counter(), [[] for _ in range(venv.num_envs)]
    for rewards, infos in zip(*walk(venv, 60), strict=True):
        triples = {}
        for lane, info in enumerate(infos):
            winds[lane].append(info["triple"][2])
            if info["age"] > history:
                triples[lane] = (*info["triple"][:2], tuple(winds[lane][-history - 1 :]))
        for triple in counts:
            counts[triple] *= exp(-len(triples) / fade_steps)
        counts.update(triples.values())
        for lane, info in enumerate(infos):
            bits = by_definition(counts, triples[lane])[field] if lane in triples else 0
            assert info["intrinsic_reward"] == pytest.approx(0.5 * bits, abs=1e-9)
            assert info["task_reward"] == 1
            assert rewards[lane] == pytest.approx(2 + 0.5 * bits, abs=1e-6)
            assert not any("autonomy" in key for key in info)
            if "episode" in info:
                assert info["episode"]["r"] == info["age"]


@pytest.mark.parametrize(
    ("field", "fade_steps", "history"),
    [*((field, 50, 0) for field in FIELDS), ("a_m", 1, 0), ("a_m", None, 0), ("ntic", 50, 2)],
)
def test_every_step_earns_its_value_by_the_shared_fading_counts(field, fade_steps, history):
    """That includes each episode's last step, after which the environment has been reset."""
    options = {"fade_steps": fade_steps, "history": history}
    venv = AutonomyReward(rings(), field, **STATES, weight=0.5, task_weight=2, **options)
    assert_paid_by_hand(venv, field, fade_steps or np.inf, history)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_workers_take_lambdas_and_outlive_their_errors():
    venv = AutonomyReward(rings(2, SubprocVecEnv), "ntic", **STATES, weight=0.5, task_weight=2)
    assert_paid_by_hand(venv, "ntic", 4000)
    counts = venv.triple_counts()
    ag.measure(PPO("MlpPolicy", venv), None, n_steps=100)
    assert venv.triple_counts() == counts

    broken = AutonomyReward(venv, "a_m", lambda env: env.plaice, lambda env: 0)
    with pytest.raises(ValueError, match=r"cannot read agent_state. AttributeError.*plaice"):
        walk(broken, 1)
    assert len(venv.get_attr("place")) == 2
    venv.close()


def test_on_the_grid_a_random_walk_earns_the_exact_measure_of_cell_and_food():
    model = FoodGridEnv(size=3).model
    chain = policy_chain(model.transitions(), np.full((45, 5), 0.2))
    truth = exact.chain_measures(chain, model.initial, *np.divmod(np.arange(45), 5))
    grids = make_vec_env(GRID, 16, env_kwargs={"size": 3})
    venv = AutonomyReward(grids, weight=1, task_weight=0, fade_steps=None)
    assert walk(venv, 1000)[0][500:].mean() == pytest.approx(truth.a_m, abs=0.04)
    counted = ag.Measures.from_joint(venv.triple_counts())
    assert counted.values() == pytest.approx(truth.values(), abs=0.04)


def test_rewards_add_up_over_several_wrappers():
    def grids(**options):
        return make_vec_env(GRID, 2, env_kwargs={"size": 2}, **options)

    alone = [walk(AutonomyReward(grids(), name, task_weight=0), 30)[0] for name in ("a_m", "ntic")]
    task = walk(grids(), 30)[0]
    empowered = walk(grids(wrapper_class=IntrinsicReward), 30)[0] - task
    venv = AutonomyReward(grids(wrapper_class=IntrinsicReward), "a_m", task_weight=0)
    rewards, infos = walk(AutonomyReward(venv, "ntic", task_weight=0), 30)
    assert rewards == pytest.approx(sum(alone) + empowered, abs=1e-5)
    for key, expected in {"task_reward": task, "intrinsic_reward": rewards}.items():
        reported = [[info[key] for info in step] for step in infos]
        assert reported == pytest.approx(expected, abs=1e-5)


STACKS = {
    "alone": lambda pay: pay(rings()),
    "beneath": lambda pay: VecFrameStack(VecNormalize(VecMonitor(pay(DummyVecEnv([Ring] * 3)))), 2),
    "above": lambda pay: pay(VecFrameStack(VecNormalize(VecMonitor(DummyVecEnv([Ring] * 3))), 2)),
    "subclass": lambda pay: type("Own", (AutonomyReward,), {})(rings(), **pay.keywords),
}


@pytest.mark.parametrize("source", ["rollouts", "training"])
@pytest.mark.parametrize("stack", STACKS)
def test_measuring_changes_neither_the_counts_nor_the_reported_return(stack, source):
    def trained(callback):
        venv = STACKS[stack](partial(AutonomyReward, **STATES, weight=5, task_weight=0))
        model = PPO("MlpPolicy", venv, n_steps=16, batch_size=48, n_epochs=1, seed=0)
        return model.learn(144, callback)

    callback = AutonomyCallback(eval_freq=48, n_steps=100, source=source)
    plain, watched = trained(None), trained(callback)
    ag.measure(watched, None, n_steps=100)
    assert watched.env.triple_counts() == plain.env.triple_counts()
    assert same_weights(plain, watched)
    assert not callback.failures
    assert len(callback.results) >= 3
    for result in callback.results:
        assert result.values["performance/reward_per_step"] == 1
        assert result.values["performance/return"] > 1


def test_a_copy_of_an_environment_reads_no_states():
    venv = AutonomyReward(DummyVecEnv([Ring]), **STATES)
    venv.reset()
    twin = copy.deepcopy(venv.envs[0])
    assert twin.step(0)[4].keys() == {"triple", "age"}
    assert (twin.age, venv.envs[0].age) == (1, 0)


@pytest.mark.parametrize("is_normalizer_beneath", [False, True])
def test_an_off_policy_algorithm_replays_the_bonus(is_normalizer_beneath):
    pay = partial(AutonomyReward, **STATES, weight=1, task_weight=0.5)
    normalize = partial(VecNormalize, training=False)
    venv = pay(normalize(rings(1))) if is_normalizer_beneath else normalize(pay(rings(1)))
    venv.ret_rms.var = np.array(4.0)
    model, infos = DQN("MlpPolicy", venv, buffer_size=100, seed=0), []
    model.learn(40, lambda local, _: infos.append(local["infos"][0]) or True)
    bonus = np.array([info["intrinsic_reward"] for info in infos])
    assert bonus.max() > 0.5
    replayed = venv.normalize_reward(model.replay_buffer.rewards[:40, 0])
    expected = 0.25 + bonus if is_normalizer_beneath else (0.5 + bonus) / 2
    assert replayed == pytest.approx(expected, abs=1e-5)


def test_ars_ranks_by_the_bonus_where_no_monitor_hides_it():
    def trained(weight):
        venv = AutonomyReward(DummyVecEnv([Ring]), **STATES, weight=weight)
        return ARS("LinearPolicy", VecMonitor(venv), n_delta=4, seed=0).learn(100)

    assert not same_weights(trained(0), trained(1))


def test_saved_counts_go_on_as_if_never_stopped(tmp_path):
    states = {"agent_state": lambda env: {"at": str(env.place)}, "env_state": STATES["env_state"]}
    first, second, fresh = (AutonomyReward(rings(), **states, fade_steps=100) for _ in range(3))
    fresh.save_counts(tmp_path / "empty.npz")
    fresh.load_counts(tmp_path / "empty.npz")
    walk(first, 50)
    VecFrameStack(VecNormalize(first), 2).save_counts(tmp_path / "counts.npz")
    second.load_counts(tmp_path / "counts.npz")
    continued = walk(first, 20)[0]
    assert walk(second, 20)[0] == pytest.approx(continued)
    assert walk(fresh, 20)[0] != pytest.approx(continued)


def test_a_file_that_does_not_fit_is_refused_and_the_counts_stay(tmp_path):
    venv = AutonomyReward(rings(), **STATES, max_triples=15)
    walk(venv, 2)
    counts = venv.triple_counts()
    for name, options in {"history=1, not 0": {"history": 1}, "max_triples is 15": {}}.items():
        other = AutonomyReward(rings(), **STATES, **options)
        walk(other, 100)
        other.save_counts(tmp_path / f"{name}.npz")
    whole = (tmp_path / "max_triples is 15.npz").read_bytes()
    (tmp_path / "is truncated.npz").write_bytes(whole[:-50])
    np.savez(tmp_path / "holds no counts.npz", counts=[1.0])
    np.savez(tmp_path / "is damaged.npz", autonomy_gym_counts_version=1, counts=[1.0])
    for path in tmp_path.iterdir():
        with pytest.raises(ValueError, match=path.stem):
            venv.load_counts(path.rename(tmp_path / "file"))
    assert venv.triple_counts() == counts


def test_states_that_never_recur_stop_at_the_limit():
    rng = np.random.default_rng(0)
    venv = AutonomyReward(rings(), "a_m", lambda env: rng.random(), lambda env: 0, max_triples=50)
    with pytest.raises(ValueError, match=r"max_triples=50 .* 48 values of S and 1 of E"):
        walk(venv, 17)
    assert len(venv.triple_counts()) == 48


def test_a_full_table_forgets_only_what_has_faded():
    small, large = FadingCounts(3, max_triples=50), FadingCounts(3, max_triples=10**6)
    for step in range(3000):
        triples = [(step // 20, step // 30, step % 3)]
        ours, theirs = (evaluate(FROM_BOTH, counts.add(triples)) for counts in (small, large))
        assert ours == pytest.approx(theirs, abs=1e-9)
    assert len(small.counts()) <= 50 < len(large.counts()) / 10


@dataclasses.dataclass
class Place:
    row: int
    keys: list


def test_states_have_equal_numbers_exactly_when_they_are_equal():
    image = np.arange(100).reshape(10, 10)
    light = enum.Enum("Light", ["RED", "GREEN"])
    groups = [
        [1, 1.0, True, np.int8(1), np.float32(1), np.array(1), torch.tensor(1), np.True_],
        [(0, 2), [0, 2], np.array([-0.0, 2]), (np.int64(0), 2), torch.tensor([0, 2])],
        [{"a": 1, "b": [2]}, {"b": np.array([2]), "a": 1}],
        [{"a", "b", 3}, frozenset([3, "b", "a"])],
        [Place(1, ["red"]), Place(1, ["red"])],
        [image, image.astype(np.float32), np.asfortranarray(image)],
        ["1", np.str_("1")],
    ]
    others = [-1, -2, 0, 1.5, None, b"1", (2, 0), [[0], [2]], (), 2**70, 2**70 + 1, *light]
    others += [Place(1, []), image.T, image.ravel(), image + 2**60, (image ^ 1) + 2**60]
    groups += [[state] for state in others]
    numbers = [{state_number(state) for state in group} for group in groups]
    assert all(len(group) == 1 for group in numbers)
    assert len(set.union(*numbers)) == len(groups)
    for state in (np.nan, (1, np.nan), image * np.nan):
        with pytest.raises(ValueError, match="NaN"):
            state_number(state)
    with pytest.raises(ValueError, match="can't be compared by its value"):
        state_number([object()])


def test_another_process_numbers_states_alike_and_other_wrappers_need_no_torch():
    script = (
        "import sys; from autonomy_gym.wrappers import IntrinsicReward, state_numbers;"
        "print(state_numbers.state_number({'red', 'green', 'blue'}), 'torch' in sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert printed.split() == [str(state_number({"blue", "green", "red"})), "False"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"measure": "synergy", "pid": "broja"}, "BROJA has no pointwise form"),
        ({"measure": "empowerment"}, "measure must be one of"),
        ({"env_state": None}, "env_state must be a function .* Only FoodGrid"),
        ({"agent_state": "memory"}, "agent_state must be a function"),
        ({"weight": np.nan}, "weight must be a finite number"),
        ({"fade_steps": 0}, "fade_steps must be"),
        ({"venv": Ring()}, "got a Ring. Make one with .* make_vec_env"),
    ],
)
def test_bad_arguments_are_named_and_leave_the_environments_alone(options, message):
    venv = rings(1)
    with pytest.raises(ValueError, match=message):
        AutonomyReward(**{"venv": venv, **STATES, **options})
    assert "step" not in vars(venv.envs[0])


def test_no_triple_spans_a_reset_from_outside():
    venv = AutonomyReward(rings(1), **STATES, fade_steps=None)
    venv.reset()
    happened = Counter()
    for _ in range(50):
        happened[venv.step(np.ones(1))[3][0]["triple"]] += 1
        venv.env_method("reset")
    assert venv.triple_counts() == happened


def test_a_simulator_without_wrappers_can_still_be_copied():
    states = {"agent_state": lambda env: round(env.lander.position.y), "env_state": lambda env: 0}
    venv = AutonomyReward(DummyVecEnv([LunarLander]), **states)
    venv.reset()
    assert ag.measure(PPO("MlpPolicy", venv), None, n_steps=100).source == "rollouts"
    assert not venv.triple_counts()
