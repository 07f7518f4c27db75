"""The autonomy measures of a table of triples (S', S, E), computed in this one place."""

import textwrap
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from autonomy_gym._utils.checks import check_choice
from autonomy_gym.information.pid.decomposition import decompose

ATOMS = ("shared", "synergy", "unique_agent", "unique_env")
FIELDS = ("a_m", "a_star", "ntic", "total", *ATOMS)
# Each measure beside the atoms that it is made of.
MEASURE_ATOMS = {
    "a_m": ("unique_agent", "synergy"),
    "a_star": ("unique_agent", "shared"),
    "ntic": ("shared", "synergy"),
}


@dataclass(frozen=True)
class Diagnostics:
    """What a result rests on. An exact result has no samples.

    Attributes:
        n_samples: The number of triples (S', S, E).
        n_agent_symbols: How many symbols of S occur. A Gaussian estimate has none.
        n_env_symbols: How many symbols of E occur.
        undersampled: There are too few samples for this many symbols.
        under_resolved: Finer symbols would give other values.
        gap: The solver's certified error, in bits.
        advice: What to change, in plain words, if a flag is set.
    """

    n_samples: int = 0
    n_agent_symbols: int = 0
    n_env_symbols: int = 0
    undersampled: bool = False
    under_resolved: bool = False
    gap: float = 0.0
    advice: str = ""


@dataclass(frozen=True)
class Measures:
    """How the agent's next state S' depends on its state S and the environment's E, in bits.

    Attributes:
        a_m: I(S'; S | E): what memory adds to the environment.
        a_star: I(S'; S): what memory alone tells.
        ntic: I(S'; E) − I(S'; E | S): non-trivial informational closure.
        total: I(S'; S, E), the sum of the four atoms.
        shared: What either S or E tells.
        synergy: What only both together tell.
        unique_agent: What only S tells.
        unique_env: What only E tells.
        diagnostics: The samples, the symbols, the flags and the advice.
        history: m in A_m.
        pid: The decomposition: "broja" or "sx".
        agent_state: What S is.
        env_state: What E is.
        intervals: The 95% interval of each field, if it was estimated.
        source: Where the steps come from: "rollouts", "training" or "given".
        blur: The size of the noise that the memory was seen through. It is 0 for labels.
        read_as: How the symbols were made. It is empty for an exact result.

    Example:
        >>> import autonomy_gym as ag
        >>> xor = {(s ^ e, s, e): 0.25 for s in (0, 1) for e in (0, 1)}
        >>> measures = ag.Measures.from_joint(xor)
        >>> measures.a_m, measures.a_star, measures.synergy
        (1.0, 0.0, 1.0)
    """

    a_m: float
    a_star: float
    ntic: float
    total: float
    shared: float
    synergy: float
    unique_agent: float
    unique_env: float
    diagnostics: Diagnostics = Diagnostics()
    history: int = 0
    pid: str = "broja"
    agent_state: str = "given"
    env_state: str = "given"
    intervals: Mapping[str, tuple[float, float]] = field(default_factory=dict, hash=False)
    source: str = "given"
    blur: float = 0.0
    read_as: str = ""

    @classmethod
    def from_atoms(
        cls, shared: float, synergy: float, unique_agent: float, unique_env: float, **details: Any
    ) -> Self:
        """Derive the measures from the atoms, so that the identities hold by construction."""
        return cls(
            a_m=float(synergy + unique_agent),
            a_star=float(shared + unique_agent),
            ntic=float(shared - synergy),
            total=float(shared + synergy + unique_agent + unique_env),
            shared=float(shared),
            synergy=float(synergy),
            unique_agent=float(unique_agent),
            unique_env=float(unique_env),
            **details,
        )

    @classmethod
    def from_joint(cls, joint: Any, *, pid: str = "broja", **details: Any) -> Self:
        """The measures of `joint[S', S, E]`, in any form that `decompose` takes."""
        atoms = decompose(joint, method=pid)
        return cls.from_atoms(
            atoms.shared,
            atoms.synergy,
            atoms.unique_1,
            atoms.unique_2,
            diagnostics=Diagnostics(gap=atoms.gap),
            pid=pid,
            **details,
        )

    def values(self) -> dict[str, float]:
        """The eight values, by field."""
        return {name: getattr(self, name) for name in FIELDS}

    def interval(self, field: str) -> tuple[float, float]:
        """The 95% interval of a field. That of an exact result has no width."""
        value = getattr(self, check_choice("field", field, FIELDS))
        return self.intervals.get(field, (value, value))

    def normalized(self) -> Self:
        """Each value as a share of `total`, or 0 where `total` is 0."""
        scale = 1 / self.total if self.total > 0 else 0.0
        shares: dict[str, Any] = {name: value * scale for name, value in self.values().items()}
        intervals = {name: (lo * scale, hi * scale) for name, (lo, hi) in self.intervals.items()}
        return replace(self, intervals=intervals, **shares)

    def __str__(self) -> str:
        heading = "  95% interval" if self.intervals else ""
        lines = [f"{'':<13}{'value':>7}{heading}"]
        for name, value in self.values().items():
            interval = "  [{:z.3f}, {:z.3f}]".format(*self.interval(name)) if heading else ""
            lines.append(f"{label(name, self.history):<13}{value:>z7.3f}{interval}")

        facts = self.diagnostics
        lines.append(f"S: {self.agent_state}. E: {self.env_state}. PID: {self.pid}.")
        if self.source != "given":
            lines.append(f"Source: {self.source}.")
        if self.read_as:
            lines.append(f"Read with blur {self.blur:g} as {self.read_as}.")
        if facts.n_samples:
            symbols = f" Symbols: {facts.n_agent_symbols:,} of S, {facts.n_env_symbols:,} of E."
            lines.append(f"Samples: {facts.n_samples:,}.{symbols if facts.n_agent_symbols else ''}")
        return "\n".join(lines + textwrap.wrap(facts.advice, width=80))


def label(field: str, history: int = 0) -> str:
    """A field's name in tables and figures."""
    return {"a_m": f"A_{history}", "a_star": "A*", "ntic": "NTIC"}.get(field, field)


def tag(field: str, history: int = 0) -> str:
    """A field's tag in TensorBoard."""
    group = "pid" if field in ATOMS else "autonomy"
    return f"{group}/{label(field, history).replace('*', '_star')}"
