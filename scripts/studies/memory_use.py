"""Which measure tells used memory from idle memory, and which predicts robustness?

    python -m scripts.studies.memory_use [FOLDER]

Prints the two tables of docs/which-measure.md. Finished agents are kept in FOLDER, so a stopped
run resumes. It takes about ten minutes on one core.
"""

import sys
import warnings
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import autonomy_gym as ag
from autonomy_gym._utils.files import atomic_write
from autonomy_gym._utils.progress import progress_bar
from autonomy_gym.experiments.agent_settings import AGENTS
from autonomy_gym.experiments.presets import build_model, preset_for
from autonomy_gym.rollouts.budget import Budget
from autonomy_gym.rollouts.episodes import performance
from autonomy_gym.rollouts.evaluation import Evaluation
from autonomy_gym.wrappers import ObservationSwap

PATTERN = "RepeatingPattern-v0"
HIDE_PROBS, SEEDS = (0.1, 0.3, 0.6, 0.9), range(10)
CHECKPOINTS = (1_440, 2_880, 4_320, 6_240, 9_600)
PREDICTORS = {
    "paper": "unique_agent, the paper's bins",
    "calibrated": "unique_agent, clusters",
    "behavioral": "unique_agent, behavioral",
    "action_shift": "action_shift",
    "peak_action_shift": "peak_action_shift",
    "return_drop": "return_drop",
    "observation_action_shift": "observation_action_shift",
    "peak_observation_shift": "peak_observation_shift",
    "observation_return_drop": "observation_return_drop",
}
N_RESAMPLES = 2_000


def success(model, perturbation=None) -> float:
    # Other episodes than the measures saw, lest shared luck pass for prediction.
    evaluation = Evaluation(model, seed=1)
    with evaluation.frozen():
        return performance(evaluation.roll_out(Budget(6_000), perturbation=perturbation))["success"]


def known_answers() -> pd.DataFrame:
    rows = []
    for env_id, agent in product((PATTERN, "TMaze-v0", "Parity-v0"), AGENTS):
        model = build_model(env_id, agent=agent)
        for stage, timesteps in (("untrained", 0), ("trained", preset_for(env_id).timesteps)):
            model.learn(timesteps)
            behavior = ag.measure(model, None, agent_state="behavior", env_state="observation")
            reliance = ag.memory_reliance(model, None)
            rows.append(
                {
                    "Task": env_id,
                    "Agent": f"{type(model).__name__}, {stage}",
                    "Success": success(model),
                    "A* of memory": ag.measure(model, None).a_star,
                    "Behavioral A*": behavior.a_star,
                    "Behavioral A_0": behavior.a_m,
                    "Behavioral synergy": behavior.synergy,
                    "Peak action shift": reliance.peak_action_shift,
                    "Peak observation shift": reliance.peak_observation_shift,
                    "Horizon": reliance.horizon,
                }
            )
    return pd.DataFrame(rows)


def checkpoints(hide_prob: float, seed: int) -> pd.DataFrame:
    model, rows = build_model(PATTERN, {"hide_prob": hide_prob}, seed=seed, anneal=False), []
    for timesteps in CHECKPOINTS:
        model.learn(timesteps - model.num_timesteps, reset_num_timesteps=False)
        paper = ag.measure(model, None, n_episodes=20, agent_state="hidden", discretizer=ag.Bins())
        reliance = ag.memory_reliance(model, None, 3_000)
        rows.append(
            {
                "hide_prob": hide_prob,
                "seed": seed,
                "timesteps": timesteps,
                "clean": success(model),
                "noisy": success(model, ObservationSwap),
                "paper": paper.unique_agent,
                "calibrated": ag.measure(model, None).unique_agent,
                "behavioral": ag.measure(model, None, agent_state="behavior").unique_agent,
                **{name: getattr(reliance, name) for name in reliance.intervals},
            }
        )
    return pd.DataFrame(rows)


def partial_correlations(runs: np.ndarray) -> np.ndarray:
    """Each predictor's correlation with noisy success, less what clean success explains of both.

    `runs[seed, checkpoint]` holds clean success, noisy success and then the predictors.
    """
    table = runs.reshape(-1, runs.shape[-1])
    control = np.column_stack([np.ones(len(table)), table[:, 0]])
    residuals = table[:, 1:] - control @ np.linalg.lstsq(control, table[:, 1:])[0]
    return np.corrcoef(residuals.T)[0, 1:]


def correlation_table(results: pd.DataFrame) -> pd.DataFrame:
    """Intervals resample whole runs, since the checkpoints of a run are alike."""
    rng, estimates = np.random.default_rng(0), {}
    for hide_prob, rows in results.groupby("hide_prob"):
        runs = (
            rows[["clean", "noisy", *PREDICTORS]]
            .to_numpy()
            .reshape(len(SEEDS), len(CHECKPOINTS), -1)
        )
        picks = [np.arange(len(runs)), *rng.integers(len(runs), size=(N_RESAMPLES, len(runs)))]
        estimates[f"hide_prob {hide_prob}"] = np.array(
            [partial_correlations(runs[p]) for p in picks]
        )
    estimates["Mean"] = np.mean(list(estimates.values()), axis=0)

    table = {"Predictor": list(PREDICTORS.values())}
    for column, values in estimates.items():
        bounds = np.nanpercentile(values[1:], [2.5, 97.5], axis=0)
        cells = zip(values[0], *bounds, strict=True)
        table[column] = [f"{r:z.2f} [{low:z.2f}, {high:z.2f}]" for r, low, high in cells]
    return pd.DataFrame(table)


def kept(path: Path, compute, *arguments) -> pd.DataFrame:
    if not path.exists():
        text = compute(*arguments).to_csv(index=False)
        with atomic_write(path) as file:
            file.write(text.encode())
    return pd.read_csv(path)


def print_markdown(table: pd.DataFrame) -> None:
    print(f"\n| {' | '.join(table.columns)} |\n{'|---' * table.shape[1]}|")
    for row in table.itertuples(index=False):
        print(f"| {' | '.join(f'{v:z.2f}' if isinstance(v, float) else str(v) for v in row)} |")


def main(folder: Path) -> None:
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    print_markdown(kept(folder / "known_answers.csv", known_answers))
    tables = []
    with progress_bar("Agents", len(HIDE_PROBS) * len(SEEDS)) as advance:
        for hide_prob, seed in product(HIDE_PROBS, SEEDS):
            tables.append(
                kept(folder / f"pattern_{hide_prob}_{seed}.csv", checkpoints, hide_prob, seed)
            )
            advance(1)
    print_markdown(correlation_table(pd.concat(tables)))


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "runs/memory_use"))
