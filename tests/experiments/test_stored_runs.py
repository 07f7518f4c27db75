import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import autonomy_gym as ag
from autonomy_gym.experiments.sweep import load_sweep
from tests.stored import LABELS, logged, write_log, write_sweep, write_train

RELEASED = Path(__file__).parents[1] / "released" / "47ec4c9"
CURVE = {0: 1.0, 100: 2.0}

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def groups(paths):
    return ag.load_runs(paths).groupby("group", sort=False)["run"].unique().map(list).to_dict()


def test_released_files_read_as_their_own_readers_give_them():
    table = ag.load_runs(RELEASED)
    sweep, log = load_sweep(RELEASED / "sweep"), pd.read_csv(RELEASED / "train/autonomy.csv")
    sweep = sweep.astype({"undersampled": float, "under_resolved": float})
    pd.testing.assert_frame_equal(
        table.query("run != 'train'")[sweep.columns], sweep, check_dtype=False
    )
    train = table.query("run == 'train'")
    assert train["seed"].isna().all()
    for column, tag in {
        "a_m": "autonomy/A_0",
        "a_star_low": "interval/A_star_low",
        "synergy": "pid/synergy",
        "return": "performance/return",
        "behavior_ntic": "behavior/NTIC",
        "under_resolved": "diagnostics/under_resolved",
        "normalized/NTIC": "normalized/NTIC",
    }.items():
        np.testing.assert_allclose(train[column].to_numpy(float), log[tag])
    assert table["group"].nunique() == 3
    assert table["under_resolved"].dtype.kind == "f"


@pytest.mark.parametrize(
    "other",
    [
        {"method": "Bins()"},
        {"agent_state": "hidden"},
        {"env_state": "observation"},
        {"source": "training"},
        {"method": ""},
        {"history": 2},
        {"settings": {"length": 3}},
        {"agent": "dqn"},
        {"planned": 50},
    ],
)
def test_only_seeds_of_one_experiment_share_a_group(other):
    write_train(Path("runs/a"), CURVE, seed=0)
    write_train(Path("runs/b"), CURVE, seed=1)
    write_train(Path("runs/c"), CURVE, seed=2, **other)
    for paths in ("runs", {"mine": "runs"}):
        assert list(groups(paths).values()) == [["a", "b"], ["c"]]


def test_an_agents_setting_is_not_taken_for_the_environments():
    write_train(Path("a"), CURVE, 0, {"size": 3})
    record = write_train(Path("b"), CURVE, 1) / "train.yml"
    record.write_text(record.read_text().replace("agent_settings: {}", "agent_settings: {size: 3}"))
    assert groups(".") == {"size=3": ["a"], "agent.size=3": ["b"]}


def test_a_file_that_a_setting_names_counts_by_its_content():
    for seed, digest in enumerate("aab"):
        record = write_train(Path(f"r{seed}"), CURVE, seed, {"layout": "maze.txt"}) / "train.yml"
        files = f"files: {{layout: {{path: /{seed}/maze.txt, sha256: {digest}}}}}"
        record.write_text(record.read_text().replace("files: {}", files))
    assert list(groups(".").values()) == [["r0", "r1"], ["r2"]]


def test_logs_stand_alone_until_they_are_named():
    for number in (1, 2, 10):
        write_log(Path(f"PPO_{number}/autonomy.csv"), CURVE)
    Path("PPO_1/progress.csv").write_text("a,b\n1,2\n")
    Path("PPO_1/train.yml").write_text("lr: 0.1")
    Path("PPO_1/sweep.json").write_text("{}")
    assert groups(".") == {name: [name] for name in ("PPO_1", "PPO_2", "PPO_10")}
    assert groups({"ppo": ["PPO_1", Path("PPO_2/autonomy.csv")]}) == {"ppo": ["PPO_1", "PPO_2"]}
    with pytest.raises(ValueError, match="in both a and b"):
        groups({"a": ".", "b": "PPO_2"})


def test_the_callbacks_of_one_run_stay_apart():
    for seed in "ab":
        write_log(Path(seed, "autonomy.csv"), CURVE)
        write_log(Path(seed, "sampled_autonomy.csv"), CURVE)
        Path(seed, "empowerment.csv").write_text(
            f"format_version,run,timesteps,run_id,empowerment/used\n1,0,0,{seed},1.5\n"
        )
    found = groups({"x": "."})
    assert found == {
        "x": ["a", "b"],
        "x (empowerment)": ["a/empowerment.csv", "b/empowerment.csv"],
        "x: prefix=sampled": ["a/sampled_autonomy.csv", "b/sampled_autonomy.csv"],
    }


def test_one_file_can_hold_several_curves():
    log = write_train(Path("a"), CURVE, settings={"length": 3}) / "autonomy.csv"
    write_log(log, {200: 3.0}, history=1)
    write_log(log, {0: 4.0}, run=1)
    write_log(log, {0: 5.0}, run=1, run_id="written at the same time")
    table = ag.load_runs("a")
    assert table.groupby("group", sort=False)["a_m"].agg(list).tolist() == [[1, 2], [3], [4], [5]]
    assert table["history"].tolist() == [0, 0, 1, 0, 0]
    # The record is that of the first model alone.
    assert table["length"].notna().tolist() == [True, True, True, False, False]


def test_a_run_counts_once():
    write_train(Path("a"), CURVE, planned=200)
    Path("link").symlink_to("a")
    assert len(ag.load_runs(["a", "a/autonomy.csv", ".", "link"])) == 2
    shutil.copytree("a", "copy")
    write_log(Path("a/autonomy.csv"), {200: 3.0})
    with pytest.warns(UserWarning, match="copy repeats a"):
        assert groups(["copy", "a"]) == {"ppo on Task-v0": ["a"]}


