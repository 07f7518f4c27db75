"""Exact measures of tabular worlds, with no sampling."""

from typing import TYPE_CHECKING

from autonomy_gym._utils.lazy import lazy_exports

if TYPE_CHECKING:
    from autonomy_gym.exact.closed_loop.controllers import Controller as Controller
    from autonomy_gym.exact.closed_loop.controllers import clock as clock
    from autonomy_gym.exact.closed_loop.controllers import cue_keeper as cue_keeper
    from autonomy_gym.exact.closed_loop.controllers import parity as parity
    from autonomy_gym.exact.closed_loop.controllers import pattern_follower as pattern_follower
    from autonomy_gym.exact.closed_loop.controllers import reactive as reactive
    from autonomy_gym.exact.closed_loop.triples import measures as measures
    from autonomy_gym.exact.grid import grid_study as grid_study
    from autonomy_gym.exact.markov.chains import long_run_distribution as long_run_distribution
    from autonomy_gym.exact.markov.merging import chain_measures as chain_measures
    from autonomy_gym.exact.markov.merging import merge_states as merge_states
    from autonomy_gym.exact.models import NoModelError as NoModelError
    from autonomy_gym.exact.models import tabular_model as tabular_model
    from autonomy_gym.exact.open_loop.empowerment import causal_path_entropy as causal_path_entropy
    from autonomy_gym.exact.open_loop.empowerment import empowerment as empowerment
    from autonomy_gym.exact.open_loop.empowerment import noise_entropy as noise_entropy
    from autonomy_gym.exact.planning import policy_iteration as policy_iteration

__getattr__, __dir__, __all__ = lazy_exports(
    __name__,
    {
        "markov.chains": ["long_run_distribution"],
        "open_loop.empowerment": ["causal_path_entropy", "empowerment", "noise_entropy"],
        "closed_loop.controllers": [
            "Controller",
            "clock",
            "cue_keeper",
            "parity",
            "pattern_follower",
            "reactive",
        ],
        "grid": ["grid_study"],
        "markov.merging": ["chain_measures", "merge_states"],
        "models": ["NoModelError", "tabular_model"],
        "planning": ["policy_iteration"],
        "closed_loop.triples": ["measures"],
    },
)
