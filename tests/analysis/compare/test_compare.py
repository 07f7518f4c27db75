"""`compare` on agents whose values are known."""

import copy
import pickle
import random
import warnings
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import wrappers
from sb3_contrib import RecurrentPPO
from scipy import stats
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack

import autonomy_gym as ag
from autonomy_gym import exact
from autonomy_gym.analysis.compare.comparing import ComparisonWarning
from autonomy_gym.estimation import EstimationWarning
from tests.support import PARITY, T_MAZE, Counter, RandomEnv, same_weights, small_lstm

pytestmark = pytest.mark.filterwarnings("ignore::autonomy_gym.estimation.EstimationWarning")
SHORT = {"n_steps": 600, "env_state": "observation"}
ODD_NAME = "lr_1 | <b>$a$ & b"


def sloppy(error):
    """It keeps the parity, and names the wrong one with this chance."""
    right = exact.parity()
    return exact.Controller(right.initial, right.update, [[1 - error, error], [error, 1 - error]])


def guessers(n):
    return [exact.reactive([[p, 1 - p]] * 2) for p in np.linspace(0.3, 0.7, n)]


def one_hot():
    return wrappers.FlattenObservation(gym.make(PARITY))


def stacked():
    return wrappers.FlattenObservation(wrappers.FrameStackObservation(one_hot(), 3))


class Window:
    """Its state is an embedding of each of the last inputs, as an attention cell's is."""

    def __init__(self, size):
        self.size = size

    def predict(self, observation, state=None, episode_start=None, deterministic=False):
        window = np.zeros((len(observation), self.size, 2)) if state is None else state
        latest = np.sin(observation[:, None, None] + [[1, 2]])
        return observation, np.concatenate([window[:, 1:], latest], axis=1)


@pytest.fixture(scope="module")
def comparison():
    groups = {
        "parity": [sloppy(error) for error in (0, 0.01, 0.02, 0.03, 0.04)],
        ODD_NAME: guessers(5),
        "also parity": [sloppy(error) for error in (0.005, 0.015, 0.025, 0.035)],
    }
    with warnings.catch_warnings():
        warnings.simplefilter("error", ComparisonWarning)
        return ag.compare(groups, PARITY, **SHORT)


def test_values_are_those_of_measure_and_of_theory(comparison):
    alone = ag.measure(sloppy(0.02), PARITY, **SHORT)
    row = comparison.values.loc["parity", 2]
    assert row[list(alone.values())].to_dict() == pytest.approx(alone.values(), abs=1e-6)
    means = comparison.summary()["mean"]
    for name, known in {"success": 0.98, "a_m": 1, "behavior_a_m": 1, "synergy": 1}.items():
        assert means[name, "parity"] == pytest.approx(known, abs=0.05)
    assert means["return_drop", "parity"] == pytest.approx((0.98 - 0.02) * 30, abs=2)
    assert means["peak_action_shift", ODD_NAME] == 0


def test_intervals_are_students_over_seeds(comparison):
    returns = comparison.values.loc[ODD_NAME, "return"]
    low, high = stats.ttest_1samp(returns, 0).confidence_interval()
    found = comparison.summary().loc["return", ODD_NAME]
    assert (found["low"], found["high"], found["n_seeds"]) == pytest.approx((low, high, 5))
    table = comparison.table()
    assert table.at["return", ODD_NAME] == f"{returns.mean():.1f} [{low:.1f}, {high:.1f}]"
    assert list(table.columns) == ["parity", ODD_NAME, "also parity"]
    assert list(table.loc["seeds"]) == ["5", "5", "4"]
    assert comparison.summary()["high"]["success"].max() <= 1


def test_only_the_groups_that_differ_are_called_different(comparison):
    tests = comparison.test().set_index(["first", "second", "quantity"]).sort_index()
    assert len(tests) == 3 * 14
    assert set(tests.loc["parity", "also parity"]["verdict"]) == {"no difference shown"}
    for name in ("return", "success", "a_m", "synergy", "return_drop"):
        row = tests.loc["parity", ODD_NAME, name]
        assert (row["verdict"], row["difference"] > 0) == ("different", True)
    assert set(comparison.test("success", alpha=0.001)["verdict"]) == {"too few seeds"}
    words = " ".join(str(comparison).split())
    assert f"Against {ODD_NAME}, parity is higher in return" in words
    assert "No difference is shown between parity and also parity" in words


def test_names_stay_text(comparison):
    assert r"lr_1 \| \<b\>\$a\$ \& b" in comparison.table().to_markdown()
    assert r"lr\_1 \textbar{} \textless{}b\textgreater{}\$a\$ \& b" in comparison.test().to_latex()
    html = comparison._repr_html_()
    assert "Against lr_1 | &lt;b&gt;$a$ &amp; b, parity is higher" in html
    assert "<b>" not in html
    assert str(pickle.loads(pickle.dumps(comparison))) == str(comparison)


