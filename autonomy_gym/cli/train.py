"""`autonomy-gym train`: train a recurrent agent and watch its autonomy."""

import shlex
import shutil
import sys
import threading
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from autonomy_gym._utils.checks import check_integer
from autonomy_gym.cli.options import (
    Agent,
    Blur,
    Cell,
    EnvId,
    EnvStateChoice,
    EvalFreq,
    RunSettings,
    Steps,
    new_run_folder,
    parse_run_settings,
)
from autonomy_gym.experiments import agent_settings
from autonomy_gym.experiments.train_record import TrainRecord, check_is_empty

if TYPE_CHECKING:
    from autonomy_gym.callbacks.periodic import Result


def train(
    env: EnvId = "RepeatingPattern-v0",
    settings: RunSettings = None,
    agent: Agent = "recurrent-ppo",
    cell: Cell = None,
    steps: Steps = None,
    seed: Annotated[int, typer.Option(help="Decides the training and the measurements.")] = 0,
    env_state: EnvStateChoice = None,
    blur: Blur = None,
    eval_freq: EvalFreq = None,
    save_rollouts: Annotated[
        bool, typer.Option("--save-rollouts", help="Keep each measurement's rollouts.")
    ] = False,
    out: Annotated[
        Path | None, typer.Option(help="A new or empty folder. [default: a new runs/train_N]")
    ] = None,
) -> None:
    """Train a recurrent agent and log its autonomy to TensorBoard.

    By default an LSTM learns the repeating pattern at hide_prob=0.9.
    """
    given, of_agent = agent_settings.split(parse_run_settings(settings, cell))
    of_agent = agent_settings.checked(agent, of_agent)
    agent_settings.check_fits_a_cell(of_agent, [of_agent.get("cell", "lstm")])
    if steps is not None:
        check_integer("--steps", steps)
    if out is not None:
        check_is_empty(out)

    import torch

    from autonomy_gym.analysis.autonomy import record_trajectories
    from autonomy_gym.callbacks import AutonomyCallback
    from autonomy_gym.envs.making import full_id
    from autonomy_gym.estimation import EstimationWarning
    from autonomy_gym.experiments import presets, training

    # These networks are too small for a second thread to help.
    torch.set_num_threads(1)
    preset = presets.preset_for(env)
    clusters = training.clusters_with(blur)
    record = TrainRecord(
        env_id=full_id(env),
        settings={**preset.env_settings, **given},
        agent=agent,
        timesteps=steps or preset.timesteps,
        seed=seed,
        env_state=env_state,
        blur=clusters.blur,
        agent_settings=of_agent,
    ).with_files()
    with agent_settings.hinting_at_the_prefix(agent, given):
        model = presets.build_model(env, given, agent=agent, agent_settings=of_agent, seed=seed)
    callback = AutonomyCallback(
        eval_freq=eval_freq,
        env_state=env_state,
        seed=seed,
        discretizer=clusters,
        perturbations=presets.fitting_perturbations(preset, model),
    )
    # Reading S and E once shows a wrong choice before a folder is made.
    record_trajectories(model, None, n_steps=1, env_state=env_state)
    folder = out or new_run_folder("train")
    callback.save_rollouts = folder / "rollouts" if save_rollouts else None

    title = f"{type(model).__name__}{_listed(of_agent)} on {full_id(env)}{_listed(record.settings)}"
    watch = f"{_tensorboard()} --logdir {shlex.quote(str(folder))}"
    # The closing table carries the advice, if it still applies by then.
    warnings.simplefilter("ignore", EstimationWarning)
    try:
        record.claim(folder)
        print(f"{title}\nWatch it live:  {watch}", flush=True)
        with _without_echoes():
            training.run_training(model, callback, record, folder, title)
    except KeyboardInterrupt:
        saved = f" What there was is saved in {folder}." if callback.results else ""
        print(f"\nStopped at timestep {model.num_timesteps:,}.{saved}", file=sys.stderr)
        raise typer.Exit(130) from None
    except FileExistsError:
        raise
    except OSError as error:
        raise OSError(
            f"Cannot write to {folder}: {error}. Make room, or pass another --out."
        ) from error

    _print_result(callback.results[-1])
    print(f"\nModel    {folder / training.MODEL_FILE}")
    print(f"Figure   {folder / training.FIGURE_FILE}")
    print(f"Results  {callback.csv_path}")
    print(f"Curves   {watch}")
    for output, failure in callback.failed_outputs.items():
        print(f"Results are missing from {output}: {failure}", file=sys.stderr)


@contextmanager
def _without_echoes() -> Iterator[None]:
    """Keep a failed write from being told by TensorBoard's thread and the callback as well."""
    from autonomy_gym.callbacks.periodic import OutputFailedWarning

    usual = threading.excepthook
    # TensorBoard raises its thread's error again at the next write.
    threading.excepthook = lambda died: isinstance(died.exc_value, OSError) or usual(died)
    try:
        with warnings.catch_warnings(action="ignore", category=OutputFailedWarning):
            yield
    finally:
        threading.excepthook = usual


def _listed(settings: Mapping[str, Any]) -> str:
    return f" ({', '.join(f'{k}={v}' for k, v in settings.items())})" if settings else ""


def _print_result(result: "Result") -> None:
    print(f"\nAfter {result.timesteps:,} timesteps, in bits:\n{result.measures}\n")
    wanted = ("success", "performance/return", "action_shift", "behavior/A_star", "behavior/NTIC")
    for tag, value in result.values.items():
        if tag.endswith(wanted):
            print(f"{tag:<42}{value:7.3f}")


def _tensorboard() -> str:
    """The command as it can be typed here, where the virtual environment may not be active."""
    beside_python = Path(sys.executable).with_name("tensorboard")
    if shutil.which("tensorboard") == str(beside_python) or not beside_python.exists():
        return "tensorboard"
    is_below = beside_python.is_relative_to(Path.cwd())
    return shlex.quote(str(beside_python.relative_to(Path.cwd()) if is_below else beside_python))
