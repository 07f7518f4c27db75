"""A sweep never pools runs that were made under different conditions."""

import importlib
import shutil
import subprocess
import sys
from itertools import count
from pathlib import Path

import pandas as pd
import pytest

from autonomy_gym.estimation import Estimator
from autonomy_gym.experiments.sweep import load_sweep, run_sweep
from autonomy_gym.experiments.sweep.reach import Reach

IMPORTS = "import argparse, dataclasses, enum, functools, pathlib, threading, numpy as np, torch\n"
# Each makes a job that depends on what is put in for VALUE.
SCRIPTS = [
    "N = VALUE\ndef job(seed): return (lambda: N)()",
    "N = VALUE\ndef job(seed): return [N for _ in 'ab']",
    "N = VALUE\ndef helper(n): return helper(n - 1) if n else N\ndef job(seed): return helper(2)",
    "def helper(n=VALUE): return n\ndef job(seed): return helper()",
    "N = VALUE\n@functools.cache\ndef helper(): return N\ndef job(seed): return helper()",
    "N = VALUE\nMAKERS = {'a': lambda: N}\ndef job(seed): return MAKERS['a']()",
    "N = VALUE\nclass Env:\n def step(self): return N\ndef job(seed): return Env()",
    "N = VALUE\nclass Env:\n @property\n def n(self): return N\ndef job(seed): return Env()",
    "class Base: n = VALUE\nclass Env(Base): pass\ndef job(seed): return Env()",
    "N = VALUE\n@dataclasses.dataclass\nclass Job:\n def __call__(self, seed): N\njob = Job()",
    "N = VALUE\ndef run(seed, a): return lambda: N\njob = functools.partial(run, a=1)",
    "def make(n): return lambda: n\nA, B = make(0), make(VALUE)\ndef job(seed): return A, B",
    "def make(n): return lambda: n\nA, B = make(VALUE), make(0)\ndef job(seed): return A, B",
    "N = np.full(9999, VALUE)\ndef job(seed): return N",
    "N = torch.full((3,), VALUE)\ndef job(seed): return N",
    "N = {'a', 'b', str(VALUE)}\ndef job(seed): return N",
    "N = pathlib.Path(str(VALUE))\ndef job(seed): return N",
    "N = enum.Enum('Kind', 'a b')(VALUE)\ndef job(seed): return N",
    "N = {'lock': threading.Lock(), 'n': VALUE}\ndef job(seed): return N",
    "args = argparse.Namespace(n=VALUE)\ndef job(seed): return args.n",
    "args = argparse.Namespace(n=VALUE)\ndef job(seed): return vars(args)",
    "KIND = [torch.nn.ReLU, torch.nn.Tanh][VALUE - 1]\ndef job(seed): return KIND",
]


def globals_read(script, value):
    namespace = {"__name__": "__main__"}
    exec(IMPORTS + script.replace("VALUE", str(value)), namespace)
    (reach := Reach()).digest(namespace["job"])
    return reach.globals


@pytest.mark.parametrize("script", SCRIPTS)
def test_whatever_a_job_can_read_is_found(script):
    first, again, other = (globals_read(script, value) for value in (1, 1, 2))
    assert first == again != other
    assert first.keys() == other.keys()


@pytest.mark.parametrize(
    "script",
    [
        "N = VALUE\ndef unused(): return N\ndef job(seed): return np.random.rand()",
        "args = argparse.Namespace(n=1, seeds=VALUE)\ndef job(seed): return args.n",
    ],
)
def test_what_it_does_not_read_is_free_to_change(script):
    assert globals_read(script, 1) == globals_read(script, 2)


@pytest.mark.parametrize(
    "script",
    [
        "import my_settings\ndef job(seed): return my_settings.N",
        "def job(seed):\n from my_settings import read\n return read()",
    ],
)
def test_the_users_other_modules_are_followed(script, tmp_path, monkeypatch):
    (tmp_path / "my_settings.py").write_text("N = 1\ndef read(): return N")
    monkeypatch.syspath_prepend(tmp_path)
    assert globals_read(script, 0)["my_settings.N"] == "1"
    importlib.import_module("my_settings").N = 2
    assert globals_read(script, 0)["my_settings.N"] == "2"
    del sys.modules["my_settings"]


