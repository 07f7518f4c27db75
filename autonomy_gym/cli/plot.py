"""`autonomy-gym plot`: the paper's figures from a sweep's folder."""

from pathlib import Path
from typing import Annotated

import typer

from autonomy_gym.cli.options import Overwrite, refuse_to_replace


def plot(
    folder: Annotated[Path, typer.Argument(help="The folder of a sweep, finished or not.")],
    out: Annotated[
        Path | None, typer.Option(help="The folder for the figures. [default: FOLDER/figures]")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Draw a sweep as Figures 7 to 10 and A3 of Ingel et al. (2022).

    Each figure is drawn if the sweep has what it shows. Those in FOLDER/figures are redrawn.
    """
    from autonomy_gym.experiments.sweep.folder import SweepFolder
    from autonomy_gym.reporting.plotting import save_figure
    from autonomy_gym.reporting.sweep_figures import sweep_figures

    results = SweepFolder.open(folder)
    figures = sweep_figures(results.table(), results.grid)
    paths = {name: (out or folder / "figures") / name for name in figures}
    if out and not overwrite:
        refuse_to_replace(paths.values())
    for name, path in paths.items():
        verb = "Redrew" if path.exists() else "Drew"
        print(verb, save_figure(figures[name](), path))
