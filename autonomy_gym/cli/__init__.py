"""The `autonomy-gym` command. Each subcommand imports its heavy libraries only when it runs."""

import re
import sys

import gymnasium as gym
import typer

from autonomy_gym.cli import empowerment, explain, grid, measure, plot, report, sweep, train

app = typer.Typer(
    help="Measure whether an agent runs on its own memory or is driven by its environment.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    train.train,
    explain.explain,
    measure.measure,
    grid.grid,
    empowerment.empowerment,
    sweep.sweep,
    plot.plot,
    report.report,
):
    app.command()(command)


def main() -> None:
    try:
        app()
    except (ValueError, OSError, gym.error.Error) as error:
        sys.exit("Error: " + re.sub(r"\s*\n\s*", " ", str(error)))
