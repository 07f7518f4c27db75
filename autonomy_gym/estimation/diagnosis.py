"""Whether an estimate can be trusted, and what to change if not."""

from autonomy_gym.estimation.dependence import held_out_information
from autonomy_gym.estimation.discretizers import Discretizer
from autonomy_gym.estimation.inference import ENV, TOTAL, Terms, Triples
from autonomy_gym.estimation.labels import combine, count, singleton_share
from autonomy_gym.estimation.samples import Samples, Symbols
from autonomy_gym.information.measures import Diagnostics

# Plain counts are biased once this share of the triples occurs only once.
MAX_SINGLETONS = 0.15
# In bits: the half-width of an interval, an extrapolation, and the gain from finer symbols.
MAX_MARGIN = 0.21
MAX_EXTRAPOLATION = 0.25
MAX_GAIN = 0.1


def diagnose(
    samples: Samples, symbols: Symbols, triples: Triples, terms: Terms, discretizer: Discretizer
) -> Diagnostics:
    n_symbols = count(symbols.memory)
    sampling = _sampling_advice(samples, triples, terms, discretizer)
    finer = "discretizer=Clusters(n) with a larger n" if discretizer.corrects_bias else "more bins"
    resolution = []
    if symbols.loses_memory or _gain_from_finer(samples, symbols) > MAX_GAIN:
        resolution.append(
            f"The memory has more structure than {n_symbols:,} symbols show, so A_m and A* are "
            "lower bounds, to compare at equal settings only. For a finer view, record more steps "
            f"and pass {finer}."
        )
    a_m = terms.values[TOTAL] - terms.values[ENV]
    if symbols.loses_env or (symbols.may_invent and a_m > MAX_GAIN):
        resolution.append(
            "Few environment states recur, so they were grouped. That can make A_m read too high "
            "or too low. Describe the environment by fewer or coarser variables, such as its "
            "observation, or lower the history."
        )
    return Diagnostics(
        n_samples=len(samples),
        n_agent_symbols=n_symbols,
        n_env_symbols=count(symbols.memory if samples.reactive else symbols.env),
        undersampled=bool(sampling),
        under_resolved=bool(resolution),
        gap=terms.gap,
        advice=" ".join(sampling + resolution),
    )


def _sampling_advice(
    samples: Samples, triples: Triples, terms: Terms, discretizer: Discretizer
) -> list[str]:
    too_few = f"{len(samples):,} samples are too few"
    more = f"Record more {'episodes' if samples.stratum.any() else 'steps'}"
    if not discretizer.corrects_bias:
        share = singleton_share(combine(triples.both, triples.after))
        if share <= MAX_SINGLETONS:
            return []
        return [
            f"{too_few}: {share:.0%} of the triples occur only once, so the values are biased. "
            f"{more}, or use Clusters(), which corrects that bias."
        ]
    if terms.extrapolated > MAX_EXTRAPOLATION:
        return [
            f"{too_few} for this many symbols: {terms.extrapolated:.1f} bit of an entropy had to "
            f"be extrapolated. {more}, or use fewer states of memory or environment."
        ]
    if terms.margins.max() > MAX_MARGIN:
        return [f"{too_few}: values are uncertain by up to {terms.margins.max():.2f} bit. {more}."]
    return []


def _gain_from_finer(samples: Samples, symbols: Symbols) -> float:
    """How much more S, or S with E, tells about S' on held-out episodes with finer symbols."""
    if symbols.finer is None or count(symbols.finer) <= count(symbols.memory):
        return 0.0
    # A reactive agent's symbols for E are those of S', which tell everything at any resolution.
    env = samples.stratum if samples.reactive else symbols.env
    coarse, fine = (
        held_out_information(labels, env, samples) for labels in (symbols.memory, symbols.finer)
    )
    return float((fine - coarse).max())
