"""A comparison in words."""

import textwrap
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from math import ceil

import pandas as pd

from autonomy_gym.analysis.options import MeasureOptions
from autonomy_gym.reporting.answer import listed
from autonomy_gym.reporting.cliques import joined_sets
from autonomy_gym.reporting.paper_table import decimals_for

DIFFERENT, NOT_SHOWN, TOO_FEW = "different", "no difference shown", "too few seeds"
CHOICE_OF_S = "choice of S"
FLAGGED, OTHER_STATES = "†", "‡"
OTHER_STATES_LEGEND = f"{OTHER_STATES} The groups' states S are of different kinds."
TOO_FEW_LEGEND = "Some groups have too few seeds to be told apart."
WIDTH = 100

States = Mapping[str, tuple[str, ...]]


def findings(
    tests: pd.DataFrame, labels: Mapping[str, str], n_seeds: Mapping[str, int], needed: int
) -> list[str]:
    """A sentence for each pair that differs, and one each for the undecided and the untestable."""
    sentences, undecided, untestable = [], [], []
    for pair, rows in tests.groupby(["first", "second"], sort=False):
        if len(different := rows[rows["verdict"] == DIFFERENT]):
            sentences.append(_difference(pair[0], pair[1], different, labels))
        elif (rows["verdict"] == TOO_FEW).all():
            untestable.append(pair)
        else:
            undecided.append(pair)
    if undecided:
        sets = (listed(found) for found in joined_sets(list(n_seeds), undecided) if len(found) > 1)
        sentences.append(
            f"No difference is shown between {', or between '.join(sets)}. That does not make "
            "them equal: the intervals say how far apart they may be."
        )
    if untestable:
        sets = (
            listed(f"{group} ({n_seeds[group]})" for group in found)
            for found in joined_sets(list(n_seeds), untestable)
            if len(found) > 1
        )
        sentences.append(
            f"There are too few seeds to tell apart {', or '.join(sets)}, however much they "
            f"differ. It takes {needed} in each group."
        )
    return sentences or ["No two groups have a quantity in common, so nothing is tested."]


def _difference(first: str, second: str, rows: pd.DataFrame, labels: Mapping[str, str]) -> str:
    is_doubtful = rows["caveat"].str.contains(CHOICE_OF_S)
    sure, doubtful = rows[~is_doubtful], rows[is_doubtful]
    sentences = []
    if len(sure):
        sides = {"higher": sure[sure["difference"] > 0], "lower": sure[sure["difference"] < 0]}
        parts = [
            f"{side} in {listed(_amount(row, labels) for row in found.itertuples())}"
            for side, found in sides.items()
            if len(found)
        ]
        bound = ceil(sure["p"].max() * 1_000) / 1_000
        sentences.append(f"Against {second}, {first} is {', and '.join(parts)}, with p ≤ {bound}.")
    if len(doubtful):
        subject = "They also" if len(sure) else f"{first} and {second}"
        names = listed(labels[name] for name in doubtful["quantity"])
        sentences.append(f"{subject} differ in {names}, which may come from the {CHOICE_OF_S}.")
    return " ".join(sentences)


def _amount(row: pd.Series, labels: Mapping[str, str]) -> str:
    size = abs(row.difference)
    amount = f"{size:.{decimals_for(size)}f}"
    return f"{labels[row.quantity]} (by {amount}{FLAGGED * ('flagged' in row.caveat)})"


def states_caution(states: States) -> str:
    groups_by_kind = defaultdict(list)
    for group, kinds in states.items():
        groups_by_kind[" or ".join(kinds)].append(group)
    kinds_by_group = "; ".join(f"{kind} in {listed(of)}" for kind, of in groups_by_kind.items())
    return (
        f"{OTHER_STATES} A difference in the measures or their atoms may come from the "
        f"{CHOICE_OF_S}, which is {kinds_by_group}. States of different kinds read differently "
        "even in agents that act alike. Across kinds, go by the return and the interventions."
    )


def method(states: States, env_state: str, options: MeasureOptions, n_tests: int) -> str:
    kinds = {kind for found in states.values() for kind in found}
    return (
        "Means over seeds, with 95% intervals. "
        + f"Each p is corrected for the {n_tests:,} permutation tests. " * (n_tests > 1)
        + f"S is {min(kinds)}. " * (len(kinds) == 1)
        + f"E is the environment's {env_state}. Estimator: {options.method}."
    )


def for_terminal(table: str, paragraphs: Iterable[Sequence[str]]) -> str:
    blocks = ("\n".join(textwrap.fill(text, WIDTH) for text in texts) for texts in paragraphs)
    return "\n\n".join([table, *filter(None, blocks)])
