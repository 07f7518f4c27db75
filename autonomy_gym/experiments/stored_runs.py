"""Finding and reading runs: folders of `train`, the callbacks' logs, and sweeps."""

import json
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from autonomy_gym.callbacks.results_file import KEY_COLUMNS, SETUP, SUPERSEDED, Row, read_results
from autonomy_gym.experiments import train_record
from autonomy_gym.experiments.sweep.folder import MANIFEST, SweepFolder
from autonomy_gym.reporting.runs.groups import Group, group_runs, tidy_table, without_copies
from autonomy_gym.reporting.runs.run import LABELS, Origin, Run, hashable, runs_in

Paths: TypeAlias = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

MAIN_LOG = "autonomy.csv"
LOG_NAMES = (MAIN_LOG, "empowerment.csv")


class Place(NamedTuple):
    """A log file or a sweep's folder, and the group that the user has put it in."""

    path: Path
    group: str | None


@dataclass(frozen=True)
class StoredRuns:
    """`notes` tell what was left out, and why."""

    groups: list[Group]
    notes: list[str]


def load_runs(paths: Paths | Mapping[str, Paths]) -> pd.DataFrame:
    """Read any mix of `train` folders, callback logs and sweeps, finished or not, as one table.

    What is left out, such as a second copy of a run, is told in a warning.

    Args:
        paths: One or more CSV files of a callback, or folders, which are searched. A log that lacks
            some of its task's arguments, as those of version 0.1.0 do, is a group of its own. To
            vouch that some are seeds of one experiment, pass a dict from its name to their paths.

    Returns:
        A row for each run and measurement. `group`, `run`, `path` and `seed` say whose it is; only
        the runs of one `group` may be averaged. The settings and the labels of the measurement
        follow, and then the values, named as in `load_sweep` or else by their tags.

    Raises:
        FileNotFoundError: If a path does not exist.
        ValueError: If no run is found, or a file is damaged.

    Example:
        >>> from stable_baselines3 import A2C
        >>> import autonomy_gym as ag
        >>> from autonomy_gym.callbacks import AutonomyCallback
        >>> for seed in (0, 1):
        ...     callback = AutonomyCallback(eval_freq=10, n_steps=300, csv_path=f"a2c/{seed}.csv")
        ...     _ = A2C("MlpPolicy", "autonomy_gym/Parity-v0", seed=seed).learn(10, callback)
        >>> ag.load_runs({"A2C": "a2c"})[["group", "run", "timesteps", "a_m"]]
          group    run  timesteps  a_m
        0   A2C  0.csv          0  ...
        1   A2C  0.csv         10  ...
        2   A2C  1.csv          0  ...
        3   A2C  1.csv         10  ...
    """
    named = paths.items() if isinstance(paths, Mapping) else [(None, paths)]
    stored = read_runs(
        Place(Path(path), None if name is None else str(name))
        for name, given in named
        for path in ([given] if isinstance(given, str | os.PathLike) else given)
    )
    for note in stored.notes:
        warnings.warn(note, stacklevel=2)
    return tidy_table(stored.groups)


def read_runs(given: Iterable[Place]) -> StoredRuns:
    notes: list[str] = []
    places = _find(given, notes)
    runs = []
    for place, name in zip(places, _short_names([place.path for place in places]), strict=True):
        is_log = place.path.is_file()
        found = list(_read_log(place, name) if is_log else _read_sweep(place, name, notes))
        if not found:
            notes.append(f"{place.path} has no measurement yet.")
        runs += found
    if not runs:
        raise ValueError(
            " ".join(
                [*notes[:3], "Pass a folder of train or sweep, or a callback's CSV file or folder."]
            )
        )
    runs, copies = without_copies(runs)
    told = (f"{a.origin.name} repeats {b.origin.name}, and counts once." for a, b in copies)
    return StoredRuns(group_runs(runs), [*notes, *dict.fromkeys(told)])


def _find(given: Iterable[Place], notes: list[str]) -> list[Place]:
    """Each log and sweep once, however many of the paths lead to it."""
    places: dict[Path, Place] = {}
    for path, group in given:
        path = path.expanduser()
        if not path.exists():
            raise FileNotFoundError(f"{path} does not exist.")
        found = list(_search(path, set(), notes) if path.is_dir() else _named_file(path))
        if not found:
            notes.append(f"{path} holds no run.")
        for each in found:
            if each.name.endswith(SUPERSEDED):
                notes.append(f"{each} is left out: training went back before its rows.")
                continue
            first = places.setdefault(each.resolve(), Place(each, group))
            if first.group is None:
                places[each.resolve()] = first._replace(group=group)
            elif group not in (None, first.group):
                raise ValueError(f"{each} is in both {first.group} and {group}. Choose one.")
    return list(places.values())


