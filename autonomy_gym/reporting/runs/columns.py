"""The columns of a table of runs. They are named as in a sweep, and stand for a callback's tags."""

import re
from collections.abc import Iterable
from functools import cache

from autonomy_gym.information.measures import ATOMS, FIELDS, label, tag

SCORES = ("return", "reward_per_step", "success", "hidden_success")
INTERVENTIONS = (
    "peak_action_shift",
    "largest_action_shift",
    "action_shift",
    "return_drop",
    "horizon",
)
# What a reader is shown first, in this order.
HEADLINES = {
    "a_m": "A_m (bits)",
    "a_star": "A* (bits)",
    "ntic": "NTIC (bits)",
    "return": "return",
    "success": "success",
    "peak_action_shift": "peak action shift",
    "action_shift": "action shift",
    "return_drop": "return drop",
    "horizon": "memory horizon (steps)",
    "empowerment/empowerment": "empowerment (bits)",
    "empowerment/used": "used empowerment (bits)",
}
FLAGS = {
    "undersampled": "undersampled",
    "under_resolved": "under-resolved",
    "behavior/flagged": "behavioral measures flagged",
}
# A sweep's names for the success under its preset's perturbations.
_PERTURBED = ("noise_success", "change_success")
_OUR_TAG = re.compile(
    "(behavior|diagnostics|empowerment|interval|learned_model|normalized|perturbed|reliance)/"
)


@cache
def columns_by_tag(history: int) -> dict[str, str]:
    """The tags that have a short name. Any other is its own column."""
    short = {tag(field, history).partition("/")[2]: field for field in FIELDS}
    bounded = short | {name: name for name in INTERVENTIONS}
    return {
        **{tag(field, history): field for field in FIELDS},
        **{f"behavior/{name}": f"behavior_{field}" for name, field in short.items()},
        **{f"performance/{name}": name for name in SCORES},
        **{f"reliance/{name}": name for name in INTERVENTIONS},
        **{f"diagnostics/{name}": name for name in ("undersampled", "under_resolved")},
        **{
            f"interval/{name}_{end}": f"{column}_{end}"
            for name, column in bounded.items()
            for end in ("low", "high")
        },
    }


@cache
def tags_by_column(history: int) -> dict[str, str]:
    return {column: name for name, column in columns_by_tag(history).items()}


def histories_in(columns: Iterable[str]) -> dict[str, int]:
    """The tags of A_m among these, with their m."""
    found = (re.fullmatch(r"autonomy/A_(\d+)", column) for column in columns)
    return {match[0]: int(match[1]) for match in found if match}


def is_users_own(column: str) -> bool:
    """Whether it is none of the values that autonomy-gym logs."""
    return not (column in tags_by_column(0) or column in _PERTURBED or _OUR_TAG.match(column))


def title(column: str, history: int | None) -> str:
    """A column's name for readers."""
    if column == "a_m" and history is not None:
        return f"{label(column, history)} (bits)"
    return HEADLINES.get(column, f"{column} (bits)" if column in (*ATOMS, "total") else column)
