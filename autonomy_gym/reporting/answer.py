"""From what was measured of an agent to a few plain sentences, each by a stated rule."""

import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from math import isfinite
from typing import NamedTuple

from autonomy_gym.information.measures import Measures

# An action that moves by less than this, on a scale from 0 to 1, counts as unmoved.
MOVES = 0.05
# SB3 starts its policies so flat that no swap moves them this far, though their best action flips.
BREAKS_TIES = 0.02
# The share of the return that a drop must surely exceed.
MATERIAL = 0.01
MOST_NAMED = 3

USE_RULE = (
    f"An agent uses its memory if a swap for another episode's moves its action by over {MOVES} "
    "at the step where it matters most (peak_action_shift), or if the reward depends on the "
    f"memory and some swap moves the action by over {BREAKS_TIES}."
)
REWARD_RULE = (
    "The same episodes are played with the memory swapped at every step. The reward depends on it "
    f"if the whole 95% interval of return_drop is above {MATERIAL:.0%} of the return."
)
CONTENT_RULE = (
    "The verdicts of memory_content. Bits are read from the memory that the agent brings to a "
    "step, so a fresh input is never stored. The effect is how much more the action moves when a "
    "swapped memory had another value."
)
HORIZON_RULE = (
    "The horizon is the age of the oldest observation whose replacement moves the action by over "
    f"{MOVES}. A memory is a clock if a swap for that of the same step moves it by no more."
)


