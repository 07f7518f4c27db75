"""Pay PPO in one measure alone on a 4×4 FoodGrid, confirm it exactly, and draw what it learns.

python -m scripts.studies.autonomy_reward --help
"""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
import typer
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecEnv

from autonomy_gym import exact
from autonomy_gym._utils.types import Floats
from autonomy_gym.envs.food_grid import N_FOOD_STATES, FoodGridEnv, corner_places
from autonomy_gym.envs.food_grid import destination_places as destinations
from autonomy_gym.exact.planning import policy_chain
from autonomy_gym.information.joint import JointTable
from autonomy_gym.information.measures import Measures, label
from autonomy_gym.reporting.plotting import panels, save_figure
from autonomy_gym.wrappers import AutonomyReward, IntrinsicReward
from scripts.studies.rocke_experiments import action_probabilities

# Worker processes import the module before the colon.
ENV_ID = "autonomy_gym:autonomy_gym/FoodGrid-v0"
SIZE, N_ENVS, EPISODE_STEPS = 4, 32, 200
SETTINGS: dict[str, Any] = {
    "n_steps": 32,
    "batch_size": 512,
    "n_epochs": 4,
    "gamma": 0.9,
    "learning_rate": 3e-3,
    "ent_coef": 0.02,
}
MODEL = FoodGridEnv(SIZE).model
CELL, FOOD = np.divmod(np.arange(MODEL.n_states), N_FOOD_STATES)
MEASURES = ("a_m", "a_star", "ntic")
TITLES = {name: label(name) for name in MEASURES} | {"empowerment": "empowerment", "task": "food"}
FOOD_SHOWN = {0: "No food", 1: "Food top left", 4: "Food bottom right"}
SMALLEST_DRAWN_SHARE = 0.005


def grids(n_envs: int = N_ENVS, **options: Any) -> VecEnv:
    return make_vec_env(ENV_ID, n_envs, env_kwargs={"size": SIZE}, **options)


def paid_grids(reward: str) -> VecEnv:
    if reward == "empowerment":
        paid = grids(wrapper_class=IntrinsicReward, wrapper_kwargs={"horizon": 1})
        return AutonomyReward(paid, weight=0, task_weight=0)
    return grids() if reward == "task" else AutonomyReward(grids(), reward, weight=1, task_weight=0)


def train(reward: str, timesteps: int, seed: int) -> Floats:
    agent = PPO("MlpPolicy", paid_grids(reward), seed=seed, device="cpu", **SETTINGS)
    return action_probabilities(agent.learn(timesteps))


def occupancy(policy: Floats) -> Floats:
    """The expected share of an episode's steps that start in each state."""
    chain, by_step = policy_chain(MODEL.transitions(), policy), [MODEL.initial]
    while len(by_step) < EPISODE_STEPS:
        by_step.append(by_step[-1] @ chain)
    return np.asarray(np.mean(by_step, axis=0))


def in_an_episode(policy: Floats) -> Measures:
    """The exact measures of the steps that the agent is paid for."""
    steps = policy_chain(MODEL.transitions(), policy).tocoo()
    flows = occupancy(policy)[steps.row] * steps.data
    table = JointTable.from_columns(CELL[steps.col], CELL[steps.row], FOOD[steps.row], flows)
    return Measures.from_joint(table, pid="sx")


def in_the_long_run(policy: Floats) -> Measures:
    chain = policy_chain(MODEL.transitions(), policy)
    return exact.chain_measures(chain, MODEL.initial, CELL, FOOD, pid="sx")


def tabulate(policies: dict[str, list[Floats]]) -> pd.DataFrame:
    rows = []
    for reward, by_seed in policies.items():
        for seed, policy in enumerate(by_seed):
            greedy = np.eye(MODEL.n_actions)[policy.argmax(axis=1)]
            views = {
                "episode": in_an_episode(policy),
                "long run, greedy": in_the_long_run(greedy),
                "long run, sampled": in_the_long_run(policy),
            }
            for view, found in views.items():
                values = {name: getattr(found, name) for name in MEASURES}
                rows.append({"reward": reward, "over": view, "seed": seed, **values})
    return pd.DataFrame(rows)


def draw_habits(policies: dict[str, Floats]) -> Figure:
    figure, axes = panels(len(FOOD_SHOWN), len(policies), width=2.2, height=2.3)
    for column, (reward, policy) in enumerate(policies.items()):
        for row, (food, name) in enumerate(FOOD_SHOWN.items()):
            panel = axes[row * len(policies) + column]
            image = _draw_habit(panel, policy, food)
            panel.set_ylabel("" if column else name)
        found = in_an_episode(policy)
        values = f"A_0 {found.a_m:z.2f}, NTIC {found.ntic:z.2f}"
        axes[column].set_title(f"Paid in {TITLES[reward]}\n{values}", fontsize=10)
    figure.colorbar(image, ax=axes, label="share of time, given the food", aspect=30)
    return figure


def _draw_habit(panel: Axes, policy: Floats, food: int) -> AxesImage:
    """Where the agent is while the food is so, with an arrow for each move that it often makes."""
    shares = occupancy(policy)[food == FOOD]
    shares /= shares.sum()
    image = panel.imshow(shares.reshape(SIZE, SIZE), cmap="OrRd", norm=PowerNorm(0.5, 0, 1))
    flows = shares[:, None] * policy[food == FOOD]
    for place, action in np.argwhere(flows > SMALLEST_DRAWN_SHARE):
        start = np.array(divmod(place, SIZE))[::-1]
        move = np.array(divmod(destinations(SIZE)[place, action], SIZE))[::-1] - start
        if move.any():
            style = {"arrowstyle": "-|>", "color": "black", "lw": 6 * flows[place, action] ** 0.5}
            # Opposite moves pass each other on the right.
            start = start + 0.1 * move[::-1] * [-1, 1]
            panel.annotate("", start + 0.8 * move, start + 0.15 * move, arrowprops=style)
    if food:
        row, column = divmod(corner_places(SIZE)[food - 1], SIZE)
        panel.plot(column, row, "o", color="#009E73", markeredgecolor="white", markersize=10)
    panel.set(xticks=[], yticks=[])
    panel.spines[:].set_visible(True)
    return image


def main(
    out: Path = Path("runs/autonomy-reward"),
    timesteps: int = 100_000,
    seeds: int = 5,
    overwrite: bool = False,
) -> None:
    picture = out / "autonomy-reward.png"
    if picture.exists() and not overwrite:
        raise SystemExit(f"{out} holds earlier results. Choose another --out, or pass --overwrite.")
    torch.set_num_threads(1)
    policies = {name: [train(name, timesteps, seed) for seed in range(seeds)] for name in TITLES}
    table = tabulate(policies)
    ranges = table.groupby(["reward", "over"], sort=False)[[*MEASURES]].agg(["min", "max"])
    print(ranges.to_string(float_format="{:z.3f}".format))
    save_figure(draw_habits({name: found[0] for name, found in policies.items()}), picture)
    table.to_csv(out / "measures.csv", index=False)
    print(f"Wrote {picture} and each seed's values beside it.")


if __name__ == "__main__":
    typer.run(main)
