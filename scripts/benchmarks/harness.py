"""Timing and reporting shared by all benchmarks."""

import time
import tracemalloc
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Row:
    """One case. `baseline` names what `baseline_seconds` timed; `note` holds any other figure."""

    case: str
    seconds: float | None = None
    baseline: str = ""
    baseline_seconds: float | None = None
    peak_bytes: int | None = None
    note: str = ""


def best_time(job: Callable[[], object], *, repeats: int = 5, warm_up: bool = True) -> float:
    """The least CPU time of several calls, which other load on the machine disturbs least."""
    if warm_up:
        job()
    times = []
    for _ in range(repeats):
        start = time.process_time()
        job()
        times.append(time.process_time() - start)
    return min(times)


def peak_bytes(job: Callable[[], object]) -> int:
    """The most memory that Python, NumPy and Numba held at once during a call."""
    tracemalloc.start()
    try:
        job()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
