"""One self-contained HTML page of sentences, tables and figures. It needs no network or script."""

import base64
import io
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from numbers import Real
from pathlib import Path
from typing import Any

import jinja2
import matplotlib as mpl
import pandas as pd
from matplotlib.figure import Figure

from autonomy_gym._utils.files import atomic_write

GENERATOR = '<meta name="generator" content="autonomy-gym">'
PIXELS_PER_INCH = 96
# Text stays text, so that it can be edited and the reader's fonts draw any script.
SVG_STYLE: Any = {"svg.fonttype": "none", "svg.hashsalt": "autonomy-gym"}
# A hundredth of a point is fine enough for the corners of a line, and saves a third of the file.
SPARE_DIGITS = re.compile(rb"(?<=\n)(L \d+\.\d\d)\d*( \d+\.\d\d)\d* ")


class Page:
    """A page, built from top to bottom. Every string is shown as it is, never read as HTML."""

    def __init__(self, title: str) -> None:
        self.title = title
        self._blocks: list[dict[str, Any]] = []

    def heading(self, text: str, level: int = 2) -> None:
        """Start a section. A page with four or more of level 2 lists them under its title."""
        self._add("heading", text=text, level=level)

    def verdict(self, text: str) -> None:
        """The sentence that a reader should see first."""
        self._add("paragraph", text=text, style="verdict")

    def paragraph(self, text: str) -> None:
        self._add("paragraph", text=text, style="plain")

    def note(self, text: str) -> None:
        """Small print, such as the method behind a table."""
        self._add("paragraph", text=text, style="note")

    def sentences(self, items: Iterable[tuple[str, str]]) -> None:
        """A list of sentences, each with small print below it, which may be empty."""
        self._add("sentences", sentences=list(items))

    def table(self, table: pd.DataFrame) -> None:
        """A table without its index. Floats get four digits, and missing values a dash.

        What follows a line break in a cell is small print, such as an interval.
        """
        rows = [[_cell(value) for value in row] for row in table.to_numpy(dtype=object)]
        self._add("table", columns=[str(name) for name in table.columns], rows=rows)

    def figures(self, figures: Mapping[str, Figure]) -> None:
        """Figures by their captions, side by side where they fit, each with a link to its SVG."""
        self._add("figures", figures=[_embedded(*item) for item in figures.items()])

    @contextmanager
    def folded(self, summary: str, *, is_open: bool = False) -> Iterator[None]:
        """What is added inside this block unfolds at a click on `summary`."""
        outer, self._blocks = self._blocks, []
        try:
            yield
        finally:
            inner, self._blocks = self._blocks, outer
        self._add("folded", summary=summary, is_open=is_open, blocks=inner)

    def fragment(self) -> str:
        """The page's content with a style that touches nothing else, as `_repr_html_` needs."""
        return self._render("content.html")

    def html(self) -> str:
        return self._render("page.html")

    def save(self, path: str | Path) -> Path:
        """Write the page, replacing `path` only once it is whole."""
        with atomic_write(path) as file:
            # A file's name can hold bytes that are no text.
            file.write(self.html().encode(errors="backslashreplace"))
        return Path(path)

    def _add(self, kind: str, **content: Any) -> None:
        self._blocks.append({"kind": kind, **content})

    def _render(self, template: str) -> str:
        return _templates().get_template(template).render(title=self.title, blocks=self._blocks)


def is_our_page(path: Path, title: str = "") -> bool:
    """Whether `Page.save` wrote this file, with a title that begins in these plain words."""
    with path.open("rb") as file:
        head = file.read(512)
    return GENERATOR.encode() in head and f"<title>{title}".encode() in head


@cache
def _templates() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("autonomy_gym.reporting"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def _cell(value: object) -> dict[str, str]:
    if pd.api.types.is_scalar(value) and pd.isna(value):
        value = "–"
    elif isinstance(value, Real) and not isinstance(value, bool):
        number = float(value)
        value = f"{number:z,.0f}" if abs(number) >= 1000 else f"{number:z.4g}"
    text, _, small = str(value).partition("\n")
    return {"text": text, "small": small}


def _embedded(caption: str, figure: Figure) -> dict[str, Any]:
    svg = io.BytesIO()
    with mpl.rc_context(SVG_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure.savefig(svg, format="svg", metadata={"Date": None})
    content = SPARE_DIGITS.sub(rb"\1\2", svg.getvalue())
    width, height = (round(inches * PIXELS_PER_INCH) for inches in figure.get_size_inches())
    return {
        "caption": caption,
        "file": re.sub(r"\W+", "-", caption.lower())[:60].strip("-") + ".svg",
        "source": "data:image/svg+xml;base64," + base64.b64encode(content).decode(),
        "width": width,
        "height": height,
    }
