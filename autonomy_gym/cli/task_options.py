"""The options by which `measure` and `explain` find a saved model and the task that it plays."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

from autonomy_gym._utils.checks import check_integer

PlayedEnv = Annotated[
    str | None,
    typer.Option(help="For a model: the Gymnasium id to play. [default: the recorded one]"),
]
Wrappers = Annotated[
    list[str] | None,
    typer.Option(metavar="MODULE.CLASS", help="A wrapper of the environment. May be repeated."),
]
Statistics = Annotated[
    Path | None, typer.Option(help="VecNormalize's file. [default: the one beside the model]")
]
NoStatistics = Annotated[
    bool, typer.Option("--no-vecnormalize", help="Leave the observations as they are.")
]
FrameStack = Annotated[int | None, typer.Option(help="The frames of VecFrameStack.")]
Episodes = Annotated[int | None, typer.Option(help="Episodes to play.")]
Stochastic = Annotated[bool, typer.Option("--stochastic", help="Sample the actions.")]
Seed = Annotated[
    int | None, typer.Option(help="Decides the episodes and the estimate. [default: 0]")
]


@dataclass(frozen=True)
class TaskOptions:
    """What the command line says about the task. Each option replaces that part of the record."""

    env_id: str | None
    settings: Mapping[str, Any]
    wrappers: Sequence[str]
    frame_stack: int | None
    statistics: Path | None
    no_statistics: bool

    def __post_init__(self) -> None:
        if self.statistics and self.no_statistics:
            raise ValueError("Pass either --vecnormalize or --no-vecnormalize.")
        if self.frame_stack is not None:
            check_integer("--frame-stack", self.frame_stack, maximum=1000)


def existing_file(path: Path, wanted: str) -> Path:
    """A folder stands for its only archive, or else for the final one of `train` or of RL Zoo."""
    if path.is_file():
        return path
    if not path.is_dir():
        raise FileNotFoundError(f"There is no file {path}. Pass {wanted}.")
    archives = sorted(path.glob("*.zip"))
    final = [a for a in archives if a.name == "model.zip" or a.with_suffix("").is_dir()]
    for choice in (archives, final):
        if len(choice) == 1:
            return choice[0]
    found = f"{len(archives)} archives, such as {archives[0].name}" if archives else "no archive"
    raise ValueError(f"{path} holds {found}. Pass the file to measure.")
