import json
import signal
import subprocess
import sys
import time

import gymnasium as gym
import pandas as pd
import pytest
from sb3_contrib import ARS, QRDQN, TQC, TRPO, CrossQ, MaskablePPO, RecurrentPPO
from stable_baselines3 import A2C, DDPG, DQN, PPO, SAC, HerReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

import autonomy_gym as ag
from autonomy_gym.agents import RecurrentDQN
from autonomy_gym.agents.loading import load_model
from autonomy_gym.cli import main
from autonomy_gym.experiments import presets
from autonomy_gym.rollouts.budget import Budget
from autonomy_gym.rollouts.episodes import performance
from autonomy_gym.rollouts.evaluation import Evaluation
from tests.support import PARITY, PATTERN, T_MAZE, same_weights, steps_of

pytestmark = pytest.mark.filterwarnings("ignore::autonomy_gym.estimation.EstimationWarning")


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run a command line in an empty folder, and give its output or else its error message."""
    monkeypatch.chdir(tmp_path)

    def run(line):
        monkeypatch.setattr(sys, "argv", ["autonomy-gym", *line.split()])
        with pytest.raises(SystemExit) as stopped:
            main()
        printed = capsys.readouterr()
        return f"{stopped.value.code} {printed.err}" if stopped.value.code else printed.out

    return run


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
        ("measure junk.zip", "pass --env ID"),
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


@pytest.mark.parametrize(
    "build",
    [
        *(
            lambda a=a: a("MlpPolicy", "CartPole-v1")
            for a in (A2C, TRPO, MaskablePPO, DQN, QRDQN, ARS)
        ),
        *(
            lambda a=a: a("MlpPolicy", "Pendulum-v1", buffer_size=9)
            for a in (SAC, DDPG, TQC, CrossQ)
        ),
        *(lambda a=a: a("MlpLstmPolicy", PATTERN) for a in (RecurrentPPO, RecurrentDQN)),
        lambda: DQN("MultiInputPolicy", BitFlippingEnv(4), replay_buffer_class=HerReplayBuffer),
    ],
)
def test_any_algorithms_archive_loads(build, tmp_path):
    model = build()
    model.save(tmp_path / "model.zip")
    loaded = load_model(tmp_path / "model.zip")
    assert type(loaded.policy) is type(model.policy)
    assert same_weights(model, loaded)


@pytest.mark.parametrize(
    "wrap",
    [lambda v: VecFrameStack(VecNormalize(v), 2), lambda v: VecNormalize(VecFrameStack(v, 2))],
)
def test_a_saved_model_is_measured_with_its_statistics(run, tmp_path, wrap):
    model = PPO("MlpPolicy", wrap(make_vec_env("CartPole-v1")), n_steps=64, n_epochs=1, seed=0)
    model.learn(64).save(tmp_path / "agent.zip")
    line = "measure agent.zip --env CartPole-v1 --frame-stack 2 --steps 300 --bins 2 --json"
    assert "Pass --vecnormalize" in run(line)
    model.get_vec_normalize_env().save(tmp_path / "vec_normalize.pkl")
    expected = ag.measure(model, gym.make("CartPole-v1"), 300, discretizer=ag.Bins(2)).a_star
    assert json.loads(run(line))["a_star"] == expected
    assert json.loads(run(f"{line} --no-vecnormalize"))["a_star"] != expected


def test_a_trained_off_policy_model_needs_no_statistics(run, tmp_path):
    DQN("MlpPolicy", "CartPole-v1").learn(10).save(tmp_path / "agent.zip")
    line = "measure agent.zip --env CartPole-v1 --steps 300"
    assert json.loads(run(f"{line} --json"))["a_m"] == 0
    assert "cannot wrap" in run(f"{line} --wrapper gymnasium.wrappers.FrameStackObservation")


def test_help_warns_that_archives_run_code(run):
    assert "runs code" in " ".join(run("measure --help").split())
