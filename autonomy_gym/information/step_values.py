"""The autonomy measures of a single triple (S', S, E)."""

from collections.abc import Callable

from autonomy_gym._utils.checks import check_choice
from autonomy_gym._utils.types import Floats
from autonomy_gym.information.measures import ATOMS
from autonomy_gym.information.pid.decomposition import METHODS
from autonomy_gym.information.pointwise import Margins

STEP_VALUES: dict[str, Callable[[Margins], Floats]] = {
    "a_m": lambda m: m.from_both() - m.from_2(),
    "a_star": lambda m: m.from_1(),
    "ntic": lambda m: m.from_1() + m.from_2() - m.from_both(),
    "total": lambda m: m.from_both(),
    "shared": lambda m: m.from_either(),
    "synergy": lambda m: m.from_both() - m.from_1() - m.from_2() + m.from_either(),
    "unique_agent": lambda m: m.from_1() - m.from_either(),
    "unique_env": lambda m: m.from_2() - m.from_either(),
}


def check_step_measure(measure: str, pid: str) -> str:
    """Require a measure that has a value for each step."""
    if "broja" in (measure, pid) and measure in ("broja", *ATOMS):
        raise ValueError(
            "BROJA has no pointwise form: its atoms come from an optimum over whole distributions, "
            f'and no step has a share of them. SxPID has one. Pass pid="sx" for {", ".join(ATOMS)}.'
        )
    check_choice("pid", pid, METHODS)
    return check_choice("measure", measure, STEP_VALUES)
