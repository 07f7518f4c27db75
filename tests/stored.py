"""Stored runs with chosen values, written by the product's own writers."""

from autonomy_gym.callbacks.results_file import ResultsFile
from autonomy_gym.callbacks.tags import interval_values, measure_values
from autonomy_gym.experiments.sweep.conditions import Conditions
from autonomy_gym.experiments.sweep.folder import Run, SweepFolder
from autonomy_gym.experiments.train_record import TrainRecord
from autonomy_gym.information.measures import Measures

LABELS = {"agent_state": "memory", "env_state": "state", "source": "rollouts", "method": "M()"}


def logged(value, history=0, shift=0.5):
    """The tags of a measurement whose A_m and return are `value`."""
    values = measure_values(Measures.from_atoms(1, 0, value, 0.25, history=history))
    for name in ("action_shift", "peak_action_shift"):
        values |= {f"reliance/{name}": shift, **interval_values(name, (0.9 * shift, 1.1 * shift))}
    return values | {"performance/return": value}


def write_log(path, curve, run=0, run_id=None, history=0, shift=0.5, **columns):
    """`curve` has the value at each timestep."""
    for timesteps, value in curve.items():
        row = {"run_id": run_id or f"{path} {run}", **LABELS, **logged(value, history, shift)}
        ResultsFile(path).append(run, timesteps, row | columns)
    return path


def write_train(folder, curve, seed=0, settings=None, planned=None, agent="ppo", **columns):
    timesteps = planned or max(curve)
    TrainRecord("Task-v0", settings or {}, agent, timesteps, seed, None, 0.1).claim(folder)
    write_log(folder / "autonomy.csv", curve, **columns)
    return folder


def write_sweep(path, job, grid, seeds, skipped=()):
    """What `run_sweep` leaves, without its processes. `job` returns a dict of columns."""
    folder = SweepFolder(path, {"job": job.__name__}, grid)
    with folder.claimed():
        for run in (Run(s, point) for s in range(seeds) for point in range(folder.n_points)):
            if run not in skipped:
                folder.save(run, Conditions("M()"), job(run.seed, **folder.settings(run)))
    return path
