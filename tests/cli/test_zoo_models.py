"""The folders are written by RL Zoo itself, and its own test environment is the reference."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from autonomy_gym.cli.saved_model import TaskOptions, open_model

pytestmark = pytest.mark.filterwarnings("ignore::autonomy_gym.estimation.EstimationWarning")

CONFIG = """
small = dict(policy="MlpPolicy", n_timesteps=32, policy_kwargs=dict(net_arch=[8]))
on_policy = dict(small, n_steps=8)
hyperparams = {
    "Pendulum-v1": dict(small, normalize="dict(norm_reward=False)", env_kwargs=dict(g=3.0)),
    "CartPoleNoVel-v1": dict(
        on_policy,
        normalize=True,
        frame_stack=2,
        env_wrapper=[{"rl_zoo3.wrappers.FrameSkip": dict(skip=2)}],
        vec_env_wrapper={"stable_baselines3.common.vec_env.VecFrameStack": dict(n_stack=3)},
    ),
    "autonomy_gym/RepeatingPattern-v0": dict(
        on_policy,
        policy_kwargs=dict(net_arch=[8], activation_fn=__import__("torch").nn.ELU),
        env_kwargs=dict(hide_prob=0.1),
        env_wrapper="gymnasium.wrappers.FlattenObservation",
    ),
    "atari": dict(
        on_policy,
        policy="CnnPolicy",
        frame_stack=4,
        env_wrapper=["stable_baselines3.common.atari_wrappers.AtariWrapper"],
    ),
}
"""
RUNS = {
    "Pendulum-v1": "--algo sac --eval-freq 16",
    "CartPoleNoVel-v1": "--algo a2c --eval-freq 16",
    "autonomy_gym/RepeatingPattern-v0": "--algo a2c --eval-freq 16 --gym-packages autonomy_gym "
    "--env-kwargs hide_prob:0.6",
    "PongNoFrameskip-v4": "--algo a2c --eval-freq -1",
}
# In a process of its own, since importing Zoo patches Gymnasium.
TRAIN_AND_PLAY = """
import glob, json, sys, numpy as np
from rl_zoo3.train import train
from rl_zoo3.utils import create_test_env, get_saved_hyperparams

for env_id, options in json.loads(sys.argv[1]).items():
    shared = "-conf config.py -f logs --save-freq 16 --eval-episodes 1 --seed 0"
    sys.argv = f"train --env {env_id} {options} {shared}".split()
    train()
    [folder] = glob.glob("logs/*/*/" + env_id.replace("/", "-"))
    config, _ = get_saved_hyperparams(folder, test_mode=True)
    arguments = config.get("env_kwargs")
    env = create_test_env(env_id, 1, folder, 5, None, False, config, arguments)
    env.action_space.seed(0)
    env.reset()
    np.save(f"{folder}/seen.npy", [env.step([env.action_space.sample()])[0] for _ in range(25)])
"""


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("zoo")
    (folder / "config.py").write_text(CONFIG)
    command = [sys.executable, "-c", TRAIN_AND_PLAY, json.dumps(RUNS)]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return folder / "logs"


@pytest.fixture
def pendulum(logs, tmp_path):
    return shutil.copytree(logs / "sac" / "Pendulum-v1_1", tmp_path / "pendulum")


def check_shows_what_zoo_shows(folder):
    [expected] = map(np.load, Path(folder).glob("*/seen.npy"))
    archives = list(Path(folder).glob("*.zip"))
    assert len(archives) >= 3
    for archive in archives:
        env = open_model(archive, TaskOptions(None, {}, (), None, None, False)).env
        env.training = env.venv.training = False
        env.seed(5)
        env.action_space.seed(0)
        env.reset()
        seen = [env.step([env.action_space.sample()])[0] for _ in range(25)]
        np.testing.assert_array_equal(seen, expected)


@pytest.mark.parametrize("name", ["Pendulum", "autonomy_gym", "Pong"])
def test_every_archive_of_a_run_plays_zoos_task(logs, run, name):
    [folder] = logs.glob(f"*/{name}*")
    check_shows_what_zoo_shows(folder)
    assert json.loads(run(f"measure {folder} --steps 60 --json"))["a_star"] >= 0
    assert "the task of its training" in run.said


def test_zoos_own_environments_and_wrappers(logs):
    [folder] = logs.glob("*/CartPoleNoVel*")
    check = f"from {__name__} import *; check_shows_what_zoo_shows({str(folder)!r})"
    subprocess.run([sys.executable, "-c", check], cwd=Path(__file__).parents[2], check=True)


def test_options_that_repeat_the_record_change_nothing_and_others_are_named(logs, run):
    [folder] = logs.glob("*/autonomy_gym*")
    line = f"measure {folder}/best_model.zip --steps 90"
    same = "--env RepeatingPattern-v0 --wrapper gymnasium.wrappers.FlattenObservation"
    assert run(line) == run(f"{line} {same}")
    assert "hide_prob=0.6" in run.said
    assert "ANOTHER" not in run.said
    run(f"{line} --set hide_prob=0")
    assert "ANOTHER" in run.said


def test_borrowed_statistics_are_named_and_lost_ones_refused(pendulum, run):
    for archive, is_borrowed in (("Pendulum-v1", False), ("rl_model_16_steps", True)):
        run(f"measure pendulum/{archive}.zip --steps 60")
        assert ("the run's latest statistics" in run.said) == is_borrowed
    (pendulum / "Pendulum-v1" / "vecnormalize.pkl").unlink()
    assert "Pass --vecnormalize" in run("measure pendulum/best_model.zip")


def test_only_the_tasks_part_of_the_config_must_be_readable(pendulum, run):
    expected = run("measure pendulum --steps 60")
    config = pendulum / "Pendulum-v1" / "config.yml"
    text = config.read_text()
    config.write_text(f"{text}  - - learning_rate\n    - !!python/name:gone.schedule ''\n")
    assert run("measure pendulum --steps 60") == expected
    config.write_text(f"{text}  - - env_wrapper\n    - gone.Wrapper\n")
    assert "Cannot import the wrapper gone.Wrapper" in run("measure pendulum")
    config.write_text("")
    assert "Cannot read RL Zoo's pendulum/Pendulum-v1/config.yml" in run("measure pendulum")
