"""The CSV file to which a callback appends each result, so that a killed run loses nothing."""

import csv
import io
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from autonomy_gym._utils.files import atomic_write

FORMAT_VERSION = 1
KEY_COLUMNS = ["format_version", "run", "timesteps"]


class ResultsFile:
    """One row for each measurement. Training that starts from timestep 0 begins a new `run`."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def read(self) -> tuple[list[str], list[dict[str, str]]]:
        """The columns and the rows, less a last row that a crash left unfinished."""
        text = self.path.read_text("utf-8-sig", "replace") if self.path.exists() else ""
        if not text:
            return [], []
        reader = csv.DictReader(io.StringIO(text))
        try:
            columns, rows = list(reader.fieldnames or ()), list(reader)
        except csv.Error:
            columns, rows = [], []
        if rows and not text.endswith("\n") and None in rows[-1].values():
            rows.pop()
        rows = [row for row in rows if any(row.values())]
        is_ours = columns[:3] == KEY_COLUMNS and all(
            None not in row and all((row[key] or "").isdigit() for key in KEY_COLUMNS)
            for row in rows
        )
        if not is_ours:
            raise ValueError(
                f"{self.path} exists, and is not a results file as this callback writes them. "
                "Move it, or pass another csv_path."
            )
        if newer := {row["format_version"] for row in rows} - {str(FORMAT_VERSION)}:
            raise ValueError(
                f"{self.path} has format version {max(newer)}. Upgrade autonomy-gym, or pass "
                "another csv_path."
            )
        return columns, rows

    def set_aside(self, run_id: str, after: int) -> bool:
        """Move a run's rows past a timestep to a second file, and say whether there were any.

        They belong to training that was lost when the run went back to an earlier checkpoint.
        """
        columns, rows = self.read()
        kept: list[dict[str, str]] = []
        superseded: list[dict[str, str]] = []
        for row in rows:
            is_superseded = row.get("run_id") == run_id and int(row["timesteps"]) > after
            (superseded if is_superseded else kept).append(row)
        if superseded:
            ResultsFile(self.path.with_suffix(".superseded.csv"))._extend(superseded)
            self._write(columns, kept)
        return bool(superseded)

    def append(self, run: int, timesteps: int, values: Mapping[str, Any]) -> None:
        row = dict(zip(KEY_COLUMNS, (FORMAT_VERSION, run, timesteps), strict=True)) | dict(values)
        columns = self._columns_if_intact()
        if not row.keys() <= set(columns):
            self._extend([row])
            return
        size = self.path.stat().st_size
        try:
            with self.path.open("a", encoding="utf-8", newline="") as file:
                csv.DictWriter(file, columns, lineterminator="\n").writerow(row)
        except OSError:
            # On a full disk, half a row would read as a whole one with a wrong last number.
            os.truncate(self.path, size)
            raise

    def _columns_if_intact(self) -> list[str]:
        if not self.path.exists() or not self.path.stat().st_size:
            return []
        with self.path.open("rb") as file:
            header = file.readline().decode("utf-8-sig")
            file.seek(-1, io.SEEK_END)
            return next(csv.reader([header])) if file.read() == b"\n" else []

    def _extend(self, new_rows: list[dict[str, Any]]) -> None:
        columns, rows = self.read()
        self._write(list(dict.fromkeys([*columns, *new_rows[0]])), rows + new_rows)

    def _write(self, columns: list[str], rows: Iterable[Mapping[str, Any]]) -> None:
        text = io.StringIO()
        writer = csv.DictWriter(text, columns, lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
        with atomic_write(self.path) as file:
            file.write(text.getvalue().encode())
