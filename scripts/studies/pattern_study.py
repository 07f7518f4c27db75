"""The repeating-pattern study of Ingel et al. (2022).

python -m scripts.studies.pattern_study --help
"""

from pathlib import Path
from typing import Annotated

import typer

from autonomy_gym.cli.plot import plot
from autonomy_gym.cli.sweep import Scheduler, Workers, run_and_report
from autonomy_gym.experiments.sweep.folder import load_sweep, write_csv
from autonomy_gym.reporting.sweep_summary import final_values
from scripts.studies.pattern_claims import MIN_SEEDS, correlations, judge_claims
from scripts.studies.pattern_run import PatternRun

HIDE_PROBS = [tenths / 10 for tenths in range(11)]


def main(
    out: Annotated[
        Path | None, typer.Option(help="The results folder. Default: runs/pattern-study.")
    ] = None,
    seeds: Annotated[int | None, typer.Option(help="Default: 30, or 2 with --quick.")] = None,
    quick: Annotated[bool, typer.Option("--quick", help="Runs of 10,000 steps.")] = False,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Run or resume the study, then draw its figures and judge the paper's claims."""
    job, usual_seeds = (PatternRun(10_000), 2) if quick else (PatternRun(), 30)
    out = out or Path("runs", "pattern-study-quick" if quick else "pattern-study")
    seeds = usual_seeds if seeds is None else seeds
    if run_and_report(job, {"hide_prob": HIDE_PROBS}, seeds, out, workers, scheduler):
        raise typer.Exit(1)
    plot(out)
    table = load_sweep(out)
    summaries = {
        "final": final_values(table, ["hide_prob"]),
        "correlations": correlations(table),
        "claims": judge_claims(table),
    }
    for name, summary in summaries.items():
        write_csv(summary, out / "summary" / f"{name}.csv", float_format="%.5g")
    print(summaries["claims"].to_string(index=False, float_format="{:.3f}".format))
    print(f"Intervals and verdicts need {MIN_SEEDS} seeds or more.")
    print(f"The summaries are in {out / 'summary'}.")


if __name__ == "__main__":
    try:
        typer.run(main)
    except (ValueError, OSError) as error:
        raise SystemExit(f"Error: {error}") from error
