"""What TensorBoard shows, as it reads the event files, and what the CSV file says of the run."""

import json

import gymnasium as gym
import pandas as pd
import pytest
from stable_baselines3 import A2C
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import configure
from stable_baselines3.common.vec_env import VecFrameStack
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.plugins.custom_scalar.layout_pb2 import Layout

import autonomy_gym as ag
from autonomy_gym import wrappers
from autonomy_gym.callbacks import AutonomyCallback, EmpowermentCallback
from autonomy_gym.envs.making import make_env
from tests.support import PARITY, T_MAZE, RandomEnv, same_weights, small_lstm

pytestmark = pytest.mark.filterwarnings("ignore::autonomy_gym.estimation.EstimationWarning")

SEVEN = {f"autonomy/{n}" for n in ("A_0", "A_star", "NTIC")} | {
    f"pid/{n}" for n in ("shared", "synergy", "unique_agent", "unique_env")
}


class Board:
    def __init__(self, model, callback, folder, steps=64):
        model.set_logger(configure(str(folder), ["tensorboard", "csv"]))
        model.learn(steps, callback, log_interval=None)
        assert not callback.failures
        self.events = EventAccumulator(str(folder), {"tensors": 0}).Reload()

    def tags(self, plugin):
        tags = self.events.Tags()["tensors"]
        return {t for t in tags if self.events.SummaryMetadata(t).plugin_data.plugin_name == plugin}

    def curves(self):
        return {tag for tag in self.tags("scalars") if not tag.startswith("interval/")}

    def steps(self, tag):
        return [event.step for event in self.events.Tensors(tag)]

    def latest(self, tag):
        return self.events.Tensors(tag)[-1].tensor_proto.string_val[-1]

    def undescribed(self):
        tags = self.tags("scalars") | self.tags("images") | self.tags("text")
        return {t for t in tags if len(self.events.SummaryMetadata(t).summary_description) < 20}


def test_a_recurrent_agent_with_every_option(tmp_path):
    noises = [wrappers.ObservationNoise, wrappers.ObservationDropout]
    callback = AutonomyCallback(
        eval_freq=8, n_steps=600, return_drop=True, horizon=True, perturbations=noises
    )
    board = Board(model := small_lstm(T_MAZE), callback, tmp_path)
    assert SEVEN | {"performance/return", "reliance/peak_action_shift"} < board.curves()
    assert len(board.curves()) == 16
    assert not board.undescribed()
    assert same_weights(model, small_lstm(T_MAZE).learn(64))

    assert board.steps("autonomy/atoms") == [40, 64]
    assert board.steps("autonomy/content") == [64]
    assert board.latest("autonomy/content").startswith(b"\x89PNG")
    assert board.steps("autonomy/answer") == [result.timesteps for result in callback.results]
    assert board.latest("autonomy/answer").startswith(b"The agent does not use its memory")

    layout = Layout.FromString(board.latest("custom_scalars__config__"))
    charts = [chart for category in layout.category for chart in category.chart]
    assert len(charts) == 5
    for chart in charts:
        [series] = chart.margin.series
        assert {series.value, series.lower, series.upper} < board.tags("scalars")

    every = set(callback.results[-1].values)
    assert len(every) > 60
    assert every < set(pd.read_csv(callback.csv_path))
    assert every < set(pd.read_csv(tmp_path / "progress.csv"))


def test_a_feed_forward_agent_has_no_curve_that_is_constant_by_construction(tmp_path):
    board = Board(
        A2C("MlpPolicy", "CartPole-v1"), AutonomyCallback(None, 10, n_steps=300), tmp_path, 10
    )
    assert board.curves() == SEVEN | {"performance/return"}
    assert "interval/A_0_low" not in board.tags("scalars")
    assert board.tags("images") == {"autonomy/atoms"}
    assert b"has no memory" in board.latest("autonomy/answer")


