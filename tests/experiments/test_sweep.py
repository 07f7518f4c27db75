"""Jobs are made inside functions, so that child processes get them by value."""

import contextlib
import errno
import gc
import json
import os
import shutil
import signal
import subprocess
import sys
import time
import weakref
from functools import partial

import numpy as np
import pandas as pd
import psutil
import pytest

from autonomy_gym.experiments.sweep import load_sweep, run_sweep
from autonomy_gym.experiments.sweep.folder import SweepFolder, write_csv
from autonomy_gym.experiments.sweep.jobs import describe

GRID = {"size": [1, 2], "shape": [(1, 2), "=cmd"]}


def make_job():
    def draw(seed, size, shape, scale=1.0):
        # Two runs in one process at once would mix their draws.
        np.random.seed(seed)  # noqa: NPY002
        time.sleep(0.03)
        values = scale * np.random.random(size)  # noqa: NPY002
        return pd.DataFrame({"value": values, "threads": os.environ["MKL_NUM_THREADS"]})

    return draw


def sweep(folder, job=None, grid=GRID, seeds=2, **options):
    options = options or {"workers": 1}
    return run_sweep(job or make_job(), grid, seeds, folder, progress=False, **options)


def contents(folder):
    return {p.name: (p.read_bytes(), p.stat().st_mtime_ns) for p in folder.rglob("*.json")}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MKL_NUM_THREADS", "4")
        assert sweep(folder).n_finished == 8
    return folder


@pytest.fixture
def folder(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "sweep")


def test_the_results_are_one_tidy_table(finished):
    expected = [
        {"size": size, "shape": shape, "seed": seed, "value": value, "threads": "1"}
        for size in GRID["size"]
        for shape in GRID["shape"]
        for seed in range(2)
        for value in np.random.RandomState(seed).random(size)
    ]
    assert load_sweep(finished).to_dict("records") == expected
    stored = json.loads((finished / "runs" / "point1_seed0.json").read_text())
    assert stored["settings"] == {"size": 1, "shape": "=cmd"}
    assert stored["versions"]["numpy"] == np.__version__


def test_the_number_of_workers_changes_nothing(finished, tmp_path):
    sweep(tmp_path, workers=3)
    pd.testing.assert_frame_equal(load_sweep(tmp_path), load_sweep(finished), check_exact=True)


def make_fragile_job(switch):
    def fragile(seed, fate):
        if fate == "crash" and switch.exists():
            os._exit(1)
        if fate == "raise" and switch.exists():
            raise KeyError("no luck")
        return pd.DataFrame({"value": [object() if fate == "odd" and switch.exists() else seed]})

    return fragile


def check_failures_are_reported_and_retried(tmp_path, **options):
    (switch := tmp_path / "switch").touch()
    job, grid = make_fragile_job(switch), {"fate": ["crash", "raise", "odd", "fine"]}
    report = sweep(tmp_path / "out", job, grid, 1, **options)
    failures = {failure.settings["fate"]: failure for failure in report.failures}
    assert "died" in str(failures["crash"])
    assert "numbers, text" in str(failures["odd"])
    assert "KeyError: 'no luck'" in failures["raise"].traceback_file.read_text()
    assert load_sweep(tmp_path / "out")["fate"].tolist() == ["fine"]

    switch.unlink()
    report = sweep(tmp_path / "out", job, grid, 1, **options)
    assert (report.n_finished, report.n_skipped, report.failures) == (3, 1, ())
    assert not failures["raise"].traceback_file.exists()


def test_a_failed_or_crashed_run_stops_no_other(tmp_path):
    check_failures_are_reported_and_retried(tmp_path, workers=1)


def test_a_dask_cluster_gives_the_same_results(finished, tmp_path):
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=2,
        host="127.0.0.1",
        scheduler_port=0,
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        local_directory=str(tmp_path / "dask"),
    ) as cluster:
        sweep(tmp_path / "plain", scheduler=cluster.scheduler_address)
        check_failures_are_reported_and_retried(tmp_path, scheduler=cluster.scheduler_address)
    pd.testing.assert_frame_equal(load_sweep(tmp_path / "plain"), load_sweep(finished))


