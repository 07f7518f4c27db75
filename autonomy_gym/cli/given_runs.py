"""The runs that `report` and `plot` are given."""

import glob
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from autonomy_gym.experiments.stored_runs import StoredRuns

Groups = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME=PATH",
        help="Vouch that the callback logs at PATH, which may hold a *, are seeds of one "
        "experiment, so that they are averaged. May be repeated.",
    ),
]
MAX_NOTES_SHOWN = 10


def read_given(paths: Iterable[Path], groups: Iterable[str]) -> "StoredRuns":
    """Read them, and say on standard error what was left out."""
    from autonomy_gym.experiments.stored_runs import Place, read_runs

    places = [Place(match, None) for path in paths for match in _matches(path)]
    for option in groups:
        name, path = _name_and_path(option)
        places += [Place(match, name) for match in _matches(path)]
    stored = read_runs(places)
    for note in stored.notes[:MAX_NOTES_SHOWN]:
        print(note, file=sys.stderr)
    alone = [g for g in stored.groups if not g.runs[0].origin.settings and "a_m" in g.columns]
    if len(alone) > 1 and not groups:
        print(
            "A callback's log doesn't record its task and agent, so none were averaged. If some "
            "are seeds of one experiment, name them with --group NAME=PATH.",
            file=sys.stderr,
        )
    return stored


def _name_and_path(option: str) -> tuple[str, Path]:
    """Either may hold an equals sign, as in lr=0.1=runs/lr=0.1."""
    splits = [(option[:i].strip(), option[i + 1 :]) for i, c in enumerate(option) if c == "="]
    usable = [(name, Path(path).expanduser()) for name, path in splits if name and path]
    if not usable:
        raise ValueError(f"--group takes NAME=PATH, such as lstm=runs/lstm, got {option!r}.")
    return next((split for split in usable if _matches(split[1])[0].exists()), usable[0])


def _matches(path: Path) -> list[Path]:
    """No shell expands a pattern after NAME=, and that of Windows expands none."""
    matches = [] if path.exists() else sorted(glob.glob(str(path)))  # noqa: PTH207
    return [Path(match) for match in matches] or [path]
