"""Running a job over a grid of settings and seeds, on local cores or on a Dask cluster."""

import pickle
import platform
import time
import traceback
import warnings
from collections.abc import Generator, Iterable, Iterator, Mapping
from concurrent.futures import CancelledError
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import cloudpickle
import joblib
import pandas as pd

from autonomy_gym._utils.checks import check_integer
from autonomy_gym._utils.progress import progress_bar
from autonomy_gym.experiments.sweep.conditions import Conditions, watching_files
from autonomy_gym.experiments.sweep.folder import Run, SweepFolder, as_stored
from autonomy_gym.experiments.sweep.jobs import Job, describe
from autonomy_gym.experiments.sweep.processes import Processes
from autonomy_gym.experiments.sweep.reach import Reach

MAX_RUNS = 100_000
CONNECT_SECONDS, WORKER_SECONDS = 10, 60
LIBRARIES = (
    *("autonomy-gym", "gymnasium", "numba", "numpy", "scipy"),
    *("sb3-contrib", "stable-baselines3", "torch"),
)


@dataclass(frozen=True)
class Failure:
    """A run that raised an error or lost its process.

    Attributes:
        settings: Its values from the grid.
        seed: Its seed.
        error: The cause, in one line.
        traceback_file: The file that holds the traceback.
    """

    settings: dict[str, Any]
    seed: int
    error: str
    traceback_file: Path

    def __str__(self) -> str:
        run = ", ".join(f"{k}={v!r}" for k, v in {**self.settings, "seed": self.seed}.items())
        return f"The run with {run} failed: {self.error} (see {self.traceback_file})"


@dataclass(frozen=True)
class SweepReport:
    """What one call of `run_sweep` did.

    Attributes:
        n_finished: The runs that finished now.
        n_skipped: The runs that had finished before.
        failures: The runs that failed, which the next call tries again.
    """

    n_finished: int
    n_skipped: int
    failures: tuple[Failure, ...]


def run_sweep(
    job: Job,
    grid: Mapping[str, Iterable[object]],
    seeds: int,
    folder: str | Path,
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: bool = True,
) -> SweepReport:
    """Call `job(seed, **settings)` for each seed and each combination of the grid's values.

    Runs go seed by seed, so what has finished at any time covers the grid evenly. Calling this
    again does the runs that are missing or have failed; only `seeds` may differ then.

    Args:
        job: A function, a `partial` or a callable dataclass that returns a table. The folder is
            tied to its name, to the values and globals that it reads, and to the files they name.
        grid: The values of each setting.
        seeds: The number of seeds, which count from 0.
        folder: Where results go. Only this process writes there.
        workers: The number of local processes; by default one for each core.
        scheduler: The address of a Dask scheduler, whose workers then do the runs.
        progress: Whether to show progress on standard error.

    Returns:
        The numbers of runs done and skipped, and the failures. `load_sweep` reads the results.

    Raises:
        ValueError: If the grid is malformed, or the folder's runs had other settings, globals,
            files or another estimator.
        OSError: If the folder holds other files, is in use or cannot be written.

    Example:
        >>> import pandas as pd
        >>> from autonomy_gym.experiments.sweep import run_sweep
        >>> def job(seed, size):
        ...     return pd.DataFrame({"area": [size * size]})
        >>> run_sweep(job, {"size": [2, 3]}, 2, "squares", workers=1, progress=False)
        SweepReport(n_finished=4, n_skipped=0, failures=())
    """
    store = SweepFolder(Path(folder), describe(job), _checked_grid(grid))
    seeds = check_integer("seeds", seeds)
    check_integer("the number of runs", seeds * store.n_points, maximum=MAX_RUNS)
    runs = [Run(seed, point) for seed in range(seeds) for point in range(store.n_points)]
    # Only the run's own process unpacks the job, so a failure to import it is that run's failure.
    packed, failures = cloudpickle.dumps(job), []
    now, texts = _conditions_of(job)
    with _parallel(workers, scheduler) as parallel, store.claimed():
        pending, shared = _resume(store, runs, now)
        with (
            closing(Processes()) as processes,
            progress_bar(f"{len(pending):,} runs", len(pending), show=progress) as advance,
        ):
            attempt = joblib.delayed(_attempt)
            tasks = (attempt(processes, packed, texts, run, store.settings(run)) for run in pending)
            with _abortable(parallel(tasks)) as outcomes:
                for run, outcome in outcomes:
                    if "columns" in outcome:
                        own = replace(now, files=outcome.pop("files"))
                        with _refusing_to_pool(store):
                            shared = shared.merged(own)
                        store.save(run, own, **outcome)
                    else:
                        failures.append(_failure(store, run, **outcome))
                    advance(1)
    return SweepReport(len(pending) - len(failures), len(runs) - len(pending), tuple(failures))


def _failure(store: SweepFolder, run: Run, error: str, traceback: str) -> Failure:
    return Failure(store.settings(run), run.seed, error, store.save_error(run, traceback))


def _conditions_of(job: Job) -> tuple[Conditions, set[str]]:
    """With the texts that the job can read, any of which may name a file where it runs."""
    from autonomy_gym.estimation import Estimator

    (reach := Reach()).digest(job)
    code = joblib.hash(reach.code)
    return Conditions(Estimator().method, reach.globals, code=code), reach.texts


