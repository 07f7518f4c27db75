import json
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest

import autonomy_gym as ag
from autonomy_gym.agents.loading import load_model
from autonomy_gym.experiments import presets, train_record
from autonomy_gym.rollouts.budget import Budget
from autonomy_gym.rollouts.episodes import performance
from autonomy_gym.rollouts.evaluation import Evaluation
from tests.support import PARITY, T_MAZE, small_lstm, steps_of

pytestmark = pytest.mark.filterwarnings("ignore::autonomy_gym.estimation.EstimationWarning")


def test_train_solves_the_pattern_and_its_files_measure_the_same_again(run, tmp_path):
    printed = run("train --eval-freq 24000 --save-rollouts")
    folder = tmp_path / "runs" / "train_1"
    last = pd.read_csv(folder / "autonomy.csv").iloc[-1]
    assert last["performance/success"] >= 0.99
    # It must know the phase, log2 3 bits, and may also know whether the cycle is hidden.
    assert 1.5 < last["behavior/NTIC"] < 2.1
    assert "tensorboard --logdir runs/train_1" in printed
    assert f"{last['autonomy/NTIC']:.3f}" in printed
    assert steps_of(folder) == [0, 24000]
    assert (folder / "measures.png").read_bytes().startswith(b"\x89PNG")

    model = f"{folder}/model.zip --env RepeatingPattern-v0 --set hide_prob=0.9"
    rollouts = f"{folder}/rollouts/step_000024000.npz"
    assert run(f"measure {model} --bins 5") == run(f"measure {rollouts} --bins 5")
    assert json.loads(run(f"measure {rollouts} --json"))["ntic"] == pytest.approx(
        last["autonomy/NTIC"], abs=0.05
    )
    assert "A_1" in run(f"measure {rollouts} --history 1 --pid sx --clusters 4")


@pytest.mark.parametrize("env_id", [PARITY, T_MAZE])
def test_presets_solve_their_tasks(env_id):
    model = presets.build_model(env_id).learn(presets.preset_for(env_id).timesteps)
    evaluation = Evaluation(model)
    with evaluation.frozen():
        assert performance(evaluation.roll_out(Budget()))["success"] >= 0.99


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train --env Nothing-v0", "Unknown environment"),
        ("train --set hide_prob=2", "hide_prob must be a probability"),
        ("train --set hide=0.5", "Its arguments are pattern, hide_prob"),
        ("train --set hide_prob", "--set takes NAME=VALUE"),
        ("train --agent sarsa", "agent must be one of"),
        ("train --agent recurrent-dqn --env Pendulum-v1", "discrete actions"),
        ("train --env Blackjack-v1", "Tuple"),
        ("train --steps 0", "--steps must be"),
        ("train --env CartPole-v1 --env-state state", "needs an environment with get_state"),
        ("train --out .", "is not empty"),
        ("train --out junk.zip/run", "junk.zip"),
        ("train --colour red", "No such option"),
        ("measure missing.npz", "There is no file"),
        ("measure junk.npz", "truncated"),
        ("measure junk.npz --env CartPole-v1", "already recorded"),
        ("measure junk.npz --bins 3 --clusters 3", "Pass one of them"),
        ("measure junk.npz --bins 3 --blur 0.2", "Pass one of them"),
        ("measure junk.npz --blur -1", "blur must be"),
        ("train --blur -1", "blur must be"),
        ("measure junk.zip --frame-stack 0", "--frame-stack must be"),
        ("measure junk.zip --env CartPole-v1", "not a saved SB3 model"),
        ("measure junk.zip --env CartPole-v1 --wrapper no.Such", "--wrapper takes a class"),
    ],
)
def test_bad_input_is_explained_and_leaves_nothing(run, tmp_path, line, message):
    for name in ("junk.zip", "junk.npz"):
        (tmp_path / name).write_text("junk")
    assert message in run(line)
    assert len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_run_keeps_its_results(tmp_path, stop):
    line = f"-m autonomy_gym train --steps 9999999 --eval-freq 480 --out {tmp_path}"
    results = tmp_path / "autonomy.csv"
    with subprocess.Popen(
        [sys.executable, *line.split()],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    ) as process:
        while process.poll() is None and not (
            results.exists() and results.read_text().count("\n") > 2
        ):
            time.sleep(0.05)
        process.send_signal(stop)
        assert "Traceback" not in process.stderr.read()
    assert pd.read_csv(results)["timesteps"].tolist()[:2] == steps_of(tmp_path)[:2] == [0, 480]
    if stop == signal.SIGINT:
        assert process.returncode == 130
        assert load_model(tmp_path / "model.zip").num_timesteps >= 480


