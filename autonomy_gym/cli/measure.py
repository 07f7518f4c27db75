"""`autonomy-gym measure`: measure saved rollouts or a saved model."""

import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from autonomy_gym.cli import task_options as task
from autonomy_gym.cli.options import Blur, EnvSettings, EnvStateChoice, parse_settings

if TYPE_CHECKING:
    from autonomy_gym.estimation import Discretizer


def measure(
    file: Annotated[
        Path, typer.Argument(help="Saved rollouts (.npz), a saved SB3 model (.zip) or its folder.")
    ],
    bins: Annotated[
        int | None, typer.Option(help="Use the paper's estimator, with this many bins.")
    ] = None,
    bounds: Annotated[
        tuple[float, float] | None, typer.Option(metavar="LOW HIGH", help="The range of the bins.")
    ] = None,
    clusters: Annotated[
        int | None, typer.Option(help="A fixed number of clusters. [default: chosen from the data]")
    ] = None,
    blur: Blur = None,
    history: Annotated[int, typer.Option(help="Earlier states that E includes.")] = 0,
    pid: Annotated[str, typer.Option(metavar="broja|sx", help="The decomposition.")] = "broja",
    burn_in: Annotated[int, typer.Option(help="Steps to drop at each episode's start.")] = 0,
    condition_on_time: Annotated[
        bool, typer.Option("--condition-on-time", help="Don't count what a clock explains.")
    ] = False,
    seed: task.Seed = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print JSON in place of a table.")
    ] = False,
    env: task.PlayedEnv = None,
    settings: EnvSettings = None,
    wrapper: task.Wrappers = None,
    vecnormalize: task.Statistics = None,
    no_vecnormalize: task.NoStatistics = False,
    frame_stack: task.FrameStack = None,
    steps: Annotated[int | None, typer.Option(help="Steps to play. [default: 3000]")] = None,
    episodes: task.Episodes = None,
    stochastic: task.Stochastic = False,
    env_state: EnvStateChoice = None,
    agent_state: Annotated[
        str | None,
        typer.Option(metavar="memory|hidden|behavior|MODULE", help="What S is. [default: memory]"),
    ] = None,
) -> None:
    """Measure saved rollouts again, or play and measure a saved model.

    A model from `train` or RL Zoo plays the task that was recorded with it. One from `train` also
    takes that run's --seed, --env-state and --blur.

    Loading an SB3 archive, its statistics or Zoo's settings runs code from them: measure only
    models that you trust. Rollouts hold nothing but arrays.
    """
    file = task.existing_file(file, "rollouts.npz or model.zip")

    from autonomy_gym.estimation import Estimator, Trajectories

    discretizer = _discretizer(bins, bounds, clusters, blur)
    estimator = Estimator(discretizer, history, pid, burn_in, condition_on_time, seed=seed or 0)
    playing: dict[str, Any] = {
        "n_steps": steps,
        "n_episodes": episodes,
        "env_state": env_state,
        "agent_state": agent_state,
    }
    playing = {name: value for name, value in playing.items() if value is not None}
    if file.suffix.lower() == ".npz":
        wrapping = (env, settings, wrapper, vecnormalize, no_vecnormalize, frame_stack, stochastic)
        if playing or any(wrapping):
            raise ValueError(
                f"{file} is already recorded, so the options from --env on don't apply. Leave "
                "them out, or pass the model."
            )
        trajectories = Trajectories.load(file)
    else:
        from autonomy_gym.analysis.autonomy import record_trajectories
        from autonomy_gym.cli.saved_model import open_model

        chosen = task.TaskOptions(
            env, parse_settings(settings), wrapper or (), frame_stack, vecnormalize, no_vecnormalize
        )
        saved = open_model(file, chosen)
        if record := saved.record:
            playing.setdefault("env_state", record.env_state)
            estimator = replace(
                estimator,
                discretizer=_discretizer(bins, bounds, clusters, blur, usual_blur=record.blur),
                seed=record.seed if seed is None else seed,
            )
        trajectories = record_trajectories(
            saved.model, saved.env, deterministic=not stochastic, seed=estimator.seed, **playing
        )
        typer.echo(saved.note, err=True)
    measures = estimator(trajectories)
    print(json.dumps(asdict(measures), indent=2) if as_json else measures)


def _discretizer(
    bins: int | None,
    bounds: tuple[float, float] | None,
    clusters: int | None,
    blur: float | None,
    usual_blur: float | None = None,
) -> "Discretizer":
    from autonomy_gym.estimation import Bins, Clusters

    if bins is None and bounds is None:
        blur = usual_blur if blur is None else blur
        return Clusters(clusters) if blur is None else Clusters(clusters, blur)
    if clusters is not None or blur is not None:
        raise ValueError(
            "--clusters and --blur are for the default estimator, and --bins and --bounds for the "
            "paper's. Pass one of them."
        )
    return Bins(bounds=bounds) if bins is None else Bins(bins, bounds)
