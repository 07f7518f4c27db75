"""Summaries of a sweep's table. `by` names the columns of the varied settings."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from autonomy_gym.information.measures import FIELDS

# For the paper's runs that is its last ten checkpoints, from 62,400 to 63,300.
FINAL_SHARE = 0.015


def final_values(table: pd.DataFrame, by: Sequence[str]) -> pd.DataFrame:
    """A row for each run and estimator, with its means over the last 1.5% of training.

    Each measure's share of the total is added as `FIELD_share`.
    """
    keys = [*by, "seed", "estimator", "pid"]
    end = table.groupby(keys, sort=False, dropna=False)["timesteps"].transform("max")
    last = table[table["timesteps"] >= (1 - FINAL_SHARE) * end].drop(columns="timesteps")
    final = last.groupby(keys, sort=False, dropna=False).mean(numeric_only=True).reset_index()
    total = final["total"].where(final["total"] > 0, np.inf)
    return final.assign(**{f"{f}_share": final[f] / total for f in FIELDS if f != "total"})


def mean_and_margin(values: pd.DataFrame, by: str, column: str) -> pd.DataFrame:
    """The `mean` over seeds, and the `margin` of its 95% t interval (NaN for a single seed)."""
    summary = values.groupby(by)[column].agg(["mean", "sem", "count"])
    return summary.assign(margin=t_margin(summary["sem"], summary["count"]))


def t_margin(standard_error: Any, count: Any) -> Any:
    return standard_error * stdtrit(count - 1, 0.975)


def pair_sums(table: pd.DataFrame, by: Sequence[str], x: str, y: str) -> pd.DataFrame:
    """For each group, the six sums from which `correlation` follows. They add up over groups."""
    rows = table.dropna(subset=[x, y])
    u, v = rows[x], rows[y]
    terms = pd.DataFrame({"n": 1.0, "u": u, "v": v, "uu": u * u, "vv": v * v, "uv": u * v})
    return terms.groupby([rows[name] for name in by]).sum()


def correlation(sums: np.ndarray) -> np.ndarray:
    """Pearson's ρ from `pair_sums` along the last axis, or NaN where either side is constant."""
    with np.errstate(invalid="ignore", divide="ignore"):
        _, u, v, uu, vv, uv = np.moveaxis(sums / sums[..., :1], -1, 0)
        spreads = np.array([uu - u * u, vv - v * v])
        rho = (uv - u * v) / np.sqrt(spreads.prod(axis=0))
    return np.where((spreads > 1e-12).all(axis=0), rho, np.nan)
