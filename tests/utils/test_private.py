"""Each private name of another library that we use. A failure here names the one that changed."""

import gymnasium as gym
import numba
import numpy as np
import pytest
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import SubprocVecEnv, VecNormalize

from autonomy_gym._utils import private
from autonomy_gym._utils.workers import call_in_workers
from tests.support import RandomEnv


def ignore(*_):
    return None


@pytest.mark.parametrize(
    "register",
    [
        "layer.register_forward_hook",
        "layer.register_forward_pre_hook",
        "layer.register_full_backward_hook",
        "layer.register_full_backward_pre_hook",
        "layer.weight.register_hook",
        "layer.weight.register_post_accumulate_grad_hook",
        "optimizer.register_step_pre_hook",
        "optimizer.register_step_post_hook",
        "modules.register_module_forward_hook",
        "modules.register_module_forward_pre_hook",
        "modules.register_module_full_backward_hook",
        "modules.register_module_full_backward_pre_hook",
        "optimizers.register_optimizer_step_pre_hook",
        "optimizers.register_optimizer_step_post_hook",
    ],
)
def test_torchs_hook_tables(register):
    from torch.nn.modules import module as modules
    from torch.optim import optimizer as optimizers

    layer = torch.nn.Linear(1, 1)
    optimizer = torch.optim.Adam(layer.parameters())
    owners = {"layer": layer, "optimizer": optimizer, "modules": modules, "optimizers": optimizers}
    assert not private.has_hooks(layer, layer.weight, optimizer)
    with eval(register, owners)(ignore):
        assert private.has_hooks(layer, layer.weight, optimizer)


def test_torchs_compiled_modules():
    compiled = torch.compile(torch.nn.Sequential(torch.nn.Linear(1, 1)), backend="eager")
    assert private.is_dynamo_loaded()
    assert [private.uncompiled_path(path) for path, _ in compiled.named_modules()] == ["", "", "0"]


def test_gymnasiums_time_limit():
    assert private.episode_limit(gym.wrappers.TimeLimit(RandomEnv(), 7)) == 7


def test_gymnasiums_generator_of_a_space():
    space = gym.spaces.Discrete(2)
    assert private.space_generator(space) is None
    assert space.np_random is private.space_generator(space)


def test_sb3s_last_observation():
    model = PPO("MlpPolicy", "CartPole-v1").learn(0)
    [state] = model.get_env().get_attr("state")
    assert private.last_observation(model)[0] == pytest.approx(state)


def test_sb3s_last_raw_observation():
    model = PPO("MlpPolicy", VecNormalize(make_vec_env("CartPole-v1"))).learn(0)
    [state] = model.get_env().get_attr("state")
    assert private.last_raw_observation(model)[0] == pytest.approx(state)


def test_sb3s_final_timestep():
    model = PPO("MlpPolicy", "CartPole-v1", n_steps=64, n_epochs=1).learn(64)
    assert private.final_timestep(model.learn(5, reset_num_timesteps=False)) == 69


def test_numbas_option_against_reference_counting():
    def allocate():
        return np.zeros(1)[0]

    assert numba.njit(allocate)() == 0
    with pytest.raises(numba.TypingError, match="zeros"):
        numba.njit(**private.WITHOUT_REFERENCE_COUNTS)(allocate)()


def test_sb3s_worker_frame():
    env = SubprocVecEnv([lambda: RandomEnv(length=7)], start_method="fork")
    assert call_in_workers(env, lambda env: env.length, [0]) == [7]
    env.close()
