"""`autonomy-gym empowerment`: maps of empowerment, causal path entropy and their difference."""

from pathlib import Path
from typing import Annotated

import typer

from autonomy_gym.cli.options import (
    EnvSettings,
    Overwrite,
    new_run_folder,
    parse_settings,
    refuse_to_replace,
)
from autonomy_gym.envs.making import make_env


def empowerment(
    env: Annotated[
        str, typer.Option(help="An environment with a tabular model, such as FrozenLake-v1.")
    ] = "Maze-v0",
    layout: Annotated[
        str | None,
        typer.Option(help="The maze: rooms, corridor, maze, open, or a layout file's path."),
    ] = None,
    settings: EnvSettings = None,
    horizon: Annotated[int, typer.Option(help="The number of actions in a sequence.")] = 3,
    sensor: Annotated[
        bool, typer.Option(help="See the end state through the environment's observations.")
    ] = True,
    out: Annotated[
        Path | None,
        typer.Option(
            help="The folder for the figure and the table. [default: a new runs/empowerment_N]"
        ),
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Draw empowerment, causal path entropy and their difference, for every state."""
    from autonomy_gym.exact.open_loop.empowerment import control_values
    from autonomy_gym.reporting.empowerment_maps import FILES, TITLES, save_maps
    from autonomy_gym.reporting.state_maps import Board

    arguments = ({} if layout is None else {"layout": layout}) | parse_settings(settings)
    if out and not overwrite:
        refuse_to_replace(out / name for name in FILES)

    with make_env(env, **arguments) as world:
        results = control_values(
            world, horizon, list(TITLES), sensor="observation" if sensor else None
        )
        board = Board.of(world, len(results[0].states))
    values = dict(zip(TITLES, results, strict=True))

    listed = (f"{name}={' '.join(str(value).split())[-40:]}" for name, value in arguments.items())
    title = ", ".join([env, *listed, f"horizon {horizon}"])
    ends = "observations" if sensor else "states"
    print(f"{title}: {len(board.cells):,} states, ends seen as {ends}")
    rows = {TITLES[name]: value.bits for name, value in values.items()}
    rows["Entropy - empowerment"] = values["causal_path_entropy"].bits - values["empowerment"].bits
    print(f"{'bits':22}{'least':>9}{'mean':>9}{'most':>9}")
    for name, bits in rows.items():
        print(f"{name:22}{bits.min():z9.4f}{bits.mean():z9.4f}{bits.max():z9.4f}")
    print(f"Largest certified gap: {max(result.gap.max() for result in results):.1e} bits")
    folder = out or new_run_folder("empowerment")
    save_maps(board, values, title, folder)
    print(f"Wrote {' and '.join(FILES)} to {folder}")
