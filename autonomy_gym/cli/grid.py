"""`autonomy-gym grid`: the grid study of Ingel et al. (2022)."""

from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from autonomy_gym._utils.checks import check_choice, check_integer, check_probability
from autonomy_gym.cli.options import Overwrite, new_run_folder, refuse_to_replace

if TYPE_CHECKING:
    from autonomy_gym.information.measures import Measures

PAPER_VANISH_PROBS = (0.04, 0.1)
MAX_VANISH_PROBS = 20


def grid(
    vanish_prob: Annotated[
        list[float] | None,
        typer.Option(
            metavar="P",
            help="The chance that the food vanishes in a step. May be repeated. "
            "[default: 0.04 and 0.1]",
        ),
    ] = None,
    size: Annotated[int, typer.Option(help="Cells along a side.")] = 5,
    discount: Annotated[float, typer.Option(help="The discount of policy iteration.")] = 0.9,
    start: Annotated[
        str, typer.Option(metavar="fixed|uniform", help="The start to print and log.")
    ] = "fixed",
    pid: Annotated[
        str, typer.Option(metavar="broja|sx", help="The decomposition to print and log.")
    ] = "broja",
    out: Annotated[
        Path | None,
        typer.Option(help="The folder for the figures and grid.csv. [default: a new runs/grid_N]"),
    ] = None,
    tensorboard: Annotated[
        Path | None, typer.Option(help="Also log the printed tables as runs in this folder.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Reproduce the paper's grid study exactly, with the optimal policy beside the published."""
    from autonomy_gym.exact.grid import GREEDY_RULES
    from autonomy_gym.reporting import grid_report as report

    probs = list(dict.fromkeys(vanish_prob or PAPER_VANISH_PROBS))
    check_integer("the number of --vanish-prob", len(probs), maximum=MAX_VANISH_PROBS)
    for prob in probs:
        check_probability("--vanish-prob", prob)
    check_choice("--start", start, report.STARTS)
    check_choice("--pid", pid, report.PIDS)
    cases = [report.Case(prob, rule, start, pid) for prob, rule in product(probs, GREEDY_RULES)]
    runs = {case: tensorboard / case.run_name for case in cases} if tensorboard else {}
    if not overwrite:
        refuse_to_replace([out / name for name in report.FILES] if out else [])
        refuse_to_replace(file for run in runs.values() for file in report.event_files(run))

    studies = report.run_studies(probs, size, discount)
    print(f"In bits. S is the destination corners and E the food; {start} start, {pid}.")
    for case in cases:
        print(f"\nvanish_prob {case.vanish_prob}, {report.RULE_NAMES[case.greedy]} ({case.greedy})")
        _print_study(studies[case])
    folder = out or new_run_folder("grid")
    report.save_report(studies, folder)
    print(f"\nWrote {', '.join(report.FILES)} to {folder}")
    for case, run in runs.items():
        report.write_tensorboard(studies[case], run)
    if runs:
        print(f"See the runs with: tensorboard --logdir {tensorboard}")


def _print_study(study: "list[Measures]") -> None:
    from autonomy_gym.information.measures import FIELDS, label

    header = ["iter", *map(label, FIELDS)]
    rows = [[str(k), *(f"{v:z.4f}" for v in m.values().values())] for k, m in enumerate(study)]
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    for row in (header, *rows):
        print("  ".join(cell.rjust(width) for cell, width in zip(row, widths, strict=True)))
