"""The CSV file to which a callback appends each result, so that a killed run loses nothing."""

import csv
import io
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from autonomy_gym._utils.files import atomic_write

FORMAT_VERSION = 1
SETUP = "setup"
KEY_COLUMNS = ["format_version", "run", "timesteps"]
SUPERSEDED = ".superseded.csv"

Row = dict[str, str]

_DELIMITERS = ",;\t|"
_NUMBER = re.compile(r"[-−+]?[\d.,]*\d([eE][-−+]?\d+)?")
# Anything in a row that may be part of a number that Python would not have written.
_FOREIGN = re.compile(r"[,−]|\.\d*\.")
_GROUPED = re.compile(r"[-−+]?[1-9]\d{0,2}[.,]\d{3}")
# Three zeros after the mark would be a thousand as well as a one.
_COUNT = re.compile(r"\d+(\.0{1,2})?|\d(\.\d+)?[eE]\+?\d\d?")


class ResultsFile:
    """One row for each measurement. A spreadsheet may have saved it anew in between."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._unwritten: list[dict[str, Any]] = []

    def read(self) -> tuple[list[str], list[Row]]:
        return (
            read_results(self.path, ", or pass another csv_path")
            if self.path.exists()
            else ([], [])
        )

    def set_aside(self, run_id: str, after: int) -> list[Row]:
        """Move a run's rows past a timestep to a second file, and return them.

        They belong to training that was lost when the run went back to an earlier checkpoint.
        """
        columns, rows = self.read()
        kept: list[Row] = []
        superseded: list[Row] = []
        for row in rows:
            is_superseded = row.get("run_id") == run_id and int(row["timesteps"]) > after
            (superseded if is_superseded else kept).append(row)
        if superseded:
            ResultsFile(self.path.with_suffix(SUPERSEDED))._extend(superseded)
            self._write(columns, kept)
        return superseded

    def append(self, run: int, timesteps: int, values: Mapping[str, Any]) -> None:
        """A row that cannot be written now, as while Excel holds the file, goes with the next."""
        keys = dict(zip(KEY_COLUMNS, (FORMAT_VERSION, run, timesteps), strict=True))
        self._unwritten.append(keys | dict(values))
        columns = self._columns_if_intact()
        if all(row.keys() <= set(columns) for row in self._unwritten):
            self._add_lines(columns, self._unwritten)
        else:
            self._extend(self._unwritten)
        self._unwritten = []

    def _columns_if_intact(self) -> list[str]:
        if not self.path.exists() or not self.path.stat().st_size:
            return []
        with self.path.open("rb") as file:
            header = file.readline().decode("utf-8-sig", "replace").splitlines()[:1]
            file.seek(-1, io.SEEK_END)
            return next(csv.reader(header), []) if file.read() == b"\n" else []

    def _add_lines(self, columns: list[str], rows: Iterable[Mapping[str, Any]]) -> None:
        size = self.path.stat().st_size
        try:
            with self.path.open("ab") as file:
                file.write(_lines(columns, rows))
        except OSError:
            # On a full disk, half a row would read as a whole one with a wrong last number.
            os.truncate(self.path, size)
            raise

    def _extend(self, new_rows: Sequence[Mapping[str, Any]]) -> None:
        columns, rows = self.read()
        names = dict.fromkeys([*columns, *(name for row in new_rows for name in row)])
        self._write(list(names), [*rows, *new_rows])

    def _write(self, columns: list[str], rows: Iterable[Mapping[str, Any]]) -> None:
        with atomic_write(self.path) as file:
            file.write(_lines(columns, [{name: name for name in columns}, *rows]))


def read_results(path: Path, otherwise: str = "") -> tuple[list[str], list[Row]]:
    """The columns and the rows, less a last row that a crash left unfinished.

    An error says what to do, and ends in `otherwise`.
    """
    try:
        columns, rows = _parse(path.read_bytes().decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text. Save it as CSV UTF-8{otherwise}.") from error
    except (ValueError, csv.Error) as error:
        raise ValueError(f"Cannot read {path}: {error}. Mend it or move it{otherwise}.") from error
    if newer := {row["format_version"] for row in rows} - {str(FORMAT_VERSION)}:
        raise ValueError(
            f"{path} has format version {max(newer)}. Upgrade autonomy-gym{otherwise}."
        )
    return columns, rows


def csv_line(cells: Iterable[Any]) -> str:
    """Without its end. The writer's own is CR LF, which makes it quote either character."""
    csv.writer(text := io.StringIO()).writerow(cells)
    return text.getvalue().removesuffix("\r\n")


def _lines(columns: list[str], rows: Iterable[Mapping[str, Any]]) -> bytes:
    return "".join(csv_line(map(row.get, columns)) + "\n" for row in rows).encode()


def _parse(text: str) -> tuple[list[str], list[Row]]:
    lines = _filled_lines(text)
    if not lines:
        return [], []
    (header_number, header), *body = lines
    columns = [name for name in header if name]
    if missing := [key for key in KEY_COLUMNS if key not in columns]:
        raise ValueError(
            f"its first row (line {header_number}) must name the columns, and lacks {missing[0]}"
        )
    if twice := [name for name in columns if columns.count(name) > 1]:
        raise ValueError(f"it has the column {twice[0]} twice")
    short = [number for number, cells in body if len(cells) < len(header)]
    if body and short == [body[-1][0]] and not text.endswith(("\n", "\r")):
        body.pop()
    return columns, [_row(header, cells, number) for number, cells in body]


def _filled_lines(text: str) -> list[tuple[int, list[str]]]:
    """The cells of each row that has any, with its line's number."""
    # Excel may be told the delimiter in a line of its own.
    text = re.sub(r'\A"?sep=."?(?=[\r\n])', "", text)
    delimiter = max(_DELIMITERS, key=text.lstrip().partition("\n")[0].count)
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    lines = ((reader.line_num, [cell.strip() for cell in cells]) for cells in reader)
    return [(number, cells) for number, cells in lines if any(cells)]


def _row(header: list[str], cells: list[str], line: int) -> Row:
    """With decimal points, and the key columns as plain integers."""
    row = {name: cell for name, cell in zip(header, cells, strict=False) if name}
    if sum(map(bool, cells)) > sum(map(bool, row.values())):
        raise ValueError(f"line {line} has a value in a column without a name")
    suspects = row.items() if _FOREIGN.search(" ".join(cells)) else ()
    numbers = {name: cell for name, cell in suspects if _NUMBER.fullmatch(cell)}
    has_both_marks = {".", ","} <= set("".join(numbers.values()))
    for name, cell in numbers.items():
        if cell.count(",") + cell.count(".") > 1 or (has_both_marks and _GROUPED.fullmatch(cell)):
            raise ValueError(
                f"line {line} has {cell!r} for {name}, which may hold a thousands separator"
            )
        row[name] = cell.replace(",", ".").replace("−", "-")
    for key in KEY_COLUMNS:
        if not _COUNT.fullmatch(row.get(key, "")):
            typed = numbers.get(key, row.get(key, ""))
            raise ValueError(f"line {line} has {typed!r} for {key}, which takes plain digits")
        row[key] = str(round(float(row[key])))
    return row
