"""Rocke's (2019) argument as experiments: where the two measures part, and what each pays for."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure

from autonomy_gym._utils.types import Floats
from autonomy_gym.envs.maze import MazeEnv
from autonomy_gym.envs.maze_layouts import FLOOR, LAYOUTS, SCATTER, START
from autonomy_gym.exact.markov.chains import reachable
from autonomy_gym.exact.models import tabular_model
from autonomy_gym.exact.open_loop.empowerment import control_values
from autonomy_gym.exact.planning import policy_chain, policy_iteration
from autonomy_gym.reporting.empowerment_maps import TITLES
from autonomy_gym.reporting.plotting import COLORS, panels
from autonomy_gym.reporting.state_maps import Board
from autonomy_gym.wrappers.intrinsic_reward import IntrinsicReward

REWARDS = ("empowerment", "causal_path_entropy")
DISCOUNT = 0.95
EPISODE_STEPS = 200
# One scattering cell in each of two rooms of the layout "rooms".
SCATTER_CELLS = ((3, 8), (8, 2))
# The maze's argument: what it is called, its largest value, and the other arguments.
NOISES: dict[str, tuple[str, float, dict[str, Any]]] = {
    "slip_prob": ("Actuator noise", 0.8, {}),
    "sensor_noise": ("Sensor noise", 0.8, {}),
    "scatter_prob": ("Scattering", 1.0, {"scatter": SCATTER_CELLS}),
}


@dataclass(frozen=True, eq=False)
class NoiseCurve:
    """Each measure's mean over all states, by level of noise."""

    levels: Floats
    means: dict[str, Floats]


def noise_curve(noise: str, horizon: int, n_levels: int) -> NoiseCurve:
    _, strongest, settings = NOISES[noise]
    levels = np.linspace(0, strongest, n_levels)
    mazes = (MazeEnv(**settings | {noise: level}) for level in levels)
    means = [
        [v.bits.mean() for v in control_values(maze, horizon, list(TITLES), sensor="observation")]
        for maze in mazes
    ]
    return NoiseCurve(levels, dict(zip(TITLES, np.transpose(means), strict=True)))


def draw_noise_curves(curves: dict[str, NoiseCurve]) -> Figure:
    figure, axes = panels(1, len(curves), width=3.6, sharey=True)
    for panel, (noise, curve) in zip(axes, curves.items(), strict=True):
        means = curve.means
        bound = means["empowerment"] + means["noise_entropy"]
        panel.plot(curve.levels, bound, ":", color="gray", label="Empowerment + noise entropy")
        for name, color in zip(REWARDS, (COLORS["a_star"], COLORS["a_m"]), strict=True):
            panel.plot(curve.levels, means[name], color=color, label=TITLES[name])
        panel.set(title=NOISES[noise][0], xlabel=noise)
    axes[0].set(ylabel="bits, mean over states", ylim=(0, None))
    axes[-1].legend(frameon=False, loc="lower left")
    return figure


@dataclass(frozen=True, eq=False)
class Occupancy:
    """The share of its time that an agent spends in each state and in scattering cells."""

    by_state: Floats
    scattered_share: float
    ever_scatters: bool


def paid_maze(measure: str, horizon: int) -> gym.Env[Any, Any]:
    """The four rooms with two scattering cells, and a start on any floor cell."""
    layout = LAYOUTS["rooms"].replace(START, FLOOR)
    maze = gym.make("autonomy_gym/Maze-v0", EPISODE_STEPS, layout=layout, scatter=SCATTER_CELLS)
    return IntrinsicReward(maze, measure, horizon)


def follow(env: gym.Env[Any, Any], policy: Floats) -> Occupancy:
    """Where `policy[state, action]` is expected to spend an episode, in a maze without a goal."""
    model, maze = tabular_model(env), env.unwrapped
    assert isinstance(maze, MazeEnv)
    scatters = maze.layout[tuple(maze.cells.T)] == SCATTER
    chain = policy_chain(model.transitions(), policy)
    present, occupancy = model.initial, np.zeros(model.n_states)
    for _ in range(EPISODE_STEPS):
        present = present @ chain
        occupancy += present / EPISODE_STEPS
    visited = reachable(chain, np.flatnonzero(model.initial))
    return Occupancy(occupancy, float(occupancy[scatters].sum()), bool(visited[scatters].any()))


def plan(env: gym.Env[Any, Any]) -> Floats:
    """The optimal policy, uniform over the best actions."""
    return policy_iteration(env, DISCOUNT)[-1].greedy_policy


def train(env: gym.Env[Any, Any], timesteps: int, seed: int) -> Floats:
    """The action probabilities, by state, that PPO learns."""
    from stable_baselines3 import PPO
    from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

    copies = DummyVecEnv([partial(deepcopy, env)] * 16)
    agent = PPO(
        "MlpPolicy",
        VecNormalize(copies, norm_obs=False, gamma=DISCOUNT),
        learning_rate=3e-3,
        n_steps=64,
        batch_size=256,
        n_epochs=4,
        gamma=DISCOUNT,
        gae_lambda=0.8,
        ent_coef=0.02,
        seed=seed,
        device="cpu",
    ).learn(timesteps)
    return action_probabilities(agent)


def action_probabilities(agent: Any) -> Floats:
    """`policy[state, action]` of an actor-critic that observes the state."""
    import torch

    with torch.no_grad():
        choices = agent.policy.get_distribution(torch.arange(agent.observation_space.n))
    odds = choices.distribution.probs.double().numpy()
    return np.asarray(odds / odds.sum(axis=1, keepdims=True))


def draw_occupancy(
    env: gym.Env[Any, Any], columns: Sequence[str], rows: dict[str, list[Occupancy]]
) -> Figure:
    """One row of maps for each measure."""
    board = Board.of(env, tabular_model(env).n_states)
    figure, axes = panels(len(rows), len(columns), width=2.5, height=2.5)
    remaining = iter(axes)
    top = max(agent.by_state.max() for agents in rows.values() for agent in agents)
    for measure, agents in rows.items():
        for column, agent in zip(columns, agents, strict=True):
            panel = next(remaining)
            image = board.draw(panel, agent.by_state, colors="OrRd", norm=PowerNorm(0.5, 0, top))
            panel.set(xticks=[], yticks=[])
            panel.set_title(f"{column}: {agent.scattered_share:.1%} scattering", fontsize=10)
            if column == columns[0]:
                panel.set_ylabel(f"Paid in {TITLES[measure].lower()}")
    figure.colorbar(image, ax=axes, label="share of time", aspect=30)
    return figure