def test_more_seeds_are_added_and_nothing_is_repeated(folder):
    before = contents(folder)
    report = sweep(folder, seeds=3)
    assert (report.n_finished, report.n_skipped) == (4, 8)
    assert before.items() < contents(folder).items()


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"job": partial(make_job(), scale=2.0)}, "there and"),
        ({"grid": GRID | {"size": [1, 3]}}, r"size is \[1, 2\] there and \[1, 3\] here"),
        ({"grid": dict(reversed(GRID.items()))}, "the grid is"),
    ],
)
def test_a_folder_made_with_other_settings_is_refused(folder, change, named):
    before = contents(folder)
    with pytest.raises(ValueError, match=named):
        sweep(folder, **change)
    assert contents(folder) == before


def closing_over(value):
    def job(seed):
        return value, job

    return job


def reading_global(value):
    return eval("lambda seed: STEPS", {"STEPS": value})


@pytest.mark.parametrize(
    "make",
    [
        closing_over,
        reading_global,
        lambda n: closing_over(np.full(3, n)),
        lambda n: closing_over(closing_over(n)),
        lambda n: closing_over([n, float("nan")]),
        lambda n: lambda seed, steps=n: steps,
        lambda n: (lambda seed: 1, lambda seed: 2)[n],
        lambda n: partial(make_job(), scale=lambda: n),
    ],
)
def test_jobs_that_carry_other_values_do_not_share_a_folder(tmp_path, make):
    def claim(n):
        with SweepFolder(tmp_path, describe(make(n)), {}).claimed():
            pass

    claim(0)
    claim(0)
    with pytest.raises(ValueError, match="other settings"):
        claim(1)


def test_a_tables_index_is_kept(tmp_path):
    def job(seed, name):
        return pd.DataFrame({"value": [1]}, pd.Index([100] if name else ["a"], name=name))

    sweep(tmp_path, job, {"name": ["timesteps", None]}, 1)
    table = load_sweep(tmp_path)
    assert (table["timesteps"][0], table["index"][1]) == (100, "a")


def test_a_folder_of_other_files_is_left_alone(tmp_path):
    (tmp_path / "notes.txt").touch()
    with pytest.raises(FileExistsError, match="neither empty"):
        sweep(tmp_path)
    with pytest.raises(FileNotFoundError, match="folder of a sweep"):
        load_sweep(tmp_path)
    assert list(tmp_path.iterdir()) == [tmp_path / "notes.txt"]


def test_two_sweeps_do_not_share_a_folder(folder):
    with SweepFolder.open(folder).claimed(), pytest.raises(OSError, match="Another sweep"):
        sweep(folder)


RUN = "runs/point0_seed0.json"


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        (RUN, lambda text: text[:-9], "truncated"),
        (RUN, lambda text: b"", "truncated"),
        (RUN, lambda text: b"\x89PNG\xff", "not JSON"),
        (RUN, lambda text: b"[1]", "not written by"),
        (RUN, lambda text: text.replace(b'"seed": 0', b'"seed": 1'), "other settings"),
        (RUN, lambda text: text.replace(b'"value": [', b'"value": [1, '), "damaged"),
        (RUN, lambda text: text.replace(b'version": 2', b'version": 3'), "Upgrade"),
        (RUN, lambda text: text.replace(b"conditions", b"terms"), "damaged"),
        ("sweep.json", lambda text: text[:-9], "truncated"),
        ("sweep.json", lambda text: text.replace(b"grid", b"grit"), "damaged"),
    ],
)
def test_a_damaged_or_foreign_file_is_named_and_kept(folder, name, damage, message):
    (folder / name).write_bytes(damaged := damage((folder / name).read_bytes()))
    for use in (load_sweep, sweep):
        with pytest.raises(ValueError, match=message) as error:
            use(folder)
        assert str(folder / name) in str(error.value)
    assert (folder / name).read_bytes() == damaged


