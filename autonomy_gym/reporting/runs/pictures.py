"""The files that `autonomy-gym plot` draws of any runs."""

from collections.abc import Callable, Sequence
from functools import partial

from matplotlib.figure import Figure

from autonomy_gym.information.measures import ATOMS, FIELDS
from autonomy_gym.reporting.runs.figures import (
    DOTS,
    MAX_OVERLAID,
    curves_figure,
    finals_figure,
    has_curve,
    main_columns,
    varied_number,
)
from autonomy_gym.reporting.runs.groups import Group
from autonomy_gym.reporting.runs.overview import check_drawable, in_sheets, overview_figure
from autonomy_gym.reporting.training_figure import training_figure

BANDS = "Means of seeds. Bands: 95% intervals, or the range of two to four seeds."


def run_figures(groups: Sequence[Group]) -> dict[str, Callable[[], Figure]]:
    """How to draw each figure, by file name."""
    check_drawable(groups)
    figures: dict[str, Callable[[], Figure]] = {}

    def add(name: str, draw: Callable[..., Figure], sheets: Sequence[Sequence[Group]]) -> None:
        shown = [group for sheet in sheets for group in sheet]
        atoms = [atom for atom in ATOMS if any(atom in group.columns for group in shown)]
        if columns := main_columns(shown) + atoms:
            for number, sheet in enumerate(sheets, 1):
                file = f"{name}_{number}.png" if len(sheets) > 1 else f"{name}.png"
                figures[file] = partial(draw, sheet, columns)

    curved = [group for group in groups if has_curve(group)]
    add(
        "curves",
        _titled(curves_figure, BANDS) if len(curved) <= MAX_OVERLAID else overview_figure,
        in_sheets(curved),
    )
    if len(groups) > 1 or len(groups[0].runs) > 1 or not curved:
        add(
            "final",
            _titled(finals_figure, f"Final values. {DOTS}"),
            [groups] if varied_number(groups) else in_sheets(groups),
        )
    elif (run := groups[0].runs[0]).axis == "timesteps" and run.numbers.keys() >= set(FIELDS):
        figures["measures.png"] = partial(
            training_figure, run.table, title=groups[0].name, history=run.history or 0
        )
    if not figures:
        raise ValueError("These runs hold no numbers to draw.")
    return figures


def _titled(draw: Callable[..., Figure], title: str) -> Callable[..., Figure]:
    """A file has no caption to say what it shows."""

    def draw_with_title(groups: Sequence[Group], columns: Sequence[str]) -> Figure:
        figure = draw(groups, columns)
        figure.suptitle(title, fontsize=9, color="#57606a", wrap=True)
        return figure

    return draw_with_title
