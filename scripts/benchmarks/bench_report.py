"""`autonomy-gym report` on a hundred runs, as a whole process, in CPU time."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from sb3_contrib import RecurrentPPO

from autonomy_gym.callbacks import AutonomyCallback
from autonomy_gym.experiments.train_record import TrainRecord
from scripts.benchmarks.harness import Row

N_RUNS, TASK, STEPS_APART = 100, "autonomy_gym/RepeatingPattern-v0", 480
# The groups, and the measurements in a run. Eight groups are the most that share a chart.
CASES = ((1, 51), (8, 51), (20, 51), (100, 51), (100, 501))


def write_runs(folder: Path, row: pd.Series, n_groups: int, n_measurements: int) -> None:
    """Folders of `train`, whose values wander about those of one real measurement."""
    rng = np.random.default_rng(0)
    timesteps = STEPS_APART * np.arange(n_measurements)
    for number in range(N_RUNS):
        seed, group = divmod(number, n_groups)
        settings, own = {"hide_prob": group / n_groups}, folder / f"train_{number}"
        TrainRecord(TASK, settings, "recurrent-ppo", int(timesteps[-1]), seed, None, 0.1).claim(own)
        walk = 1 + rng.normal(size=n_measurements).cumsum() / (4 * n_measurements**0.5)
        values = {tag: value * walk for tag, value in row.items() if "/" in tag}
        columns = {**row, "timesteps": timesteps, "run_id": f"run-{number}", **values}
        pd.DataFrame(columns).to_csv(own / "autonomy.csv", index=False)


def cpu_seconds(*arguments: str | Path) -> float:
    before = psutil.Process().cpu_times()
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
    after = psutil.Process().cpu_times()
    return sum(getattr(after, n) - getattr(before, n) for n in ("children_user", "children_system"))


def run() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        log, page = Path(name, "real.csv"), Path(name, "report.html")
        RecurrentPPO("MlpLstmPolicy", TASK, seed=0).learn(0, AutonomyCallback(csv_path=log))
        row = pd.read_csv(log).iloc[0]
        imports = cpu_seconds("-c", "import gymnasium, matplotlib.figure, pandas, scipy.special")
        for n_groups, n_measurements in CASES:
            write_runs(
                runs := Path(name, f"{n_groups}-{n_measurements}"), row, n_groups, n_measurements
            )
            yield Row(
                f"{N_RUNS} runs of {n_measurements} measurements, groups: {n_groups}",
                cpu_seconds("-m", "autonomy_gym", "report", runs, "--out", page),
                "importing its libraries",
                imports,
                note=f"a page of {page.stat().st_size / 1e6:.1f} MB",
            )
