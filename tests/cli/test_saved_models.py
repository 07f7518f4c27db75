import json
import pickle
from pathlib import Path

import gymnasium as gym
import pytest
from sb3_contrib import ARS, QRDQN, TQC, TRPO, CrossQ, MaskablePPO, RecurrentPPO
from stable_baselines3 import A2C, DDPG, DQN, PPO, SAC, HerReplayBuffer
from stable_baselines3.common.callbacks import CheckpointCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

import autonomy_gym as ag
from autonomy_gym.agents import RecurrentDQN
from autonomy_gym.agents.loading import find_statistics, load_model
from tests.support import PATTERN, RandomEnv, same_weights, small_lstm

pytestmark = pytest.mark.filterwarnings("ignore::autonomy_gym.estimation.EstimationWarning")

LEAN = {
    "optimize_memory_usage": True,
    "replay_buffer_kwargs": {"handle_timeout_termination": False},
}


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
        lambda: DQN("MlpPolicy", "CartPole-v1", buffer_size=9, **LEAN),
        lambda: SAC("MlpPolicy", "Pendulum-v1", buffer_size=9, n_steps=3),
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
def test_a_saved_model_is_measured_with_its_statistics_and_its_stack(run, wrap):
    model = PPO("MlpPolicy", wrap(make_vec_env("CartPole-v1")), n_steps=64, n_epochs=1, seed=0)
    model.learn(64).save("agent.zip")
    bare = "measure agent.zip --env CartPole-v1 --steps 300 --bins 2 --json"
    line = f"{bare} --frame-stack 2"
    assert "Pass --vecnormalize" in run(line)
    model.get_vec_normalize_env().save("stats.pkl")
    expected = ag.measure(model, gym.make("CartPole-v1"), 300, discretizer=ag.Bins(2)).a_star
    assert json.loads(run(line))["a_star"] == expected
    assert "normalized by stats.pkl" in run.said
    assert json.loads(run(f"{line} --no-vecnormalize"))["a_star"] != expected
    for mistaken in (bare, f"{bare} --frame-stack 3"):
        [message] = run(mistaken).splitlines()
        assert "Pass --frame-stack 2" in message


def test_a_trained_off_policy_model_needs_no_statistics(run):
    DQN("MlpPolicy", "CartPole-v1", seed=0).learn(10).save("agent.zip")
    assert "pass --env ID" in run("measure agent.zip")
    line = "measure agent.zip --env CartPole-v1 --steps 300"
    assert json.loads(run(f"{line} --json"))["a_m"] == 0
    assert "without VecNormalize" in run.said
    assert "cannot wrap" in run(f"{line} --wrapper gymnasium.wrappers.FrameStackObservation")
    assert "obs_rms" in run(f"{line} --wrapper gymnasium.wrappers.NormalizeObservation")


def test_without_a_record_the_arguments_that_are_played_are_named(run):
    small_lstm().save("agent.zip")
    assert "no stack" in run("measure agent.zip --env RepeatingPattern-v0 --frame-stack 2")
    run("measure agent.zip --env RepeatingPattern-v0 --steps 90")
    assert f"hide_prob={gym.make(PATTERN).unwrapped.hide_prob}" in run.said
    assert "no record" in run.said


def off_policy(env, callback=None):
    model = DQN("MlpPolicy", env, buffer_size=99, policy_kwargs={"net_arch": []}, seed=0)
    return model.learn(40, callback)


def statistics_of(name):
    return find_statistics(load_model(Path(name)), Path(name))


def unbounded(dtype="float32"):
    """Its observations don't show whether they were normalized."""
    return make_vec_env(lambda: RandomEnv(gym.spaces.Box(-99, 99, (3,), dtype)))


@pytest.mark.usefixtures("run")
def test_each_checkpoint_gets_its_own_statistics_and_no_other():
    model = off_policy(
        VecNormalize(unbounded()), CheckpointCallback(20, ".", save_vecnormalize=True)
    )
    for steps in (20, 40):
        found = statistics_of(f"rl_model_{steps}_steps.zip")
        assert pickle.loads(found.read_bytes()).obs_rms.count == pytest.approx(steps + 1, abs=0.01)
    model.save("final.zip")
    Path("rl_model_vecnormalize_20_steps.pkl").unlink()
    Path("rl_model_40_steps.zip").unlink()
    with pytest.raises(ValueError, match="--vecnormalize"):
        statistics_of("final.zip")
    Path("final.zip").unlink()
    with pytest.raises(ValueError, match="--vecnormalize"):
        statistics_of("rl_model_20_steps.zip")


@pytest.mark.usefixtures("run")
@pytest.mark.parametrize(
    ("archives", "statistics"),
    [
        (["a/model", "a/best_model"], ["a/vecnormalize.pkl"]),
        (["a/model"], ["a/one.pkl", "a/two.pkl"]),
        (["a/best/best_model"], ["a/vecnormalize.pkl"]),
        (["a/model"], ["a/stats/env.pkl"]),
    ],
)
def test_statistics_that_may_be_the_models_are_not_passed_over(archives, statistics):
    model = off_policy(VecNormalize(unbounded()))
    for name in (*archives, *statistics):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        (model.env if name in statistics else model).save(name)
    with pytest.raises(ValueError, match="may be another model's"):
        statistics_of(f"{archives[0]}.zip")


@pytest.mark.usefixtures("run")
@pytest.mark.parametrize("make", [lambda: make_vec_env("MountainCar-v0"), lambda: unbounded("f8")])
def test_an_off_policy_archive_can_show_that_its_statistics_are_missing(make):
    off_policy(make()).save("raw.zip")
    off_policy(VecNormalize(make())).save("scaled.zip")
    assert statistics_of("raw.zip") is None
    with pytest.raises(ValueError, match="none lie beside it"):
        statistics_of("scaled.zip")