def test_the_figure_shows_each_seed_and_who_differs(comparison, tmp_path):
    figure = comparison.plot(tmp_path / "figure.pdf", ["success", "a_star"])
    assert (tmp_path / "figure.pdf").read_bytes().startswith(b"%PDF")
    success, a_star = figure.axes
    dots = np.concatenate([dots.get_offsets() for dots in success.collections])
    assert list(dots[:, 0]) == list(comparison.values["success"])
    assert len(set(dots[:, 1])) == len(dots)
    assert [text.get_text() for text in success.texts] == ["a", "b", "a"]
    assert a_star.get_title("left") == "A* (bits)"


def test_too_few_seeds_are_said_to_be_so():
    groups = {"parity": [sloppy(0), sloppy(0.1), sloppy(0.2)], "guess": guessers(3), 1: sloppy(0)}
    comparison = ag.compare(groups, PARITY, "success", **SHORT)
    assert set(comparison.test()["verdict"]) == {"too few seeds"}
    words = " ".join(str(comparison).split())
    assert "too few seeds to tell apart parity (3), guess (3) and 1 (1)," in words
    assert "It takes 4 in each group" in words
    assert "No difference" not in words
    assert "too few seeds" in " ".join(comparison.plot().get_supxlabel().split())
    assert comparison.table().at["success", "1"] == "1.00"


def test_a_model_counts_once_however_often_it_is_given(tmp_path):
    model, other = small_lstm(PARITY), small_lstm(PARITY, seed=1)
    model.save(tmp_path / "model")
    groups = {"lstm": [model, model, RecurrentPPO.load(tmp_path / "model"), other]}
    with pytest.warns(ComparisonWarning, match="its 4 agents count as 2"):
        comparison = ag.compare(groups, PARITY, "return", **SHORT)
    assert list(comparison.values.index) == [("lstm", 0), ("lstm", 3)]
    assert "one group, so nothing is tested" in str(comparison)
    checkpoints = [model, small_lstm(PARITY).learn(32)]
    with pytest.warns(ComparisonWarning, match="have seed=0"):
        assert ag.compare({"lstm": checkpoints}, PARITY, "return", **SHORT).n_seeds == {"lstm": 2}


def test_every_kind_of_agent_meets_the_same_episodes_and_stays_unchanged(tmp_path):
    seen = {}

    def remember(env):
        seen.setdefault(env.group, set()).add(env.np_random_seed)
        return env.get_state()

    def named(make, group):
        env = make()
        env.unwrapped.group = group
        return env

    PPO("MlpPolicy", stacked(), seed=0).save(tmp_path / "stacked")
    lstm = small_lstm(one_hot())
    groups = {
        "lstm": (lstm, one_hot),
        "mlp": (PPO("MlpPolicy", one_hot(), seed=0), one_hot),
        "vector stack": (PPO("MlpPolicy", VecFrameStack(DummyVecEnv([one_hot]), 2)), one_hot),
        "loaded stack": (PPO.load(tmp_path / "stacked"), stacked),
        "window": (Window(4), lambda: gym.make(PARITY)),
        "short window": (Window(2), lambda: gym.make(PARITY)),
        "controller": (exact.parity(), lambda: gym.make(PARITY)),
    }
    envs = {name: named(make, name) for name, (_, make) in groups.items()}
    before = copy.deepcopy(lstm)
    generators = random.getstate(), np.random.get_state()[1].copy(), torch.get_rng_state()  # noqa: NPY002
    with pytest.warns(ComparisonWarning, match="choice of S, which is a hidden state in lstm"):
        comparison = ag.compare(
            {name: agent for name, (agent, _) in groups.items()},
            envs,
            n_steps=300,
            env_state=remember,
        )
    tests = comparison.test().set_index(["first", "second", "quantity"])["caveat"]

    assert same_weights(lstm, before)
    assert random.getstate() == generators[0]
    assert np.array_equal(np.random.get_state()[1], generators[1])  # noqa: NPY002
    assert torch.equal(torch.get_rng_state(), generators[2])
    assert len(seen["lstm"]) == 10
    assert seen == dict.fromkeys(groups, seen["lstm"])
    assert {group: kind for group, (kind,) in comparison.agent_states.items()} == {
        "lstm": "a hidden state",
        "mlp": "a layer's features of the present input",
        "vector stack": "a layer's features of a frame stack",
        "loaded stack": "a layer's features of a frame stack",
        "window": "a buffer of past inputs",
        "short window": "a buffer of past inputs",
        "controller": "a discrete state",
    }
    assert "choice of S" in tests["lstm", "window", "a_star"]
    assert "choice of S" not in tests["lstm", "window", "behavior_a_star"]
    assert "choice of S" not in tests["vector stack", "loaded stack", "a_star"]
    assert ("lstm", "mlp", "behavior_a_m") not in tests
    table = comparison.table()
    assert table.at["behavioral A_0 (bits)", "mlp"] == "–"
    assert table.at["peak action shift", "mlp"] == "0.00"
    assert "A* (bits)‡" in table.index


