"""Run the experiments on empowerment and causal path entropy: python -m scripts.studies.rocke"""

from pathlib import Path

import torch
import typer

from autonomy_gym.reporting.plotting import save_figure
from scripts.studies import rocke_experiments as rocke

NOISE_HORIZON, TRAINING_HORIZON = 3, 1


def main(
    out: Path = Path("runs/rocke"),
    longest_horizon: int = 5,
    timesteps: int = 60_000,
    seeds: int = 3,
    overwrite: bool = False,
) -> None:
    if any(out.glob("rocke-*.png")) and not overwrite:
        raise SystemExit(f"{out} holds earlier figures. Choose another --out, or pass --overwrite.")
    torch.set_num_threads(1)
    curves = {noise: rocke.noise_curve(noise, NOISE_HORIZON, 11) for noise in rocke.NOISES}
    for noise, curve in curves.items():
        for index in (0, 5, 10):
            means = ", ".join(f"{name} {bits[index]:.3f}" for name, bits in curve.means.items())
            print(f"{noise}={curve.levels[index]:.1f}: {means}")
    save_figure(rocke.draw_noise_curves(curves), out / "rocke-noise.png")

    horizons = range(1, longest_horizon + 1)
    planners, learners = {}, {}
    for measure in rocke.REWARDS:
        mazes = [rocke.paid_maze(measure, horizon) for horizon in horizons]
        planners[measure] = [rocke.follow(maze, rocke.plan(maze)) for maze in mazes]
        report(measure, "planner at horizon", horizons, planners[measure])
        maze = rocke.paid_maze(measure, TRAINING_HORIZON)
        policies = (rocke.train(maze, timesteps, seed) for seed in range(seeds))
        learners[measure] = [rocke.follow(maze, policy) for policy in policies]
        report(measure, "PPO with seed", range(seeds), learners[measure])
    figure = rocke.draw_occupancy(maze, [f"n = {n}" for n in horizons], planners)
    save_figure(figure, out / "rocke-planners.png")
    figure = rocke.draw_occupancy(maze, [f"seed {n}" for n in range(seeds)], learners)
    save_figure(figure, out / "rocke-trained.png")
    print(f"Wrote three figures to {out}")


def report(measure: str, kind: str, numbers: range, agents: list[rocke.Occupancy]) -> None:
    for number, agent in zip(numbers, agents, strict=True):
        share = f"{agent.scattered_share:.2%} of steps" if agent.ever_scatters else "never"
        print(f"Paid in {measure}, {kind} {number}: on a scattering cell {share}", flush=True)


if __name__ == "__main__":
    typer.run(main)
