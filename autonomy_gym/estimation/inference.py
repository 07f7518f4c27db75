"""From symbols to the four atoms, with intervals.

We estimate the four terms, move them to the nearest values that a distribution can have, and
derive the rest, so the identities hold exactly.
"""

from dataclasses import dataclass, replace

import numpy as np

from autonomy_gym._utils.types import Floats, Ints
from autonomy_gym.estimation.dependence import depends_on
from autonomy_gym.estimation.labels import count_elsewhere
from autonomy_gym.estimation.samples import Samples, Symbols
from autonomy_gym.estimation.terms import (
    AGENT,
    ATOMS_OF_TERMS,
    ENV,
    FIELDS_OF_TERMS,
    TOTAL,
    UNION,
    Triples,
    bias,
    margins,
)
from autonomy_gym.information.measures import ATOMS, FIELDS, Measures

# The 95% margin of a correction that rests on a model, as a share of the correction.
MODEL_MARGIN = 0.3
ROUNDING = 1e-12
# The evidence needed for any dependence at all, and then for each single one.
FIRST_SIGMAS, SIGMAS = 4.0, 2.0


@dataclass(frozen=True)
class Terms:
    """The four terms, and the half-width of each field's 95% interval."""

    values: Floats
    margins: Floats
    gap: float = 0.0
    extrapolated: float = 0.0
    """The largest part of an entropy that rests on a model, in bits."""
    doubt_of_env: float = 0.0
    """The bits by which I(S'; E) may be off because E was grouped, beyond the margins."""


def plug_in(samples: Samples, symbols: Symbols, pid: str, *, with_margins: bool) -> Terms:
    """The terms of the table of counts."""
    triples = Triples.of(samples, symbols.draws, symbols.env)
    replicates, gap = triples.counted(pid, leave_out=with_margins)
    widths = margins(replicates, triples.sizes) if with_margins else np.zeros(len(FIELDS))
    return Terms(replicates[0], widths, gap)


def bias_corrected(samples: Samples, symbols: Symbols, pid: str, rng: np.random.Generator) -> Terms:
    """The terms of the distribution behind the counts."""
    triples = Triples.of(samples, symbols.draws, symbols.env)
    informations, remainders = triples.informations()
    # Where the blur was drawn several times, most of what is extrapolated is only more of it.
    remainders /= len(symbols.draws)
    # E holds what S seemed to add, as far as S added anything.
    invented = float(np.clip(informations[0, TOTAL] - informations[0, ENV], 0, symbols.invented))
    own = informations[0].copy()
    informations[:, ENV] += invented
    informations *= min(_largest_entropy(triples) / max(informations[0].max(), ROUNDING), 1)
    # No resampling shows an event that never occurred, and its probability may be up to 3/n.
    rare = min(3 / len(samples), 1)
    unseen = -rare * np.log2(rare) if np.ptp(triples.after) else 0.0

    def margins_of(replicates: Floats, doubt_of_union: float) -> Floats:
        doubts = np.linalg.norm(FIELDS_OF_TERMS * [*remainders, 2 * doubt_of_union], axis=1)
        sampling = margins(replicates, triples.sizes)
        widths: Floats = np.sqrt(sampling**2 + (MODEL_MARGIN * doubts) ** 2 + unseen**2)
        return widths

    # Shuffling and the decomposition need neither the finest cells nor several draws.
    coarse = Triples.of(samples, [symbols.coarsen(symbols.memory)], symbols.env)
    stronger = informations[:, informations[0, :TOTAL].argmax()]
    replicates = np.column_stack([informations, stronger + _most_unique(informations) / 2])
    small = 2 * (margins_of(replicates, 0) + 2 * remainders.max())
    settled, doubt_of_union, gap = _without_chance(replicates[0], small, coarse, rng), 0.0, 0.0
    if _most_unique(settled[None])[0] > 0 or (settled.any() and pid != "broja"):
        own = own if symbols.coarse is None else coarse.informations()[0][0]
        replicates[:, UNION], doubt_of_union, gap = _union(coarse, own, informations, pid)
        settled[UNION] = replicates[0, UNION]
    values = feasible(settled, pid)
    # What a test could not tell from chance may still be there.
    untold = np.abs(FIELDS_OF_TERMS @ (values - feasible(replicates[0], pid)))
    doubt_of_env = min(invented, values[TOTAL] - values[ENV]) + MODEL_MARGIN / 2 * invented
    widths = margins_of(replicates, doubt_of_union) + untold
    return Terms(values, widths, gap, float(remainders.max()), doubt_of_env)


