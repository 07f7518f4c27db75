import base64
import html
import re
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from autonomy_gym.information.measures import FIELDS
from autonomy_gym.reporting.page import Page
from tests.stored import write_log, write_sweep, write_train

RELEASED = Path(__file__).parents[1] / "released" / "47ec4c9"

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")


def page_text():
    page = Path("report.html").read_text(encoding="utf-8").partition("<h1>")[2]
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", page)).split())


def figure_texts():
    sources = re.findall('src="data:[^,]*,(.*?)"', Path("report.html").read_text(encoding="utf-8"))
    return [list(ElementTree.fromstring(base64.b64decode(s)).itertext()) for s in sources]


def drawn(folder):
    return sorted(path.name for path in Path(folder, "figures").iterdir())


def test_a_group_of_seeds_gets_an_answer_a_mean_and_its_flags(run):
    for seed, shift in enumerate((0.5, 0.5, 0.5, 0.0)):
        write_train(Path(f"r{seed}"), {0: 0, 100: seed + 1}, seed, {"size": 7}, shift=shift)
    flag = {"diagnostics/undersampled": 1}
    write_train(Path("r4"), {0: 0, 50: 99}, 4, {"size": 7}, planned=100, **flag)
    assert "Runs: 5. Groups of seeds: 1." in run("report .")
    text = page_text()
    for expected in (
        "3 of 4 seeds use their memory.",
        "at timestep 100 of r1, which has the median return among",
        # The t interval of 1, 2, 3 and 4.
        "ppo on Task-v0 4 of 5 100 2.50 ± 2.05",
        "ends at 50 of 100 timesteps, so it is left out of the final means; undersampled",
        "undersampled in 2 of 2",
        "size 7",
        "method M()",
        "env_state state",
    ):
        assert expected in text


@pytest.mark.parametrize("n_groups", [2, 9])
def test_names_stay_text(run, n_groups):
    name = r"_<i>$\bad$&名"

    def job(seed, **settings):
        return {"step": [0, 1], name + "!": [1, 2]}

    write_sweep(Path(name), job, {name: [f"{name}{n}" for n in range(n_groups)]}, 2)
    run("report .")
    assert "<i>" not in Path("report.html").read_text(encoding="utf-8")
    assert f"{name}={name}1 2 1 2.00 ± 0.00" in page_text()
    assert len(figure_texts()) == 2
    for texts in figure_texts():
        assert {f"{name}!", f"{name}={name}1"} <= set(texts)


def test_logs_are_averaged_only_when_named(run):
    for seed in (1, 2):
        write_log(Path(f"lr=1_{seed}/autonomy.csv"), {0: seed})
    assert "Groups of seeds: 2." in run("report .")
    assert "--group NAME=PATH" in run.said
    assert "task and agent not recorded" in page_text()
    assert "Groups of seeds: 1." in run("report --group lr=1=lr=1_*")
    assert "lr=1 2 0 1.50 ± 6.35" in page_text()
    assert "takes NAME=PATH" in run("report --group lr")
    assert "nowhere does not exist" in run("report --group a=nowhere")


def test_released_runs_are_reported_without_torch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = (
        "import sys; from autonomy_gym.cli import app; "
        "app(sys.argv[1:], standalone_mode=False); assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code, "report", RELEASED], check=True)
    text = page_text()
    for expected in ("3 runs in 3 groups", "sweep: hide_prob=0.8 1 480 1.84", "train 1 960 1.68"):
        assert expected in text
    assert "under-resolved in 3 of 3" in text


def test_only_a_report_is_replaced(run):
    write_log(Path("autonomy.csv"), {0: 1})
    Page("An explanation").save("other.html")
    for file in map(Path, ("autonomy.csv", "other.html")):
        before = file.read_bytes()
        assert "is no report" in run(f"report . --out {file}")
        assert file.read_bytes() == before
    assert "is a folder" in run("report . --out .")
    assert "Wrote" in run("report . --out other.html --overwrite")
    assert "Wrote" in run("report . --out other.html")


def test_plot_draws_a_run_and_replaces_only_its_own_figures(run):
    shutil.copytree(RELEASED / "train", "train")
    Path("train/figures").mkdir()
    Path("train/figures/curves.png").write_text("mine")
    assert "--overwrite" in run("plot train")
    Path("train/figures/curves.png").unlink()
    run("plot train")
    assert drawn("train") == ["curves.png", "measures.png"]
    assert "Redrew" in run("plot train/autonomy.csv")


PAPER = {"timesteps": [0], "estimator": ["default"], "pid": ["broja"]}


@pytest.mark.parametrize(
    "columns",
    [
        lambda seed: {},
        lambda seed: PAPER | {"estimator": ["mine"]},
        # The paper's figures would average these two.
        lambda seed: PAPER | {"env_state": [("state", "observation")[seed]]},
    ],
)
def test_plot_draws_a_users_job(run, columns):
    def job(seed, size):
        return {field: [size + seed] for field in FIELDS} | columns(seed)

    write_sweep(Path("s"), job, {"size": [1, 2]}, 2)
    run("plot s")
    assert drawn("s") == ["final.png"]


def test_a_job_without_numbers_is_reported_but_not_drawn(run):
    write_sweep(Path("s"), lambda seed: {"word": ["yes"]}, {}, 2)
    assert "no numbers" in run("plot s")
    assert "Wrote" in run("report s")
