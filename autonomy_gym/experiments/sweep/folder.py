"""A sweep's folder: `sweep.json` says what is swept, and each finished run is a file in `runs/`."""

import json
import math
import re
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import pandas as pd
from filelock import FileLock, Timeout

from autonomy_gym._utils.files import atomic_write

VERSION_KEY, FORMAT_VERSION = "autonomy_gym_sweep_version", 1
MANIFEST = "sweep.json"
RUN_FILE = re.compile(r"point(0|[1-9]\d*)_seed(0|[1-9]\d*)\.json")


class Run(NamedTuple):
    seed: int
    point: int
    """The place of its settings in the grid, with the last setting varying fastest."""


@dataclass(frozen=True)
class SweepFolder:
    """`job` holds the settings that all runs share, and `grid` the values of those that vary."""

    path: Path
    job: Mapping[str, Any]
    grid: Mapping[str, list[Any]]

    @classmethod
    def open(cls, path: str | Path) -> Self:
        path = Path(path)
        if not (path / MANIFEST).is_file():
            raise FileNotFoundError(f"{path} has no {MANIFEST}. Pass the folder of a sweep.")
        manifest = _read(path / MANIFEST, "Restore it, or start anew in another folder.")
        job, grid = manifest.get("job"), manifest.get("grid")
        is_whole = isinstance(job, dict) and isinstance(grid, dict)
        if not (is_whole and all(isinstance(values, list) for values in manifest["grid"].values())):
            raise ValueError(f"{path / MANIFEST} is damaged. Restore it, or use another folder.")
        return cls(path, manifest["job"], manifest["grid"])

    @property
    def n_points(self) -> int:
        return math.prod(map(len, self.grid.values()))

    def settings(self, run: Run) -> dict[str, Any]:
        settings, rest = {}, run.point
        for name in reversed(list(self.grid)):
            rest, index = divmod(rest, len(self.grid[name]))
            settings[name] = self.grid[name][index]
        return {name: settings[name] for name in self.grid}

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Make the folder or check that it is this sweep's, and keep other sweeps out meanwhile."""
        manifest = {"job": self.job, "grid": self.grid}
        _encode(manifest)
        self._check_is_ours()
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.path / ".lock").acquire(timeout=0)
        except Timeout:
            raise OSError(f"Another sweep is running in {self.path}. Let it end first.") from None
        with lock:
            if not self._check_is_ours():
                _write(self.path / MANIFEST, manifest)
            (self.path / "runs").mkdir(exist_ok=True)
            # Find out now, not after the first run, whether results can be written.
            with tempfile.TemporaryFile(dir=self.path / "runs", buffering=0) as probe:
                probe.write(b"\n")
            for leftover in self.path.glob("runs/.point*.partial"):
                leftover.unlink()
            yield

    def save(self, run: Run, columns: dict[str, list[Any]], **details: Any) -> None:
        _write(self._file(run), {**self._identity(run), **details, "columns": columns})
        self._error_file(run).unlink(missing_ok=True)

    def save_error(self, run: Run, text: str) -> Path:
        with atomic_write(self._error_file(run)) as file:
            file.write(text.encode(errors="backslashreplace"))
        return self._error_file(run)

    def finished(self) -> Iterator[tuple[Run, pd.DataFrame]]:
        """Each finished run with its own table, once its file has been checked."""
        names = (RUN_FILE.fullmatch(file.name) for file in self.path.glob("runs/*"))
        for point, seed in sorted((int(name[1]), int(name[2])) for name in names if name):
            run, remedy = Run(seed, point), "Move it away; the sweep will then redo that run."
            stored = _read(self._file(run), remedy)
            expected = as_stored(self._identity(run))
            found = {key: stored.get(key) for key in expected}
            if point >= self.n_points or _canonical(found) != _canonical(expected):
                raise ValueError(f"{self._file(run)} holds a run with other settings. {remedy}")
            try:
                table = pd.DataFrame(dict(stored["columns"]))
            except (KeyError, TypeError, ValueError) as error:
                raise ValueError(f"{self._file(run)} is damaged. {remedy}") from error
            yield run, table

    def table(self) -> pd.DataFrame:
        """All finished runs: a column for each varied setting, `seed`, and the job's own."""
        tables = []
        for run, table in self.finished():
            keys = {**self.settings(run), "seed": run.seed}
            labels = {name: [_hashable(value)] * len(table) for name, value in keys.items()}
            tables.append(pd.concat([pd.DataFrame(labels), table], axis=1))
        if not tables:
            raise ValueError(f"No run in {self.path} has finished yet.")
        return pd.concat(tables, ignore_index=True)

    def _check_is_ours(self) -> bool:
        """Whether the sweep has been started before."""
        if not (self.path / MANIFEST).exists():
            if self.path.is_file() or any(self.path.glob("[!.]*")):
                raise FileExistsError(
                    f"{self.path} is neither empty nor a sweep's folder. Choose another."
                )
            return False
        there, here = self.open(self.path)._description(), as_stored(self._description())
        for name in {**here, **there}:
            if _canonical(here.get(name)) != _canonical(there.get(name)):
                raise ValueError(
                    f"{self.path} holds a sweep with other settings: {name} is "
                    f"{there.get(name)!r} there and {here.get(name)!r} here. "
                    "Repeat its settings to resume it, or choose another folder."
                )
        return True

    def _description(self) -> dict[str, Any]:
        # The order of the grid's names decides the numbers of its points.
        grid = {f"the grid's {name}": values for name, values in self.grid.items()}
        return {**self.job, "the grid": list(self.grid), **grid}

    def _identity(self, run: Run) -> dict[str, Any]:
        return {"job": self.job, "settings": self.settings(run), "seed": run.seed}

    def _file(self, run: Run) -> Path:
        return self.path / "runs" / f"point{run.point}_seed{run.seed}.json"

    def _error_file(self, run: Run) -> Path:
        return self._file(run).with_suffix(".error.txt")


