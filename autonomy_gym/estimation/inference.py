"""From symbols to the four atoms, with intervals.

Every field is a sum or difference of four terms: I(S'; S), I(S'; E), I(S'; S, E) and the union
information, which is the total less the synergy. We estimate those, move them to the nearest values
that a distribution can have, and derive the rest, so the identities hold exactly. Intervals come
from a jackknife that leaves out groups of episodes, of unequal sizes (Busing et al. 1999).
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import stdtrit

from autonomy_gym._utils.types import Floats, Ints
from autonomy_gym.estimation.dependence import depends_on
from autonomy_gym.estimation.entropy import conditional_entropy, counts_without_each_group
from autonomy_gym.estimation.labels import combine, count, count_elsewhere
from autonomy_gym.estimation.samples import Samples, Symbols
from autonomy_gym.information.joint import JointTable
from autonomy_gym.information.measures import ATOMS, FIELDS, Measures
from autonomy_gym.information.pid.decomposition import decompose

# The terms I(S'; S), I(S'; E), total and union, each as a sum of the atoms in the order of `ATOMS`.
AGENT, ENV, TOTAL, UNION = range(4)
TERMS_OF_ATOMS = np.array([[1, 0, 1, 0], [1, 0, 0, 1], [1, 1, 1, 1], [1, 0, 1, 1]])
ATOMS_OF_TERMS = np.linalg.inv(TERMS_OF_ATOMS).round()
FIELDS_OF_TERMS = np.array(
    [[*Measures.from_atoms(*a).values().values()] for a in ATOMS_OF_TERMS.T]
).T

# The standard error of a correction that rests on a model, as a share of the correction.
MODEL_ERROR = 0.15
# The jackknife removes the bias that comes from successive samples being alike, but it magnifies
# the noise of an extrapolation. So it fades out as that passes these bits: for H(S'), and given S,
# E and both. It fades sooner where S is given, which leaves successive samples nearly independent.
TRUSTED_REMAINDERS = np.array([np.inf, 0.1, 1.0, 0.1])
ROUNDING = 1e-12
# The evidence needed for any dependence at all, and then for each single one.
FIRST_SIGMAS, SIGMAS = 4.0, 2.0


@dataclass(frozen=True, eq=False)
class Triples:
    """The samples as symbols. S and E each include the stratum, so their terms are given it."""

    after: Ints
    before: Ints
    env: Ints
    stratum: Ints
    group: Ints

    @classmethod
    def of(cls, samples: Samples, symbols: Symbols) -> Self:
        after, before = symbols.memory[samples.after], symbols.memory[samples.before]
        # Where S' is a function of E, nothing else about E can tell anything about it.
        env = after if samples.reactive else symbols.env
        stratum = samples.stratum
        return cls(after, combine(before, stratum), combine(env, stratum), stratum, samples.group)

    @cached_property
    def both(self) -> Ints:
        return combine(self.before, self.env)

    @cached_property
    def sizes(self) -> Ints:
        return np.bincount(self.group)


@dataclass(frozen=True)
class Terms:
    """The four terms, and the half-width of each field's 95% interval."""

    values: Floats
    margins: Floats
    gap: float
    extrapolated: float = 0.0
    """The largest part of an entropy that rests on a model, in bits."""


def plug_in(triples: Triples, pid: str, *, with_margins: bool) -> Terms:
    """The terms of the table of counts."""
    replicates, gap = _plug_in_replicates(triples, pid, leave_out=with_margins)
    margins = _margins(replicates, triples.sizes) if with_margins else np.zeros(len(FIELDS))
    return Terms(replicates[0], margins, gap)


def bias_corrected(triples: Triples, pid: str, invented: float, rng: np.random.Generator) -> Terms:
    """The terms of the distribution behind the counts.

    `invented` is the information that E holds about S' and its symbols lose, and that S supplies.
    """
    sizes = triples.sizes
    contexts = triples.stratum, triples.before, triples.env, triples.both
    fits = [conditional_entropy(triples.after, context, triples.group) for context in contexts]
    entropies = np.column_stack([entropy for entropy, _ in fits])
    remainders = np.array([remainder for _, remainder in fits])
    entropies -= _bias(entropies, sizes) * np.exp(-remainders / TRUSTED_REMAINDERS)
    informations = entropies[:, :1] - entropies[:, 1:]

    counted, gap = _plug_in_replicates(triples, pid, leave_out=True)
    union, union_correction = _union(counted, informations, sizes)
    replicates = np.column_stack([informations, union])
    corrections = [*remainders[1:], 2 * union_correction]
    doubts = MODEL_ERROR * np.linalg.norm(FIELDS_OF_TERMS * corrections, axis=1)
    doubts += MODEL_ERROR * invented * np.abs(FIELDS_OF_TERMS[:, ENV])
    # No resampling shows an event that never occurred, and its probability may be up to 3/n.
    rare = min(3 / sizes.sum(), 1)
    unseen = -rare * np.log2(rare) if count(triples.after) > 1 else 0.0
    margins = np.sqrt(_margins(replicates, sizes) ** 2 + (2 * doubts) ** 2 + unseen**2)

    values = replicates[0] + invented * np.eye(4)[ENV]
    values[ENV] = min(values[ENV], max(values[TOTAL], replicates[0, ENV]))
    ceiling = _largest_entropy(triples)
    if values[:UNION].max() > ceiling:
        values *= ceiling / values[:UNION].max()
    settled = _without_chance(values, margins + 2 * remainders.max(), triples, rng)
    settled = _feasible(settled, pid)
    # What a test could not tell from chance may still be there.
    margins += np.abs(FIELDS_OF_TERMS @ (settled - _feasible(values, pid)))
    return Terms(settled, margins, gap, float(remainders.max()))