def _resume(store: SweepFolder, runs: list[Run], now: Conditions) -> tuple[list[Run], Conditions]:
    """The runs still to do, and the conditions that they must share with the finished ones."""
    pending, earlier = set(runs), None
    for run, _, earlier, _ in store.finished():  # noqa: B007
        pending.discard(run)
    if earlier is None:
        return runs, now
    if not pending and earlier.method != now.method:
        warnings.warn(
            f"All runs in {store.path} are finished, but their estimator was {earlier.method}. "
            f"For values of {now.method}, use a new folder.",
            stacklevel=3,
        )
    else:
        with _refusing_to_pool(store):
            earlier.check_resumable(now)
    return sorted(pending), earlier


@contextmanager
def _refusing_to_pool(store: SweepFolder) -> Iterator[None]:
    try:
        yield
    except ValueError as difference:
        raise ValueError(
            f"{store.path} holds runs with other settings: {difference}. They are kept, and can "
            "be read and plotted. Go back to their settings to add runs, or choose another folder."
        ) from None


@contextmanager
def _abortable(outcomes: Generator[Any, None, None]) -> Iterator[Iterator[Any]]:
    """Hand an error to joblib, which would otherwise add a warning about the unread results."""
    try:
        yield outcomes
    except BaseException as error:
        outcomes.throw(error)
        raise


def library_versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {name: version(name) for name in LIBRARIES}


@contextmanager
def _parallel(workers: int | None, scheduler: str | None) -> Iterator[Any]:
    parallel = partial(joblib.Parallel, batch_size=1, return_as="generator_unordered")
    if scheduler is None:
        n_jobs = -1 if workers is None else check_integer("workers", workers, maximum=4096)
        with parallel(n_jobs, backend="threading") as local:
            yield local
        return
    if workers is not None:
        raise ValueError("A cluster has its own workers. Pass either workers or scheduler.")
    with (
        _connect(scheduler) as client,
        joblib.parallel_config("dask", client=client),
        parallel(-1) as cluster,
    ):
        yield cluster


@contextmanager
def _connect(scheduler: str) -> Iterator[Any]:
    try:
        from distributed import Client
    except ImportError as error:
        raise ValueError("A cluster needs Dask: pip install 'autonomy-gym[dask]'.") from error

    with Client(scheduler, timeout=CONNECT_SECONDS, set_as_default=False) as client:
        try:
            client.wait_for_workers(1, timeout=WORKER_SECONDS)
            client.run(library_versions)
        except (ImportError, TimeoutError) as error:
            raise OSError(
                f"The cluster at {scheduler} needs workers that have autonomy-gym: {error}"
            ) from error
        try:
            yield client
        except CancelledError as error:
            raise OSError(
                f"Lost the cluster at {scheduler}. Finished runs are kept, so resume the sweep."
            ) from error


def _attempt(
    processes: Processes, job: bytes, texts: set[str], run: Run, settings: dict[str, Any]
) -> tuple[Run, dict[str, Any]]:
    try:
        return run, processes.call(_execute, job, texts, run.seed, settings)
    except ChildProcessError as error:
        cause = "its process died, as when memory runs out or an extension crashes."
        return run, {"error": cause, "traceback": "".join(traceback.format_exception(error))}


def _execute(job: bytes, texts: set[str], seed: int, settings: dict[str, Any]) -> dict[str, Any]:
    start = time.process_time()
    try:
        (reach := Reach()).digest(settings)
        with watching_files(sorted(texts | reach.texts)) as files:
            table = pd.DataFrame(pickle.loads(job)(seed, **settings))
        if any(table.index.names) or table.index.dtype.kind != "i":
            table = table.reset_index()
        if not table.columns.is_unique:
            raise ValueError(f"The job's table has a column twice: {list(table.columns)}.")
        if taken := {"seed", *settings} & set(table.columns):
            raise ValueError(f"The job's table has the columns {taken}, which the sweep adds.")
        columns = as_stored(table.to_dict("list"))
    except (Exception, SystemExit) as error:
        return {"error": f"{type(error).__name__}: {error}", "traceback": traceback.format_exc()}
    return {
        "versions": library_versions(),
        "cpu_seconds": time.process_time() - start,
        "files": files,
        "columns": columns,
    }


def _checked_grid(grid: Mapping[str, Iterable[Any]]) -> dict[str, list[Any]]:
    checked = {}
    for name, given in grid.items():
        if name == "seed":
            raise ValueError("The grid cannot vary seed. Give the number of seeds instead.")
        is_list = isinstance(given, Iterable) and not isinstance(given, str)
        values = checked[name] = list(given) if is_list else []
        if not values:
            raise ValueError(f"The grid needs a list of values for {name}, got {given!r}.")
        # 1 and 1.0 are one setting, and NaN would never be found again in the folder.
        if len({v if isinstance(v, int | float) else repr(v) for v in values}) < len(values):
            raise ValueError(f"The grid has a value of {name} twice: {values}.")
        if any(isinstance(value, float) and value != value for value in values):
            raise ValueError(f"The grid has NaN as a value of {name}.")
    return checked
