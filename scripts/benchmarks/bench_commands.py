"""Whole processes, by the clock on the wall. "Cold" is the first run after installing."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator

from scripts.benchmarks.harness import Row


def run() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:

        def seconds(*arguments: str, repeats: int = 1) -> float:
            times = []
            for _ in range(repeats):
                start = time.perf_counter()
                subprocess.run(
                    [sys.executable, *arguments],
                    cwd=folder,
                    env={**os.environ, "NUMBA_CACHE_DIR": f"{folder}/cache"},
                    check=True,
                    capture_output=True,
                )
                times.append(time.perf_counter() - start)
            return min(times)

        def command(line: str, repeats: int = 1) -> float:
            return seconds("-m", "autonomy_gym", *line.split(), repeats=repeats)

        gymnasium = "`import gymnasium`", seconds("-c", "import gymnasium", repeats=7)
        yield Row(
            "`import autonomy_gym`", seconds("-c", "import autonomy_gym", repeats=7), *gymnasium
        )
        yield Row("`autonomy-gym --help`", command("--help", repeats=7), *gymnasium)

        shortest = "train --steps 1 --eval-freq 480"
        cold, warm = command(shortest), command(shortest)
        yield Row(
            "compiling the main job", cold - warm, note="a one-update `train`, cold less warm"
        )
        yield Row("`train`, the demo", command("train --save-rollouts --out demo"))
        sb3 = "`import sb3_contrib`", seconds("-c", "import sb3_contrib", repeats=2)
        yield Row(
            "`measure` rollouts", command("measure demo/rollouts/step_000024000.npz", 2), *sb3
        )
        model = "measure demo/model.zip --env RepeatingPattern-v0"
        yield Row("`measure` a model", command(model, 2), *sb3)
        yield Row("`measure` a model, 30,000 steps", command(f"{model} --steps 30000"), *sb3)
        yield Row("`explain`, cold", command("explain demo"), *sb3)
        yield Row("`explain`, warm, with its page", command("explain demo --out page.html"), *sb3)
        yield Row("`report` on the demo", command("report demo", 2), *sb3)
        for line in ("grid", "empowerment"):
            yield Row(f"`{line}`, cold", command(line))
            yield Row(f"`{line}`, warm", command(line))
