"""Draw the pictures of docs/memory.md: python -m scripts.figures.content

It trains three agents, in a few minutes, and keeps them in runs/content.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium as gym
from minigrid.wrappers import ImgObsWrapper
from sb3_contrib import RecurrentPPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

import autonomy_gym as ag
from autonomy_gym.experiments.presets import build_model

MODELS, IMAGES = Path("runs/content"), Path(__file__).parents[2] / "docs" / "images"
NETWORK = {"lstm_hidden_size": 64, "net_arch": [], "shared_lstm": True, "enable_critic_lstm": False}
MINIGRID_VARIABLES = {
    "cue": lambda env: env.grid.get(1, env.height // 2 - 1).type,
    "right arm": lambda env: env.success_pos[1] > env.height // 2,
    "column": lambda env: env.agent_pos[0],
}


def t_maze(length: int) -> Any:
    return gym.make("autonomy_gym/TMaze-v0", length=length)


def minigrid() -> Any:
    return gym.wrappers.FlattenObservation(ImgObsWrapper(gym.make("MiniGrid-MemoryS7-v0")))


def stock(make: Callable[[], Any]) -> Any:
    options = {"n_steps": 128, "batch_size": 1024, "n_epochs": 4, "learning_rate": 1e-3, "seed": 0}
    return RecurrentPPO("MlpLstmPolicy", make_vec_env(make, 16), policy_kwargs=NETWORK, **options)


def show(name: str, model: Any, timesteps: int, env: Any, **options: Any) -> None:
    path = MODELS / f"{name}.zip"
    if not path.exists():
        model.learn(timesteps).save(path)
    model = RecurrentPPO.load(path)
    content = ag.memory_content(model, env, **options)
    content.plot(IMAGES / f"content-{name}.png")
    mean_return = evaluate_policy(model, env, 200, options.get("deterministic", True), warn=False)[
        0
    ]
    print(f"\n{name}: return {mean_return:.2f}\n{content}")
    for quantity in (content.stored, content.strength):
        print(" ".join(f"{value:.2g}" for value in quantity["cue"]))


if __name__ == "__main__":
    MODELS.mkdir(parents=True, exist_ok=True)
    show("solved", build_model("TMaze-v0"), 15_360, t_maze(10))
    show("t-maze", stock(lambda: t_maze(30)), 40_000, t_maze(30))
    show("minigrid", stock(minigrid), 100_000, minigrid(), variables=MINIGRID_VARIABLES)
