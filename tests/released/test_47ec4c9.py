"""The files in the folder beside this one were written by commit 47ec4c9, and must keep opening."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sb3_contrib import RecurrentPPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import configure
from typer.testing import CliRunner

import autonomy_gym as ag
from autonomy_gym.agents import RecurrentDQN
from autonomy_gym.callbacks import AutonomyCallback
from autonomy_gym.callbacks.periodic import ChangedMethodWarning
from autonomy_gym.cli import app
from autonomy_gym.experiments.sweep import load_sweep
from tests.support import PATTERN, same_weights

pytestmark = pytest.mark.filterwarnings("ignore::autonomy_gym.estimation.EstimationWarning")

STORED = Path(__file__).with_name("47ec4c9")
EXPECTED = json.loads((STORED / "expected.json").read_text())
SWEEP = "sweep --out sweep --vary hide_prob=0.2,0.8 --steps 480 --eval-freq 480 --workers 1"


@pytest.fixture(autouse=True)
def _among_copies(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "stored"))


def run(line):
    result = CliRunner().invoke(app, line.split(), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


def rows_of(path):
    with Path(path).open(newline="") as file:
        return list(csv.DictReader(file))


def test_rollouts_give_the_same_values_with_bins():
    expected = EXPECTED["rollouts_with_bins"]
    measures = ag.Estimator(ag.Bins())(ag.Trajectories.load("rollouts.npz"))
    assert measures.values() == pytest.approx(expected, abs=1e-6)
    printed = json.loads(run("measure rollouts.npz --bins 15 --json").stdout)
    assert {name: printed[name] for name in expected} == pytest.approx(expected, abs=1e-6)


def test_trains_model_is_measured_and_its_unrecorded_settings_are_asked_about():
    line = "measure train --env RepeatingPattern-v0 --bins 3 --json"
    model, task = (
        RecurrentPPO.load("train/model.zip"),
        make_vec_env(PATTERN, env_kwargs={"hide_prob": 0.9}),
    )
    expected = ag.measure(model, task, discretizer=ag.Bins(3))
    assert json.loads(run(f"{line} --set hide_prob=0.9").stdout)["ntic"] == expected.ntic
    assert "--set hide_prob=0.9" in run(line).stderr


def test_a_continued_csv_keeps_its_rows_and_begins_a_new_curve():
    model = RecurrentPPO.load("train/model.zip", make_vec_env(PATTERN, 16))
    model.set_logger(configure("train", []))
    callback = AutonomyCallback(eval_freq=480, n_steps=90)
    with pytest.warns(ChangedMethodWarning, match="method was that of an earlier autonomy-gym"):
        model.learn(480, callback, reset_num_timesteps=False)
    old, now = rows_of(STORED / "train" / "autonomy.csv"), rows_of("train/autonomy.csv")
    assert [{name: row[name] for name in old[0]} for row in now[:3]] == old
    method = ag.Estimator().method
    assert [(row["run"], row["timesteps"], row["method"]) for row in now] == [
        ("0", "0", ""),
        ("0", "480", ""),
        ("0", "960", ""),
        ("1", "960", method),
        ("1", "1440", method),
    ]


def test_a_sweep_is_read_and_drawn():
    stored = pd.read_csv("sweep/results.csv")
    pd.testing.assert_frame_equal(load_sweep("sweep"), stored, rtol=1e-12)
    assert run("plot sweep").stdout.count("Drew") == 4


def test_a_sweep_can_be_repeated_but_gets_no_runs_of_another_estimator():
    with pytest.warns(UserWarning, match="their estimator was that of an earlier"):
        assert (
            "0 finished now, 2 before"
            in run(f"{SWEEP} --seeds 1 --blur {ag.Clusters().blur}").stdout
        )
    with pytest.raises(ValueError, match="the estimator was that of an earlier"):
        run(f"{SWEEP} --seeds 2")
    for file in (STORED / "sweep").rglob("*.*"):
        assert file.relative_to(STORED).read_bytes() == file.read_bytes()
    assert len(list(Path("sweep/runs").iterdir())) == 2


def test_recurrent_dqn_acts_as_it_did_and_trains_on_from_its_buffer():
    model = RecurrentDQN.load("recurrent_dqn.zip", make_vec_env(PATTERN))
    actions, state = [], None
    for observation in EXPECTED["observations"]:
        action, state = model.predict(np.array([observation]), state, deterministic=True)
        actions.append(action.item())
    assert actions == EXPECTED["recurrent_dqn_actions"]
    assert state[0].ravel() == pytest.approx(EXPECTED["recurrent_dqn_last_h"], abs=1e-5)

    model.load_replay_buffer("recurrent_dqn_buffer.pkl")
    assert model.replay_buffer.size() == 300
    untrained = RecurrentDQN.load("recurrent_dqn.zip")
    model.set_logger(configure(None, []))
    model.train(gradient_steps=2, batch_size=4)
    assert not same_weights(model, untrained)
    assert model.learn(40, reset_num_timesteps=False).num_timesteps >= 940