class Estimate(NamedTuple):
    """A value and its 95% interval."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        has_width = isfinite(self.low + self.high) and _number(self.low) != _number(self.high)
        spread = f" ({_number(self.low)} to {_number(self.high)})" if has_width else ""
        return _number(self.value) + spread


class Held(NamedTuple):
    """What the memory does with one variable. `bits` and `effect` are the largest of any step."""

    name: str
    verdict: str
    bits: float
    effect: float
    lost_at: int | None


@dataclass(frozen=True)
class Evidence:
    """None means that a value was not measured."""

    has_memory: bool | None = None
    peak_shift: Estimate | None = None
    mean_shift: Estimate | None = None
    largest_shift: float | None = None
    same_step_shift: float | None = None
    observation_shift: Estimate | None = None
    return_drop: Estimate | None = None
    baseline_return: float | None = None
    horizon: int | None = None
    variables: Sequence[Held] = ()
    machine: tuple[int, float] | None = None
    """Its number of states, and its agreement."""
    measures: Mapping[str, float] = field(default_factory=dict)
    """The three measures, by their labels."""
    caveats: Sequence[str] = ()


@dataclass(frozen=True)
class Sentence:
    text: str
    rule: str


@dataclass(frozen=True)
class Answer:
    """`uses_memory` is None where the evidence cannot tell."""

    uses_memory: bool | None
    sentences: tuple[Sentence, ...]

    def __str__(self) -> str:
        wrap = textwrap.TextWrapper(80, subsequent_indent="  ", break_on_hyphens=False).fill
        return "\n".join(wrap(f"- {sentence.text}") for sentence in self.sentences)


def answer(evidence: Evidence) -> Answer:
    uses_memory, use = _use(evidence)
    sentences = [Sentence(use, USE_RULE)]
    sentences += [Sentence(text, CONTENT_RULE) for text in _content(evidence, uses_memory)]
    if uses_memory and (text := _reach(evidence)):
        sentences.append(Sentence(text, HORIZON_RULE))
    if text := _reward(evidence, uses_memory):
        sentences.append(Sentence(text, REWARD_RULE))
    if uses_memory and evidence.machine:
        n_states, agreement = evidence.machine
        text = f"A machine of {counted(n_states, 'state')} takes {agreement:.1%} of its actions."
        if n_states == 1:
            text += " So in its own episodes, the present observation alone would do."
        sentences.append(Sentence(text, "The machine of extract_machine, on held-out episodes."))
    if evidence.measures:
        shown = [f"{name} {value:z.2f}" for name, value in evidence.measures.items()]
        moves_idly = uses_memory is False and max(evidence.measures.values()) >= 0.5
        remark = " A state can move without being used." if moves_idly else ""
        text = f"In bits, its state has {listed(shown)}.{remark}"
        sentences.append(Sentence(text, "The measures, which describe the state and not its use."))
    rule = "What could not be measured, or only in part."
    return Answer(uses_memory, (*sentences, *(Sentence(text, rule) for text in evidence.caveats)))


def answer_from_values(values: Mapping[str, float], caveats: Sequence[str] = ()) -> Answer:
    """From one measurement of the callback, by tag. `caveats` say more than its flags can."""
    logged = {tag: value for tag, value in values.items() if isfinite(value)}

    def estimate(name: str) -> Estimate | None:
        if (value := logged.get(f"reliance/{name}")) is None:
            return None
        low = logged.get(f"interval/{name}_low", -float("inf"))
        return Estimate(value, low, logged.get(f"interval/{name}_high", float("inf")))

    measures = {
        tag.removeprefix("autonomy/").replace("_star", "*"): value
        for tag, value in logged.items()
        if tag.startswith("autonomy/") and tag != "autonomy/total"
    }
    is_flagged = logged.get("diagnostics/undersampled") or logged.get("diagnostics/under_resolved")
    caveats = caveats or (["The measures are flagged."] if is_flagged else [])
    if "performance/reward_per_step" in logged and "performance/return" not in logged:
        caveats = [*caveats, "No episode ended within the measurement, so its end was not seen."]
    has_memory, horizon = logged.get("diagnostics/has_memory"), logged.get("reliance/horizon")
    return answer(
        Evidence(
            has_memory=None if has_memory is None else bool(has_memory),
            peak_shift=estimate("peak_action_shift"),
            mean_shift=estimate("action_shift"),
            largest_shift=logged.get("reliance/largest_action_shift"),
            return_drop=estimate("return_drop"),
            baseline_return=logged.get("performance/return"),
            horizon=None if horizon is None else int(horizon),
            measures=measures,
            caveats=caveats,
        )
    )


def flag_caveats(measures: Measures | None) -> list[str]:
    advice = measures.diagnostics.advice if measures else ""
    return [f"The measures are flagged. {advice}"] if advice else []


def _use(evidence: Evidence) -> tuple[bool | None, str]:
    peak, mean, largest = evidence.peak_shift, evidence.mean_shift, evidence.largest_shift
    if evidence.has_memory is False:
        seen = evidence.observation_shift
        reaction = f" A swapped observation moves its action by up to {seen}." if seen else ""
        return False, f"The agent has no memory: no recurrent state, and no frame stack.{reaction}"
    if peak:
        moved = f"swapping it moves the action by {peak} at the step where it matters most"
        if peak.value > MOVES:
            return True, f"The agent uses its memory: {moved}."
        if largest is not None and largest > BREAKS_TIES:
            moved = f"{moved}, and by {largest:.2f} at the most"
            if _depends(evidence):
                return True, f"The agent uses its memory, rarely or faintly: {moved}."
            if evidence.return_drop is None and largest > MOVES:
                return None, f"The agent uses its memory rarely or faintly, if at all: {moved}."
        return False, f"The agent does not use its memory: {moved}."
    if mean is None:
        return None, "Whether the agent uses a memory was not measured."
    moved = f"swapping it moves the action by {mean} in the mean over all steps"
    if mean.value > MOVES or _depends(evidence):
        return True, f"The agent uses its memory: {moved}."
    return None, f"The agent uses its memory at few steps, if at all: {moved}."


def _depends(evidence: Evidence, sign: int = 1) -> bool:
    if (drop := evidence.return_drop) is None:
        return False
    return min(sign * drop.low, sign * drop.high) > MATERIAL * abs(evidence.baseline_return or 0)


def _content(evidence: Evidence, uses_memory: bool | None) -> Iterator[str]:
    def named(verdict: str, detail: str) -> str:
        alike = [held for held in evidence.variables if held.verdict == verdict]
        alike.sort(key=lambda held: (-round(held.effect, 2), -held.bits))
        shown = [f'"{held.name}" ({detail.format(**held._asdict())})' for held in alike]
        rest = len(shown) - MOST_NAMED
        return listed([*shown[:MOST_NAMED], f"{rest} more"] if rest > 1 else shown)

    if used := named("used", "{bits:.2f} bit, effect {effect:.2f}"):
        yield f"It acts on what it remembers of {used}."
    elif uses_memory and evidence.variables:
        strongest = max(held.effect for held in evidence.variables)
        yield f"None of the variables explains that use: the largest effect is {strongest:.2f}."
    if lost := named("lost", "{bits:.2f} bit, gone at step {lost_at}"):
        yield f"It stores and then loses {lost}."
    if unused := named("unused", "{bits:.2f} bit"):
        yield f"It stores but never acts on {unused}."
    if never := named("never stored", "{bits:.2f} bit"):
        yield f"It never stores {never}."


def _reach(evidence: Evidence) -> str:
    horizon, same_step = evidence.horizon, evidence.same_step_shift
    if horizon:
        return f"Its action depends on what it saw up to {counted(horizon, 'step')} earlier."
    if same_step is not None and same_step <= MOVES:
        return (
            "The memory serves as a clock: one from the same step of another episode moves the "
            f"action by only {same_step:.2f}."
        )
    return "" if horizon is None else f"No single past observation moves its action by {MOVES}."


def _reward(evidence: Evidence, uses_memory: bool | None) -> str:
    drop, baseline = evidence.return_drop, evidence.baseline_return
    if drop is None or evidence.has_memory is False:
        return ""
    whole = "the return" if baseline is None else f"its return of {_number(baseline)}"
    gain = Estimate(-drop.value, -drop.high, -drop.low)
    change = f"{whole} falls by {drop}" if drop.value >= 0 else f"{whole} rises by {gain}"
    helps, harms = _depends(evidence), _depends(evidence, sign=-1)
    if not (helps or harms):
        finding = "No gain from the memory shows"
    elif not uses_memory:
        finding = "The memory only breaks near ties between actions"
    else:
        finding = "The reward depends on the memory" if helps else "The memory does harm"
    return f"{finding}: with it swapped, {change}."


def _number(value: float) -> str:
    return f"{value:z.2f}" if abs(value) < 100 else f"{value:,.0f}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(items: Iterable[str]) -> str:
    """As "a, b and c"."""
    names = list(items)
    return " and ".join([", ".join(names[:-1]), names[-1]] if len(names) > 2 else names)
