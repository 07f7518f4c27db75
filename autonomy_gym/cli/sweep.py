"""`autonomy-gym sweep`: train and measure over a grid of settings and seeds."""

import sys
from collections.abc import Iterable, Mapping
from itertools import islice, product
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from autonomy_gym.cli.options import (
    Agent,
    Blur,
    Cell,
    EnvId,
    EnvStateChoice,
    EvalFreq,
    RunSettings,
    Steps,
    parse_run_settings,
    parse_value,
)
from autonomy_gym.experiments import agent_settings

if TYPE_CHECKING:
    from autonomy_gym.experiments.sweep.jobs import Job

Workers = Annotated[int | None, typer.Option(help="Local processes. [default: one for each core]")]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Run on the Dask cluster at this address.")
]
TABLE_FILE = "results.csv"
MAX_FAILURES_SHOWN = 10


def sweep(
    out: Annotated[Path, typer.Option(help="A new folder, or that of a sweep to resume.")],
    vary: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=A,B,...",
            help="An argument of the environment and its values, such as hide_prob=0,0.5,0.9, "
            "or a setting of the agent, such as agent.cell=lstm,gru. May be repeated.",
        ),
    ] = None,
    seeds: Annotated[int, typer.Option(help="Runs for each combination of values.")] = 5,
    env: EnvId = "RepeatingPattern-v0",
    settings: RunSettings = None,
    agent: Agent = "recurrent-ppo",
    cell: Cell = None,
    steps: Steps = None,
    env_state: EnvStateChoice = None,
    blur: Blur = None,
    eval_freq: EvalFreq = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Train and measure over a grid of settings and seeds.

    Repeat the command to resume a sweep that was stopped, or to add seeds.
    """
    fixed, grid = parse_run_settings(settings, cell), parse_grid(vary or ())
    if both := fixed.keys() & grid.keys():
        option = "--cell" if cell and min(both) == "agent.cell" else "--set"
        raise ValueError(f"{min(both)} is given with both {option} and --vary. Drop one.")
    (fixed, of_agent), (env_grid, agent_grid) = map(agent_settings.split, (fixed, grid))
    of_agent = agent_settings.checked(agent, of_agent)
    for name, values in agent_grid.items():
        for value in values:
            agent_settings.checked(agent, {name: value})
    cells = agent_grid.get("cell", [of_agent.get("cell", "lstm")])
    agent_settings.check_fits_a_cell(of_agent | agent_grid, cells)
    with agent_settings.hinting_at_the_prefix(agent, fixed | env_grid):
        _check_environment(env, fixed, env_grid)

    from autonomy_gym.envs.making import full_id
    from autonomy_gym.estimation import Clusters
    from autonomy_gym.experiments.presets import preset_for
    from autonomy_gym.experiments.sweep.folder import load_sweep, write_csv
    from autonomy_gym.experiments.training_run import TrainingRun

    timesteps = preset_for(env).timesteps if steps is None else steps
    # Naming the default is no other setting.
    blur = None if blur == Clusters().blur else blur
    shared = {name: value for name, value in of_agent.items() if (name, value) != ("cell", "lstm")}
    job = TrainingRun(
        full_id(env), timesteps, fixed, agent, eval_freq, env_state, blur, shared or None
    )
    n_failed = run_and_report(job, grid, seeds, out, workers, scheduler)
    write_csv(load_sweep(out), out / TABLE_FILE)
    print(f"Wrote all runs to {out / TABLE_FILE}. Draw them with: autonomy-gym plot {out}")
    if n_failed:
        raise typer.Exit(1)


def run_and_report(
    job: "Job",
    grid: Mapping[str, Iterable[Any]],
    seeds: int,
    out: Path,
    workers: int | None,
    scheduler: str | None,
) -> int:
    """Run a sweep, tell how it went, and return the number of runs that failed."""
    from autonomy_gym.experiments.sweep.running import run_sweep

    resume = f"Finished runs are kept in {out}; repeat the command to do the rest."
    try:
        report = run_sweep(job, grid, seeds, out, workers=workers, scheduler=scheduler)
    except KeyboardInterrupt:
        print(f"\nStopped. {resume}", file=sys.stderr)
        raise typer.Exit(130) from None
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(
            f"The sweep cannot go on: {error}. Check that {out} is writable and has room, then "
            "repeat the command. No finished run is lost."
        ) from error
    for failure in report.failures[:MAX_FAILURES_SHOWN]:
        print(failure, file=sys.stderr)
    print(
        f"Runs: {report.n_finished:,} finished now, {report.n_skipped:,} before, "
        f"{len(report.failures):,} failed." + (f" {resume}" if report.failures else "")
    )
    return len(report.failures)


def parse_grid(options: Iterable[str]) -> dict[str, list[Any]]:
    grid = {}
    for option in options:
        name, _, text = (part.strip() for part in option.partition("="))
        if not (name and text.strip(", ")) or name in grid:
            raise ValueError(
                "--vary takes each name once, with its values, such as hide_prob=0,0.5,0.9, "
                f"got {option!r}."
            )
        values = parse_value(f"[{text}]")
        if isinstance(values, str):
            values = [parse_value(part.strip()) for part in text.split(",") if part.strip()]
        is_one_list = len(values) == 1 and isinstance(values[0], list)
        grid[name] = values[0] if is_one_list else values
    return grid


def _check_environment(env_id: str, fixed: dict[str, Any], grid: dict[str, list[Any]]) -> None:
    """Raise at once for a mistake, such as a misspelled name, that no run would get past."""
    from autonomy_gym.envs.making import make_env

    errors = []
    for values in islice(product(*grid.values()), 1000):
        try:
            make_env(env_id, **fixed, **dict(zip(grid, values, strict=True))).close()
        except ValueError as error:
            errors.append(error)
        else:
            return
    if errors:
        raise errors[0]
