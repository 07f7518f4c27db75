"""`autonomy-gym measure`: measure saved rollouts or a saved model."""

import json
import pkgutil
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from autonomy_gym._utils.checks import check_integer
from autonomy_gym.cli.options import EnvSettings, EnvStateChoice, parse_settings

if TYPE_CHECKING:
    from autonomy_gym.estimation import Discretizer, Trajectories


def measure(
    file: Annotated[
        Path, typer.Argument(help="Saved rollouts (.npz) or a saved SB3 model (.zip).")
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
    history: Annotated[int, typer.Option(help="Earlier states that E includes.")] = 0,
    pid: Annotated[str, typer.Option(metavar="broja|sx", help="The decomposition.")] = "broja",
    burn_in: Annotated[int, typer.Option(help="Steps to drop at each episode's start.")] = 0,
    condition_on_time: Annotated[
        bool, typer.Option("--condition-on-time", help="Don't count what a clock explains.")
    ] = False,
    seed: Annotated[int, typer.Option(help="Decides the episodes and the estimate.")] = 0,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print JSON in place of a table.")
    ] = False,
    env: Annotated[str | None, typer.Option(help="For a model: the Gymnasium id to play.")] = None,
    settings: EnvSettings = None,
    wrapper: Annotated[
        list[str] | None,
        typer.Option(metavar="MODULE.CLASS", help="A wrapper of the environment. May be repeated."),
    ] = None,
    vecnormalize: Annotated[
        Path | None, typer.Option(help="VecNormalize's file. [default: the one beside the model]")
    ] = None,
    no_vecnormalize: Annotated[
        bool, typer.Option("--no-vecnormalize", help="Leave the observations as they are.")
    ] = False,
    frame_stack: Annotated[int | None, typer.Option(help="The frames of VecFrameStack.")] = None,
    steps: Annotated[int | None, typer.Option(help="Steps to play. [default: 3000]")] = None,
    episodes: Annotated[int | None, typer.Option(help="Episodes to play.")] = None,
    stochastic: Annotated[bool, typer.Option("--stochastic", help="Sample the actions.")] = False,
    env_state: EnvStateChoice = None,
    agent_state: Annotated[
        str | None,
        typer.Option(metavar="memory|hidden|behavior|MODULE", help="What S is. [default: memory]"),
    ] = None,
) -> None:
    """Measure saved rollouts again, or play and measure a saved model.

    Loading an SB3 archive or its statistics runs code from them: measure only models that you
    trust. Rollouts hold nothing but arrays.
    """
    if not file.is_file():
        raise FileNotFoundError(f"There is no file {file}. Pass rollouts.npz or model.zip.")

    from autonomy_gym.estimation import Estimator, Trajectories

    discretizer = _discretizer(bins, bounds, clusters)
    estimator = Estimator(discretizer, history, pid, burn_in, condition_on_time, seed=seed)
    playing = {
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
    elif env is None:
        raise ValueError(f"To measure the model {file}, pass --env ID. Rollouts end in .npz.")
    else:
        trajectories = _play(
            file,
            _env_factory(env, parse_settings(settings), wrapper or []),
            False if no_vecnormalize else vecnormalize,
            check_integer("--frame-stack", 1 if frame_stack is None else frame_stack, maximum=1000),
            {**playing, "deterministic": not stochastic, "seed": seed},
        )
    measures = estimator(trajectories)
    print(json.dumps(asdict(measures), indent=2) if as_json else measures)


def _discretizer(
    bins: int | None, bounds: tuple[float, float] | None, clusters: int | None
) -> "Discretizer":
    from autonomy_gym.estimation import Bins, Clusters

    if bins is None and bounds is None:
        return Clusters(clusters)
    if clusters is not None:
        raise ValueError("--clusters and --bins are two estimators. Pass one of them.")
    return Bins(bounds=bounds) if bins is None else Bins(bins, bounds)


def _env_factory(env_id: str, settings: dict[str, Any], wrapper_names: list[str]) -> Any:
    from autonomy_gym.envs.making import make_env

    try:
        wrappers = [pkgutil.resolve_name(name) for name in wrapper_names]
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(
            f"--wrapper takes a class, such as gymnasium.wrappers.FlattenObservation: {error}."
        ) from error

    def make() -> Any:
        env = make_env(env_id, **settings)
        for name, wrap in zip(wrapper_names, wrappers, strict=True):
            try:
                env = wrap(env)
            except TypeError as error:
                raise ValueError(
                    f"--wrapper {name} cannot wrap the environment alone ({error}). Name a "
                    "function of your own that passes its arguments."
                ) from error
        return env

    return make


def _play(
    file: Path, make: Any, statistics: Path | bool | None, n_stack: int, options: dict[str, Any]
) -> "Trajectories":
    from autonomy_gym.agents import loading
    from autonomy_gym.analysis.autonomy import record_trajectories

    model = loading.load_model(file)
    if statistics is None and (statistics := loading.find_statistics(model, file)):
        typer.echo(f"Normalizing with {statistics}.", err=True)
    path = statistics if isinstance(statistics, Path) else None
    return record_trajectories(model, loading.wrap_as_trained(make, path, n_stack), **options)
