"""Maze layouts: the built-in ones, and reading one from text or from a file."""

import os
import re
from pathlib import Path

import numpy as np

from autonomy_gym._utils.types import Array

FLOOR, WALL, START, GOAL, SCATTER = ".", "#", "S", "G", "*"
LEGEND = "'.' floor, '#' wall, 'S' start, 'G' goal and '*' scattering cell"
MAX_CELLS = 250_000
# Leaves room for line ends and indentation around the largest layout.
MAX_CHARACTERS = 16 * MAX_CELLS

LAYOUTS = {
    "rooms": """
        S....#.....
        .....#.....
        ...........
        .....#.....
        .....#.....
        #.####.....
        .....###.##
        .....#.....
        .....#.....
        ...........
        .....#.....
    """,
    "corridor": """
        .....########
        .....########
        ............S
        .....########
        .....########
    """,
    "maze": """
        S..#......
        .#.#.##.#.
        .#....#.#.
        .####.#...
        ......###.
        ##.#......
        ...#...##.
        .###...#..
        ...#.#.#.#
        .#...#....
    """,
    "open": "\n".join(["S" + "." * 9] + ["." * 10] * 9),
}

_UNKNOWN = re.compile(f"[^{re.escape(FLOOR + WALL + START + GOAL + SCATTER)}]")


def read_layout(layout: str | os.PathLike[str]) -> Array:
    """The characters, by row and column, of a built-in layout, a layout file or a text."""
    if not isinstance(layout, str | os.PathLike):
        raise ValueError(
            f"layout must be a name, a path or text, got a {type(layout).__name__}. "
            'Join a list of rows with "\\n".'
        )
    if isinstance(layout, str):
        text = LAYOUTS.get(layout, layout)
        if len(text.splitlines()) > 1 or not _UNKNOWN.search(text.strip()):
            return _parse(text, "The layout")
    path = Path(layout).expanduser()
    if os.path.exists(path):  # noqa: PTH110 (Path.exists raises on a row too long to be a name)
        return _parse(_read_file(path), str(path))
    problem = f"There is no layout file {str(layout)!r}. Built in are {', '.join(LAYOUTS)}."
    if isinstance(layout, str) and (unknown := _UNKNOWN.search(layout)):
        problem += f" Read as text, {_unknown_character(unknown, 1)}"
    raise ValueError(problem)


def _read_file(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            return file.read(MAX_CHARACTERS + 1)
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text. Save it with the encoding UTF-8.") from error


def _parse(text: str, source: str) -> Array:
    if len(text) > MAX_CHARACTERS or len("".join(text.split())) > MAX_CELLS:
        raise ValueError(f"{source} is too large. A maze has at most {MAX_CELLS:,} cells.")
    lines = [line.rstrip() for line in text.splitlines()]
    filled = [index for index, line in enumerate(lines) if line]
    if not filled:
        raise ValueError(f"{source} is empty. Draw it with {LEGEND}.")
    indent = min(len(lines[index]) - len(lines[index].lstrip()) for index in filled)
    rows = lines[filled[0] : filled[-1] + 1]
    for number, row in enumerate(rows, start=filled[0] + 1):
        if unknown := _UNKNOWN.search(row, indent):
            raise ValueError(f"{source}, {_unknown_character(unknown, number)}")
        if len(row) != len(rows[0]):
            raise ValueError(
                f"{source}, line {number}, column {min(len(row), len(rows[0])) + 1}: this row "
                f"has {len(row[indent:])} cells, and the first has {len(rows[0]) - indent}. "
                "Make all rows equally long."
            )
    return np.array([list(row[indent:]) for row in rows])


def _unknown_character(match: re.Match[str], line: int) -> str:
    return (
        f"line {line}, column {match.start() + 1}: unknown character {match.group()!r}. "
        f"Use {LEGEND}."
    )