def load_sweep(folder: str | Path) -> pd.DataFrame:
    """A sweep's finished runs as one table, with a row for each measurement."""
    return SweepFolder.open(folder).table()


def write_csv(table: pd.DataFrame, path: Path, **options: Any) -> None:
    """Text that a spreadsheet would take for a formula gets a leading apostrophe."""

    def as_text(value: Any) -> Any:
        is_formula = isinstance(value, str) and value.startswith(tuple("=+-@\t\r"))
        return f"'{value}" if is_formula else value

    labels = table.select_dtypes(exclude=["number", "bool"])
    table = table.copy(deep=False)
    table[labels.columns] = labels.map(as_text)
    with atomic_write(path) as file:
        table.rename(columns=as_text).to_csv(file, index=False, **options)


def _hashable(value: Any) -> Any:
    if isinstance(value, dict):
        return repr(value)
    return tuple(map(_hashable, value)) if isinstance(value, list) else value


def _encode(content: Any) -> str:
    def as_plain(value: Any) -> Any:
        if not hasattr(value, "tolist"):
            raise ValueError(
                f"A sweep stores numbers, text, lists and dicts of them, but got {value!r}."
            )
        return value.tolist()

    return json.dumps(content, default=as_plain)


def as_stored(content: Any) -> Any:
    """What it will read back as. What a file cannot hold is a `ValueError`."""
    return json.loads(_encode(content))


def _canonical(stored: Any) -> Any:
    """A form in which NaN equals NaN."""
    return json.loads(json.dumps(stored), parse_constant=str)


def _write(path: Path, content: Mapping[str, Any]) -> None:
    with atomic_write(path) as file:
        file.write(_encode({VERSION_KEY: FORMAT_VERSION, **content}).encode())


def _read(path: Path, remedy: str) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is truncated or is not JSON. {remedy}") from error
    if not isinstance(content, dict) or VERSION_KEY not in content:
        raise ValueError(f"{path} was not written by an autonomy-gym sweep. {remedy}")
    if content[VERSION_KEY] != FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {content[VERSION_KEY]}, and this autonomy-gym reads "
            f"version {FORMAT_VERSION}. Upgrade autonomy-gym."
        )
    return content
