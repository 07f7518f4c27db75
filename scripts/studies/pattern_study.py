"""The repeating-pattern study of Ingel et al. (2022).

python -m scripts.studies.pattern_study --help
"""

from pathlib import Path
from typing import Annotated

import pandas as pd
import typer

from autonomy_gym._utils.files import atomic_write
from autonomy_gym.cli.plot import plot
from autonomy_gym.cli.sweep import Scheduler, Workers, run_and_report
from autonomy_gym.experiments.sweep.folder import load_sweep, write_csv
from autonomy_gym.reporting.plotting import save_figure
from scripts.studies.pattern_claims import MIN_SEEDS
from scripts.studies.pattern_run import PatternRun
from scripts.studies.pattern_summary import HIDE_PROBS, draw_learners, page_tables, summarize

SEEDS = {"paper": 30, "fast": 10}
QUICK_SEEDS, QUICK_TIMESTEPS = 2, 10_000


def main(
    out: Annotated[
        Path | None, typer.Option(help="The results folder. Default: runs/pattern-study.")
    ] = None,
    seeds: Annotated[
        int | None, typer.Option(help="For each learner. Default: 30 and 10, or 2 with --quick.")
    ] = None,
    quick: Annotated[bool, typer.Option("--quick", help="Runs of 10,000 steps.")] = False,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Run or resume a sweep for each learner, then draw them and judge the paper's claims."""
    out = out or Path("runs", "pattern-study-quick" if quick else "pattern-study")
    for learner, usual_seeds in SEEDS.items():
        job = PatternRun(QUICK_TIMESTEPS, learner) if quick else PatternRun(learner=learner)
        n_seeds = (QUICK_SEEDS if quick else usual_seeds) if seeds is None else seeds
        grid = {"hide_prob": HIDE_PROBS}
        if run_and_report(job, grid, n_seeds, out / learner, workers, scheduler):
            raise typer.Exit(1)
        plot(out / learner)
    arms = [load_sweep(out / learner).assign(learner=learner) for learner in SEEDS]
    write_summary(pd.concat(arms, ignore_index=True), out / "summary")


def write_summary(table: pd.DataFrame, folder: Path) -> None:
    summaries = summarize(table)
    for name, summary in summaries.items():
        write_csv(summary, folder / f"{name}.csv", float_format="%.5g")
    with atomic_write(folder / "tables.md") as file:
        file.write(page_tables(summaries).encode())
    save_figure(draw_learners(table), folder / "learners.png")
    print(summaries["claims"].to_string(index=False, float_format="{:.3f}".format))
    print(f"Intervals and verdicts need {MIN_SEEDS} seeds or more.")
    print(f"The summaries are in {folder}.")


if __name__ == "__main__":
    try:
        typer.run(main)
    except (ValueError, OSError) as error:
        raise SystemExit(f"Error: {error}") from error
