import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import autonomy_gym as ag
from autonomy_gym.agents import RecurrentDQN
from autonomy_gym.analysis.autonomy import record_trajectories
from autonomy_gym.information.measures import FIELDS
from autonomy_gym.reporting.sweep_figures import sweep_figures
from autonomy_gym.reporting.sweep_summary import final_values, mean_and_margin
from scripts.studies import pattern_study, pattern_summary
from scripts.studies.pattern_claims import correlations, judge_claims, partial_correlations
from scripts.studies.pattern_run import Checkpoints, PatternRun
from tests.support import PATTERN


def test_playing_back_equals_playing():
    env = gym.make(PATTERN, hide_prob=1)
    model = RecurrentDQN.from_preset("paper", env, seed=0).learn(600)
    model.policy.initial_memory = "zeros"
    checkpoints = Checkpoints(1.0, np.random.default_rng(0))
    checkpoints.init_callback(model)
    played = record_trajectories(model, env, n_episodes=20, agent_state="hidden")
    played_back = checkpoints.take(0).trajectories
    np.testing.assert_allclose(played_back.memory, played.memory, atol=1e-6)
    np.testing.assert_array_equal(played_back.env_states, played.env_states)


class Scripted:
    """Copies what it sees, or else plays the pattern by the clock that its memory is."""

    observation_space, action_space = gym.spaces.Discrete(3), gym.spaces.Discrete(2)

    def __init__(self, copies):
        self.copies = copies

    def initial_state(self, n):
        return np.zeros((n, 1))

    def predict(self, shown, state, **_):
        by_heart = np.where(state[:, 0] % 3 == 0, 1, 0)
        return np.where((shown > 0) & self.copies, shown - 1, by_heart), state + 1


@pytest.mark.parametrize(("copies", "under_noise", "follows"), [(True, 0.9, 1), (False, 1, 1 / 3)])
def test_the_successes_of_scripted_agents(copies, under_noise, follows):
    checkpoints = Checkpoints(0.5, np.random.default_rng(0))
    checkpoints.init_callback(Scripted(copies))
    found = pd.DataFrame(checkpoints.take(0).successes for _ in range(30)).mean()
    expected = {
        "success": 1,
        "hidden_success": 1,
        "noise_success": under_noise,
        "change_success": (follows + 1 / 3) / 2,
        "plays_new_when_visible": follows,
        "plays_old_when_hidden": 1,
    }
    assert found.to_dict() == pytest.approx(expected, abs=0.015)


@pytest.mark.filterwarnings("ignore::autonomy_gym.estimation.EstimationWarning")
def test_a_run_follows_the_protocol_and_its_seed():
    job = PatternRun(1200)
    table, checkpoints = job(3, 0.0), job.train(3, 0.0)
    assert table.groupby(["estimator", "pid"])["timesteps"].agg(list).to_dict() == {
        ("bins", "broja"): list(range(100, 1201, 100)),
        ("bins", "sx"): list(range(100, 1201, 100)),
        ("default", "broja"): [200, 1200],
    }
    assert table["hidden_success"].isna().all()
    memories = np.array([c.trajectories.memory for c in checkpoints]).reshape(12, 20, 31, 32)
    bins = ag.Bins(15, (memories.min(), memories.max()))
    phases = np.tile(np.arange(30) % 3, (20, 1))
    expected = ag.estimate(memories[5], phases, bins).values()
    assert table.loc[5, list(FIELDS)].to_dict() == pytest.approx(expected, abs=1e-6)


