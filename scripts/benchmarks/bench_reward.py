"""What `AutonomyReward` adds to training, and `ag.pointwise` beside an estimate.

With `weight=0` the wrapper does all its work and training stays the same. The two agents take
turns, a rollout and its update at a time, so that other load on the machine falls on both.
"""

import gc
import time
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import psutil
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import SubprocVecEnv

import autonomy_gym as ag
from autonomy_gym.information.fading_counts import FadingCounts
from autonomy_gym.wrappers import AutonomyReward
from scripts.benchmarks.harness import Row, best_time, peak_bytes
from scripts.studies.autonomy_reward import N_ENVS, SETTINGS, grids

CART_STATES = {
    "agent_state": lambda env: np.sign(env.state[:2]),
    "env_state": lambda env: env.state[2] > 0,
}


def cpu_time() -> float:
    """That of this process and its workers."""
    workers = (child.cpu_times() for child in psutil.Process().children(recursive=True))
    return time.process_time() + sum(times.user + times.system for times in workers)


def training(case: str, make: Any, n_rounds: int, settings: Any, **states: Any) -> Row:
    venvs = AutonomyReward(make(), weight=0, **states), make()
    agents = [PPO("MlpPolicy", venv, seed=0, **settings).learn(1) for venv in venvs]
    # A full collection of what importing left behind takes 0.2 s, and would fall on either agent.
    gc.collect()
    seconds = np.zeros(2)
    for _ in range(n_rounds):
        for index, agent in enumerate(agents):
            start = cpu_time()
            agent.learn(1, reset_num_timesteps=False)
            seconds[index] += cpu_time() - start
    for venv in venvs:
        venv.close()
    paid, plain = seconds
    return Row(case, paid, "PPO alone", plain, note=f"adds {paid / plain - 1:.1%}")


def new_triples(n_triples: int) -> None:
    counts = FadingCounts(None, n_triples)
    for batch in np.random.default_rng(0).integers(2**62, size=(n_triples // 32, 32, 3)):
        counts.add([*map(tuple, batch.tolist())])


def run() -> Iterator[Row]:
    yield training("FoodGrid, 32 environments, batch 512", grids, 60, SETTINGS)
    yield training("FoodGrid, one environment, SB3's defaults", partial(grids, n_envs=1), 3, {})
    in_workers = partial(grids, n_envs=2, vec_env_cls=SubprocVecEnv)
    yield training("FoodGrid, two workers, `n_steps=256`", in_workers, 10, {"n_steps": 256})
    carts = partial(make_vec_env, "CartPole-v1", N_ENVS)
    case = "CartPole with an array as S, 32 environments, batch 512"
    yield training(case, carts, 30, SETTINGS, **CART_STATES)

    fill = partial(new_triples, 100_000)
    seconds = best_time(fill, repeats=1, warm_up=False)
    yield Row("Counting 100,000 triples, all new", seconds, peak_bytes=peak_bytes(fill))
    rng = np.random.default_rng(0)
    for n_steps in (3_000, 1_000_000):
        labels = rng.integers(16, size=n_steps + 1), rng.integers(5, size=n_steps)
        steps = ag.Trajectories.from_episodes(*labels)
        ours = best_time(partial(ag.pointwise, steps, "synergy"), repeats=2)
        theirs = best_time(partial(ag.Estimator(pid="sx"), steps), repeats=2)
        yield Row(f"`pointwise` on {n_steps:,} steps of labels", ours, "their estimate", theirs)