def test_behavioral_states_are_of_one_kind():
    groups = {"window": Window(3), "controller": exact.parity()}
    comparison = ag.compare(groups, PARITY, agent_state="behavior", history=1, **SHORT)
    assert not any("choice of S" in note for note in comparison.notes)
    assert [name for name in comparison.table().index if "A_" in name] == ["A_1 (bits)"]


def test_a_state_that_cannot_be_swapped_is_still_measured():
    class Boxed:
        def predict(self, observation, state=None, episode_start=None, deterministic=False):
            bits = observation ^ (0 if state is None else state.bits)
            return bits, SimpleNamespace(bits=bits)

    comparison = ag.compare({"a": Boxed()}, PARITY, agent_state=lambda state: state.bits, **SHORT)
    assert comparison.values.at[("a", 0), "a_m"] == pytest.approx(1, abs=0.05)
    assert "return_drop" not in comparison.quantities


def test_other_quantities_can_be_chosen():
    groups = {"keeper": exact.cue_keeper(), "mlp": PPO("MlpPolicy", T_MAZE, seed=0)}
    comparison = ag.compare(groups, T_MAZE, ["horizon", "behavior_total"], **SHORT)
    assert list(comparison.values["horizon"]) == [10, 0]
    behavior = ag.measure(exact.cue_keeper(), T_MAZE, agent_state="behavior", **SHORT)
    assert comparison.values["behavior_total"].iloc[0] == pytest.approx(behavior.total, abs=1e-6)
    assert list(comparison.table().index) == ["horizon (steps)", "behavioral total (bits)", "seeds"]
    assert not comparison.notes


def test_flagged_estimates_are_shown():
    groups = {"clock": [Counter(), Counter()], "parity": exact.parity()}
    with pytest.warns(EstimationWarning, match="flagged for 2 of clock. Agent 0 of clock: .* few"):
        comparison = ag.compare(groups, PARITY, ["return", "a_m"], n_steps=90)
    marks = comparison.table().map(lambda cell: cell.endswith("†"))
    assert marks.to_numpy().tolist() == [[False, False], [True, False], [False, False]]
    assert list(comparison.test()["caveat"]) == ["", "flagged"]
    dots = comparison.plot().axes[1].collections[0]
    assert (dots.get_facecolors() == 1).all()


def test_defaults_leave_out_what_no_agent_has():
    groups = {"mlp": PPO("MlpPolicy", RandomEnv(length=10_000), seed=0)}
    comparison = ag.compare(groups, None, n_steps=100)
    assert comparison.quantities == (
        *("reward_per_step", "a_m", "a_star", "ntic"),
        *("shared", "synergy", "unique_agent", "unique_env"),
    )


@pytest.mark.parametrize(
    ("groups", "env", "options", "message"),
    [
        ([exact.parity()], PARITY, {}, "groups must name lists of agents"),
        ({"a": []}, PARITY, {}, "'a' is empty"),
        ({"a": ["model.zip"]}, PARITY, {}, "load saved ones first"),
        ({1: Counter(), "1": Counter()}, PARITY, {}, "same name"),
        (dict.fromkeys(range(21), Counter()), PARITY, {}, "At most 20 groups"),
        ({"a": Counter()}, {"b": PARITY}, {}, "env must name the same groups"),
        ({"a": Counter()}, PARITY, {"quantities": ["A0"]}, "must be one of 'return'"),
        ({"a": Counter()}, PARITY, {"quantities": []}, "quantities is empty"),
        ({"a": Counter()}, None, {}, "Agent 0 of a: The model has no environment"),
        ({"a": Counter(), "b": Counter()}, {"a": PARITY, "b": RandomEnv}, {}, "state in a, but"),
    ],
)
def test_bad_input_names_its_cause(groups, env, options, message):
    with pytest.raises(ValueError, match=message):
        ag.compare(groups, env, n_steps=100, **options)


def test_a_stack_that_the_environment_lacks_is_explained():
    with pytest.raises(ValueError, match=r"Agent 0 of stack: The agent reads .* pass a dict"):
        ag.compare({"stack": PPO("MlpPolicy", stacked())}, one_hot)
