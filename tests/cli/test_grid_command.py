import pandas as pd
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from typer.testing import CliRunner

from autonomy_gym import exact
from autonomy_gym.cli import app
from autonomy_gym.reporting import grid_report

SMALL = ("--size", "2", "--vanish-prob", "0.2")


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(*arguments):
    return CliRunner().invoke(app, ["grid", *arguments], catch_exceptions=False).output


def test_the_table_figures_and_runs(tmp_path):
    printed = run("--tensorboard", "logs")
    assert all(value in printed for value in ("1.1874", "1.4648", "1.6528", "1.5575"))
    folder = tmp_path / "runs" / "grid_1"
    for number in ("5", "6", "A1", "A2"):
        assert (folder / f"figure-{number}.png").read_bytes().startswith(b"\x89PNG")

    table = pd.read_csv(folder / "grid.csv").set_index(list(grid_report.Case._fields)).sort_index()
    expected = [m.shared for m in exact.grid_study(0.1, "uniform", "neighbor_value", "sx")]
    assert list(table.loc[0.1, "neighbor_value", "uniform", "sx"].shared) == pytest.approx(expected)

    events = EventAccumulator("logs/grid_0.04_neighbor_value_fixed_broja").Reload()
    assert {"autonomy/A_0", "autonomy/NTIC", "pid/synergy"} < set(events.Tags()["scalars"])
    last = events.Scalars("autonomy/A_star")[-1]
    assert (last.step, last.value) == pytest.approx((8, 1.18744), abs=1e-5)


def test_each_panel_draws_its_own_study():
    studies = grid_report.run_studies([0.1], 3, 0.9)
    figure = grid_report.draw_figure(studies, "uniform", "sx")
    for panel, greedy in zip(figure.axes, ("neighbor_value", "action_value"), strict=True):
        drawn = {line.get_label(): list(line.get_ydata()) for line in panel.lines}
        study = exact.grid_study(0.1, "uniform", greedy, "sx", size=3)
        assert drawn["synergy"] == pytest.approx([m.synergy for m in study])


def test_earlier_results_are_replaced_only_on_request(tmp_path, monkeypatch):
    monkeypatch.setattr(grid_report, "save_figure", lambda figure, path: None)
    run(*SMALL, "--tensorboard", "logs")
    assert "grid_2" in run(*SMALL)
    table = tmp_path / "runs" / "grid_1" / "grid.csv"
    table.write_text("mine")
    for taken in (("--out", "runs/grid_1"), ("--tensorboard", "logs")):
        with pytest.raises(FileExistsError, match="--overwrite"):
            run(*SMALL, *taken)
    assert table.read_text() == "mine"
    run(*SMALL, "--out", "runs/grid_1", "--tensorboard", "logs", "--overwrite")
    assert table.read_text().startswith("vanish_prob,")
    assert len(list(tmp_path.glob("logs/*/*"))) == 2


@pytest.mark.parametrize(
    "option", [("--vanish-prob", "4"), ("--start", "x"), ("--pid", "x"), ("--size", "999")]
)
def test_bad_options_leave_nothing_behind(tmp_path, option):
    with pytest.raises(ValueError, match=option[0].strip("-")):
        run(*option)
    assert not list(tmp_path.iterdir())