def to_measures(terms: Terms, pid: str, *, reactive: bool, with_intervals: bool) -> Measures:
    values, margins = terms.values.copy(), dict(zip(FIELDS, terms.margins.tolist(), strict=True))
    if reactive:
        exact = ("a_m", "synergy", "unique_agent") if pid == "broja" else ("a_m",)
        margins |= dict.fromkeys(exact, 0.0)
        values[[ENV, UNION] if pid == "broja" else ENV] = values[TOTAL]
    atoms = ATOMS_OF_TERMS @ values
    atoms[np.abs(atoms) < ROUNDING] = 0
    measures = Measures.from_atoms(*(atoms.clip(min=0) if pid == "broja" else atoms), pid=pid)
    if not with_intervals:
        return measures

    intervals = {}
    for name, value in measures.values().items():
        is_signed = name == "ntic" or (name in ATOMS and pid != "broja")
        low, high = value - margins[name], value + margins[name]
        intervals[name] = (low if is_signed else min(max(low, 0.0), value), high)
    return replace(measures, intervals=intervals)


def _plug_in_replicates(triples: Triples, pid: str, *, leave_out: bool) -> tuple[Floats, float]:
    """The terms for all samples, then without each group, and the solver's largest gap."""
    cell = combine(triples.both, triples.after)
    example = np.empty(count(cell), dtype=int)
    example[cell] = np.arange(len(cell))
    stratum = triples.stratum[example]
    columns = (
        combine(triples.after[example], stratum),
        triples.before[example],
        triples.env[example],
    )
    tables = counts_without_each_group(cell, triples.group) if leave_out else [np.bincount(cell)]

    atoms, gap = [], 0.0
    for counts in tables:
        seen = counts > 0
        after, before, env = (column[seen] for column in columns)
        parts = decompose(JointTable(after, before, env, counts[seen].astype(float)), method=pid)
        # A stratum that all three variables hold adds its entropy to the shared part alone.
        strata = np.bincount(stratum, counts) / counts.sum()
        shared = parts.shared + strata[strata > 0] @ np.log2(strata[strata > 0])
        atoms.append([shared, parts.synergy, parts.unique_1, parts.unique_2])
        gap = max(gap, parts.gap)
    return np.array(atoms) @ TERMS_OF_ATOMS.T, gap


def _union(counted: Floats, informations: Floats, sizes: Ints) -> tuple[Floats, float]:
    """The union: the stronger source's information, plus what is unique to the weaker one.

    Only the jackknife can correct that unique part. It falls short where counts are sparse, so it
    is scaled by how far it falls short for the two sources' informations.
    """
    sources = [AGENT, ENV]
    stronger = informations[0, sources].argmax()
    unique = counted[:, UNION] - counted[:, stronger]
    seen = _bias(counted[:, sources], sizes).sum()
    actual = (counted[0, sources] - informations[0, sources]).sum()
    correction = float(_bias(unique, sizes) * np.clip(actual / max(seen, ROUNDING), 1, 3))
    return informations[:, stronger] + unique - correction, abs(correction)


def _largest_entropy(triples: Triples) -> float:
    """The most that S' can hold. A symbol that only one group shows may stand for unseen ones."""
    is_lone = count_elsewhere(triples.after, triples.group) == 0
    return float(np.log2(len(np.unique(triples.after)) + len(np.unique(triples.after[is_lone]))))


def _without_chance(
    values: Floats, margins: Floats, triples: Triples, rng: np.random.Generator
) -> Floats:
    """Set to exactly 0 each small dependence that shuffled samples show as well."""
    limits = dict(zip(FIELDS, 2 * margins, strict=True))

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


def _feasible(values: Floats, pid: str) -> Floats:
    """Raise the total and clip the union, which are less certain than the sources' terms."""
    agent, env, total, union = values
    agent, env = max(agent, 0), max(env, 0)
    total = max(total, agent, env)
    if pid == "broja":
        union = min(max(union, agent, env), agent + env, total)
    return np.array([agent, env, total, union if total > 0 else 0])


def _bias(replicates: Floats, sizes: Ints) -> Floats:
    bias: Floats = (1 - sizes / sizes.sum()) @ (replicates[1:] - replicates[0])
    return bias


def _margins(replicates: Floats, sizes: Ints) -> Floats:
    fields = replicates @ FIELDS_OF_TERMS.T
    ratios = (sizes.sum() / sizes - 1)[:, None]
    deviations = _bias(fields, sizes) - ratios * (fields[1:] - fields[0])
    errors: Floats = np.sqrt((deviations**2 / ratios).mean(axis=0))
    return errors * float(stdtrit(len(sizes) - 1, 0.975))
