"""The study's page agrees with the committed summary and with the authors' results."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import autonomy_gym as ag

DOCS = Path(__file__).resolve().parents[2] / "docs"
PAGE = (DOCS / "pattern-study.md").read_text(encoding="utf-8").replace("−", "-")
FIELDS = {"A_0": "a_m", "A*": "a_star", "NTIC": "ntic"}


def summary(name):
    return pd.read_csv(DOCS / "data" / "pattern-study" / f"{name}.csv", dtype={"claim": str})


def tabulated(source):
    """(field, hide_prob, [mean, margin]) for each cell of the columns that name `source`."""
    cells = []
    for table in re.findall(r"^\| `hide_prob` \|.*?\n\n", PAGE, re.MULTILINE | re.DOTALL):
        header, _, *rows = (line.strip("| ").split(" | ") for line in table.strip().splitlines())
        for column, title in enumerate(header):
            name, _, origin = title.partition(", ")
            if origin == source:
                cells += [
                    (FIELDS.get(name, name), float(row[0]), [*map(float, row[column].split("±"))])
                    for row in rows
                ]
    assert len(cells) == 6 * 11
    return cells


def rounded(mean, sd):
    return pytest.approx([mean, stats.t.ppf(0.975, 29) * sd / np.sqrt(30)], abs=0.00501)


@pytest.mark.parametrize("estimator", ["bins", "default"])
def test_our_values_are_the_summarys(estimator):
    final = summary("final").set_index(["estimator", "pid", "hide_prob"]).sort_index()
    for field, hide_prob, shown in tabulated(estimator):
        values = final.loc[(estimator, "broja", hide_prob), field]
        assert len(values) == 30
        assert shown == rounded(values.mean(), values.std())


def test_the_verdicts_are_the_summarys():
    claims = summary("claims").query("claim < '5' or (estimator == 'bins' and pid == 'broja')")
    assert len(claims) == PAGE.count("**: ")
    for row in claims.itertuples():
        line = re.search(rf"^\| {row.claim}\. .*", PAGE, re.MULTILINE)[0]
        assert f"**{row.verdict}**: {row.value:.3f} ({row.low:.3f}, {row.high:.3f})" in line


def test_the_published_values_are_the_authors(reference):
    published = pd.read_csv(reference / "pattern_published.csv", index_col=["measure", "hide_prob"])
    for field, hide_prob, shown in tabulated("published"):
        assert shown == rounded(*published.loc[(field, hide_prob), ["mean", "sd"]])


@pytest.mark.filterwarnings("ignore::autonomy_gym.estimation.EstimationWarning")
def test_the_authors_random_initial_memory_counts_as_autonomy(reference):
    recorded = np.load(reference / "pattern_published_memory.npz")
    others = recorded["env_states"], ag.Bins(15, recorded["bounds"])
    found = [
        np.mean([ag.estimate(memory, *others, burn_in=steps).a_m for memory in recorded["memory"]])
        for steps in (0, 3)
    ]
    assert found == pytest.approx([0.80, 0.27], abs=0.005)