def test_all_tags_are_described(tmp_path):
    callback = AutonomyCallback(
        eval_freq=64, n_steps=300, tags="all", history=2, perturbations=[wrappers.ObservationNoise]
    )
    board = Board(small_lstm(), callback, tmp_path / "autonomy")
    assert board.tags("scalars") == set(callback.results[-1].values)
    assert not board.undescribed()
    callback = EmpowermentCallback(horizon=1, n_steps=100, env_state="observation", model_steps=50)
    board = Board(A2C("MlpPolicy", "autonomy_gym/FoodGrid-v0"), callback, tmp_path / "other", 0)
    assert board.tags("scalars") == set(callback.results[-1].values)
    assert not board.undescribed()
    with pytest.raises(ValueError, match="tags must be"):
        AutonomyCallback(tags="few")


@pytest.mark.parametrize(
    ("length", "options", "why"),
    [(400, {}, b"episodes were cut"), (5, {"source": "training"}, b"needs rollouts")],
)
def test_a_picture_that_would_mislead_is_replaced_by_the_reason(tmp_path, length, options, why):
    callback = AutonomyCallback(eval_freq=64, n_steps=300, **options)
    board = Board(small_lstm(make_env(T_MAZE, length=length)), callback, tmp_path)
    assert "autonomy/content" not in board.tags("images")
    assert why in board.latest("autonomy/content_missing")


def logged(path, env, seed, learning_rate=1e-3, **options):
    callback = AutonomyCallback(n_steps=90, intervals=False, csv_path=path, **options)
    A2C("MlpPolicy", env, learning_rate, seed=seed).learn(0, callback)


def falling(rate):
    return lambda progress: rate * progress


def test_logs_are_seeds_of_one_experiment_only_if_all_else_is_equal(tmp_path):
    def noisy(prob):
        return wrappers.ObservationNoise(gym.make(PARITY), prob)

    def stacked(size):
        return VecFrameStack(make_vec_env("CartPole-v1"), size)

    variants = {
        "plain": lambda: {"env": PARITY},
        "rate": lambda: {"env": PARITY, "learning_rate": 0.01},
        "schedule": lambda: {"env": PARITY, "learning_rate": falling(0.01)},
        "other_schedule": lambda: {"env": PARITY, "learning_rate": falling(0.02)},
        "sampled": lambda: {"env": PARITY, "deterministic": False},
        "noise": lambda: {"env": noisy(0.1)},
        "more_noise": lambda: {"env": noisy(0.3)},
        "tried_in_noise": lambda: {"env": PARITY, "eval_env": noisy(0.1)},
        "maze": lambda: {"env": make_env(T_MAZE, length=3)},
        "longer_maze": lambda: {"env": make_env(T_MAZE, length=4)},
        "unregistered": lambda: {"env": RandomEnv(length=5)},
        "longer_unregistered": lambda: {"env": RandomEnv(length=6)},
        "stack": lambda: {"env": stacked(2)},
        "deeper_stack": lambda: {"env": stacked(3)},
    }
    for name, variant in variants.items():
        for seed in (0, 1):
            logged(tmp_path / name / f"{seed}.csv", seed=seed, **variant())
    groups = ag.load_runs(tmp_path).groupby("group")["run"].agg(sorted)
    assert sorted(groups) == [[f"{name}/0.csv", f"{name}/1.csv"] for name in sorted(variants)]


class Forgetful(RandomEnv):
    def __init__(self, difficulty):
        super().__init__(length=difficulty)


def test_a_task_whose_arguments_are_unknown_is_never_averaged(tmp_path):
    for seed in (0, 1):
        logged(tmp_path / f"{seed}.csv", Forgetful(5 + seed), seed)
    assert json.loads(pd.read_csv(tmp_path / "0.csv")["setup"][0])["env.difficulty"] == "?"
    assert ag.load_runs(tmp_path)["group"].nunique() == 2


class Shy:
    def __call__(self, rng):
        return 5

    def __repr__(self):
        raise RuntimeError("not now")


def test_an_argument_that_cannot_be_described_stops_nothing(tmp_path):
    for seed in (0, 1):
        logged(tmp_path / f"{seed}.csv", RandomEnv(length=Shy()), seed)
    assert ag.load_runs(tmp_path)["group"].nunique() == 2
