import json
import warnings
from functools import partial

import gymnasium as gym
import pandas as pd
import pytest
from stable_baselines3 import A2C, DQN, PPO
from stable_baselines3.common.callbacks import CallbackList, EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import configure
from stable_baselines3.common.monitor import Monitor, load_results
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import autonomy_gym as ag
from autonomy_gym import wrappers
from autonomy_gym.callbacks import AutonomyCallback, StopTrainingOnThreshold
from autonomy_gym.callbacks.periodic import MeasurementFailedWarning
from autonomy_gym.callbacks.results_file import ResultsFile
from autonomy_gym.callbacks.schedule import Schedule
from autonomy_gym.estimation import EstimationWarning, Estimator, Trajectories
from tests.support import PATTERN, RandomEnv, scalars, small_lstm, steps_of

pytestmark = pytest.mark.filterwarnings("ignore::autonomy_gym.estimation.EstimationWarning")

quick = partial(AutonomyCallback, n_steps=90, intervals=False)


def agent(env=PATTERN, **options):
    return A2C("MlpPolicy", env, n_steps=10, policy_kwargs={"net_arch": [4]}, seed=0, **options)


def timesteps(callback):
    return [result.timesteps for result in callback.results]


@pytest.mark.parametrize("n_envs", [1, 2, 4])
def test_the_schedule_counts_timesteps(n_envs):
    callback = quick(eval_freq=60)
    agent(make_vec_env(PATTERN, n_envs)).learn(200, callback)
    assert timesteps(callback) == [0, 60, 120, 180, 200]


def test_ten_measurements_in_a_short_run_also_when_a_rollout_overshoots():
    callback = quick()
    PPO("MlpPolicy", PATTERN, n_steps=250, batch_size=250, n_epochs=1).learn(100, callback)
    assert timesteps(callback) == list(range(0, 251, 25))


@pytest.mark.parametrize(("length", "n_due"), [(10**5, 9), (6 * 10**5, 29), (10**7, 49)])
def test_longer_runs_get_up_to_fifty(length, n_due):
    model = agent()
    model._setup_learn(length)
    schedule = Schedule(model, None)
    assert sum(schedule.due(step) is not None for step in range(1000, length, 1000)) == n_due


def test_the_last_point_is_the_trained_policy():
    callback = AutonomyCallback(eval_freq=32, n_steps=300, discretizer=ag.Bins())
    model = small_lstm(learning_rate=0.05).learn(64, callback)
    assert timesteps(callback) == [0, 32, 64]
    final = ag.measure(model, PATTERN, n_steps=300, discretizer=ag.Bins())
    assert callback.results[-1].measures == final != callback.results[-2].measures


def test_a_second_learn_continues_or_starts_a_new_run(tmp_path):
    callback, model = quick(eval_freq=30), agent(tensorboard_log=str(tmp_path))
    model.learn(40, callback).learn(40, callback, reset_num_timesteps=False).learn(30, callback)
    assert steps_of(tmp_path / "A2C_1") == [0, 30, 40, 60, 80]
    assert steps_of(tmp_path / "A2C_2") == [0, 30]
    assert callback.to_dataframe()["run"].tolist() == [0] * 5 + [1] * 2


@pytest.mark.parametrize("lost_steps", [0, 50])
def test_resuming_neither_loses_nor_doubles_rows(tmp_path, lost_steps):
    model = agent(tensorboard_log=str(tmp_path)).learn(40, quick(eval_freq=20))
    model.save(tmp_path / "checkpoint")
    model.learn(lost_steps, quick(eval_freq=20), reset_num_timesteps=False)
    model.logger.close()
    for file in (tmp_path / "A2C_1").glob("events*"):
        # TensorBoard reads files by name, which within one second is not by age.
        file.rename(file.with_name(file.name.replace("tfevents.", "tfevents.0")))

    resumed = A2C.load(tmp_path / "checkpoint", gym.make(PATTERN))
    resumed.learn(40, quick(eval_freq=20), reset_num_timesteps=False)
    rows = pd.read_csv(tmp_path / "A2C_1" / "autonomy.csv")
    assert rows["timesteps"].tolist() == steps_of(tmp_path / "A2C_1") == [0, 20, 40, 60, 80]
    if lost_steps:
        set_aside = pd.read_csv(tmp_path / "A2C_1" / "autonomy.superseded.csv")
        assert set_aside["timesteps"].tolist() == [60, 80, 90]


def test_resuming_in_another_models_folder_leaves_its_rows_alone(tmp_path):
    first = agent(tensorboard_log=str(tmp_path)).learn(20, quick(eval_freq=20))
    agent(tensorboard_log=str(tmp_path)).learn(60, quick(eval_freq=20))
    first.learn(20, quick(eval_freq=20), reset_num_timesteps=False)
    rows = pd.read_csv(tmp_path / "A2C_2" / "autonomy.csv")
    assert rows.groupby("run")["timesteps"].agg(list).tolist() == [[0, 20, 40, 60], [20, 40]]


