"""What a run depended on besides its arguments. Runs that differ in any of it are never pooled."""

import os
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, Self

from autonomy_gym._utils.files import digest_of

UNNAMED_METHOD = "that of an earlier autonomy-gym"
# What a file counts as, where it had no one content.
OUTPUT, CHANGED = "written by the job", "changed in mid-run"


@dataclass(frozen=True)
class Conditions:
    method: str
    """That of the default estimator, which any job may use."""
    globals: Mapping[str, Any] = field(default_factory=dict)
    files: Mapping[str, str] = field(default_factory=dict)
    """The digest of each file that the job or the run's settings name."""
    code: str = ""

    def merged(self, other: Self) -> Self:
        """What holds for both. A difference is a `ValueError` that names it."""
        if self.method != other.method:
            raise ValueError(f"the estimator was {self.method} and is now {other.method}")
        for name in sorted(self.globals.keys() & other.globals.keys()):
            if (old := self.globals[name]) != (new := other.globals[name]):
                raise ValueError(f"the global {name} was {old} and is now {new}")
        files = dict(self.files)
        for name, digest in other.files.items():
            if OUTPUT in (files.setdefault(name, digest), digest):
                files[name] = OUTPUT
            elif files[name] != digest:
                raise ValueError(f"the file {name} has changed")
        return type(self)(self.method, {**self.globals, **other.globals}, files, other.code)

    def check_resumable(self, now: Self) -> None:
        """Raise if runs made `now` would differ from those made under these conditions."""
        inputs = (name for name, digest in self.files.items() if digest != CHANGED)
        self.merged(type(self)(now.method, now.globals, _digests(inputs)))
        if self.code != now.code:
            warnings.warn(
                "The job's code has changed since the sweep's earlier runs. If that affects the "
                "results, as another estimator would, use a new folder.",
                stacklevel=4,
            )


@contextmanager
def watching_files(names: Iterable[str]) -> Iterator[dict[str, str]]:
    """Yield the digests of those that are files, corrected at the end for what befell them."""
    files, written = _digests(names), _written_paths()
    written.clear()
    yield files
    for name, digest in files.items():
        if os.path.abspath(Path(name).expanduser()) in written:  # noqa: PTH100
            files[name] = OUTPUT
        elif digest_of(name) != digest:
            files[name] = CHANGED


def _digests(names: Iterable[str]) -> dict[str, str]:
    # A script may name itself, by `__file__`, and its code is free to change.
    return {n: digest for n in names if not n.endswith(".py") and (digest := digest_of(n))}


@cache
def _written_paths() -> set[str]:
    """Collects what this process opens for writing, to tell a job's log from its input."""
    paths = set()

    def note(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR):
            with suppress(TypeError):
                paths.add(os.path.abspath(os.fsdecode(arguments[0])))  # noqa: PTH100

    sys.addaudithook(note)
    return paths
