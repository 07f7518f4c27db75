"""Run all benchmarks, or those named: python -m scripts.benchmarks [NAME ...]"""

import multiprocessing
import os
import pkgutil
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from scripts.benchmarks.report import PREFIX, run_group


def main() -> None:
    modules = pkgutil.iter_modules([str(Path(__file__).parent)])
    known = [m.name.removeprefix(PREFIX) for m in modules if m.name.startswith(PREFIX)]
    if unknown := set(sys.argv[1:]) - set(known):
        sys.exit(f"Unknown benchmark {', '.join(unknown)}. Choose from {', '.join(known)}.")
    for pool in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
        os.environ[pool] = "1"
    for name in sys.argv[1:] or known:
        # A fresh process for each group, so that its peak memory is its own.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as worker:
            worker.submit(run_group, name).result()


if __name__ == "__main__":
    main()
