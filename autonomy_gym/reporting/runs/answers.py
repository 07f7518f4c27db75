"""What the last measurements of a group's seeds say, in words."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from autonomy_gym.reporting.answer import Answer, answer_from_values
from autonomy_gym.reporting.runs.groups import Group
from autonomy_gym.reporting.runs.run import Run

# The first of these that a group has picks its typical seed.
RANKINGS = ("return", "success", "a_star")


@dataclass(frozen=True)
class GroupAnswer:
    """`answers` has the seeds whose last values count, if they are of the autonomy measures."""

    group: Group
    answers: dict[Run, Answer]

    @classmethod
    def of(cls, group: Group) -> "GroupAnswer":
        runs = group.finished if "a_m" in group.columns else ()
        return cls(group, {run: answer_from_values(run.final_tags()) for run in runs})

    @property
    def verdicts(self) -> Counter[bool | None]:
        return Counter(answer.uses_memory for answer in self.answers.values())

    def typical(self) -> tuple[Run, str]:
        """A seed with the commonest verdict, and a sentence on how it was chosen."""
        verdict, _ = self.verdicts.most_common(1)[0]
        runs = [run for run, answer in self.answers.items() if answer.uses_memory == verdict]
        ranking = next((column for column in RANKINGS if column in self.group.columns), "a_m")
        run = runs[
            np.argsort([r.final(ranking) for r in runs], kind="stable")[(len(runs) - 1) // 2]
        ]
        among = "" if len(runs) == len(self.answers) else " among those with the commonest verdict"
        why = f", which has the median {ranking}{among}" if len(self.answers) > 1 else ""
        when = f" at timestep {run.steps[-1]:,.0f}" if run.axis == "timesteps" else ""
        return run, f"From the last measurement{when} of {run.origin.name}{why}."


def verdicts_by_run(groups: Iterable[GroupAnswer]) -> Counter[bool | None]:
    """A run that was measured in several ways counts once, with the verdict that they agree on."""
    found = defaultdict(set)
    for group in groups:
        for run, answer in group.answers.items():
            found[run.origin.name].add(answer.uses_memory)
    known = (verdicts - {None} for verdicts in found.values())
    return Counter(verdicts.pop() if len(verdicts) == 1 else None for verdicts in known)


def verdict_text(verdicts: Counter[bool | None], noun: str) -> str:
    """Such as "4 of 5 seeds use their memory"."""
    total, using, unknown = verdicts.total(), verdicts[True], verdicts[None]
    if unknown == total:
        return "Whether memory is used cannot be told from these values."
    if total == 1:
        return "The agent uses its memory." if using else "The agent does not use its memory."
    verb = "uses its" if using == 1 else "use their"
    if unknown:
        return f"{using:,} of {total:,} {noun} {verb} memory; for {unknown:,} it cannot be told."
    if not using:
        return f"None of the {total:,} {noun} uses its memory."
    return f"{using:,} of {total:,} {noun} {verb} memory."