def to_measures(terms: Terms, pid: str, *, reactive: bool, with_intervals: bool) -> Measures:
    values = terms.values.copy()
    # The union may move along with I(S'; E), or not.
    moved = np.abs(FIELDS_OF_TERMS @ [[0, 0], [1, 1], [0, 0], [0, 1]]).max(axis=1)
    widths = dict(zip(FIELDS, (terms.margins + terms.doubt_of_env * moved).tolist(), strict=True))
    if reactive:
        exact = ("a_m", "synergy", "unique_agent") if pid == "broja" else ("a_m",)
        widths |= dict.fromkeys(exact, 0.0)
        values[[ENV, UNION] if pid == "broja" else ENV] = values[TOTAL]
    atoms = ATOMS_OF_TERMS @ values
    atoms[np.abs(atoms) < ROUNDING] = 0
    measures = Measures.from_atoms(*(atoms.clip(min=0) if pid == "broja" else atoms), pid=pid)
    if not with_intervals:
        return measures

    intervals = {}
    for name, value in measures.values().items():
        is_signed = name == "ntic" or (name in ATOMS and pid != "broja")
        low, high = value - widths[name], value + widths[name]
        intervals[name] = (low if is_signed else min(max(low, 0.0), value), high)
    return replace(measures, intervals=intervals)


def _union(
    coarse: Triples, own: Floats, informations: Floats, pid: str
) -> tuple[Floats, float, float]:
    """The union, the bits of it that are in doubt, and the solver's gap.

    It is the stronger source's information, plus what is unique to the weaker one. That part keeps
    its share of the most that it could be, in finer cells and without each group. `own` holds
    the other three terms of the coarse cells.
    """
    halves = replace(coarse, group=coarse.group % 2)
    counted, gap = halves.counted(pid, leave_out=True)
    unique = counted[:, UNION] - counted[:, own[:TOTAL].argmax()]
    # Two halves show too little of the bias of sparse counts. The sources' terms tell how much.
    seen = bias(counted[:, :TOTAL], halves.sizes).sum()
    shortfall = np.clip((counted[0, :TOTAL] - own[:TOTAL]).sum() / max(seen, ROUNDING), 1, 3)
    correction = float(bias(unique, halves.sizes) * shortfall)

    stronger = informations[:, informations[0, :TOTAL].argmax()]
    most, own_most = _most_unique(informations), _most_unique(own[None])[0]
    share = np.clip((unique[0] - correction) / max(own_most, ROUNDING), 0, 1)
    union = stronger + unique[0] - correction + share * (most - own_most)
    return union, abs(correction) + float(np.ptp(unique[1:])), gap


def _most_unique(terms: Floats) -> Floats:
    """For each row of terms, the most that can be unique to the source that is weaker at first."""
    weaker, stronger = terms.T[np.argsort(terms[0, :TOTAL])]
    most: Floats = np.minimum(weaker, terms[:, TOTAL] - stronger)
    return most


def _largest_entropy(triples: Triples) -> float:
    """The most that S' can hold. A symbol that only one group shows may stand for unseen ones."""
    is_lone = count_elsewhere(triples.after, triples.group) == 0
    seen, lone = (np.count_nonzero(np.bincount(triples.after, w)) for w in (None, is_lone))
    return float(np.log2(seen + lone))


def _without_chance(
    values: Floats, small: Floats, triples: Triples, rng: np.random.Generator
) -> Floats:
    """Set to exactly 0 each dependence that is `small`, and that shuffled samples show as well."""
    limits = dict(zip(FIELDS, small, strict=True))

    def is_chance(value: float, field: str, source: Ints, given: Ints) -> bool:
        if not ROUNDING < value < limits[field]:
            return value <= ROUNDING
        return not depends_on(triples.after, source, given, rng, sigmas=SIGMAS)

    agent, env, total, _ = values
    if total < limits["total"] and not any(
        depends_on(triples.after, source, triples.stratum, rng, sigmas=FIRST_SIGMAS)
        for source in (triples.before, triples.env, triples.both)
    ):
        return np.zeros_like(values)
    settled = values.copy()
    if is_chance(agent, "a_star", triples.before, triples.stratum):
        settled[AGENT] = 0
    if is_chance(env, "total", triples.env, triples.stratum):
        settled[ENV] = 0
    if is_chance(total - env, "a_m", triples.before, triples.env) or is_chance(
        total - agent, "total", triples.env, triples.before
    ):
        settled[TOTAL] = settled[[AGENT, ENV]].max()
    return settled


def feasible(values: Floats, pid: str) -> Floats:
    """Raise the total and clip the union, which are less certain than the sources' terms."""
    agent, env, total, union = values
    agent, env = max(agent, 0), max(env, 0)
    total = max(total, agent, env)
    if pid == "broja":
        union = min(max(union, agent, env), agent + env, total)
    return np.array([agent, env, total, union if total > 0 else 0])
