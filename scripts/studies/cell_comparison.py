"""The four cells and a frame stack on two tasks, five seeds each, as in docs/cells.md.

python -m scripts.studies.cell_comparison [FOLDER]

It shares its models with scripts.checks.cells, and writes the figures into docs/images.
"""

import sys
import warnings
from functools import partial
from pathlib import Path

import gymnasium as gym
import torch
from gymnasium.wrappers import FlattenObservation
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack

import autonomy_gym as ag
from autonomy_gym.agents.cells import CELLS
from autonomy_gym.agents.cells.attention import DEFAULT_WINDOW
from autonomy_gym.envs.making import make_env
from autonomy_gym.experiments.presets import _annealed, preset_for
from scripts.checks.cells import FOLDER, SEEDS, TASKS, kept, trained

IMAGES = Path(__file__).resolve().parents[2] / "docs" / "images"
STACK = "frame stack"
QUANTITIES = [
    *("success", "return_drop", "peak_action_shift", "horizon"),
    *("a_star", "ntic", "behavior_a_star", "behavior_ntic"),
]
# Half of 5% for each of the two tasks.
ALPHA = 0.025


def make(task: str) -> gym.Env:
    return make_env(TASKS[task], **preset_for(TASKS[task]).env_settings)


def make_one_hot(task: str) -> gym.Env:
    return FlattenObservation(make(task))


def frame_stack(task: str, seed: int, folder: Path) -> PPO:
    """Stock PPO on as many frames as attention sees, with attention's settings."""
    preset = preset_for(TASKS[task])
    settings = preset.ppo_settings("attention")
    n_envs, rate = settings["n_envs"], partial(_annealed, settings["learning_rate"])
    env = VecFrameStack(make_vec_env(partial(make_one_hot, task), n_envs), DEFAULT_WINDOW)

    def train() -> PPO:
        options = {name: settings[name] for name in ("n_steps", "n_epochs", "gamma", "ent_coef")}
        options |= {"batch_size": n_envs * settings["n_steps"], "seed": seed, "device": "cpu"}
        return PPO("MlpPolicy", env, rate, **options).learn(preset.timesteps)

    model = kept(folder / f"{task}_stack_{seed}.zip", train)
    model.set_env(env)
    return model


def main(folder: Path = FOLDER) -> None:
    torch.set_num_threads(1)
    # The printed comparison has the same notes.
    warnings.simplefilter("ignore", UserWarning)
    for task in ("pattern", "t-maze"):
        groups = {cell: [trained(task, cell, seed, folder) for seed in SEEDS] for cell in CELLS}
        groups[STACK] = [frame_stack(task, seed, folder) for seed in SEEDS]
        envs = dict.fromkeys(CELLS, partial(make, task)) | {STACK: partial(make_one_hot, task)}
        comparison = ag.compare(groups, envs, QUANTITIES)
        tests = comparison.test(alpha=ALPHA)
        print(f"\n## {task}\n\n{comparison.table().to_markdown()}\n")
        print(tests[tests["verdict"] != "no difference shown"].to_markdown(), flush=True)
        print(*comparison.notes, sep="\n")
        comparison.plot(IMAGES / f"cells-{task}.png")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:2]))
