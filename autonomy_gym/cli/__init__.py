"""The `autonomy-gym` command. Each subcommand imports its heavy libraries only when it runs."""

import sys

import gymnasium as gym
import typer

app = typer.Typer(
    help="Measure whether an agent runs on its own memory or is driven by its environment.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def main() -> None:
    try:
        app()
    except (ValueError, OSError, gym.error.Error) as error:
        sys.exit(f"Error: {error}")
