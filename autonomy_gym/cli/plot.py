"""`autonomy-gym plot`: figures of a sweep, a run or a folder of runs."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from autonomy_gym.cli.given_runs import Groups, read_given
from autonomy_gym.cli.options import Overwrite, refuse_to_replace

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MARK = "autonomy-gym plot"


def plot(
    folder: Annotated[
        Path,
        typer.Argument(help="A folder of train or sweep, a callback's log, or a folder of many."),
    ],
    out: Annotated[
        Path | None, typer.Option(help="The folder for the figures. [default: FOLDER/figures]")
    ] = None,
    group: Groups = None,
    overwrite: Overwrite = False,
) -> None:
    """Draw runs, finished or not: their curves over training, and their final values.

    A sweep is drawn as Figures 7 to 10 and A3 of Ingel et al. (2022), if it has what they show.
    Figures that this command drew in FOLDER/figures are redrawn.
    """
    from autonomy_gym.experiments.stored_runs import is_sweep
    from autonomy_gym.reporting.plotting import save_figure

    figures = _figures(folder, group or [])
    own = (folder if folder.is_dir() else folder.parent) / "figures"
    paths = {name: (out or own) / name for name in figures}
    if not overwrite and (out or not is_sweep(folder)):
        refuse_to_replace(path for path in paths.values() if out or not _is_ours(path))
    for name, path in paths.items():
        verb = "Redrew" if path.exists() else "Drew"
        print(verb, save_figure(figures[name](), path, {"Software": MARK}))


def _is_ours(path: Path) -> bool:
    return path.is_file() and MARK.encode() in path.read_bytes()


def _figures(folder: Path, groups: list[str]) -> dict[str, Callable[[], "Figure"]]:
    from autonomy_gym.experiments.stored_runs import is_sweep
    from autonomy_gym.experiments.sweep.folder import SweepFolder
    from autonomy_gym.reporting.runs.pictures import run_figures
    from autonomy_gym.reporting.sweep_figures import fits_the_paper, sweep_figures

    if is_sweep(folder) and not groups:
        sweep = SweepFolder.open(folder)
        if fits_the_paper(table := sweep.table(), sweep.grid):
            return sweep_figures(table, sweep.grid)
    return run_figures(read_given([folder], groups).groups)
