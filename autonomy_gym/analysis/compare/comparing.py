"""From named groups of agents to a `Comparison`."""

import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import pandas as pd

from autonomy_gym._utils.progress import progress_bar
from autonomy_gym.analysis.compare import wording
from autonomy_gym.analysis.compare.comparison import Comparison
from autonomy_gym.analysis.compare.groups import Group, checked_groups, separate_seeds
from autonomy_gym.analysis.compare.quantities import (
    BEHAVIORAL,
    DEFAULT,
    NAMES,
    RELIANCE,
    Quantities,
    checked,
)
from autonomy_gym.analysis.compare.reading import Reading, read
from autonomy_gym.analysis.options import MeasureOptions, spelled_out
from autonomy_gym.estimation import EstimationWarning
from autonomy_gym.information.measures import FIELDS
from autonomy_gym.reporting.answer import listed
from autonomy_gym.rollouts.adapters import Agent
from autonomy_gym.rollouts.environments.layers import EnvLike

Readings = dict[tuple[str, int], Reading]


class ComparisonWarning(UserWarning):
    """The groups may differ for another reason than their agents, or their seeds are not seeds."""


@spelled_out(MeasureOptions)
def compare(
    groups: Mapping[Any, Iterable[Agent] | Agent],
    env: EnvLike | Mapping[Any, EnvLike | None] | None,
    quantities: Quantities = None,
    **options: Any,
) -> Comparison:
    """Measure groups of agents on the same episodes, and test which differ. No agent is changed.

    Args:
        groups: For each name, agents that were trained with different seeds. Each may be anything
            that `measure` takes. One that is given twice in a group counts once.
        env: As for `measure`, so each model's own vector wrappers are added. A dict gives each
            group its own, as where one group's observations are stacked.
        quantities: What to compare: "return", "reward_per_step", "success", "hidden_success", a
            field of `Measures`, one with "behavior_" before it, "peak_action_shift",
            "action_shift", "return_drop" or "horizon". By default the return, the success, the
            three measures and their atoms and, where there is a memory, the peak action shift,
            the return drop and the three behavioral measures.
        n_steps: As for `measure`.
        n_episodes: As for `measure`.
        deterministic: As for `measure`.
        env_state: As for `measure`.
        agent_state: As for `measure`.
        seed: As for `measure`.
        discretizer: As for `measure`.
        history: As for `measure`.
        pid: As for `measure`.
        burn_in: As for `measure`.
        condition_on_time: As for `measure`.
        intervals: As for `measure`. Those of the comparison are over seeds, and always given.

    Returns:
        Each agent's values, with `table()`, `test()` and `plot()`. Its `notes` are also warned of.

    Raises:
        ValueError: If an argument is invalid, an environment does not fit its agents, or E is not
            the same for all.

    Example:
        >>> import autonomy_gym as ag
        >>> groups = {
        ...     "parity": [ag.exact.parity() for _ in range(4)],
        ...     "reactive": [ag.exact.reactive([[p, 1 - p]] * 2) for p in (0.2, 0.4, 0.6, 0.8)],
        ... }
        >>> comparison = ag.compare(groups, "Parity-v0", ["success", "return_drop"])
        >>> comparison.test()["verdict"].tolist()
        ['different', 'different']
    """
    settings, chosen = MeasureOptions(**options), checked(quantities)
    named = checked_groups(groups, env)
    readings: Readings = {}
    cautions = []
    for group, found in zip(named, _read_all(named, settings, chosen or DEFAULT), strict=True):
        kept, repeats = separate_seeds(group, found)
        readings |= {(group.name, place): reading for place, reading in kept.items()}
        cautions += repeats

    index = pd.MultiIndex.from_tuples(readings, names=["group", "agent"])
    values = pd.DataFrame([reading.values for reading in readings.values()], index, dtype=float)
    chosen = chosen or _default_quantities(values, readings, settings)
    values = values.reindex(columns=[name for name in NAMES if name in values or name in chosen])
    flags = [[name in reading.advice for name in values] for reading in readings.values()]
    states = {group.name: _kinds_of_state(group.name, readings) for group in named}
    if len({r.agent_state for r in readings.values()}) > 1 and set(chosen) & set(FIELDS):
        cautions.append(wording.states_caution(states))
    cautions += _gaps(values[list(chosen)])
    advice = list(_advice(readings, chosen))
    for category, notes in ((ComparisonWarning, cautions), (EstimationWarning, advice)):
        for note in notes:
            warnings.warn(note.lstrip(f"{wording.FLAGGED}{wording.OTHER_STATES} "), category, 2)
    return Comparison(
        values=values,
        flags=pd.DataFrame(flags, index, values.columns),
        quantities=chosen,
        agent_states=states,
        env_state=next(iter(readings.values())).env_state,
        options=settings,
        notes=(*cautions, *advice),
    )


