"""Which of `AutonomyCallback`'s tags TensorBoard gets, what each means, and their charts."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from autonomy_gym.callbacks.tags import interval_tags, short_name
from autonomy_gym.information.measures import ATOMS, MEASURE_ATOMS, label, tag

MEANINGS = {
    "A_m": "What the agent's memory tells of its next state, beyond the environment's state",
    "A_star": "What the agent's memory alone tells of its next state",
    "NTIC": "How much of the environment's part in the next state the memory already holds",
    "total": "What the memory and the environment's state together tell of the agent's next state",
    "shared": "What either the memory or the environment tells of the agent's next state",
    "synergy": "What only the memory and the environment together tell of the next state",
    "unique_agent": "What only the memory tells of the agent's next state",
    "unique_env": "What only the environment tells of the agent's next state",
    "return": "The mean return of whole episodes, as evaluate_policy reports it",
    "reward_per_step": "The mean reward of a step",
    "success": "The share of correct steps or, where steps are not judged, of successful episodes",
    "hidden_success": "The share of correct steps among those with a hidden observation",
    "peak_action_shift": "How far a swapped memory moves the action, from 0 to 1, at the step "
    "where it matters most. Above 0.05 the memory is used, and one fully used bit reads 0.5",
    "action_shift": "How far a swapped memory moves the action, in the mean over all steps",
    "largest_action_shift": "The farthest that any swapped memory moved the action",
    "return_drop": "The return that is lost when the memory is swapped at every step",
    "horizon": "The age in steps of the oldest observation that moves the action by over 0.05",
    "samples": "The number of steps behind the estimate",
    "agent_symbols": "The number of symbols for the agent's state",
    "env_symbols": "The number of symbols for the environment's state",
    "classes": "The number of ways to act in which the memories differ",
    "undersampled": "1 if there are too few samples for this many symbols",
    "under_resolved": "1 if finer symbols would give other values",
    "flagged": "1 if the behavioral estimate is undersampled or under-resolved",
    "has_memory": "1 if the agent has a recurrent state or a frame stack",
    "gap": "The certified error of the decomposition, in bits",
}
GROUPS = {
    "autonomy": "{}, in bits.",
    "pid": "{}, in bits.",
    "normalized": "{}, as a share of the total.",
    "behavior": "{}. Memories that lead to the same actions count as one, so an unused memory "
    "has no bits here.",
    "perturbed": "{}, under this perturbation.",
}
RELIANCE = ("peak_action_shift", "return_drop", "horizon")


@dataclass(frozen=True)
class Dashboard:
    shows_all: bool
    history: int
    is_reactive: bool
    """Then A_m is 0 by construction, and so is its band."""

    def described(self, tags: Collection[str]) -> dict[str, str]:
        """Those of a measurement's tags that are shown, with their descriptions."""
        shown = tags if self.shows_all else [t for t in self._core(tags) if t in tags]
        return {name: self._describe(name) for name in shown}

    def layout(self, prefix: str, tags: Collection[str]) -> dict[str, Any]:
        """One value to a chart, since TensorBoard gives all lines of a run the same color."""
        shown, sections = self.described(tags), {}
        for title, names in self._charts().items():
            charts = {
                heading: ["Margin", [prefix + one for one in (name, *band)]]
                for name, heading in names.items()
                if (band := interval_tags(name.partition("/")[2]))[0] in shown
            }
            if charts:
                sections[f"{prefix}{title}, with 95% intervals"] = charts
        return sections

    def _charts(self) -> dict[str, dict[str, str]]:
        def in_bits(fields: Collection[str]) -> dict[str, str]:
            return {tag(f, self.history): f"{label(f, self.history)} (bits)" for f in fields}

        return {
            "The measures": in_bits(MEASURE_ATOMS),
            "The use of memory": {f"reliance/{name}": name for name in RELIANCE},
            "The atoms": in_bits(ATOMS),
        }

    def _core(self, tags: Collection[str]) -> list[str]:
        measures = [short_name(field, self.history) for field in MEASURE_ATOMS]
        core = [tag(field, self.history) for field in (*MEASURE_ATOMS, *ATOMS)]
        core += ["performance/success", _first_of(tags, "performance", "return")]
        core += [f"reliance/{name}" for name in RELIANCE]
        core += [f"behavior/{name}" for name in measures[:2]]
        perturbed = dict.fromkeys(t.rpartition("/")[0] for t in tags if t.startswith("perturbed/"))
        core += [_first_of(tags, group, "success", "return") for group in perturbed]
        banded = [*measures[self.is_reactive :], *RELIANCE]
        return core + [end for name in banded for end in interval_tags(name)]

    def _describe(self, logged: str) -> str:
        group, name = logged.partition("/")[0], logged.rpartition("/")[2]
        if group == "interval":
            name, _, end = name.rpartition("_")
            return f"The {end} end of the 95% interval of {name}. Custom Scalars draws the band."
        meaning = MEANINGS.get(re.sub(r"^A_\d+$", "A_m", name), name)
        return GROUPS.get(group, "{}.").format(meaning)


def _first_of(tags: Collection[str], group: str, *names: str) -> str:
    """Where no episode ends, the reward per step stands in."""
    wanted = (f"{group}/{name}" for name in names)
    return next((name for name in wanted if name in tags), f"{group}/reward_per_step")
