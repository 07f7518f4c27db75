"""Child processes in which a sweep's runs take place, one at a time in each.

joblib hands runs to threads, here or on Dask workers, and each thread passes its run on to a child.
So runs never share the global generators that SB3 seeds, whatever a worker's number of threads,
and a run that crashes its process takes no other with it.
"""

import gc
import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar

import psutil
from joblib.externals.loky import BrokenProcessPool, ProcessPoolExecutor

Result = TypeVar("Result")

THREAD_POOLS = ("OMP", "OPENBLAS", "MKL", "NUMBA")
ONE_THREAD = {f"{pool}_NUM_THREADS": "1" for pool in THREAD_POOLS} | {"VECLIB_MAXIMUM_THREADS": "1"}
IDLE_SECONDS = 60


class Processes:
    """Children are reused, as importing torch takes seconds."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._all: list[Any] = []
        self._idle: list[Any] = []
        self._is_closed = False

    def __reduce__(self) -> tuple[Any, ...]:
        return _processes_of_this_worker, ()

    def call(self, function: Callable[..., Result], *args: Any) -> Result:
        """Call it in a child. If the child dies, that is a `ChildProcessError`."""
        with self._lock:
            if self._is_closed:
                raise ChildProcessError("The sweep was stopped.")
            child = self._idle.pop() if self._idle else self._start()
            future = child.submit(_call_and_collect, function, *args)
        try:
            result: Result = future.result()
        except BrokenProcessPool as error:
            raise ChildProcessError(str(error)) from error
        self._idle.append(child)
        return result

    def close(self) -> None:
        """End the children, also those in mid-run."""
        with self._lock:
            self._is_closed = True
        for child in self._all:
            child.shutdown(kill_workers=True)

    def _start(self) -> Any:
        self._all.append(
            ProcessPoolExecutor(
                1,
                timeout=IDLE_SECONDS,
                env=ONE_THREAD,
                initializer=_prepare_child,
                initargs=(os.getpid(),),
            )
        )
        return self._all[-1]


@cache
def _processes_of_this_worker() -> Processes:
    # A daemon may have no children, lest they outlive it. Ours see to that themselves.
    multiprocessing.current_process().daemon = False
    return Processes()


def _call_and_collect(function: Callable[..., Result], *args: Any) -> Result:
    """Free the run's model, which refers to itself through its callbacks.

    Python seldom looks for such cycles once torch is loaded. They would pile up until loky took
    them for a leak, and replaced the child.
    """
    try:
        return function(*args)
    finally:
        gc.collect()
        if not gc.get_freeze_count():
            # What outlives the first run is the libraries, which need not be searched again.
            gc.freeze()


def _prepare_child(parent: int) -> None:
    # Ctrl-C is the parent's to handle.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # loky has made itself the default, which a job's own children would not know.
    multiprocessing.set_start_method(None, force=True)
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()


def _end_with(parent: int) -> None:
    """Once the parent is gone, end this process and all that its job has started."""
    # Not by `os.getppid`, which on Windows goes on naming a dead parent.
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(parent)
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.5)
    for descendant in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            descendant.kill()
    os._exit(1)