def _read_all(
    groups: list[Group], options: MeasureOptions, wanted: tuple[str, ...]
) -> list[list[Reading]]:
    readings: list[list[Reading]] = [[] for _ in groups]
    # The groups take turns, so that one that cannot be measured shows at once.
    turns = sorted((place, n) for n, g in enumerate(groups) for place in range(len(g.agents)))
    with progress_bar("Measuring agents", len(turns)) as advance:
        for place, number in turns:
            group = groups[number]
            try:
                reading = read(group.agents[place], group.env, options, wanted)
            except ValueError as error:
                remedy = " To give a group its own, pass a dict of them by group as env."
                raise ValueError(
                    f"Agent {place} of {group.name}: {error}"
                    + remedy * ("Pass an environment" in str(error))
                ) from error
            readings[number].append(reading)
            if (expected := readings[0][0].env_state) != reading.env_state:
                raise ValueError(
                    f"E is the environment's {expected} in {groups[0].name}, but its "
                    f'{reading.env_state} in {group.name}. Pass env_state="observation", or a '
                    "function that serves all."
                )
            advance(1)
    return readings


def _default_quantities(
    values: pd.DataFrame, readings: Readings, options: MeasureOptions
) -> tuple[str, ...]:
    left_out: set[str] = set()
    if not any(reading.has_memory for reading in readings.values()):
        left_out.update(RELIANCE)
    if options.agent_state == "behavior":
        left_out.update(BEHAVIORAL)
    names = [name for name in DEFAULT if name in values and name not in left_out]
    # An agent that ends no episode has no return.
    lacks_returns = "return" not in values or values["return"].isna().any()
    return ("reward_per_step", *names) if lacks_returns else tuple(names)


def _kinds_of_state(group: str, readings: Readings) -> tuple[str, ...]:
    return tuple(sorted({r.agent_state for (name, _), r in readings.items() if name == group}))


def _gaps(values: pd.DataFrame) -> Iterator[str]:
    for group, seeds in values.groupby("group", sort=False):
        if partial := [name for name in seeds if 0 < seeds[name].count() < len(seeds)]:
            remedy = " An agent has a return once it ends an episode: raise n_steps."
            yield (
                f"Some agents of {group} have no {listed(partial)}, so the others stand "
                f"for the group.{remedy * ('return' in partial)}"
            )


def _advice(readings: Readings, chosen: tuple[str, ...]) -> Iterator[str]:
    for kind, names in (("measures", FIELDS), ("behavioral measures", BEHAVIORAL)):
        shown = next((name for name in names if name in chosen), None)
        flagged = {key: r.advice[shown] for key, r in readings.items() if shown in r.advice}
        if flagged:
            counts = Counter(group for group, _ in flagged)
            (group, place), advice = next(iter(flagged.items()))
            yield (
                f"{wording.FLAGGED} The {kind} are flagged for "
                f"{listed(f'{n} of {name}' for name, n in counts.items())}. "
                f"Agent {place} of {group}: {advice}"
            )
