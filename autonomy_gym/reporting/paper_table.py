"""A DataFrame whose Markdown and LaTeX can go into a paper as they are."""

import re
from collections.abc import Callable
from math import floor, inf, log10
from typing import Any

import numpy as np
import pandas as pd

from autonomy_gym._utils.types import Floats

MISSING = "–"
_LATEX = {
    **{character: "\\" + character for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "|": r"\textbar{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "†": r"$^\dagger$",
    "‡": r"$^\ddagger$",
    MISSING: "--",
}
_MEASURE = re.compile(r"(?<!\S)A(?:\\_(\d+)|(\*))(?= \(bits\))")
_MINUS = re.compile(r"(?<![^\s\[])-(?=\d)")


class PaperTable(pd.DataFrame):  # type: ignore[misc]
    """pandas writes text into Markdown and LaTeX as code. This writes it as text."""

    @property
    def _constructor(self) -> type["PaperTable"]:
        return PaperTable

    def to_markdown(self, *args: Any, **options: Any) -> Any:
        # Otherwise a name such as "1e-3" would be read as a number, and rewritten.
        text = [n for n, kind in enumerate(self.dtypes) if not pd.api.types.is_numeric_dtype(kind)]
        has_index = options.setdefault("index", self._has_labels)
        as_text = [0] * has_index + [n + has_index for n in text]
        defaults = {"floatfmt": ".3g", "disable_numparse": as_text if len(self) else True}
        return self._escaped(_markdown).to_markdown(*args, **defaults | options)

    def to_latex(self, *args: Any, **options: Any) -> Any:
        """It needs the package booktabs. With `escape` given, it is pandas's own."""
        if "escape" in options:
            return pd.DataFrame(self).to_latex(*args, **options)
        columns = options.pop("columns", None)
        table = self if columns is None else self[list(columns)]
        defaults = {
            "index": self._has_labels,
            "float_format": lambda value: _latex(f"{value:.3g}"),
            "na_rep": _LATEX[MISSING],
        }
        return table._escaped(_latex).to_latex(*args, escape=False, **defaults | options)

    @property
    def _has_labels(self) -> bool:
        return not pd.api.types.is_integer_dtype(self.index)

    def _escaped(self, escape: Callable[[str], str]) -> pd.DataFrame:
        def cell(value: Any) -> Any:
            return escape(re.sub(r"\s", " ", value)) if isinstance(value, str) else value

        return pd.DataFrame(self).map(cell).rename(index=cell, columns=cell)


def decimals_for(size: float) -> int:
    """Two, but fewer from 10 on, and more where two would show little but zeros."""
    magnitude = floor(log10(size)) if 0 < size < inf else 0
    return max((2 if magnitude >= 0 else 1) - magnitude, 0)


def with_interval(rows: Floats, least_span: float = 0.0) -> list[str]:
    """Each row of a mean and its interval's ends as text, all with the same decimals."""
    decimals = decimals_for(np.abs(np.nan_to_num(rows[:, 0])).max(initial=least_span))

    def cell(mean: float, low: float, high: float) -> str:
        interval = "" if np.isnan(low) else f" [{low:z.{decimals}f}, {high:z.{decimals}f}]"
        return MISSING if np.isnan(mean) else f"{mean:z.{decimals}f}{interval}"

    return [cell(*row) for row in rows]


def _markdown(text: str) -> str:
    # An underscore inside a word, and a bracket that opens an interval, mean nothing to Markdown.
    return re.sub(
        r"[\\`*<>|&$~]|(?<![^\W_])_|_(?![^\W_])|\[(?![-\d., ]+\](?!\())", r"\\\g<0>", text
    )


def _latex(text: str) -> str:
    text = "".join(_LATEX.get(character, character) for character in text)
    text = _MEASURE.sub(lambda found: f"$A_{{{found[1]}}}$" if found[1] else "$A^*$", text)
    # After the \\ that ends a row, these two would be read as its options.
    return "{}" * text.startswith(("[", "*")) + _MINUS.sub("$-$", text)
