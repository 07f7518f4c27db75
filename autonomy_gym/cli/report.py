"""`autonomy-gym report`: one page about any number of runs."""

from pathlib import Path
from typing import Annotated

import typer

from autonomy_gym.cli.given_runs import Groups, read_given


def report(
    runs: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="RUN...",
            help="Folders of train or sweep, a callback's CSV files, or folders that hold any.",
        ),
    ] = None,
    group: Groups = None,
    out: Annotated[Path, typer.Option(help="The page to write.")] = Path("report.html"),
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace --out even if it is no report.")
    ] = False,
) -> None:
    """Write one self-contained page: the answer, curves, final values, flags and settings.

    Seeds are averaged only if they share their task, their agent and the way they were measured.
    """
    from autonomy_gym.reporting.page import is_our_page
    from autonomy_gym.reporting.runs.groups import count_runs
    from autonomy_gym.reporting.runs.report import TITLE, report_page

    if out.is_dir():
        raise IsADirectoryError(f"{out} is a folder. Name a file, such as {out / 'report.html'}.")
    if out.exists() and out.stat().st_size and not (overwrite or is_our_page(out, TITLE)):
        raise FileExistsError(f"{out} exists and is no report. Name another, or pass --overwrite.")
    stored = read_given(runs or [], group or [])
    report_page(stored.groups, stored.notes).save(out)
    n_runs = count_runs(run for each in stored.groups for run in each.runs)
    print(f"Wrote {out}. Runs: {n_runs:,}. Groups of seeds: {len(stored.groups):,}.")
