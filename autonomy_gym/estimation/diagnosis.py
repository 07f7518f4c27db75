"""Whether an estimate can be trusted, and what to change if not."""

import numpy as np

from autonomy_gym.estimation.inference import Terms
from autonomy_gym.estimation.labels import combine, singleton_share
from autonomy_gym.estimation.samples import Samples, Symbols
from autonomy_gym.estimation.terms import ENV, TOTAL, Triples
from autonomy_gym.information.measures import Diagnostics

# Plain counts are biased once this share of the triples occurs only once.
MAX_SINGLETONS = 0.15
# In bits: the half-width of an interval, a correction that rests on a model, and a missed gain.
MAX_MARGIN, MAX_CORRECTION, MAX_GAIN = 0.21, 0.25, 0.1

AMOUNTS = (
    "Integer memories are read as labels. If these are amounts, such as spike counts, cast them to "
    "floats."
)
GROUPED_ENV = (
    "Few environment states recur, so they were grouped. That can make A_m read too high or too "
    "low. Describe the environment by fewer or coarser variables, such as its observation, or "
    "lower the history."
)


def diagnose(samples: Samples, symbols: Symbols, terms: Terms, corrects_bias: bool) -> Diagnostics:
    a_m = terms.values[TOTAL] - terms.values[ENV]
    is_env_coarse = terms.doubt_of_env > MAX_CORRECTION or (symbols.may_invent and a_m > MAX_GAIN)
    resolution = symbols.advice or GROUPED_ENV * bool(is_env_coarse)
    shortage = _shortage(symbols, terms) if corrects_bias else _bias_of_counts(samples, symbols)

    advice = [resolution]
    if shortage:
        may_be_amounts = samples.memory.dtype.kind != "f" and samples.memory.shape[1] > 1
        more = "episodes" if samples.stratum.any() else "steps"
        advice += [
            AMOUNTS * may_be_amounts,
            f"{len(samples):,} samples are too few: {shortage}. Record more {more}"
            + ("." if corrects_bias else ", or use Clusters(), which corrects that bias."),
        ]
    n_symbols = len(np.unique(symbols.draws))
    return Diagnostics(
        n_samples=len(samples),
        n_agent_symbols=n_symbols,
        n_env_symbols=n_symbols if samples.reactive else len(np.unique(symbols.env)),
        undersampled=bool(shortage),
        under_resolved=bool(resolution),
        gap=terms.gap,
        advice=" ".join(filter(None, advice)),
    )


def _bias_of_counts(samples: Samples, symbols: Symbols) -> str:
    triples = Triples.of(samples, symbols.draws, symbols.env)
    share = singleton_share(combine(triples.both, triples.after))
    if share <= MAX_SINGLETONS:
        return ""
    return f"{share:.0%} of the triples occur only once, so the values are biased"


def _shortage(symbols: Symbols, terms: Terms) -> str:
    # Cells of mere noise are sparsely filled too, but what they leave out has been checked.
    if symbols.blur and not terms.values.any():
        return ""
    if terms.extrapolated > MAX_CORRECTION:
        return f"{terms.extrapolated:.1f} bit of an entropy had to be extrapolated"
    # The jackknife overstates the spread of many fine cells.
    if terms.margins.max() > (MAX_CORRECTION if symbols.redrawn else MAX_MARGIN):
        return f"values are uncertain by up to {terms.margins.max():.2f} bit"
    return ""