def test_a_seed_with_other_values_is_kept_but_is_no_second_seed():
    write_train(Path("a"), CURVE)
    write_train(Path("b"), {0: 1.0, 100: 2.5})
    assert groups(".") == {"ppo on Task-v0": ["a"], "ppo on Task-v0 (2)": ["b"]}


def test_what_is_left_out_is_told():
    write_log(Path("a/autonomy.csv"), CURVE)
    write_log(Path("a/autonomy.superseded.csv"), {200: 9.0})
    (write_train(Path("new"), CURVE) / "autonomy.csv").unlink()
    write_sweep(Path("s"), lambda seed, n: {"y": [n]}, {"n": [1, 2]}, 2, skipped=[(1, 1)])
    write_sweep(Path("t"), lambda seed: {}, {}, 0)
    Path("picture.png").touch()
    with pytest.warns(UserWarning, match=".") as told:
        assert len(ag.load_runs([".", "picture.png"])) == 5
    assert sorted(str(warning.message) for warning in told) == [
        "The sweep s is unfinished: 3 runs are done.",
        "a/autonomy.superseded.csv is left out: training went back before its rows.",
        "new has no measurement yet.",
        "picture.png holds no run.",
        "t has no measurement yet.",
    ]


def test_a_file_that_a_spreadsheet_saved_gives_the_same_table():
    log = write_log(Path("autonomy.csv"), {0: 1.25, 24000: -2.5})
    expected = ag.load_runs(log)
    rows = pd.read_csv(log).iloc[::-1, ::-1]
    rows.to_csv(log, sep=";", decimal=",", index=False, encoding="utf-8-sig")
    pd.testing.assert_frame_equal(ag.load_runs(log), expected, check_like=True)


def test_an_empty_cell_is_a_missing_value():
    log = write_log(Path("autonomy.csv"), {0: 1.125, 5: 2})
    log.write_text(log.read_text().replace("1.125", "", 1))
    table = ag.load_runs(log)
    assert table["a_m"].isna().tolist() == [True, False]
    assert table["group"].nunique() == 1


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("autonomy.csv", "format_version", "My results\nformat_version", "must name the columns"),
        ("autonomy.csv", "0.25", "n/a", "pid/unique_env in a/autonomy.csv.*n/a"),
        ("autonomy.csv", "\n1,", "\n7,", "format version 7"),
        ("train.yml", "seed: 0", "seed: [", "Cannot read a/train.yml"),
        ("train.yml", "seed: 0", "", "Cannot read a/train.yml.*seed"),
        ("train.yml", "_version: ", "_version: 9", "Upgrade"),
    ],
)
def test_damage_is_named(file, old, new, message):
    path = write_train(Path("a"), CURVE) / file
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(ValueError, match=message):
        ag.load_runs(".")


def test_paths_without_runs_are_refused():
    with pytest.raises(FileNotFoundError, match="nowhere"):
        ag.load_runs("nowhere")
    for nothing in (".", []):
        with pytest.raises(ValueError, match="Pass a folder"):
            ag.load_runs(nothing)


@pytest.mark.parametrize(
    ("columns", "n_groups"),
    [
        ({"y": [1]}, 1),
        ({"y": [1, 2, 3]}, 1),
        ({"step": [2, 1], "comment": ["a", "b"], "y": [1, 2]}, 1),
        ({"index": ["a_m", "ntic"], "y": [1, 2]}, 2),
        ({"timesteps": [0, 0, 5, 5], "phase": ["a", "b", "a", "b"], "y": [1, 2, 3, 4]}, 2),
        ({"timesteps": [0, 0, 5, 5], "n_bins": [2, 3, 2, 3], "y": [1, 2, 3, 4]}, 2),
        ({"timesteps": [0, 5], "pid": ["sx", "broja"], "y": [1, 2]}, 2),
        ({"history": [0, 1], "group": [[1], [2]], "path": ["a", "a"], "y": [1, None]}, 2),
    ],
)
def test_a_jobs_table_is_kept_whole_and_split_where_it_must_be(columns, n_groups):
    write_sweep(Path("s"), lambda seed: columns, {}, 3)
    table = ag.load_runs("s")
    assert table.groupby("group")["seed"].nunique().tolist() == [3] * n_groups
    assert table["y"].sum() == 3 * pd.Series(columns["y"]).sum()
    assert {name.removeprefix("job_") for name in table} >= set(columns)


def test_a_job_may_return_a_callbacks_table_and_vary_any_name():
    def job(seed, size, group):
        values = {"run": 0, "timesteps": 5, **LABELS, **logged(size, history=2)}
        return {name: [value] for name, value in values.items()}

    write_sweep(Path("s"), job, {"size": [1, 2], "group": [{"a": [1]}]}, 1)
    table = ag.load_runs("s/sweep.json")
    assert table[["group", "run", "history", "a_m", "setting_group"]].to_numpy().tolist() == [
        [f"size={n}", f"s, size={n}, group={{'a': [1]}}, seed 0", 2, n, "{'a': [1]}"]
        for n in (1, 2)
    ]


def test_two_sweeps_are_not_pooled_and_a_copy_counts_once():
    write_sweep(Path("a"), lambda seed: {"y": [seed]}, {}, 2)
    write_sweep(Path("b"), lambda seed: {"y": [seed]}, {}, 3)
    write_sweep(Path("c"), lambda seed: {"y": [seed + 0.5]}, {}, 4)
    with pytest.warns(UserWarning, match="a, seed . repeats b"):
        assert {name: len(runs) for name, runs in groups(".").items()} == {"b": 3, "c": 4}
