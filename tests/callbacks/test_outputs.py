"""Where results go, when names are awkward, an output fails, or training goes back."""

import csv
import io
import time
import warnings
from functools import partial

import gymnasium as gym
import pandas as pd
import pytest
from stable_baselines3 import A2C
from stable_baselines3.common.logger import KVWriter, SeqWriter, configure
from tensorboard.context import RequestContext
from tensorboard.data import server_ingester
from tensorboard.util.grpc_util import ChannelCredsType

import autonomy_gym as ag
from autonomy_gym import wrappers
from autonomy_gym.callbacks import AutonomyCallback, StopTrainingOnThreshold
from autonomy_gym.callbacks.periodic import ChangedMethodWarning, OutputFailedWarning
from autonomy_gym.callbacks.results_file import ResultsFile
from tests.support import PATTERN, steps_of

pytestmark = pytest.mark.filterwarnings("ignore::autonomy_gym.estimation.EstimationWarning")

quick = partial(AutonomyCallback, eval_freq=20, n_steps=90, intervals=False)


def agent(folder, *formats):
    model = A2C("MlpPolicy", PATTERN, n_steps=10, policy_kwargs={"net_arch": [4]}, seed=0)
    model.set_logger(configure(str(folder), list(formats)))
    return model


def at_steps(model, actions):
    def act(*_):
        actions.get(model.num_timesteps, lambda: None)()
        return True

    return model._init_callback(act)


def test_awkward_names_leave_both_csv_files_intact(tmp_path):
    names = ["a, b", 'a "b"', "a\nb", "a\rb", "a;b;é"]
    callback = quick(perturbations=dict.fromkeys(names, wrappers.ObservationSwap))
    agent(tmp_path, "csv").learn(40, callback, log_interval=2)
    progress = pd.read_csv(tmp_path / "progress.csv")
    assert progress["time/total_timesteps"].tolist() == [0, 20, 20, 40, 40]
    assert progress["time/iterations"].dropna().tolist() == [2, 4]
    own = pd.read_csv(callback.csv_path)
    for name in names:
        tag = f"perturbed/{name}/return"
        expected = pytest.approx([result.values[tag] for result in callback.results])
        assert own[tag].tolist() == expected
        assert progress[tag.replace("\n", r"\n").replace("\r", r"\r")].dropna().tolist() == expected


class Broken(KVWriter, SeqWriter):
    def write(self, *_):
        raise ConnectionError("the server is away")

    write_sequence = write


def test_a_failing_output_is_told_once_and_stops_no_other(tmp_path):
    model = agent(tmp_path, "log", "csv", "tensorboard")
    model.logger.output_formats.insert(0, Broken())
    stop = StopTrainingOnThreshold("a_m", 99, below=True, in_a_row=3)
    with pytest.warns(OutputFailedWarning, match="Broken.*the server is away") as caught:
        model.learn(100, quick(callback_after_eval=stop), log_interval=None)
    assert [w.category for w in caught].count(OutputFailedWarning) == 1
    assert steps_of(tmp_path) == [0, 20, 40]
    assert pd.read_csv(tmp_path / "autonomy.csv")["timesteps"].tolist() == [0, 20, 40]
    assert pd.read_csv(tmp_path / "progress.csv")["autonomy/A_0"].count() == 3
    assert (tmp_path / "log.txt").read_text().count("autonomy at") == 3


def test_rows_that_the_csv_file_missed_are_added_once_it_is_mended(tmp_path):
    model, path = agent(tmp_path, "tensorboard"), tmp_path / "autonomy.csv"
    actions = {
        10: lambda: path.write_text("My results\n" + path.read_text()),
        50: lambda: path.write_text(path.read_text().removeprefix("My results\n")),
    }
    with pytest.warns(OutputFailedWarning, match=r"first row \(line 1\) must name the columns"):
        model.learn(60, [at_steps(model, actions), callback := quick()])
    assert pd.read_csv(path)["timesteps"].tolist() == steps_of(tmp_path) == [0, 20, 40, 60]
    assert not callback.failed_outputs


CLEAN = "format_version,run,timesteps,run_id,a/b,c\n1,0,0,x,-1.5,3000\n1,0,1000000,x,2.5e-07,\n"


def rewritten(change=lambda row: row, **dialect):
    rows = map(change, csv.reader(io.StringIO(CLEAN)))
    csv.writer(text := io.StringIO(), **dialect).writerows(rows)
    return text.getvalue()


