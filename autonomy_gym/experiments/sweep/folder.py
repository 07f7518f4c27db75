"""A sweep's folder: `sweep.json` says what is swept, and each finished run is a file in `runs/`."""

import json
import math
import re
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import pandas as pd
from filelock import FileLock, Timeout

from autonomy_gym._utils.files import atomic_write
from autonomy_gym.experiments.sweep.conditions import UNNAMED_METHOD, Conditions
from autonomy_gym.reporting.runs.run import hashable

# The runs of version 1 lack their conditions.
VERSION_KEY, FORMAT_VERSION = "autonomy_gym_sweep_version", 2
MANIFEST = "sweep.json"
RUN_FILE = re.compile(r"point(0|[1-9]\d*)_seed(0|[1-9]\d*)\.json")


class Run(NamedTuple):
    seed: int
    point: int
    """The place of its settings in the grid, with the last setting varying fastest."""


class Finished(NamedTuple):
    run: Run
    table: pd.DataFrame
    conditions: Conditions
    """Those of this run and all before it."""
    versions: dict[str, str]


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

    def save(
        self, run: Run, conditions: Conditions, columns: dict[str, list[Any]], **details: Any
    ) -> None:
        details["conditions"] = asdict(conditions)
        _write(self._file(run), {**self._identity(run), **details, "columns": columns})
        self._error_file(run).unlink(missing_ok=True)

    def save_error(self, run: Run, text: str) -> Path:
        with atomic_write(self._error_file(run)) as file:
            file.write(text.encode(errors="backslashreplace"))
        return self._error_file(run)

    def finished(self) -> Iterator[Finished]:
        """Each finished run, once checked."""
        shared = None
        names = (RUN_FILE.fullmatch(file.name) for file in self.path.glob("runs/*"))
        for point, seed in sorted((int(name[1]), int(name[2])) for name in names if name):
            run, remedy = Run(seed, point), "Move it away; the sweep will then redo that run."
            stored = _read(self._file(run), remedy)
            expected = as_stored(self._identity(run))
            if point >= self.n_points or _first_difference(_flat(expected), _flat(stored)):
                raise ValueError(
                    f"{self._file(run)} holds a run with other settings than {MANIFEST}. If that "
                    f"was edited, restore it. Otherwise the run is foreign. {remedy}"
                )
            try:
                table = pd.DataFrame(dict(stored["columns"]))
                is_old = stored[VERSION_KEY] == 1
                own = Conditions(UNNAMED_METHOD) if is_old else Conditions(**stored["conditions"])
            except (KeyError, TypeError, ValueError) as error:
                raise ValueError(f"{self._file(run)} is damaged. {remedy}") from error
            try:
                shared = shared.merged(own) if shared else own
            except ValueError as error:
                raise ValueError(
                    f"{self._file(run)} differs from the runs before it: {error}. {remedy}"
                ) from None
            yield Finished(run, table, shared, stored.get("versions", {}))

    def n_failed(self) -> int:
        return len(list(self.path.glob("runs/point*.error.txt")))

    def table(self) -> pd.DataFrame:
        """All finished runs: a column for each varied setting, `seed`, and the job's own."""
        tables = []
        for run, table, *_ in self.finished():
            keys = {**self.settings(run), "seed": run.seed}
            labels = {name: [hashable(value)] * len(table) for name, value in keys.items()}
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
        if (name := _first_difference(here, there)) is not None:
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
    """Read the finished runs of a sweep, which may still be running.

    Args:
        folder: The folder that `run_sweep` or `autonomy-gym sweep` wrote.

    Returns:
        The rows of all runs' tables, after a column for each varied setting and one for `seed`.

    Raises:
        FileNotFoundError: If it is not a sweep's folder.
        ValueError: If no run has finished, or a run's file is damaged or from another sweep.

    Example:
        >>> import pandas as pd
        >>> from autonomy_gym.experiments.sweep import load_sweep, run_sweep
        >>> def job(seed, size):
        ...     return pd.DataFrame({"area": [size * size]})
        >>> _ = run_sweep(job, {"size": [2, 3]}, 1, "areas", workers=1, progress=False)
        >>> load_sweep("areas")
           size  seed  area
        0     2     0     4
        1     3     0     9
    """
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


def _first_difference(here: Mapping[str, Any], there: Mapping[str, Any]) -> str | None:
    """A setting that is None equals one that is absent, as a later version may have added it."""
    names = {**here, **there}
    return next((n for n in names if _canonical(here.get(n)) != _canonical(there.get(n))), None)


def _flat(identity: Mapping[str, Any]) -> dict[Any, Any]:
    job = identity.get("job")
    shared = {f"job {k}": v for k, v in job.items()} if isinstance(job, dict) else {}
    return {"settings": identity.get("settings"), "seed": identity.get("seed"), **shared}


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
    if content[VERSION_KEY] not in range(1, FORMAT_VERSION + 1):
        raise ValueError(
            f"{path} has format version {content[VERSION_KEY]!r}, and this autonomy-gym reads "
            f"up to {FORMAT_VERSION}. Upgrade autonomy-gym."
        )
    return content