def test_the_script_runs_draws_and_summarizes_both_learners(tmp_path, monkeypatch):
    drawn = []
    monkeypatch.setattr(pattern_study, "HIDE_PROBS", [0.9])
    monkeypatch.setattr(pattern_study, "QUICK_TIMESTEPS", 700)
    monkeypatch.setattr(pattern_study, "plot", drawn.append)
    pattern_study.main(tmp_path, quick=True, workers=1)
    assert drawn == [tmp_path / "paper", tmp_path / "fast"]
    final = pd.read_csv(tmp_path / "summary" / "final.csv")
    # Two seeds by three estimators.
    assert final["learner"].tolist() == ["paper"] * 6 + ["fast"] * 6
    assert final["total"][:6].tolist() != final["total"][6:].tolist()
    assert len(pd.read_csv(tmp_path / "summary" / "claims.csv")) == 2 * 6 * 3
    assert "3.00 ± 0.75" in (tmp_path / "summary" / "tables.md").read_text(encoding="utf-8")
    assert (tmp_path / "summary" / "learners.png").exists()


def made_up_study(sign=1, synergy=0.0, behavior=1.0):
    """With `sign` 1 the paper's trends are built in, and with -1 their opposites."""
    rng = np.random.default_rng(0)
    levels = {"hide_prob": [0.0, 0.5, 0.9], "seed": range(8), "timesteps": range(100, 20001, 100)}
    table = pd.MultiIndex.from_product(levels.values(), names=levels).to_frame(index=False)
    trend, noise = 0.5 + sign * (table["hide_prob"] - 0.5) / 2, rng.normal(size=(5, len(table)))
    return table.assign(
        **dict.fromkeys(FIELDS, 2.0)
        | {"a_m": 2 * trend + noise[0] / 50, "shared": noise[1], "unique_agent": noise[2]}
        | {"synergy": synergy * table["hide_prob"]},
        success=trend * noise[1] + np.sqrt(1 - trend**2) * noise[3],
        noise_success=trend * noise[2] + np.sqrt(1 - trend**2) * noise[4],
        plays_new_when_visible=behavior,
        plays_old_when_hidden=np.where(table["hide_prob"] > 0, behavior, np.nan),
        estimator="bins",
        pid="broja",
    )


def test_claims_hold_or_fail_with_the_data():
    true, false = judge_claims(made_up_study()), judge_claims(made_up_study(-1, 0.3, 0.5))
    assert true["verdict"].tolist() == ["held"] * 6
    assert false["verdict"].tolist() == ["failed"] * 6
    assert true["value"].tolist() == pytest.approx([0.5, 0, 0.5, 0.5, 1, 1], abs=0.08)
    assert false["value"].tolist() == pytest.approx([-0.5, 0.27, -0.5, -0.5, 0.5, 0.5], abs=0.08)
    assert set(judge_claims(made_up_study().query("seed < 2"))["verdict"]) == {"undecided"}


def test_a_claims_interval_is_the_t_interval_over_seeds():
    table = made_up_study(sign=0)
    final = final_values(table, ["hide_prob"]).groupby("seed")
    slopes = [stats.linregress(run["hide_prob"], run["a_m_share"]).slope for _, run in final]
    low, high = stats.ttest_1samp(slopes, 0).confidence_interval()
    found = judge_claims(table).loc[0, ["low", "high"]].tolist()
    assert found == pytest.approx([low, high], abs=0.07 * (high - low))


def test_the_summaries_agree_with_scipy():
    table = made_up_study()
    part = table[table["hide_prob"] == 0.5]
    row = correlations(table).query("hide_prob == 0.5 and measure == 'shared'").iloc[0]
    assert row["value"] == pytest.approx(stats.pearsonr(part["shared"], part["success"])[0])
    assert row["low"] < row["value"] < row["high"]

    finals = part[part["timesteps"] >= 19_700].groupby("seed")["a_m"].mean()
    mean, margin = mean_and_margin(final_values(table, ["hide_prob"]), "hide_prob", "a_m").loc[
        0.5, ["mean", "margin"]
    ]
    assert (mean - margin, mean + margin) == pytest.approx(
        tuple(stats.ttest_1samp(finals, 0).confidence_interval())
    )


