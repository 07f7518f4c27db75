"""Benchmark rows as Markdown tables, the form in which the docs hold them."""

import importlib
import resource

from scripts.benchmarks.harness import Row

PREFIX = "bench_"


def run_group(name: str) -> None:
    module = importlib.import_module(f"scripts.benchmarks.{PREFIX}{name}")
    rows = list(module.run())
    print_group(name, rows, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024)


def print_group(name: str, rows: list[Row], process_peak_bytes: int) -> None:
    print(f"\n### {name}\n")
    print("| Case | Time | Baseline | Its time | Ratio | Peak memory | Note |")
    print("|---|--:|---|--:|--:|--:|---|")
    for row in rows:
        ratio = row.baseline_seconds / row.seconds if row.seconds and row.baseline_seconds else None
        cells = (
            row.case,
            _duration(row.seconds),
            row.baseline,
            _duration(row.baseline_seconds),
            f"{_three_digits(ratio)}×" if ratio else "",
            _size(row.peak_bytes),
            row.note,
        )
        print(f"| {' | '.join(cells)} |")
    print(f"\nPeak memory of the whole process: {_size(process_peak_bytes)}.", flush=True)


def _three_digits(value: float) -> str:
    return f"{float(f'{value:.3g}'):,g}"


def _duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{_three_digits(seconds * scale)} {unit}"


def _size(n_bytes: int | None) -> str:
    return "" if n_bytes is None else f"{_three_digits(n_bytes / 1e6)} MB"