def test_as_the_child_for_a_new_best_model():
    callback = quick(eval_freq=20)
    env = Monitor(gym.make(PATTERN))
    agent().learn(30, EvalCallback(env, callback, n_eval_episodes=1, eval_freq=30, verbose=0))
    assert timesteps(callback) == [30]


def test_rows_are_on_disk_when_training_dies(tmp_path):
    def die_at_50(locals_, _):
        if locals_["self"].num_timesteps == 50:
            raise KeyboardInterrupt
        return True

    callback, model = quick(eval_freq=20, csv_path=tmp_path / "mine.csv"), agent()
    with pytest.raises(KeyboardInterrupt):
        model.learn(100, [callback, model._init_callback(die_at_50)])
    rows = pd.read_csv(tmp_path / "mine.csv")
    stored = rows.drop(columns=["format_version", "run_id"])
    pd.testing.assert_frame_equal(stored, callback.to_dataframe(), rtol=1e-12)
    assert rows["timesteps"].tolist() == [0, 20, 40]
    assert set(rows["env_state"]) == {"state"}


def test_results_file_survives_a_torn_row_new_columns_and_a_spreadsheet(tmp_path):
    file = ResultsFile(tmp_path / "results.csv")
    file.append(0, 0, {"a": 1})
    file.path.write_bytes(b"\xef\xbb\xbf" + file.path.read_bytes().replace(b"\n", b"\r\n") + b"1,0")
    file.append(0, 5, {"a": 2})
    file.append(0, 9, {"b": 3})
    assert (
        file.path.read_text() == "format_version,run,timesteps,a,b\n1,0,0,1,\n1,0,5,2,\n1,0,9,,3\n"
    )


def test_a_full_disk_leaves_no_half_row(tmp_path):
    resource = pytest.importorskip("resource")
    file = ResultsFile(tmp_path / "results.csv")
    file.append(0, 0, {"a": 1})
    before, limits = file.path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) + 8, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            file.append(0, 5, {"a": 123456})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert file.path.read_bytes() == before


@pytest.mark.parametrize(
    "content", [b"name,age\nx,1\n", b"\x89PNG\0\xff", b"format_version,run,timesteps\n9,0,0\n"]
)
def test_a_foreign_file_is_refused_and_kept(tmp_path, content):
    path = tmp_path / "other.csv"
    path.write_bytes(content)
    with pytest.raises(ValueError, match="another csv_path"):
        agent().learn(10, quick(csv_path=path))
    assert path.read_bytes() == content


def test_stdout_csv_and_json_loggers(tmp_path, capsys):
    model = agent()
    model.set_logger(configure(str(tmp_path), ["stdout", "csv", "json", "tensorboard"]))
    model.learn(40, quick(eval_freq=20), log_interval=2)
    printed = capsys.readouterr().out
    assert "E is the environment's state" in printed
    assert printed.count("autonomy/A_0") == 3
    lines = [json.loads(line) for line in (tmp_path / "progress.json").read_text().splitlines()]
    for table in (pd.read_csv(tmp_path / "progress.csv"), pd.DataFrame(lines)):
        assert table.dropna(subset="autonomy/A_0")["time/total_timesteps"].tolist() == [0, 20, 40]
    assert steps_of(tmp_path, "time/fps") == [20, 40]


def test_tags_layout_and_perturbations(tmp_path):
    mild = partial(wrappers.ObservationSwap, prob=0.1)
    callback = AutonomyCallback(
        eval_freq=32,
        n_steps=300,
        history=2,
        tags="all",
        perturbations=[wrappers.ObservationSwap, mild, wrappers.PatternChange],
        return_drop=True,
        horizon=True,
    )
    folder = small_lstm(tensorboard_log=str(tmp_path)).learn(32, callback).logger.get_dir()
    last = {tag: points[-1][1] for tag, points in scalars(folder).items()}
    assert last["normalized/A_2"] == pytest.approx(last["autonomy/A_2"] / last["autonomy/total"])
    assert last["interval/A_star_low"] <= last["autonomy/A_star"] <= last["interval/A_star_high"]
    assert last["diagnostics/samples"] == 280
    assert last["performance/return"] == pytest.approx(
        30 * (1.9 * last["performance/success"] - 0.9)
    )
    assert {
        "performance/hidden_success",
        "perturbed/ObservationSwap/success",
        "perturbed/ObservationSwap_2/success",
        "perturbed/PatternChange/hidden_success",
        "reliance/return_drop",
        "reliance/horizon",
    } <= last.keys()
    [layout] = EventAccumulator(folder).Reload().Tensors("custom_scalars__config__")
    assert b"A_2 (bits)" in layout.tensor_proto.string_val[0]


