"""The pattern study's two arms side by side, and beside the published values: tables and a figure.

Each function takes the arms' rows in one table, with a column `learner`.
"""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from autonomy_gym.information.measures import label
from autonomy_gym.reporting.plotting import COLORS, panels
from autonomy_gym.reporting.sweep_summary import final_values, mean_and_margin
from scripts.studies.pattern_claims import correlations, judge_claims, partial_correlations

HIDE_PROBS = [tenths / 10 for tenths in range(11)]
# Figure 9 of Ingel et al. (2022), from the result files at github.com/antiingel/RL-agent-autonomy.
# By `hide_prob`: the mean and standard deviation over 30 seeds of A_0, the total and NTIC.
_FIGURE_9 = np.array(
    [
        [0.2546, 0.2691, 1.3394, 0.3714, 0.6099, 0.4791],
        [0.2425, 0.1491, 1.9178, 0.3311, 1.1868, 0.5263],
        [0.4276, 0.1106, 2.3741, 0.2599, 1.4052, 0.4493],
        [0.7326, 0.1433, 2.9536, 0.2772, 1.7444, 0.4269],
        [1.0386, 0.2109, 3.3565, 0.3495, 1.8330, 0.3785],
        [1.3681, 0.2301, 3.7743, 0.3347, 1.9840, 0.3296],
        [1.8095, 0.2994, 4.2669, 0.3261, 2.1264, 0.1941],
        [2.2838, 0.5408, 4.6248, 0.5703, 2.0452, 0.2079],
        [2.7183, 0.6646, 4.7931, 0.7226, 1.8094, 0.2693],
        [3.0036, 0.7510, 4.7541, 0.6392, 1.5610, 0.2577],
        [2.3792, 0.7736, 2.8920, 1.0899, 0.4358, 0.3858],
    ]
)
PUBLISHED = {
    name: pd.DataFrame(columns, HIDE_PROBS, ["mean", "sd"])
    for name, columns in zip(("a_m", "total", "ntic"), np.hsplit(_FIGURE_9, 3), strict=True)
}
EXAMPLE_HIDE_PROB = 0.9
SUCCESS_BANDS = {
    "below 0.7": 0,
    "0.7 to 0.8": 0.7,
    "0.8 to 0.9": 0.8,
    "0.9 to 0.99": 0.9,
    "0.99 and above": 0.99,
}
LEARNER_COLORS = {"paper": COLORS["a_m"], "fast": COLORS["a_star"]}
BINS = "estimator == 'bins' and pid == 'broja'"


