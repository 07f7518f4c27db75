"""What agents can be compared on."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from math import inf

from autonomy_gym._utils.checks import check_choice
from autonomy_gym.information.measures import ATOMS, FIELDS, MEASURE_ATOMS, label

BEHAVIORAL = tuple(f"behavior_{field}" for field in FIELDS)
PERFORMANCE = ("return", "reward_per_step", "success", "hidden_success")
RELIANCE = ("peak_action_shift", "action_shift", "return_drop", "horizon")
NAMES = (*PERFORMANCE, *FIELDS, *BEHAVIORAL, *RELIANCE)
DEFAULT = (
    "return",
    "success",
    *MEASURE_ATOMS,
    *ATOMS,
    "peak_action_shift",
    "return_drop",
    *(f"behavior_{field}" for field in MEASURE_ATOMS),
)
SHARES = ("success", "hidden_success", "peak_action_shift", "action_shift")

Quantities = str | Iterable[str] | None


@dataclass(frozen=True)
class Quantity:
    label: str
    unit: str = ""
    bounds: tuple[float, float] = (-inf, inf)
    least_span: float = 0.0
    """A table or a figure resolves a span of this size, and no finer, if the unit is known."""


def describe(name: str, history: int, pid: str) -> Quantity:
    field = name.removeprefix("behavior_")
    if field in FIELDS:
        is_signed = field == "ntic" or (field in ATOMS and pid != "broja")
        text = ("behavioral " if name in BEHAVIORAL else "") + label(field, history)
        shown = text.replace("unique_", "unique ")
        return Quantity(shown, "bits", (-inf if is_signed else 0, inf), 0.1)
    if name == "horizon":
        return Quantity(name, "steps", (0, inf), 1)
    shown = name.replace("_", " ")
    return Quantity(shown, "", (0, 1), 0.1) if name in SHARES else Quantity(shown)


def checked(quantities: Quantities, choices: Collection[str] = NAMES) -> tuple[str, ...] | None:
    """The names, each once. None stays None, for the default."""
    if quantities is None:
        return None
    given = [quantities] if isinstance(quantities, str) else list(quantities)
    if not given:
        raise ValueError("quantities is empty. Name at least one, or leave it out.")
    return tuple(dict.fromkeys(check_choice("Each of quantities", n, choices) for n in given))
