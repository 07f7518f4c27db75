import pandas as pd
import pytest
from typer.testing import CliRunner

from autonomy_gym.cli import app
from autonomy_gym.cli.sweep import parse_grid
from autonomy_gym.experiments.sweep import load_sweep

SMALL = ("--seeds", "1", "--steps", "600", "--eval-freq", "600", "--agent", "recurrent-dqn")


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


def test_a_sweep_is_run_resumed_and_drawn(tmp_path):
    command = ("sweep", "--out", "out", "--vary", "hide_prob=0,2,1", "--workers", "1", *SMALL)
    command += ("--blur", "0.2")
    result = run(*command)
    assert result.exit_code == 1
    assert "hide_prob=2, seed=0 failed" in result.output
    table = load_sweep("out")
    assert table[["hide_prob", "timesteps"]].to_numpy().tolist() == [
        [0, 0],
        [0, 600],
        [1, 0],
        [1, 600],
    ]
    # Only the second environment hides anything, and only the first shows anything to swap.
    assert table["hidden_success"].isna().tolist() == [True, True, False, False]
    assert table["noise_success"][3] == table["success"][3]
    assert pd.read_csv("out/results.csv")["a_m"].tolist() == pytest.approx(table["a_m"].tolist())
    with pytest.raises(ValueError, match="timesteps is 600 there and 700 here"):
        run(*command, "--steps", "700")
    with pytest.raises(ValueError, match=r"blur is 0\.2 there and 0\.3 here"):
        run(*command, "--blur", "0.3")
    assert table["method"].str.contains("blur=0.2").all()

    run("plot", "out")
    for number in (7, 8, 9, 10):
        assert (tmp_path / f"out/figures/figure_{number}.png").read_bytes().startswith(b"\x89PNG")
    (tmp_path / "figure_9.png").write_text("mine")
    with pytest.raises(FileExistsError, match="--overwrite"):
        run("plot", "out", "--out", ".")
    assert (tmp_path / "figure_9.png").read_text() == "mine"


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("0,0.5, 1", [0, 0.5, 1]),
        ("[0, .5]", [0, 0.5]),
        ("0.5", [0.5]),
        ("0,1,", [0, 1]),
        ("(2,1,1)", [(2, 1, 1)]),
        ("(2,1,1),(1,2)", [(2, 1, 1), (1, 2)]),
        ("[2,1,1],[1,2]", [[2, 1, 1], [1, 2]]),
        ("abb, aab", ["abb", "aab"]),
        ("true,False", [True, False]),
    ],
)
def test_values_as_people_type_them(text, values):
    assert parse_grid([f"name = {text}"]) == {"name": values}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--vary", "hide_prob"), "with its values"),
        (("--vary", "hide_prob=0", "--vary", "hide_prob=1"), "each name once"),
        (("--vary", "hide=0,1"), "Its arguments are"),
        (("--vary", "hide_prob=0,1", "--set", "hide_prob=0"), "both"),
        (("--env", "Nothing-v0"), "Unknown environment"),
        (("--agent", "dqn"), "recurrent-dqn"),
        (("--blur", "-1"), "blur"),
        (("--workers", "0"), "workers"),
        (("--workers", "2", "--scheduler", "tcp://127.0.0.1:1"), "either"),
    ],
)
def test_mistakes_are_named_before_anything_is_written(tmp_path, options, message):
    with pytest.raises(ValueError, match=message):
        run("sweep", "--out", "out", *options)
    assert not list(tmp_path.iterdir())