def summarize(table: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """The study's data files, by name."""
    final = final_values(table, ["learner", "hide_prob"])
    partials = {
        "all checkpoints": _by_learner(partial_correlations, table),
        "the end": _by_learner(partial_correlations, final),
    }
    return {
        "final": final,
        "correlations": _by_learner(correlations, table),
        "partial_correlations": _stacked(partials, "over"),
        "claims": _by_learner(judge_claims, table),
        "by_success": _by_learner(by_success, table),
    }


def _arms(table: pd.DataFrame) -> dict[str, pd.DataFrame]:
    return dict(list(table.groupby("learner", sort=False)))


def _by_learner(summary: Callable[[pd.DataFrame], pd.DataFrame], table: pd.DataFrame) -> Any:
    return _stacked({name: summary(rows) for name, rows in _arms(table).items()}, "learner")


def _stacked(parts: dict[str, pd.DataFrame], column: str) -> pd.DataFrame:
    return pd.concat(parts, names=[column]).reset_index(column).reset_index(drop=True)


def by_success(table: pd.DataFrame) -> pd.DataFrame:
    """The mean A_0 of checkpoints that play about equally well. Each run in a band counts once."""
    rows = table[(table["pid"] == "broja") & (table["hide_prob"] == EXAMPLE_HIDE_PROB)]
    edges = [*SUCCESS_BANDS.values(), np.inf]
    band = pd.cut(rows["success"], edges, right=False, labels=[*SUCCESS_BANDS])
    runs = rows.groupby(["estimator", band, "seed"], observed=True)["a_m"].mean()
    bands = runs.groupby(["estimator", "success"], observed=True)
    return bands.agg(a_m="mean", runs="count").reset_index()


def page_tables(summaries: dict[str, pd.DataFrame]) -> str:
    """The tables of docs/pattern-study.md."""
    final, claims, bands = (summaries[name] for name in ("final", "claims", "by_success"))
    arms, rhos = _arms(final.query(BINS)), summaries["correlations"].query(BINS)
    partials = summaries["partial_correlations"].query(BINS)
    verdicts = "**" + claims["verdict"] + "**: " + _intervals(claims, 3)
    in_band = bands["a_m"].map("{:.2f}".format) + bands["runs"].map(" ({})".format)
    tables = {
        "The claims": _spread(claims, verdicts, ["claim", "learner"], ["estimator", "pid"]),
        "Beside the published": pd.concat([_beside_published(arms, n) for n in PUBLISHED], axis=1),
        "The default estimator": _means(_arms(final.query("estimator == 'default'")), PUBLISHED),
        "Behavior": _means(arms, ["success", "a_m_share", "plays_old_when_hidden"]),
        "Correlations": _spread(rhos, _intervals(rhos), ["hide_prob"], ["measure", "learner"]),
        "Partial": _spread(partials, _intervals(partials), ["hide_prob"], ["over", "learner"]),
        "A_0 by success": _spread(bands, in_band, ["success"], ["estimator", "learner"]),
    }
    return "\n".join(f"## {title}\n\n{_markdown(rows)}\n" for title, rows in tables.items())


def _markdown(table: pd.DataFrame) -> str:
    return str(table.fillna("").reset_index().to_markdown(index=False, disable_numparse=True))


def _intervals(rows: pd.DataFrame, digits: int = 2) -> pd.Series:
    value, low, high = (
        rows[end].map(f"{{:z.{digits}f}}".format) for end in ("value", "low", "high")
    )
    cells = (value + " (" + low + ", " + high + ")").str.replace("-", "−")
    return cells.where(rows["value"].notna(), "")


def _spread(rows: pd.DataFrame, cells: pd.Series, index: list[str], columns: list[str]) -> Any:
    """The cells as a table, with a heading for each combination of two columns."""
    tall = rows.assign(cell=cells, heading=rows[columns[0]] + ", " + rows[columns[1]])
    return tall.pivot_table("cell", index, "heading", "first", sort=False, observed=True)


def _plus_minus(means: pd.Series, margins: pd.Series) -> pd.Series:
    return means.dropna().map("{:z.2f}".format) + " ± " + margins.map("{:.2f}".format)


def _means(arms: dict[str, pd.DataFrame], columns: Iterable[str]) -> pd.DataFrame:
    cells = {}
    for column in columns:
        for learner, runs in arms.items():
            summary = mean_and_margin(runs, "hide_prob", column)
            cells[f"{label(column)}, {learner}"] = _plus_minus(summary["mean"], summary["margin"])
    return pd.DataFrame(cells)


def _beside_published(arms: dict[str, pd.DataFrame], name: str) -> pd.DataFrame:
    """Means ± the standard deviation over seeds. Ours are bold outside the published spread."""
    published = PUBLISHED[name]
    cells = {"published": _plus_minus(published["mean"], published["sd"])}
    for learner, runs in arms.items():
        ours = runs.groupby("hide_prob")[name].agg(["mean", "std"]).reindex(published.index)
        text = _plus_minus(ours["mean"], ours["std"])
        is_outside = (ours["mean"] - published["mean"]).abs() > published["sd"]
        cells[learner] = text.mask(is_outside, "**" + text + "**")
    return pd.DataFrame(cells).add_prefix(f"{label(name)}, ").rename_axis("hide_prob")


def draw_learners(table: pd.DataFrame) -> Figure:
    """The ends of training beside the published ones, and how each learner gets there."""
    figure, axes = panels(2, 3, width=3.7)
    ends, courses = dict(zip(PUBLISHED, axes[:3], strict=True)), axes[3:]
    for name, panel in ends.items():
        mean, sd = PUBLISHED[name]["mean"], PUBLISHED[name]["sd"]
        panel.fill_between(HIDE_PROBS, mean - sd, mean + sd, color="0.85", linewidth=0)
        panel.plot(mean, color="0.3", label="published, ± its standard deviation")
        panel.set(xlabel="hide_prob", ylabel=f"{label(name)} at the end (bits)")

    for learner, rows in _arms(table.query(BINS)).items():
        style = {"color": LEARNER_COLORS[learner], "label": f"the {learner} learner"}
        final = final_values(rows, ["hide_prob"])
        for name, panel in ends.items():
            summary = mean_and_margin(final, "hide_prob", name)
            panel.errorbar(summary.index, summary["mean"], summary["margin"], fmt=".-", **style)
        example = rows[rows["hide_prob"] == EXAMPLE_HIDE_PROB]
        course = example.groupby((example["timesteps"] - 1) // 1000).mean(numeric_only=True)
        pairs = ("timesteps", "success"), ("timesteps", "a_m"), ("success", "a_m")
        for panel, (x, y) in zip(courses, pairs, strict=True):
            panel.plot(course[x], course[y], **style)
            panel.set(xlabel=x, ylabel=f"{label(y)} at hide_prob={EXAMPLE_HIDE_PROB}")
    for panel in courses:
        panel.locator_params(axis="x", nbins=4)
    handles, names = axes[0].get_legend_handles_labels()
    figure.legend(handles, names, loc="outside upper center", ncols=3, frameon=False)
    return figure
