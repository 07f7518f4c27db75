"""Names stay text in Markdown and LaTeX."""

import re

import numpy as np
import pandas as pd
from markdown_it import MarkdownIt

from autonomy_gym.reporting.paper_table import PaperTable, with_interval

NAMES = ["a_b", "_a_", "a|b", "R&amp;D", "$x$", "*a*", "<b>", "[a](b)", "[1](b)", "1e-3", "a\\"]


def test_markdown_renders_every_name_as_it_is():
    table = PaperTable([NAMES] * len(NAMES), index=NAMES, columns=NAMES)
    tokens = MarkdownIt("commonmark").enable("table").parse(table.to_markdown())
    cells = [token.children for token in tokens if token.type == "inline"]
    assert {part.type for cell in cells for part in cell} == {"text"}
    rows = np.reshape(["".join(part.content for part in cell) for cell in cells], (12, 12))
    assert list(rows[0, 1:]) == list(rows[1:, 0]) == list(rows[1, 1:]) == NAMES


def test_latex_escapes_names_and_typesets_the_rest():
    table = PaperTable(
        [["-0.50 [-1.00, 0.00]†", "–"], ["1", "50%"]],
        index=["A_0 (bits)", "[x]"],
        columns=["a_b & $c$", "d|e<\\"],
    )
    assert table.to_latex().splitlines()[2:7] == [
        r" & a\_b \& \$c\$ & d\textbar{}e\textless{}\textbackslash{} \\",
        r"\midrule",
        r"$A_{0}$ (bits) & $-$0.50 [$-$1.00, 0.00]$^\dagger$ & -- \\",
        r"{}[x] & 1 & 50\% \\",
        r"\bottomrule",
    ]
    assert r"a\_b \& \$c\$ & $-$0.50" in table.T.iloc[:1].to_latex()
    assert "textbar" not in table.to_latex(columns=["a_b & $c$"], caption="A")
    assert table.to_latex(escape=False) == pd.DataFrame(table).to_latex()


def test_row_numbers_are_left_out_and_floats_are_short():
    table = PaperTable({"name": ["1e-3"], "p": [0.0158730]})
    assert re.split(r"\s*\|\s*", table.to_markdown().splitlines()[-1])[1:-1] == ["1e-3", "0.0159"]
    assert "\n1e-3 & 0.0159 \\\\" in table.to_latex()
    assert "name" in table[table["p"] > 1].to_markdown()


def test_decimals_follow_the_largest_mean():
    assert with_interval(np.array([[487.2, 450.4, 524.0], [21.3, np.nan, np.nan]])) == [
        "487 [450, 524]",
        "21",
    ]
    assert with_interval(np.array([[0.0042, -0.00001, 0.009], [np.nan] * 3])) == [
        "0.0042 [0.0000, 0.0090]",
        "–",
    ]
    assert with_interval(np.array([[0.0042, 0, 0.009]]), least_span=0.1) == ["0.00 [0.00, 0.01]"]
