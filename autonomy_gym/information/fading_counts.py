"""Running counts of triples in which old steps weigh less, with all their margins.

Nothing is multiplied as it fades. Each new step counts for more instead, which gives the same
ratios, so a step costs the same however large the table is.
"""

from collections.abc import Mapping, Sequence
from math import exp
from typing import TypeAlias

import numpy as np

from autonomy_gym._utils.types import Floats, Ints
from autonomy_gym.information.pointwise import MARGINS

Triple: TypeAlias = tuple[int, int, int]

# Beyond this worth of one step, all masses are scaled back, long before they could overflow.
MAX_WORTH = 1e50
# A full table drops the triples whose count has faded to less than this.
FADED = 1e-12


class FadingCounts:
    """A count falls to 1/e over `fade_steps` further triples, or never if that is None."""

    def __init__(self, fade_steps: float | None, max_triples: int) -> None:
        self._rate = 1 / fade_steps if fade_steps else 0.0
        self._max_triples = max_triples
        self._worth: float
        """The mass that the latest step has added."""
        self.restore({})

    def add(self, triples: Sequence[Triple]) -> Floats:
        """Count triples that happened at one time, and return their margins with them counted."""
        try:
            rows = [self._rows[triple] for triple in triples]
        except KeyError:
            self._make_room(set(triples))
            rows = [self._row_of(triple) for triple in triples]
        fading = exp(-self._rate * len(rows))
        if self._worth > MAX_WORTH * fading:
            self._masses *= fading / self._worth
            self._worth = 1.0
        else:
            self._worth /= fading
        places = self._places.take(rows, axis=0)
        np.add.at(self._masses, places.ravel(), self._worth)
        return self._masses.take(places)

    def counts(self) -> dict[Triple, float]:
        """The count of each triple, in which the latest step has added 1."""
        masses = self._masses[self._places[: len(self._rows), -1]] / self._worth
        return dict(zip(self._rows, masses.tolist(), strict=True))

    def restore(self, counts: Mapping[Triple, float]) -> None:
        """Start over from the result of `counts`."""
        if len(counts) > self._max_triples:
            raise ValueError(
                f"There are counts of {len(counts):,} triples, and max_triples is "
                f"{self._max_triples:,}. Raise it."
            )
        self._rows: dict[Triple, int] = {}
        self._place_of: dict[tuple[int, ...], int] = {}
        self._places: Ints = np.zeros((1, len(MARGINS)), np.intp)
        """For each row, where in `_masses` its margins lie."""
        self._masses: Floats = np.zeros(self._places.size)
        self._worth = 1.0
        rows = [self._row_of(triple) for triple in counts]
        np.add.at(self._masses, self._places[rows], np.array([*counts.values()])[:, None])

    def _row_of(self, triple: Triple) -> int:
        if triple not in self._rows:
            row = self._rows[triple] = len(self._rows)
            if row == len(self._places):
                self._places = np.pad(self._places, [(0, row), (0, 0)])
                self._masses = np.pad(self._masses, (0, len(self._masses)))
            keys = [(margin, *[triple[i] for i in part]) for margin, part in enumerate(MARGINS)]
            self._places[row] = [self._place_of.setdefault(k, len(self._place_of)) for k in keys]
        return self._rows[triple]

    def _make_room(self, triples: set[Triple]) -> None:
        if len(self._rows) + sum(t not in self._rows for t in triples) <= self._max_triples:
            return
        kept = {triple: count for triple, count in self.counts().items() if count >= FADED}
        # With less room than this, nearly every step would rebuild the table.
        if len(kept.keys() | triples) > 0.9 * self._max_triples:
            n_agent, n_env = (len({triple[i] for triple in kept}) for i in (1, 2))
            raise ValueError(
                f"The counts have outgrown max_triples={self._max_triples:,} distinct triples "
                f"(S', S, E), with {n_agent:,} values of S and {n_env:,} of E. Counting needs "
                "states that recur: have agent_state and env_state return fewer values, as by "
                "rounding. If the world is that large, raise max_triples and fade_steps."
            )
        self.restore(kept)