def test_the_partial_correlation_is_that_of_the_residuals():
    table = made_up_study()
    table[["unique_agent", "noise_success"]] += table[["success"]].to_numpy() * [2, -1]
    expected = []
    for _, part in table.groupby("hide_prob"):
        control, pair = np.vander(part["success"], 2), part[["unique_agent", "noise_success"]]
        expected.append((pair - control @ np.linalg.lstsq(control, pair)[0]).corr().iloc[0, 1])
    found = partial_correlations(table)
    assert found["hide_prob"].tolist() == [0.0, 0.5, 0.9, "mean"]
    assert found["value"].tolist() == pytest.approx([*expected, np.mean(expected)])
    assert expected == pytest.approx([0.25, 0.5, 0.7], abs=0.06)


def test_each_run_counts_once_in_a_band_of_success():
    runs = {"seed": [0, 0, 0, 1, 1], "success": [1, 0.99, 0.98, 1, 0.5], "a_m": [1, 3, 7, 4, 9]}
    table = pd.DataFrame(runs).assign(hide_prob=0.9, estimator="bins", pid="broja")
    found = pattern_summary.by_success(pd.concat([table, table.assign(hide_prob=0.1, a_m=0)]))
    assert found[["success", "a_m", "runs"]].to_numpy().tolist() == [
        ["below 0.7", 9, 1],
        ["0.9 to 0.99", 7, 1],
        ["0.99 and above", 3, 2],
    ]


def test_the_published_values_are_the_authors(reference):
    authors = pd.read_csv(reference / "pattern_published.csv", index_col=["measure", "hide_prob"])
    for name, ours in pattern_summary.PUBLISHED.items():
        np.testing.assert_allclose(ours, authors.loc[name, ["mean", "sd"]])


def test_the_final_values_are_the_papers_last_ten_checkpoints():
    steps = np.arange(100, 63_301, 100)
    table = pd.DataFrame({"timesteps": steps, **dict.fromkeys(FIELDS, steps)})
    final = final_values(table.assign(seed=0, estimator="bins", pid="sx"), [])
    assert final["a_m"].tolist() == [steps[-10:].mean()]


def test_the_figures_show_the_table():
    study = made_up_study()
    table = pd.concat([study, study.assign(pid="sx"), study.assign(estimator="default")])
    figures = sweep_figures(table, {"hide_prob": [0.0, 0.5, 0.9]})
    names = ["7", "8", "9", "10"]
    assert set(figures) == {
        f"figure_{n}.png" for n in [*names, "A3", *(f"{n}_default" for n in names)]
    }
    assert "hide_prob=0.9, seed 0" in figures["figure_7.png"]().get_suptitle()
    rho = study.query("hide_prob == 0.5")[["shared", "success"]].corr().iloc[0, 1]
    assert figures["figure_8.png"]().axes[1].get_title() == f"hide_prob=0.5\nρ = {rho:.2f}"
    shares = figures["figure_9.png"]().axes[4].containers[0].lines[0].get_xydata()
    np.testing.assert_allclose(shares, [[0, 0.25], [0.5, 0.5], [0.9, 0.7]], atol=0.01)


def test_labels_are_not_read_as_mathematics():
    table = made_up_study().query("seed < 2 and timesteps < 500")
    table["$name$"] = table.pop("hide_prob").map(r"$\bad{}$".format)
    for draw in sweep_figures(table, {"$name$": []}).values():
        figure = draw()
        figure.draw_without_rendering()
    assert r"\$name\$" in figure.axes[0].get_title()


@pytest.mark.filterwarnings("ignore::autonomy_gym.estimation.EstimationWarning")
def test_the_authors_random_initial_memory_counts_as_autonomy(reference):
    recorded = np.load(reference / "pattern_published_memory.npz")
    others = recorded["env_states"], ag.Bins(15, recorded["bounds"])
    found = [
        np.mean([ag.estimate(memory, *others, burn_in=steps).a_m for memory in recorded["memory"]])
        for steps in (0, 3)
    ]
    assert found == pytest.approx([0.80, 0.27], abs=0.005)