def test_two_callbacks_beside_an_eval_callback(tmp_path):
    evaluation = EvalCallback(
        Monitor(gym.make(PATTERN)), n_eval_episodes=1, eval_freq=30, verbose=0
    )
    observed = quick(eval_freq=40, env_state="observation", prefix="observed")
    model = agent(tensorboard_log=str(tmp_path))
    model.learn(60, CallbackList([quick(eval_freq=20), evaluation, observed]))
    assert steps_of(tmp_path / "A2C_1") == [0, 20, 40, 60]
    assert steps_of(tmp_path / "A2C_1", "observed/autonomy/A_0") == [0, 40, 60]
    assert steps_of(tmp_path / "A2C_1", "eval/mean_reward") == [30, 60]


@pytest.mark.parametrize(
    ("stop", "stops_at"),
    [
        (StopTrainingOnThreshold("a_m", 0.0, below=True, in_a_row=3), 40),
        (StopTrainingOnThreshold("diagnostics/samples", 1), 1),
        (CallbackList([StopTrainingOnThreshold("a_m", 0.0, in_a_row=2)]), 20),
        (StopTrainingOnThreshold("ntic", 99), 100),
    ],
)
def test_a_child_stops_training(stop, stops_at):
    callback = quick(eval_freq=20, callback_after_eval=stop)
    assert DQN("MlpPolicy", PATTERN).learn(100, callback).num_timesteps == stops_at
    assert timesteps(callback) == sorted({*range(0, stops_at, 20), stops_at})


def test_a_failure_in_mid_run_leaves_a_gap(tmp_path):
    model = agent(tensorboard_log=str(tmp_path))
    callback = quick(
        eval_freq=20, env_state=lambda env: env.get_state() // int(model.num_timesteps != 40)
    )
    with pytest.warns(MeasurementFailedWarning, match="timestep 40.*ZeroDivisionError"):
        model.learn(80, callback)
    assert steps_of(tmp_path / "A2C_1") == [0, 20, 60, 80]
    assert [step for step, _ in callback.failures] == [40]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"eval_freq": 0}, "eval_freq"),
        ({"n_steps": -1}, "n_steps"),
        ({"n_steps": 10**9}, "n_steps must be at most"),
        ({"pid": "imin"}, "pid must be one of"),
        ({"env_state": "obs"}, "env_state.*must be one of"),
        ({"agent_state": "lstm"}, "agent_state must be.*mlp_extractor"),
        ({"agent_state": "value_net"}, "is not called when the agent acts"),
        ({"eval_env": "CartPole-v1"}, "The agent reads Discrete"),
        ({"eval_env": "Nothing-v0"}, "Unknown environment"),
        ({"eval_env": 3}, "Cannot measure on 3"),
        ({"perturbations": ["noise"]}, "perturbations must hold"),
        ({"perturbations": [partial(wrappers.ObservationNoise, prob=3)]}, "prob must be"),
        ({"callback_after_eval": StopTrainingOnThreshold("A0", 1)}, "measure must be one of a_m"),
        ({"save_rollouts": True}, "save_rollouts must be"),
    ],
)
def test_a_mistake_shows_before_the_first_step(options, message):
    model = agent()
    with pytest.raises(ValueError, match=message):
        model.learn(100, AutonomyCallback(**{"n_steps": 90, **options}))
    assert model.num_timesteps == 0


def test_a_flag_is_explained_once():
    callback = quick(eval_freq=8, discretizer=ag.Bins(), behavior=False)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        small_lstm(RandomEnv()).learn(32, callback)
    assert all(result.values["diagnostics/undersampled"] for result in callback.results)
    assert [w.category for w in caught].count(EstimationWarning) == 1


def test_saved_rollouts_give_the_logged_result_and_are_never_replaced(tmp_path):
    callback = AutonomyCallback(eval_freq=32, n_steps=300, save_rollouts=tmp_path)
    small_lstm().learn(32, callback).learn(0, callback)
    names = ["step_000000000.npz", "step_000000000_2.npz", "step_000000032.npz"]
    assert sorted(path.name for path in tmp_path.iterdir()) == names
    assert Estimator()(Trajectories.load(tmp_path / names[0])) == callback.results[0].measures


class ReadsStatistics(gym.Wrapper):
    def step(self, action):
        *rest, truncated, info = self.env.step(action)
        assert not truncated or info["episode"]["l"] == 30
        return *rest, truncated, info


@pytest.mark.parametrize("wrap", [lambda env: env, ReadsStatistics])
def test_a_file_backed_monitor_records_training_alone(tmp_path, wrap):
    env = wrap(Monitor(gym.make(PATTERN), str(tmp_path), allow_early_resets=False))
    agent(env).learn(60, quick(eval_freq=20))
    assert load_results(str(tmp_path))["l"].tolist() == [30, 30]


def test_the_copies_follow_a_curriculum():
    model = agent(gym.wrappers.TransformReward(RandomEnv(length=3), lambda _: 1.0))

    def lengthen(*_):
        model.env.env_method("set_wrapper_attr", "length", 5)
        return True

    callback = quick(eval_freq=20)
    model.learn(20, [model._init_callback(lengthen), callback])
    assert [result.values["performance/return"] for result in callback.results] == [3, 5]