def _named_file(path: Path) -> list[Path]:
    if path.name in (MANIFEST, "results.csv") and is_sweep(path.parent):
        return [path.parent]
    return [path] if path.suffix.lower() in (".csv", ".tsv") or _is_log(path) else []


def _search(folder: Path, seen: set[Path], notes: list[str]) -> Iterator[Path]:
    if folder.resolve() in seen:
        return
    seen.add(folder.resolve())
    if is_sweep(folder):
        yield folder
        return
    if (folder / train_record.RECORD_FILE).exists() and not (folder / MAIN_LOG).exists():
        notes.append(f"{folder} has no measurement yet.")
    for path in sorted(folder.glob("[!.]*"), key=_natural_order):
        if path.is_dir():
            yield from _search(path, seen, notes)
        elif path.suffix.lower() == ".csv" and path.is_file() and _is_log(path):
            yield path


def _natural_order(path: Path) -> tuple[str, int, str]:
    """PPO_2 comes before PPO_10."""
    return path.stem.rstrip("0123456789"), len(path.stem), path.name


def is_sweep(folder: Path) -> bool:
    """A damaged manifest counts, so that it is reported. Another program's does not."""
    manifest = folder / MANIFEST
    return manifest.is_file() and (
        b"autonomy_gym" in manifest.read_bytes() or any(folder.glob("runs/point*_seed*.json"))
    )


def _is_log(path: Path) -> bool:
    with path.open("rb") as file:
        return path.name.endswith(LOG_NAMES) or KEY_COLUMNS[0].encode() in file.read(16_384)


def _short_names(paths: list[Path]) -> list[str]:
    """The ends of the paths that tell them apart, without the usual name of a log."""
    whole = [Path(os.path.abspath(path)) for path in paths]  # noqa: PTH100
    parts = [(path.parent if path.name == MAIN_LOG else path).parts for path in whole]
    shared = len(os.path.commonprefix([each[:-1] for each in parts]))  # noqa: RUF071
    depth = next(n for n in count(2) if len({each[-n:] for each in parts}) == len(set(parts)))
    return [Path(*each[shared:][-depth:]).as_posix() for each in parts]


def _read_log(place: Place, name: str) -> Iterator[Run]:
    curves: dict[tuple[str, str], list[Row]] = {}
    for row in read_results(place.path)[1]:
        curves.setdefault((row["run"], row.get("run_id", "")), []).append(row)
    is_main = place.path.name == MAIN_LOG
    record = train_record.TrainRecord.of_folder(place.path.parent) if is_main else None
    first_id = next(iter(curves), ("", ""))[1]
    numbers = [number for number, _ in curves]
    for (number, run_id), rows in curves.items():
        # Models that write to one file at the same time may take the same number.
        short = f"run {number}" if numbers.count(number) == 1 else f"run {number} ({run_id})"
        own_name = f"{name}, {short}" if len(curves) > 1 else name
        identity = run_id or f"{place.path.resolve()} {number}"
        origin = Origin(own_name, str(place.path), own_name, {}, None, identity)
        # Another model may have been trained into the same folder since.
        if record and run_id == first_id:
            origin = _trained(origin, record, rows[0].get("method", ""))
        else:
            origin = _as_logged(origin, rows, place.path)
        table, constants = _log_table(rows, place.path)
        settings = {**origin.settings, **constants}
        is_empowerment = "empowerment/used" in table
        family = place.group or origin.family
        if is_empowerment and family != own_name:
            family = f"{family} (empowerment)"
        origin = replace(origin, settings=settings, family=family)
        yield from runs_in(table, origin, _prefix_of(place.path))


def _prefix_of(path: Path) -> dict[str, str]:
    """Two callbacks of one run may differ in ways that only their prefix tells."""
    prefix, _, rest = path.name.rpartition("_")
    return {"prefix": prefix} if prefix and rest in LOG_NAMES else {}


def _log_table(rows: list[Row], path: Path) -> tuple[pd.DataFrame, dict[str, str]]:
    """The measurements, and the text that all of them share besides the labels."""
    # A step that was written twice is one measurement.
    rows = list({(*map(row.get, LABELS), row["timesteps"]): row for row in rows}.values())
    columns: dict[str, Any] = {"timesteps": [int(row["timesteps"]) for row in rows]}
    constants = {}
    for name in dict.fromkeys(name for row in rows for name in row):
        cells = [row.get(name, "") for row in rows]
        if "/" in name:
            try:
                columns[name] = np.array([cell or "nan" for cell in cells], dtype=float)
            except ValueError as error:
                raise ValueError(f"Cannot read {name} in {path}: {error}.") from None
        elif name in (*KEY_COLUMNS, "run_id", SETUP) or not any(cells):
            continue
        elif name in LABELS or len(set(cells)) > 1:
            columns[name] = [cell or None for cell in cells]
        else:
            constants[name] = cells[0]
    return pd.DataFrame(columns), constants


