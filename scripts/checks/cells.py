"""Whether each cell solves its tasks with the presets of `train`, in five seeds.

python -m scripts.checks.cells [FOLDER]

The models are kept in the folder, runs/cells by default, and are not trained again.
"""

import io
import sys
from collections.abc import Callable
from pathlib import Path

import torch
from stable_baselines3.common.base_class import BaseAlgorithm

from autonomy_gym._utils.files import atomic_write
from autonomy_gym.agents.cells import CELLS
from autonomy_gym.agents.loading import load_model
from autonomy_gym.envs.making import make_env
from autonomy_gym.experiments.presets import build_model, preset_for
from autonomy_gym.rollouts.budget import Budget
from autonomy_gym.rollouts.episodes import performance
from autonomy_gym.rollouts.evaluation import Evaluation

TASKS = {
    "pattern": "RepeatingPattern-v0",
    "t-maze": "TMaze-v0",
    "repeat-previous": "popgym:popgym-RepeatPreviousEasy-v0",
}
SEEDS, SOLVED, ENOUGH_SEEDS = range(5), 0.99, 4
FOLDER = Path("runs/cells")


def kept(path: Path, train: Callable[[], BaseAlgorithm]) -> BaseAlgorithm:
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        train().save(archive := io.BytesIO())
        with atomic_write(path) as file:
            file.write(archive.getvalue())
    return load_model(path)


def trained(task: str, cell: str, seed: int, folder: Path) -> BaseAlgorithm:
    def train() -> BaseAlgorithm:
        model = build_model(TASKS[task], agent_settings={"cell": cell}, seed=seed)
        return model.learn(preset_for(TASKS[task]).timesteps)

    return kept(folder / f"{task}_{cell}_{seed}.zip", train)


def score(model: BaseAlgorithm, task: str) -> float:
    """The success in 200 greedy episodes, or POPGym's return. Both are 1 at best."""
    env = make_env(TASKS[task], **preset_for(TASKS[task]).env_settings)
    with Evaluation(model, env) as evaluation, evaluation.frozen():
        scores = performance(evaluation.roll_out(Budget(n_episodes=200)))
    return scores.get("success", scores["return"])


def main(folder: Path = FOLDER) -> None:
    torch.set_num_threads(1)
    failed = []
    for task in TASKS:
        for cell in CELLS:
            scores = [score(trained(task, cell, seed, folder), task) for seed in SEEDS]
            n_solved = sum(value >= SOLVED for value in scores)
            listed = " ".join(f"{value:.3f}" for value in scores)
            print(f"{task:<16}{cell:<10}{n_solved} of {len(scores)}   {listed}", flush=True)
            # A plain RNN has no gate with which to hold on to a cue.
            if n_solved < ENOUGH_SEEDS and (cell != "rnn" or task == "pattern"):
                failed.append(f"{cell} on {task}")
    if failed:
        sys.exit(f"Too few seeds solve: {', '.join(failed)}.")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:2]))