def test_a_run_is_measured_again_from_its_record(run, tmp_path):
    options = "--set pattern=(2,1) --env-state observation --seed 3 --blur 0.3"
    run(f"train --steps 480 --eval-freq 480 --out mine {options}")
    last = pd.read_csv("mine/autonomy.csv").iloc[-1]
    assert "blur=0.3" in last["method"]
    shutil.copy("mine/model.zip", "copy.zip")
    for line in ("mine", "copy.zip", "copy.zip --env RepeatingPattern-v0 --set hide_prob=0.9"):
        assert json.loads(run(f"measure {line} --json"))["a_star"] == pytest.approx(
            last["autonomy/A_star"]
        )
        assert "the task of its training" in run.said
    assert run("measure mine --blur 0.3") == run("measure mine")

    run("measure mine --set hide_prob=0.2 --steps 90")
    assert re.search(r"\(2, 1\), hide_prob=0.2.*ANOTHER task.*hide_prob=0.9", run.said)
    # Saved anew, it may have gone on to another task.
    load_model(tmp_path / "copy.zip").save("mine/tuned.zip")
    assert "pass --env ID" in run("measure mine/tuned.zip")


def test_blur_reaches_the_estimator(run, monkeypatch):
    used, estimate = [], ag.Estimator.__call__
    monkeypatch.setattr(ag.Estimator, "__call__", lambda *a: used.append(a[0]) or estimate(*a))
    ag.record_trajectories(small_lstm(), None, 90).save("rollouts.npz")
    run("measure rollouts.npz --blur 0.25")
    run("measure rollouts.npz")
    assert [e.discretizer for e in used] == [ag.Clusters(blur=0.25), ag.Clusters()]
    assert f"[default: {ag.Clusters().blur}]" in " ".join(run("measure --help").split())


def test_a_layout_file_is_found_from_elsewhere_and_must_be_unchanged(run, tmp_path, monkeypatch):
    (layout := tmp_path / "m.txt").write_text("S..\n..G\n")
    run("train --env Maze-v0 --set layout=m.txt --steps 480 --eval-freq 480 --out mine")
    expected = run("measure mine --steps 200")
    monkeypatch.chdir("mine")
    Path("m.txt").write_text("G..\n..S\n")
    assert run("measure . --steps 200") == expected
    assert str(layout) in run.said
    layout.write_text("G..\n..S\n")
    assert "--set layout=FILE" in run("measure .")
    run(f"measure . --steps 200 --set layout={layout}")
    assert "ANOTHER task" in run.said


def test_of_two_runs_that_found_a_folder_empty_one_is_refused(run, tmp_path, monkeypatch):
    monkeypatch.setattr(train_record, "check_is_empty", lambda _: Path("both/train.yml").touch())
    Path("both").mkdir()
    assert "Another run has begun" in run("train --steps 480 --out both")
    assert [file.name for file in Path("both").iterdir()] == ["train.yml"]


@pytest.mark.parametrize("room", [6_000, 40_000])
def test_a_full_disk_gives_one_message(tmp_path, room):
    resource = pytest.importorskip("resource")
    line = f"-m autonomy_gym train --steps 1440 --eval-freq 480 --out {tmp_path}"
    done = subprocess.run(
        [sys.executable, *line.split()],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)),
    )
    said = [
        line for line in done.stderr.splitlines() if not re.match("Training|autonomy-gym", line)
    ]
    assert (done.returncode, len(said)) == (1, 1), done.stderr
    assert said[0].startswith(f"Error: Cannot write to {tmp_path}")


def test_help_warns_that_archives_run_code(run):
    assert "runs code" in " ".join(run("measure --help").split())