SCRIPT = """
import sys, numba, pandas as pd, torch
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import SubprocVecEnv
from autonomy_gym.experiments.sweep import run_sweep

ENV_ID, WEIGHTS, NAMES = sys.argv[1], torch.ones(3), frozenset("abcdefgh")

@numba.njit
def compiled(): ...

def make():
    assert WEIGHTS.any() and NAMES and compiled
    return make_vec_env(ENV_ID, 1, vec_env_cls=SubprocVecEnv)

def job(seed):
    env = make()
    return pd.DataFrame({"size": [env.reset().size]})

if __name__ == "__main__":
    print(run_sweep(job, {}, int(sys.argv[2]), "out", workers=1))
"""


def test_a_script_with_subprocesses_resumes_only_with_its_globals(tmp_path, monkeypatch):
    hash_seeds = count(1)

    def sweep(*arguments):
        monkeypatch.setenv("PYTHONHASHSEED", str(next(hash_seeds)))
        command = [sys.executable, "script.py", *arguments]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        return done.stdout + done.stderr

    (tmp_path / "script.py").write_text(SCRIPT)
    assert "n_finished=1" in sweep("CartPole-v1", "1")
    assert load_sweep(tmp_path / "out")["size"].tolist() == [4]
    assert "n_skipped=1" in sweep("CartPole-v1", "1")
    assert "ENV_ID was 'CartPole-v1' and is now 'Acrobot-v1'" in sweep("Acrobot-v1", "2")


@pytest.fixture
def sweep(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("maze.txt").write_text("S.G")
    return lambda job, seeds, grid=None, folder="out": run_sweep(
        job, grid or {}, seeds, folder, workers=1, progress=False
    )


@pytest.mark.parametrize("grid", [{}, {"layout": ["maze.txt"]}])
def test_a_file_that_was_edited_between_runs_is_named(sweep, grid):
    def reads_literal(seed):
        return pd.DataFrame({"maze": [Path("maze.txt").read_text()]})

    def reads_setting(seed, layout):
        return pd.DataFrame({"maze": [Path(layout).read_text()]})

    job = reads_setting if grid else reads_literal
    sweep(job, 1, grid)
    Path("maze.txt").write_text("G.S")
    with pytest.raises(ValueError, match=r"the file maze\.txt has changed"):
        sweep(job, 2, grid)
    Path("maze.txt").write_text("S.G")
    assert sweep(job, 1, grid).n_skipped == 1


@pytest.mark.filterwarnings("error")
def test_a_file_that_is_edited_during_the_sweep_stops_it(sweep):
    def job(seed):
        if seed == 1:
            subprocess.run([sys.executable, "-c", "open('maze.txt', 'w').write('G.S')"], check=True)
        return pd.DataFrame({"maze": [Path("maze.txt").read_text()]})

    with pytest.raises(ValueError, match=r"the file maze\.txt has changed"):
        sweep(job, 6)
    assert load_sweep("out")["maze"].tolist() == ["S.G"]


def test_a_file_that_the_job_writes_is_no_setting(sweep):
    def job(seed):
        if seed % 2:
            Path("maze.txt").write_text(str(seed))
        return pd.DataFrame({"value": [seed]})

    assert [sweep(job, seeds).n_finished for seeds in (3, 5)] == [3, 2]


def test_runs_of_two_estimators_are_neither_made_nor_read_together(sweep, monkeypatch):
    def job(seed):
        return pd.DataFrame({"value": [seed]})

    sweep(job, 1)
    monkeypatch.setattr(Estimator, "method", "a later one")
    with pytest.raises(ValueError, match="is now a later one"):
        sweep(job, 2)
    sweep(job, 2, folder="later")
    shutil.copy("later/runs/point0_seed1.json", "out/runs")
    with pytest.raises(ValueError, match=r"point0_seed1\.json differs from the runs before it"):
        load_sweep("out")


def test_changed_code_may_resume_with_a_warning(sweep):
    def job(seed):
        return pd.DataFrame({"value": [1]})

    sweep(job, 1)

    def job(seed):
        return pd.DataFrame({"value": [2]})

    with pytest.warns(UserWarning, match="code has changed"):
        assert sweep(job, 2).n_finished == 1
