"""The four terms that every field follows from, and how they are counted.

They are I(S'; S), I(S'; E), I(S'; S, E) and the union information, which is the total less the
synergy. Each comes for all samples, and then without each group of episodes. That jackknife, for
groups of unequal sizes (Busing et al. 1999), gives their bias and their intervals.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import stdtrit

from autonomy_gym._utils.types import Floats, Ints
from autonomy_gym.estimation.entropy import conditional_entropy, counts_without_each_group
from autonomy_gym.estimation.labels import combine, first_of_each
from autonomy_gym.estimation.samples import Samples
from autonomy_gym.information.joint import JointTable
from autonomy_gym.information.measures import Measures
from autonomy_gym.information.pid.decomposition import decompose

# The terms, each as a sum of the atoms in the order of `ATOMS`.
AGENT, ENV, TOTAL, UNION = range(4)
TERMS_OF_ATOMS = np.array([[1, 0, 1, 0], [1, 0, 0, 1], [1, 1, 1, 1], [1, 0, 1, 1]])
ATOMS_OF_TERMS = np.linalg.inv(TERMS_OF_ATOMS).round()
FIELDS_OF_TERMS = np.array(
    [[*Measures.from_atoms(*a).values().values()] for a in ATOMS_OF_TERMS.T]
).T


@dataclass(frozen=True, eq=False)
class Triples:
    """The samples as symbols. S and E each include the stratum, so their terms are given it."""

    after: Ints
    before: Ints
    env: Ints
    stratum: Ints
    group: Ints
    n_draws: int

    @classmethod
    def of(cls, samples: Samples, draws: Sequence[Ints], env: Ints) -> Self:
        """A triple for each sample under each draw of the memory's labels."""
        after, before = (
            np.concatenate([labels[rows] for labels in draws])
            for rows in (samples.after, samples.before)
        )
        env, stratum, group = np.tile([env, samples.stratum, samples.group], len(draws))
        # Where S' is a function of E, nothing else about E can tell anything about it.
        env = after if samples.reactive else env
        return cls(
            after, combine(before, stratum), combine(env, stratum), stratum, group, len(draws)
        )

    @cached_property
    def both(self) -> Ints:
        return combine(self.before, self.env)

    @cached_property
    def sizes(self) -> Ints:
        return np.bincount(self.group)

    def entropy(self, context: Ints, trusted: float = 0.1) -> tuple[Floats, float]:
        """H(S' | context) with its bias removed, and the bits of it that are extrapolated.

        The jackknife removes the bias that comes from successive samples being alike, but it
        magnifies the noise of an extrapolation. So it fades out as that passes `trusted` bits.
        """
        entropies, remainder = conditional_entropy(self.after, context, self.group, self.n_draws)
        return entropies - bias(entropies, self.sizes) * np.exp(-remainder / trusted), remainder

    def given_env(self) -> tuple[Floats, float]:
        """Successive samples are more alike given E than given S."""
        return self.entropy(self.env, trusted=1.0)

    def informations(self) -> tuple[Floats, Floats]:
        """The first three terms with their bias removed, and the bits extrapolated in each."""
        alone = self.entropy(self.stratum, trusted=np.inf)[0]
        fits = self.entropy(self.before), self.given_env(), self.entropy(self.both)
        entropies, remainders = zip(*fits, strict=True)
        return np.transpose(alone - np.array(entropies)), np.array(remainders)

    def counted(self, pid: str, *, leave_out: bool) -> tuple[Floats, float]:
        """The four terms of the plain counts, and the solver's largest gap."""
        cell = combine(self.both, self.after)
        example = first_of_each(cell)
        stratum = self.stratum[example]
        columns = combine(self.after[example], stratum), self.before[example], self.env[example]
        tables = counts_without_each_group(cell, self.group) if leave_out else [np.bincount(cell)]

        atoms, gap = [], 0.0
        for counts in tables:
            seen = counts > 0
            after, before, env = (column[seen] for column in columns)
            parts = decompose(JointTable(after, before, env, counts[seen].astype(float)), pid)
            # A stratum that all three variables hold adds its entropy to the shared part alone.
            strata = np.bincount(stratum, counts) / counts.sum()
            shared = parts.shared + strata[strata > 0] @ np.log2(strata[strata > 0])
            atoms.append([shared, parts.synergy, parts.unique_1, parts.unique_2])
            gap = max(gap, parts.gap)
        return np.array(atoms) @ TERMS_OF_ATOMS.T, gap


def bias(replicates: Floats, sizes: Ints) -> Floats:
    excess: Floats = (1 - sizes / sizes.sum()) @ (replicates[1:] - replicates[0])
    return excess


def margins(replicates: Floats, sizes: Ints) -> Floats:
    """The half-width of each field's 95% interval."""
    fields = replicates @ FIELDS_OF_TERMS.T
    ratios = (sizes.sum() / sizes - 1)[:, None]
    deviations = bias(fields, sizes) - ratios * (fields[1:] - fields[0])
    errors: Floats = np.sqrt((deviations**2 / ratios).mean(axis=0))
    return errors * float(stdtrit(len(sizes) - 1, 0.975))