def test_a_full_disk_stops_the_sweep_and_loses_nothing(folder, monkeypatch, recwarn):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    before = contents(folder)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        sweep(folder, seeds=9, workers=2)
    gc.collect()
    assert not [warning for warning in recwarn if "joblib" in warning.filename]
    assert contents(folder) == before
    assert not list(folder.rglob("*.partial"))


@pytest.mark.parametrize(
    ("grid", "seeds", "message"),
    [
        ({"size": []}, 1, "list of values"),
        ({"size": "ab"}, 1, "list of values"),
        ({"size": [1, 1.0]}, 1, "twice"),
        ({"size": [{1}]}, 1, "numbers, text"),
        ({"seed": [1]}, 1, "number of seeds"),
        (GRID, 0, "seeds"),
        ({name: range(1000) for name in "abcd"}, 1, "at most 100,000"),
    ],
)
def test_a_bad_grid_is_refused_before_anything_is_written(tmp_path, grid, seeds, message):
    with pytest.raises(ValueError, match=message):
        sweep(tmp_path / "out", grid=grid, seeds=seeds)
    assert not (tmp_path / "out").exists()


def test_labels_stay_text_in_csv(tmp_path):
    write_csv(pd.DataFrame({"=a": ["=1+1", -1, "b"], "x": [-1.5, 0, 1]}), tmp_path / "t.csv")
    assert (tmp_path / "t.csv").read_text().split() == ["'=a,x", "'=1+1,-1.5", "-1,0.0", "b,1.0"]


SCRIPT = """
import os, pathlib, subprocess, sys, time, pandas, typer
from autonomy_gym.cli.sweep import run_and_report

def job(seed):
    # As on Windows, where a dead parent keeps its place.
    os.getppid = lambda parent=os.getppid(): parent
    if seed >= 2 and not pathlib.Path("go").exists():
        subprocess.Popen([sys.executable, "-c", "import time; time.sleep(200)"])
    with open("started", "a") as file:
        print(seed, file=file)
    while seed >= 2 and not pathlib.Path("go").exists():
        time.sleep(0.05)
    return pandas.DataFrame({"value": [seed]})

typer.run(lambda: run_and_report(job, {}, 4, pathlib.Path("out"), 2, None))
"""


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_running(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE


@pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")
@pytest.mark.parametrize("how", ["kill -9", "Ctrl-C"])
def test_a_stopped_sweep_leaves_no_process_and_resumes(tmp_path, how):
    command, started = [sys.executable, "-c", SCRIPT], tmp_path / "started"
    # A shell's background jobs ignore SIGINT, and pass that on.
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    options = {"cwd": tmp_path, "stderr": subprocess.PIPE, "text": True, "preexec_fn": heed}
    with subprocess.Popen(command, start_new_session=True, **options) as process:
        try:
            wait_until(lambda: started.exists() and len(started.read_text().split()) == 4)
            wait_until(lambda: len(list(tmp_path.glob("out/runs/*.json"))) == 2)
            children = psutil.Process(process.pid).children(recursive=True)
            if how == "Ctrl-C":
                os.killpg(process.pid, signal.SIGINT)
                assert process.wait(60) == 130
                assert process.stderr.read().strip().endswith("repeat the command to do the rest.")
        finally:
            process.kill()
        wait_until(lambda: not any(map(is_running, children)))

    (tmp_path / "go").touch()
    subprocess.run(command, check=True, **options)
    assert sorted(started.read_text().split()) == list("012233")
    assert load_sweep(tmp_path / "out")["value"].tolist() == [0, 1, 2, 3]


def test_a_run_leaves_no_garbage_to_the_next(tmp_path):
    def job(seed):
        class Model:
            pass

        earlier = getattr(sys, "earlier_model", lambda: None)()
        model = Model()
        model.callback = model
        sys.earlier_model = weakref.ref(model)
        # As in a long run, it grows too old for the frequent collections.
        gc.collect()
        return pd.DataFrame({"inherited": [earlier is not None], "process": os.getpid()})

    sweep(tmp_path, job, {}, seeds=3)
    table = load_sweep(tmp_path)
    assert table["process"].nunique() == 1
    assert not table["inherited"].any()
