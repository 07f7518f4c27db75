"""`autonomy-gym explain`: a saved model's use of its memory, in words."""

from pathlib import Path
from typing import Annotated

import typer

from autonomy_gym.cli import task_options as task
from autonomy_gym.cli.options import Blur, EnvSettings, EnvStateChoice, Overwrite, parse_settings


def explain(
    model: Annotated[Path, typer.Argument(help="A saved SB3 model (.zip) or its folder.")],
    out: Annotated[Path | None, typer.Option(help="Also save the answer as an HTML page.")] = None,
    overwrite: Overwrite = False,
    env: task.PlayedEnv = None,
    settings: EnvSettings = None,
    wrapper: task.Wrappers = None,
    vecnormalize: task.Statistics = None,
    no_vecnormalize: task.NoStatistics = False,
    frame_stack: task.FrameStack = None,
    steps: Annotated[int | None, typer.Option(help="Steps to play. [default: 30000]")] = None,
    episodes: task.Episodes = None,
    stochastic: task.Stochastic = False,
    env_state: EnvStateChoice = None,
    blur: Blur = None,
    seed: task.Seed = None,
) -> None:
    """Say in words whether a saved model uses its memory, what for, and to what gain.

    A model from `train` or RL Zoo plays the task that was recorded with it. One from `train` also
    takes that run's --seed, --env-state and --blur.

    Loading an SB3 archive, its statistics or Zoo's settings runs code from them: explain only
    models that you trust.
    """
    file = task.existing_file(model, "model.zip")
    chosen = task.TaskOptions(
        env, parse_settings(settings), wrapper or (), frame_stack, vecnormalize, no_vecnormalize
    )

    from autonomy_gym.analysis.explain import summary
    from autonomy_gym.analysis.explain.explanation import TITLE
    from autonomy_gym.cli.saved_model import open_model
    from autonomy_gym.experiments.training import clusters_with
    from autonomy_gym.reporting.page import is_our_page

    if out and out.exists() and not (overwrite or is_our_page(out, TITLE)):
        raise FileExistsError(f"{out} exists. Choose another file, or pass --overwrite.")
    saved = open_model(file, chosen)
    if record := saved.record:
        env_state = env_state or record.env_state
        blur, seed = record.blur if blur is None else blur, record.seed if seed is None else seed
    explanation = summary.explain(
        saved.model,
        saved.env,
        n_steps=steps,
        n_episodes=episodes,
        deterministic=not stochastic,
        env_state=env_state,
        discretizer=clusters_with(blur),
        seed=seed or 0,
    )
    typer.echo(saved.note, err=True)
    print(explanation, flush=True)
    if out:
        explanation.to_html(out)
        typer.echo(f"The page with its figures is {out}", err=True)
