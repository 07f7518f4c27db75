"""The result of `compare`: values by seed, and the table, tests and figure that follow."""

from dataclasses import dataclass, field
from itertools import combinations, count
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from autonomy_gym._utils.checks import check_probability
from autonomy_gym.analysis.compare import wording
from autonomy_gym.analysis.compare.quantities import Quantities, Quantity, checked, describe
from autonomy_gym.analysis.compare.significance import corrected_p_values, smallest_p
from autonomy_gym.analysis.options import MeasureOptions
from autonomy_gym.information.measures import FIELDS
from autonomy_gym.reporting.paper_table import PaperTable, with_interval
from autonomy_gym.reporting.sweep_summary import mean_and_margin

if TYPE_CHECKING:
    from matplotlib.figure import Figure

ALPHA = 0.05
TEST_COLUMNS = ["first", "second", "quantity", "difference", "p", "verdict", "caveat"]


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """Groups of agents, measured alike. `str()` says the result in words.

    Its methods take `quantities`: any columns of `values`, in place of those chosen at first.

    Attributes:
        values: All that was measured, with a row for each `group` and `agent`, which is its place
            in the group. A value that an agent lacks is NaN.
        flags: Like `values`, and True where the estimate is undersampled or under-resolved.
        quantities: The columns that are shown and tested by default.
        agent_states: What kinds of thing S is in each group.
        env_state: What E is.
        options: The settings of the rollouts and the estimator.
        notes: What to know before trusting the result.
    """

    values: pd.DataFrame
    flags: pd.DataFrame
    quantities: tuple[str, ...]
    agent_states: dict[str, tuple[str, ...]]
    env_state: str
    options: MeasureOptions
    notes: tuple[str, ...]
    _tests: dict[tuple[tuple[str, ...], float], pd.DataFrame] = field(default_factory=dict)

    @property
    def n_seeds(self) -> dict[str, int]:
        """The number of separate agents in each group."""
        return {group: len(self.values.loc[group]) for group in self.agent_states}

    def summary(self, quantities: Quantities = None) -> pd.DataFrame:
        """The numbers of `table`: `mean`, `low`, `high`, `n_seeds` and `n_flagged`.

        There is a row for each quantity and group. The interval is Student's over seeds, at 95%.
        """
        parts = {}
        for name in self._chosen(quantities):
            found = mean_and_margin(self.values.reset_index(), "group", name)
            mean, (lowest, highest) = found["mean"], self._describe(name).bounds
            columns = {
                "mean": mean,
                "low": (mean - found["margin"]).clip(lower=np.minimum(lowest, mean)),
                "high": (mean + found["margin"]).clip(upper=highest),
                "n_seeds": found["count"],
                "n_flagged": self.flags[name].groupby("group").sum(),
            }
            parts[name] = pd.DataFrame(columns).loc[list(self.agent_states)]
        return pd.concat(parts, names=["quantity"])

    def table(self, quantities: Quantities = None) -> pd.DataFrame:
        """Each group's means over seeds with their 95% intervals, as text for a paper.

        Its `to_markdown()` and `to_latex()` keep names as they are. A † marks a mean with a
        flagged estimate in it, and a ‡ a measure of states that are of different kinds.
        """
        summary, rows = self.summary(quantities), {}
        for name in self._chosen(quantities):
            found = summary.loc[name]
            numbers = found[["mean", "low", "high"]].to_numpy()
            cells = with_interval(numbers, self._describe(name).least_span)
            is_partial = (found["n_seeds"] > 0) & (found["n_seeds"] < pd.Series(self.n_seeds))
            rows[self._title(name)] = [
                cell + f" (n={n_seeds})" * partial + wording.FLAGGED * bool(n_flagged)
                for cell, partial, n_seeds, n_flagged in zip(
                    cells, is_partial, found["n_seeds"], found["n_flagged"], strict=True
                )
            ]
        rows["seeds"] = [str(n_seeds) for n_seeds in self.n_seeds.values()]
        return PaperTable(list(rows.values()), index=list(rows), columns=list(self.n_seeds))

    def test(self, quantities: Quantities = None, alpha: float = ALPHA) -> pd.DataFrame:
        """Test each pair of groups on each quantity that both have.

        Args:
            quantities: Those to test. Fewer give more power, if they are chosen beforehand.
            alpha: The greatest chance that any groups from one population are called different.

        Returns:
            A row for each test: the groups `first` and `second`, the `quantity`, the first's mean
            less the second's as `difference`, the corrected `p`, a `verdict` of "different",
            "no difference shown" or "too few seeds", and any `caveat`.

        Raises:
            ValueError: If a quantity was not measured, or `alpha` is no probability.
        """
        key = self._chosen(quantities), check_probability("alpha", alpha)
        if key not in self._tests:
            self._tests[key] = self._test(*key)
        return self._tests[key].copy()

    def plot(self, path: str | Path | None = None, quantities: Quantities = None) -> "Figure":
        """Draw each seed and each group's interval, a panel to a quantity, and save it if asked."""
        from autonomy_gym.reporting.comparison_figure import Panel, draw_comparison
        from autonomy_gym.reporting.plotting import save_figure

        summary, tests = self.summary(quantities), self.test(quantities)
        different = tests[tests["verdict"] == wording.DIFFERENT]
        panels = [
            Panel(
                title=self._title(name),
                seeds=pd.DataFrame({"value": self.values[name], "flagged": self.flags[name]}),
                intervals=summary.loc[name],
                different=different[different["quantity"] == name].to_numpy()[:, :2].tolist(),
                least_span=self._describe(name).least_span,
            )
            for name in self._chosen(quantities)
        ]
        remarks = {
            wording.TOO_FEW_LEGEND: (tests["verdict"] == wording.TOO_FEW).any(),
            wording.OTHER_STATES_LEGEND: any(wording.OTHER_STATES in p.title for p in panels),
        }
        figure = draw_comparison(panels, [text for text, applies in remarks.items() if applies])
        if path is not None:
            save_figure(figure, Path(path))
        return figure

    def __str__(self) -> str:
        paragraphs = [self._findings(), self.notes, [self._method()]]
        return wording.for_terminal(self.table().to_string(), paragraphs)

    __repr__ = __str__

    def _repr_html_(self) -> str:
        from autonomy_gym.reporting.page import Page

        page = Page("Comparison")
        page.sentences((finding, "") for finding in self._findings())
        intervals_below = self.table().map(lambda cell: cell.replace(" [", "\n["))
        page.table(intervals_below.reset_index(names="", allow_duplicates=True))
        for note in (*self.notes, self._method()):
            page.note(note)
        return page.fragment()

    def _test(self, names: tuple[str, ...], alpha: float) -> pd.DataFrame:
        groups, sizes = list(self.n_seeds), list(self.n_seeds.values())
        values = [self.values.loc[group, list(names)] for group in groups]
        p_values = corrected_p_values([seeds.to_numpy() for seeds in values])
        means = [seeds.mean().to_numpy() for seeds in values]
        counts = np.array([seeds.count() for seeds in values])
        is_flagged = self.flags.groupby("group").any()
        rows = []
        for pair, p_by_quantity in p_values.items():
            first, second = (groups[member] for member in pair)
            for column, (name, p) in enumerate(zip(names, p_by_quantity, strict=True)):
                difference = means[pair[0]][column] - means[pair[1]][column]
                if np.isnan(difference):
                    continue
                known = [
                    int(counts[n, column]) if n in pair else sizes[n] for n in range(len(sizes))
                ]
                verdict = wording.DIFFERENT if p <= alpha else wording.NOT_SHOWN
                if smallest_p(known, pair) > alpha:
                    verdict = wording.TOO_FEW
                caveats = {
                    wording.CHOICE_OF_S: name in FIELDS and self._states_differ(first, second),
                    "flagged": is_flagged.at[first, name] or is_flagged.at[second, name],
                }
                caveat = ", ".join(text for text, applies in caveats.items() if applies)
                rows.append((first, second, name, difference, p, verdict, caveat))
        return PaperTable(rows, columns=TEST_COLUMNS)

    def _findings(self) -> list[str]:
        labels = {name: self._describe(name).label for name in self.quantities}
        n_groups = len(self.n_seeds)
        if n_groups == 1:
            return ["There is one group, so nothing is tested."]
        needed = next(n for n in count(2) if smallest_p([n] * n_groups, (0, 1)) <= ALPHA)
        return wording.findings(self.test(), labels, self.n_seeds, needed)

    def _method(self) -> str:
        n_tests = int((self.test()["verdict"] != wording.TOO_FEW).sum())
        return wording.method(self.agent_states, self.env_state, self.options, n_tests)

    def _chosen(self, quantities: Quantities) -> tuple[str, ...]:
        return checked(quantities, self.values.columns) or self.quantities

    def _describe(self, name: str) -> Quantity:
        return describe(name, self.options.history, self.options.pid)

    def _title(self, name: str) -> str:
        quantity, pairs = self._describe(name), combinations(self.agent_states, 2)
        is_marked = name in FIELDS and any(self._states_differ(*pair) for pair in pairs)
        unit = f" ({quantity.unit})" if quantity.unit else ""
        return quantity.label + unit + wording.OTHER_STATES * is_marked

    def _states_differ(self, first: str, second: str) -> bool:
        return set(self.agent_states[first]) != set(self.agent_states[second])
