"""Calibrate the estimator on trained networks: `python -m scripts.checks.calibrate_networks`.

Weights, rollouts and reference values are kept in runs/calibration, so an interrupted run goes on
where it stopped. A reference value is computed again if the estimator's source has changed.
"""

import hashlib
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from autonomy_gym import estimation
from autonomy_gym._utils.files import atomic_write
from autonomy_gym._utils.types import Floats
from autonomy_gym.estimation import Clusters, Estimator, Trajectories
from autonomy_gym.estimation.samples import Samples
from autonomy_gym.estimation.units import as_points
from autonomy_gym.information.measures import Measures
from scripts.checks.calibrate import SCORED
from scripts.checks.networks import NETWORKS, Network

FINE = Estimator(Clusters(512))
N_ROLLOUTS, N_SEEDS, N_STEPS = 4, 8, 50
MAX_CLIFF = 0.15


def scored(measures: Measures) -> Floats:
    return np.array([getattr(measures, name) for name in SCORED])


def reference(network: Network, progress: float = 1.0) -> Floats:
    sources = sorted(Path(estimation.__file__).parent.glob("*.py"))
    version = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:8]
    path = network.path(f"reference-{progress:.2f}-{version}.json")
    if not path.exists():
        values = scored(FINE(network.reference_rollouts(progress))).tolist()
        with atomic_write(path) as file:
            file.write(json.dumps(values).encode())
    return np.array(json.loads(path.read_text()))


def a_star_without_cells(rollouts: Trajectories, blur: float = 0.1) -> float:
    """The blurred memory is a mixture of Gaussians: fit it to some episodes, and score others."""
    rng, samples = np.random.default_rng(0), Samples.of(rollouts, 0, 0, False)
    points = as_points(samples.memory) / np.float32(blur)
    known, bits = rng.choice(np.flatnonzero(samples.group > 0), 30_000, replace=False), []
    for rows in rng.choice(np.flatnonzero(samples.group == 0), (10, 300)):
        kernels = []
        for index in (samples.before, samples.after):
            seen, centers = points[index[rows]], points[index[known]]
            seen += rng.standard_normal(seen.shape, dtype=np.float32)
            logs = seen @ centers.T - (centers**2).sum(axis=1) / 2
            kernels.append(np.exp((logs - logs.max(axis=1, keepdims=True)).clip(min=-40)))
        joint = (kernels[0] * kernels[1]).mean(axis=1)
        bits.append(np.log2(joint / kernels[0].mean(axis=1) / kernels[1].mean(axis=1)))
    return float(np.mean(bits))


def with_columns(rollouts: Trajectories, columns: Floats) -> Trajectories:
    return replace(
        rollouts,
        env_states=np.hstack([rollouts.env_states, columns]),
        env_is_nominal=np.append(rollouts.env_is_nominal, [False] * columns.shape[1]),
    )


def harmless_changes(rollouts: Trajectories) -> dict[str, list[Trajectories]]:
    rng, env, memory = np.random.default_rng(0), rollouts.env_states, rollouts.memory
    noise = rng.normal(size=(len(env), 8))
    columns = noise[:, :1], noise, noise[:, :2] > 0, noise > 0
    scaled = (env - env.mean(axis=0)) / env.std(axis=0).clip(min=1e-9)
    copies = memory, memory[:, ::3], np.repeat(memory[:, :1], 50, axis=1)
    return {
        "Columns": [with_columns(rollouts, more) for more in columns],
        "Rescaled": [replace(rollouts, env_states=new) for new in (np.exp(3 * scaled), -(env**3))],
        "Copies": [replace(rollouts, memory=np.hstack([memory, more])) for more in copies],
    }


def cliffs(curve: Floats) -> Floats:
    """By how much each inner jump exceeds the larger of the jumps before and after it."""
    jumps = np.abs(np.diff(curve, axis=0))
    return (jumps[1:-1] - np.maximum(jumps[:-2], jumps[2:])).max(axis=1)


def largest_cliffs(network: Network) -> dict[str, float]:
    """From untrained to trained weights: of the estimate, and of its error where that is large.

    A network itself may jump, as when a new cycle appears or it takes another action.
    """
    shares = np.arange(N_STEPS + 1) / N_STEPS
    curve = np.array([scored(Estimator()(network.rollouts(progress=share))) for share in shares])
    of_error = cliffs(curve)
    for start in np.flatnonzero(of_error > MAX_CLIFF):
        around = slice(start, start + 4)
        of_error[start] = cliffs(curve[around] - [reference(network, s) for s in shares[around]])[0]
    return {"Cliff": cliffs(curve).max(), "Cliff of the error": of_error.max()}


def calibrate(network: Network) -> dict[str, object]:
    truth, rollouts = reference(network), network.rollouts()
    results = [Estimator()(network.rollouts(seed=1000 * seed)) for seed in range(N_ROLLOUTS)]
    errors = np.array([np.abs(scored(result) - truth).max() for result in results])
    flagged = np.array([bool(result.diagnostics.advice) for result in results])
    by_seed = [Estimator(seed=seed)(rollouts) for seed in range(N_SEEDS)]
    bounds = np.array([[result.interval(name) for name in SCORED] for result in by_seed])
    center = np.mean([*map(scored, by_seed)], axis=0)
    moves = {
        name: max(np.abs(scored(Estimator()(one)) - scored(by_seed[0])).max() for one in changed)
        for name, changed in harmless_changes(rollouts).items()
    }
    return {
        "Network": network.name + " †" * network.is_held_out,
        "E": network.env_state,
        "A_0": truth[0],
        "A*": truth[1],
        "A*, no cells": a_star_without_cells(network.reference_rollouts()),
        "Flagged": f"{flagged.sum()} of {N_ROLLOUTS}",
        "Mean error": errors.mean(),
        "Worst unflagged": errors[~flagged].max() if not flagged.all() else np.nan,
        "Seeds": np.ptp([*map(scored, by_seed)], axis=0).max(),
        "Covered": f"{np.mean((bounds[..., 0] <= center) & (center <= bounds[..., 1])):.0%}",
        **moves,
        **largest_cliffs(network),
        "unflagged": errors[~flagged],
    }


def main() -> None:
    torch.set_num_threads(1)
    unflagged = []
    for index, network in enumerate(NETWORKS):
        row = calibrate(network)
        unflagged.extend(row.pop("unflagged"))
        if index == 0:
            print(f"| {' | '.join(row)} |\n|---|---|{'--:|' * (len(row) - 2)}")
        cells = (f"{v:.2f}".replace("nan", "") if isinstance(v, float) else v for v in row.values())
        print(f"| {' | '.join(cells)} |", flush=True)
    print(f"\nUnflagged errors: mean {np.mean(unflagged):.3f}, worst {np.max(unflagged):.3f}")


if __name__ == "__main__":
    main()
