"""The sampled route converges on the exact one.

This ties together the environments, the wrappers, the time alignment, the estimator and the solver.
"""

import gymnasium as gym
import numpy as np
import pytest

import autonomy_gym as ag
from autonomy_gym import exact
from autonomy_gym.wrappers import ObservationNoise, UnreliableActions

EPISODE_STEPS = 12
WORLDS = {
    "pattern": lambda: make("autonomy_gym/RepeatingPattern-v0", hide_prob=0.4),
    "noisy parity": lambda: ObservationNoise(make("autonomy_gym/Parity-v0"), 0.2),
    "t-maze": lambda: make("autonomy_gym/TMaze-v0", length=3),
    "lake": lambda: UnreliableActions(make("FrozenLake-v1", desc=["SFF", "FHG"]), 0.2),
}


def make(env_id, **settings):
    return gym.make(env_id, max_episode_steps=EPISODE_STEPS, **settings)


def random_controller(env):
    rng = np.random.default_rng(0)
    return exact.Controller(
        initial=[0.2, 0.3, 0.5],
        update=rng.dirichlet(np.full(3, 0.2), (3, env.observation_space.n)),
        act=rng.dirichlet(np.ones(env.action_space.n), 3),
    )


def largest_error(env, controller, n_steps, seed=0, **options):
    truth = exact.measures(env, controller, episode_steps=EPISODE_STEPS, **options).values()
    sampled = ag.measure(controller, env, n_steps=n_steps, seed=seed, **options).values()
    return max(abs(sampled[field] - truth[field]) for field in truth)


@pytest.mark.parametrize(
    ("world", "env_state", "history"),
    [
        ("pattern", "state", 0),
        ("pattern", "observation", 2),
        ("noisy parity", "observation", 0),
        ("t-maze", "state", 0),
        ("t-maze", "observation", 1),
        ("lake", "observation", 0),
    ],
)
def test_sampling_finds_the_exact_values(world, env_state, history):
    env = WORLDS[world]()
    error = largest_error(env, random_controller(env), 40_000, env_state=env_state, history=history)
    assert error < 0.02


def test_the_error_shrinks_with_the_sample():
    env = WORLDS["pattern"]()
    controller = random_controller(env)
    few, many = (
        np.mean([largest_error(env, controller, n_steps, seed) for seed in range(4)])
        for n_steps in (400, 40_000)
    )
    assert many < few / 4
