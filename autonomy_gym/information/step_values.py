"""The autonomy measures of a single triple (S', S, E), as formulas for `pointwise.evaluate`."""

from autonomy_gym._utils.checks import check_choice
from autonomy_gym._utils.types import Floats
from autonomy_gym.information.measures import ATOMS
from autonomy_gym.information.pid.decomposition import METHODS
from autonomy_gym.information.pointwise import FROM_1, FROM_2, FROM_BOTH, FROM_EITHER

STEP_VALUES: dict[str, Floats] = {
    "a_m": FROM_BOTH - FROM_2,
    "a_star": FROM_1,
    "ntic": FROM_1 + FROM_2 - FROM_BOTH,
    "total": FROM_BOTH,
    "shared": FROM_EITHER,
    "synergy": FROM_BOTH - FROM_1 - FROM_2 + FROM_EITHER,
    "unique_agent": FROM_1 - FROM_EITHER,
    "unique_env": FROM_2 - FROM_EITHER,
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
