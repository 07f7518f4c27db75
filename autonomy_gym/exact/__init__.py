"""Exact measures of tabular worlds, with no sampling."""

from typing import TYPE_CHECKING

from autonomy_gym._lazy import lazy_exports

if TYPE_CHECKING:
    from autonomy_gym.exact.chains import long_run_distribution as long_run_distribution
    from autonomy_gym.exact.control import causal_path_entropy as causal_path_entropy
    from autonomy_gym.exact.control import empowerment as empowerment
    from autonomy_gym.exact.control import noise_entropy as noise_entropy
    from autonomy_gym.exact.controllers import Controller as Controller
    from autonomy_gym.exact.controllers import clock as clock
    from autonomy_gym.exact.controllers import cue_keeper as cue_keeper
    from autonomy_gym.exact.controllers import parity as parity
    from autonomy_gym.exact.controllers import pattern_follower as pattern_follower
    from autonomy_gym.exact.controllers import reactive as reactive
    from autonomy_gym.exact.grid import grid_study as grid_study
    from autonomy_gym.exact.merging import chain_measures as chain_measures
    from autonomy_gym.exact.merging import merge_states as merge_states
    from autonomy_gym.exact.models import NoModelError as NoModelError
    from autonomy_gym.exact.models import tabular_model as tabular_model
    from autonomy_gym.exact.planning import policy_iteration as policy_iteration
    from autonomy_gym.exact.triples import measures as measures

__getattr__, __dir__, __all__ = lazy_exports(
    __name__,
    {
        "chains": ["long_run_distribution"],
        "control": ["causal_path_entropy", "empowerment", "noise_entropy"],
        "controllers": [
            "Controller",
            "clock",
            "cue_keeper",
            "parity",
            "pattern_follower",
            "reactive",
        ],
        "grid": ["grid_study"],
        "merging": ["chain_measures", "merge_states"],
        "models": ["NoModelError", "tabular_model"],
        "planning": ["policy_iteration"],
        "triples": ["measures"],
    },
)
