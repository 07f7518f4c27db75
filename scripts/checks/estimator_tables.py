"""The tables that the default estimator hands to `decompose`, from trained and untrained agents."""

from collections.abc import Iterator
from typing import Any
from unittest import mock

import numpy as np
import torch
from sb3_contrib import RecurrentPPO
from stable_baselines3 import PPO

import autonomy_gym as ag
from autonomy_gym.envs.making import make_env
from autonomy_gym.estimation import cells, terms
from autonomy_gym.information.joint import JointTable
from scripts.checks import networks

TASKS = {
    "pattern": networks.TASKS["pattern"],
    "T-maze": networks.TASKS["T-maze"],
    "RepeatFirst": networks.TASKS["RepeatFirst"],
    "parity": networks.TASKS["parity"],
    "CartPole": ("CartPole-v1", {}, networks.balance),
    "Acrobot": ("Acrobot-v1", {}, lambda env: 2 * (env.state[3] > 0)),
    "Hopper": ("Hopper-v5", {}, None),
}
# The solver is not tuned on these.
HELD_OUT = ("T-maze", "RepeatFirst", "Acrobot")
PPO_STEPS, GRU_UPDATES = 4096, 200
# Tables with more symbols of E than this are not tried with 128 cells.
MAX_ENV_SYMBOLS = 40


def agents(task: str) -> Iterator[tuple[str, Any]]:
    """Each agent goes on training once the next is asked for."""
    env_id, settings, teacher = TASKS[task]
    options = {"env": make_env(env_id, **settings), "n_steps": 512, "n_epochs": 4, "seed": 0}
    model = PPO("MlpPolicy", **options)
    yield "untrained MLP", model
    yield "trained MLP", model.learn(PPO_STEPS)
    model = RecurrentPPO("MlpLstmPolicy", policy_kwargs={"lstm_hidden_size": 32}, **options)
    yield "untrained LSTM", model
    yield "trained LSTM", model.learn(PPO_STEPS)
    if teacher:
        torch.manual_seed(0)
        model = networks.Gru(options["env"])
        model.imitate(options["env"], teacher, GRU_UPDATES)
        yield "taught GRU", model


def decomposed(trajectories: ag.Trajectories, n_cells: int | None = None) -> list[JointTable]:
    """The tables of one estimate: of all episodes, and then of each half. There may be none.

    The estimator joins its cells into 32 for the solver. `n_cells` makes it hand over that many.
    """
    with (
        mock.patch.object(cells, "N_COARSE_CELLS", n_cells or cells.N_COARSE_CELLS),
        mock.patch.object(terms, "decompose", wraps=terms.decompose) as decompose,
    ):
        ag.Estimator(ag.Clusters(n_cells))(trajectories)
    return [call.args[0] for call in decompose.call_args_list]


def estimator_tables(task: str) -> Iterator[tuple[str, JointTable]]:
    """The table of all episodes for each agent that needs the solver."""
    env_id, settings, _ = TASKS[task]
    for agent, model in agents(task):
        for n_samples in (3000, 30_000):
            trajectories = ag.record_trajectories(model, make_env(env_id, **settings), n_samples)
            found = decomposed(trajectories)[:1]
            if found and len(np.unique(found[0].source_2)) <= MAX_ENV_SYMBOLS:
                found += decomposed(trajectories, 128)[:1]
            # A memory with few states gives the same table twice.
            shapes = ("×".join(str(len(np.unique(axis))) for axis in table[:3]) for table in found)
            for shape, table in dict(zip(shapes, found, strict=True)).items():
                yield f"{task}, {agent}, {n_samples:,} samples, {shape}", table
