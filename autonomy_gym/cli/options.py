"""Reading the options that several subcommands share."""

import ast
from collections.abc import Iterable
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Annotated, Any

import typer

EnvSettings = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="NAME=VALUE",
        help="An argument of the environment, such as hide_prob=0.5. May be repeated.",
    ),
]
RunSettings = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="NAME=VALUE",
        help="An argument of the environment, such as hide_prob=0.5, or a setting of the agent, "
        "such as agent.hidden_size=64. May be repeated.",
    ),
]
Cell = Annotated[
    str | None,
    typer.Option(
        metavar="lstm|gru|rnn|attention",
        help="The agent's memory, or MODULE:CLASS for your own. [default: lstm]",
    ),
]
EnvStateChoice = Annotated[
    str | None,
    typer.Option(
        metavar="state|observation",
        help="What E is. [default: the state where the environment has one]",
    ),
]
Blur = Annotated[
    float | None,
    typer.Option(help="The size of the noise through which the memory is seen. [default: 0.1]"),
]
EnvId = Annotated[str, typer.Option(help="A Gymnasium id.")]
Agent = Annotated[str, typer.Option(metavar="recurrent-ppo|recurrent-dqn", help="The algorithm.")]
Steps = Annotated[int | None, typer.Option(help="Timesteps of a run. [default: the preset's]")]
EvalFreq = Annotated[
    int | None, typer.Option(help="Timesteps between measurements. [default: 10 to 50 in a run]")
]
Overwrite = Annotated[
    bool, typer.Option("--overwrite", help="Replace earlier results of this command.")
]


def refuse_to_replace(files: Iterable[Path]) -> None:
    for file in files:
        if file.exists():
            raise FileExistsError(f"{file} exists. Choose another folder, or pass --overwrite.")


def new_run_folder(command: str) -> Path:
    """Create the first runs/COMMAND_N that doesn't exist, also if others do so at the same time."""
    Path("runs").mkdir(exist_ok=True)
    for number in count(1):
        with suppress(FileExistsError):
            (folder := Path("runs", f"{command}_{number}")).mkdir()
            break
    return folder


def parse_value(text: str) -> Any:
    """A Python literal where the text is one, and otherwise the text."""
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text


def parse_settings(settings: Iterable[str] | None) -> dict[str, Any]:
    parsed = {}
    for setting in settings or ():
        name, equals, value = (part.strip() for part in setting.partition("="))
        if not (name and equals):
            raise ValueError(f"--set takes NAME=VALUE, such as hide_prob=0.5, got {setting!r}.")
        parsed[name] = parse_value(value)
    return parsed


def parse_run_settings(settings: Iterable[str] | None, cell: str | None) -> dict[str, Any]:
    """`--cell NAME` is short for `--set agent.cell=NAME`."""
    parsed = parse_settings(settings)
    if cell is not None and parsed.setdefault("agent.cell", cell) != cell:
        raise ValueError("The cell is given with both --cell and --set. Drop one.")
    return parsed
