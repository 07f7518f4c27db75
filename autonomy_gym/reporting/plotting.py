"""The look that all figures share. They are built without pyplot, so they need no display."""

from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from autonomy_gym._utils.files import atomic_write

# The Okabe-Ito palette, which stays distinct under color blindness.
COLORS = {
    "a_m": "#D55E00",
    "a_star": "#0072B2",
    "ntic": "#009E73",
    "total": "#000000",
    "shared": "#56B4E9",
    "synergy": "#CC79A7",
    "unique_agent": "#E69F00",
    "unique_env": "#999999",
}
# For groups of runs. Their dashes differ too, so that no line is known by its color alone.
GROUP_STYLES: list[dict[str, Any]] = [
    {"color": color, "linestyle": dashes, "linewidth": 1.6}
    for color, dashes in (
        ("#0072B2", "-"),
        ("#D55E00", (0, (4, 1.2))),
        ("#009E73", (0, (1, 1))),
        ("#000000", (0, (5, 1.2, 1, 1.2))),
        ("#E69F00", "-"),
        ("#CC79A7", (0, (5, 1, 1, 1, 1, 1))),
        ("#56B4E9", (0, (2, 1))),
        ("#777777", (0, (8, 1.5))),
    )
]


def panels(
    rows: int, columns: int, *, width: float = 4.0, height: float = 3.0, sharey: bool = False
) -> tuple[Figure, list[Axes]]:
    """A figure with its panels in reading order, each `width` by `height` inches."""
    figure = Figure(figsize=(width * columns, height * rows), layout="constrained")
    axes = list(figure.subplots(rows, columns, sharey=sharey, squeeze=False).flat)
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
    return figure, axes


def literal(text: str) -> str:
    """A user's text, escaped so that Matplotlib doesn't read it as mathematics."""
    # An SVG file with a control character in it cannot be opened.
    shown = "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)
    return shown.replace("$", r"\$")


def save_figure(figure: Figure, path: Path, metadata: dict[str, str] | None = None) -> Path:
    with atomic_write(path) as file:
        figure.savefig(file, format=path.suffix.lstrip(".") or "png", dpi=110, metadata=metadata)
    return path