def _as_logged(origin: Origin, rows: list[Row], path: Path) -> Origin:
    """With the setup in the callback's rows. One that is incomplete joins no group by itself."""
    try:
        setups = [
            dict(json.loads(text)) for text in dict.fromkeys(r.get(SETUP) or "{}" for r in rows)
        ]
    except (TypeError, ValueError) as error:
        raise ValueError(f"Cannot read the column {SETUP} in {path}: {error}.") from None
    *earlier, settings = setups
    seed, is_complete = settings.pop("seed", None), settings.pop("is_complete", False)
    for name in (name for name in settings if name != "total_timesteps"):
        if len(values := dict.fromkeys(s.get(name) for s in (*earlier, settings))) > 1:
            settings[name] = ", then ".join(map(str, values))
    origin = replace(origin, settings={n: v for n, v in settings.items() if v is not None})
    if seed is not None:
        origin = replace(origin, seed=seed, identity=f"seed {seed}")
    return replace(origin, family=_family(settings)) if is_complete else origin


def _trained(origin: Origin, record: train_record.TrainRecord, method: str) -> Origin:
    fields = {name: v for name, v in asdict(record).items() if name not in ("seed", "files")}
    settings = _flat(fields, method)
    for name, file in record.files.items():
        settings[name] = f"{Path(file['path']).name} (SHA-256 {file['sha256'][:12]})"
    return replace(
        origin,
        family=_family(fields),
        settings=settings,
        seed=record.seed,
        identity=f"seed {record.seed}",
        planned_timesteps=record.timesteps,
    )


def _family(settings: Mapping[str, Any]) -> str:
    return f"{settings['agent']} on {settings['env_id'].removeprefix('autonomy_gym/')}"


def _read_sweep(place: Place, name: str, notes: list[str]) -> Iterator[Run]:
    folder = SweepFolder.open(place.path)
    finished = list(folder.finished())
    if not finished:
        return
    n_expected = folder.n_points * (max(each.run.seed for each in finished) + 1)
    if (n_failed := folder.n_failed()) or len(finished) < n_expected:
        failed = f", and {n_failed:,} failed" if n_failed else ""
        notes.append(f"The sweep {name} is unfinished: {len(finished):,} runs are done{failed}.")
    conditions = finished[-1].conditions
    labels = {"history": 0} if folder.job.get("job") == "TrainingRun" else {}
    files = {f"file {file}": digest[:20] for file, digest in conditions.files.items()}
    for run, table, _, software in finished:
        method = str(table["method"].iloc[0]) if "method" in table and len(table) else ""
        shared = _flat(folder.job, method) | _flat(conditions.globals, method) | files
        if not method:
            shared["default_estimator"] = conditions.method
        varied = {key: hashable(value) for key, value in folder.settings(run).items()}
        origin = Origin(
            name=", ".join([name, *(f"{k}={v}" for k, v in varied.items()), f"seed {run.seed}"]),
            path=str(place.path),
            family=place.group or name,
            settings=shared | varied,
            seed=run.seed,
            identity=f"seed {run.seed}",
            software=software,
        )
        # A job may return a callback's `to_dataframe()`, whose setup differs by seed.
        is_ours = SETUP in table and "agent_state" in table
        yield from runs_in(table.drop(columns=SETUP) if is_ours else table, origin, labels)


def _flat(fields: Mapping[str, Any], method: str) -> dict[str, Any]:
    """The fields that are set. Nested settings are taken out, and named as in a grid."""
    nested = {k: v for k, v in fields.items() if k.endswith("settings") and isinstance(v, dict)}
    flat = {
        "total_timesteps" if name == "timesteps" else name: hashable(value)
        for name, value in fields.items()
        if name not in nested and value is not None
    }
    if f"blur={flat.get('blur')}" in method:
        del flat["blur"]
    for outer, settings in nested.items():
        prefix = "agent." if outer == "agent_settings" else ""
        for name, value in settings.items():
            is_taken = (short := f"{prefix}{name}") in flat or short in LABELS
            flat[f"{outer}.{name}" if is_taken else short] = hashable(value)
    return flat
