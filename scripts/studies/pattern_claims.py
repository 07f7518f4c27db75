"""The claims of Ingel et al. (2022), section 4.2, each as a number with a bar to clear.

Intervals come from resampling whole seeds, as a seed gives its runs at every `hide_prob` the same
initial network. They are 95% percentile intervals, widened for few seeds as a t interval is.
A claim holds if all of its interval clears the bar, fails if none does, and is otherwise undecided.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr, stdtrit

from autonomy_gym._utils.types import Floats
from autonomy_gym.reporting.sweep_summary import correlation, final_values, pair_sums

N_RESAMPLES = 10_000
# Resamples of fewer seeds vary too little for a 95% interval.
MIN_SEEDS = 6
NEAR_ZERO_BITS = 0.1
NEARLY_ALWAYS = 0.9
PAIRS = {"3": ("shared", "success"), "4": ("unique_agent", "noise_success")}
BEHAVIORS = {"5a": "plays_new_when_visible", "5b": "plays_old_when_hidden"}


def judge_claims(table: pd.DataFrame) -> pd.DataFrame:
    """A row for each claim and estimator, with its `value`, `low`, `high` and `verdict`."""
    rows = []
    for (estimator, pid), part, weights in _estimates(table):
        for claim, statistic, values, side, bar in _statistics(part, weights):
            found = _with_interval(values, weights.shape[1])
            clears = [
                (found[end] - bar) * (1 if side == ">" else -1) > 0 for end in ("low", "high")
            ]
            verdict = "held" if all(clears) else "undecided" if any(clears) else "failed"
            if np.isnan(found["low"]):
                verdict = "undecided"
            rows.append(
                {"claim": claim, "estimator": estimator, "pid": pid, "statistic": statistic}
                | found
                | {"bar": f"{side} {bar:g}", "verdict": verdict}
            )
    return pd.DataFrame(rows).sort_values("claim", kind="stable", ignore_index=True)


def correlations(table: pd.DataFrame) -> pd.DataFrame:
    """Pearson's ρ of Figures 8 and 10 at each `hide_prob`, over all checkpoints and seeds."""
    return pd.DataFrame(
        {"estimator": estimator, "pid": pid, "measure": x, "score": y, "hide_prob": hide_prob}
        | _with_interval(rhos, weights.shape[1])
        for (estimator, pid), part, weights in _estimates(table)
        for x, y in PAIRS.values()
        for hide_prob, rhos in _correlations(part, weights, x, y).items()
    )


def partial_correlations(table: pd.DataFrame) -> pd.DataFrame:
    """Claim 4's ρ with clean success regressed out of both sides, by `hide_prob` and as a mean."""
    x, y = PAIRS["4"]
    rows = []
    for (estimator, pid), part, weights in _estimates(table):
        xy, xz, yz = (
            _correlations(part, weights, *pair) for pair in ((x, y), (x, "success"), (y, "success"))
        )
        unexplained = (1 - xz**2) * (1 - yz**2)
        rhos = (xy - xz * yz) / np.sqrt(unexplained.where(unexplained > 1e-6))
        for hide_prob, values in rhos.assign(mean=rhos.mean(axis=1)).items():
            keys = {"estimator": estimator, "pid": pid, "hide_prob": hide_prob}
            rows.append(keys | _with_interval(values, weights.shape[1]))
    return pd.DataFrame(rows)


def _estimates(table: pd.DataFrame) -> Iterator[tuple[Any, pd.DataFrame, Floats]]:
    """Each estimator's rows, and how often each seed counts: once, then as in each resample."""
    for key, part in table.groupby(["estimator", "pid"]):
        n = part["seed"].nunique()
        resamples = np.random.default_rng(0).multinomial(n, np.full(n, 1 / n), N_RESAMPLES)
        yield key, part, np.vstack([np.ones(n), resamples])


def _statistics(
    table: pd.DataFrame, weights: Floats
) -> Iterator[tuple[str, str, pd.Series, str, float]]:
    final = final_values(table, ["hide_prob"])

    def means(column: str) -> pd.DataFrame:
        by_seed = final.pivot(index="seed", columns="hide_prob", values=column)
        return (weights @ by_seed.fillna(0)) / (weights @ by_seed.notna().astype(float))

    yield "1", "slope of A_0 / total", _slope(means("a_m_share")), ">", 0
    yield "2", "largest mean synergy", means("synergy").abs().max(axis=1), "<", NEAR_ZERO_BITS
    for claim, (x, y) in PAIRS.items():
        yield claim, f"slope of ρ({x}, {y})", _slope(_correlations(table, weights, x, y)), ">", 0
    for claim, column in BEHAVIORS.items():
        yield claim, f"mean of {column}", means(column).mean(axis=1), ">", NEARLY_ALWAYS


def _correlations(table: pd.DataFrame, weights: Floats, x: str, y: str) -> pd.DataFrame:
    seeds, rhos = np.unique(table["seed"]), {}
    for hide_prob, part in table.groupby("hide_prob"):
        sums = pair_sums(part, ["seed"], x, y).reindex(seeds, fill_value=0)
        rhos[hide_prob] = correlation(weights @ sums.to_numpy())
    return pd.DataFrame(rhos)


def _slope(values: pd.DataFrame) -> pd.Series:
    """Each row's least-squares slope against `hide_prob`, over the entries that it has."""
    hide_probs = values * 0 + values.columns.to_numpy(float)
    centered = hide_probs.sub(hide_probs.mean(axis=1), axis=0)
    return (centered * values).sum(axis=1) / (centered**2).sum(axis=1)


def _with_interval(values: Any, n_seeds: int) -> dict[str, float]:
    low = high = np.nan
    if n_seeds >= MIN_SEEDS:
        tail = ndtr(np.sqrt(n_seeds / (n_seeds - 1)) * stdtrit(n_seeds - 1, 0.025))
        low, high = values.iloc[1:].quantile([tail, 1 - tail])
    return {"value": values.iloc[0], "low": low, "high": high}