def with_commas(row):
    return [cell.replace(".", ",") for cell in row]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + rewritten(quoting=csv.QUOTE_ALL),
        rewritten(with_commas, delimiter=";"),
        rewritten(with_commas),
        CLEAN.replace("-1.5,3000", '"−1,5",3000.0'),
        "sep=;\r\n" + rewritten(delimiter=";"),
        rewritten(delimiter="\t", lineterminator="\r"),
        rewritten(reversed),
        rewritten(lambda row: [*row, "", ""]) + ",,,,,,,\r\n",
        "\n" + CLEAN.replace(",", ", ").rstrip(),
        CLEAN.replace("1000000", "1.00E+06").replace("1,0,", "1.0,0.00,"),
    ],
)
def test_a_file_that_a_spreadsheet_saved_is_continued(tmp_path, text):
    (path := tmp_path / "results.csv").write_bytes(text.encode())
    ResultsFile(path).append(1, 5, {"run_id": "y", "a/b": 0.25})
    rows = ResultsFile(path).read()[1]
    assert [(r["run"], r["timesteps"], r["run_id"], float(r["a/b"])) for r in rows] == [
        ("0", "0", "x", -1.5),
        ("0", "1000000", "x", 2.5e-7),
        ("1", "5", "y", 0.25),
    ]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (CLEAN.replace("3000", '"3,000"').encode(), "line 2 has '3,000' for c"),
        (CLEAN.replace("1000000", "24.000").encode(), "line 3 has '24.000' for timesteps"),
        (f"{CLEAN}Total,,,,1,\n".encode(), "line 4 has 'Total' for format_version"),
        (f"{CLEAN}1,0,5,x,1,2,note\n".encode(), "line 4 has a value in a column without a name"),
        (CLEAN.replace(",c\n", ",a/b\n").encode(), "the column a/b twice"),
    ],
)
def test_one_that_is_ambiguous_is_kept_and_the_cause_named(tmp_path, content, cause):
    (tmp_path / "autonomy.csv").write_bytes(content)
    with pytest.raises(ValueError, match=cause):
        agent(tmp_path).learn(10, quick())
    assert (tmp_path / "autonomy.csv").read_bytes() == content


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"discretizer": ag.Clusters(blur=0.3)}, "method was .* and is now .*blur=0.3"),
        ({"env_state": "observation"}, "env_state was state and is now observation"),
    ],
)
def test_a_run_that_goes_on_with_another_method_gets_another_curve(tmp_path, change, named):
    model = agent(tmp_path).learn(20, quick())
    with pytest.warns(ChangedMethodWarning, match=named):
        model.learn(20, quick(**change), reset_num_timesteps=False)
    with warnings.catch_warnings(action="error", category=ChangedMethodWarning):
        model.learn(20, quick(**change), reset_num_timesteps=False)
    rows = pd.read_csv(tmp_path / "autonomy.csv")
    assert rows.groupby("run")["timesteps"].agg(list).tolist() == [[0, 20], [20, 40, 60]]


def by_default_loader(folder, tags):
    """`{tag: steps}`, from the data server that TensorBoard starts by default."""
    try:
        binary = server_ingester.get_server_binary()
    except server_ingester.NoDataServerError:
        pytest.skip("TensorBoard has no data server for this platform")
    ingester = server_ingester.SubprocessServerDataIngester(
        binary,
        str(folder),
        reload_interval=0,
        channel_creds_type=ChannelCredsType.LOCAL,
        extra_flags=["--host=127.0.0.1"],
    )
    ingester.start()
    for _ in range(600):
        runs = ingester.data_provider.read_scalars(
            RequestContext(), experiment_id="", plugin_name="scalars", downsample=100
        )
        if "end" in runs.get(".", {}):
            break
        time.sleep(0.05)
    return {tag: [point.step for point in runs["."][tag]] for tag in tags}


def test_after_going_back_tensorboard_shows_what_the_csv_files_hold(tmp_path):
    def callbacks(eval_freq):
        heard = quick(eval_freq=eval_freq, prefix="heard", source="training")
        return [quick(eval_freq=eval_freq), heard]

    model = agent(tmp_path, "tensorboard").learn(20, callbacks(20))
    model.save(tmp_path / "checkpoint")
    model.learn(60, callbacks(20), reset_num_timesteps=False).logger.close()
    for file in tmp_path.glob("events*"):
        # TensorBoard reads files by name, which within one second is not by age.
        file.rename(file.with_name(file.name.replace("tfevents.", "tfevents.0")))

    resumed = A2C.load(tmp_path / "checkpoint", gym.make(PATTERN))
    resumed.set_logger(configure(str(tmp_path), ["tensorboard"]))
    resumed.learn(50, callbacks(70), reset_num_timesteps=False)
    resumed.logger.record("end", 1)
    resumed.logger.dump(70)
    expected = {
        "autonomy/A_0": [0, 20, 70],
        "autonomy/NTIC": [0, 20, 70],
        "heard/autonomy/A_0": [20, 70],
    }
    assert pd.read_csv(tmp_path / "autonomy.csv")["timesteps"].tolist() == [0, 20, 70]
    assert pd.read_csv(tmp_path / "heard_autonomy.csv")["timesteps"].tolist() == [20, 70]
    assert by_default_loader(tmp_path, expected) == expected
    assert {tag: sorted(set(steps_of(tmp_path, tag))) for tag in expected} == expected
