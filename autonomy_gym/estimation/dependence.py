"""Whether symbols tell anything about an outcome: by shuffling, and on held-out episodes."""

import numpy as np

from autonomy_gym._utils.jit import kernel
from autonomy_gym._utils.types import Floats, Ints
from autonomy_gym.estimation.labels import combine, count, count_elsewhere
from autonomy_gym.estimation.samples import Samples
from autonomy_gym.information.joint import number_pairs

N_SHUFFLES = 24
PSEUDOCOUNTS = (0.01, 0.3, 3.0, 30.0, 1000.0)


def depends_on(
    outcome: Ints, source: Ints, given: Ints, rng: np.random.Generator, *, sigmas: float = 3.5
) -> bool:
    """Whether `source` tells more about `outcome` than `given` does, by `sigmas` over shuffles."""
    order = np.argsort(given, kind="stable")
    outcome, given = outcome[order], given[order]
    context = combine(given, source[order])

    def concentration(outcomes: Ints) -> float:
        counts = np.bincount(combine(context, outcomes))
        return float(counts @ np.log(counts))

    shuffled = [
        concentration(outcome[np.argsort(given + rng.random(len(given)))])
        for _ in range(N_SHUFFLES)
    ]
    # The added nat is less than one coincidence, which sparse shuffles may never happen to show.
    return bool(concentration(outcome) > np.mean(shuffled) + sigmas * np.std(shuffled) + 1)


def held_out_gain(outcome: Ints, contexts: list[Ints], group: Ints) -> Floats:
    """The bits gained on each sample by predicting from each later context instead of the first.

    A sample is predicted from the counts of the other groups alone. Each context splits the one
    before it, and falls back on that one's prediction.
    """
    chances = [np.full(len(outcome), 1 / count(outcome))]
    for context in contexts:
        chances.append(_predict(outcome, context, group, chances[-1]))
    gains: Floats = np.log2(chances[2:] / chances[1])
    return gains


@kernel
def _predict(outcome: Ints, context: Ints, group: Ints, fallback: Floats) -> Floats:
    """The chance of each outcome, with the pseudocount of `fallback` that predicts best."""
    hits = count_elsewhere(number_pairs(context, outcome)[0], group)
    trials = count_elsewhere(context, group)
    best, most = 0.0, -np.inf
    for pseudocount in PSEUDOCOUNTS:
        score, product = 0.0, 1.0
        for i in range(len(hits)):
            product *= (hits[i] + pseudocount * fallback[i]) / (trials[i] + pseudocount)
            # A logarithm for each sample would take most of the time.
            if product < 1e-200:
                score, product = score + np.log(product), 1.0
        if score + np.log(product) > most:
            best, most = pseudocount, score + np.log(product)
    chances: Floats = (hits + best * fallback) / (trials + best)
    return chances


def held_out_information(memory: Ints, env: Ints, samples: Samples) -> Floats:
    """What S alone, and S with E, tell about S' in episodes that the predictor has not seen."""
    after, stratum = memory[samples.after], samples.stratum
    before = combine(memory[samples.before], stratum)
    gains = held_out_gain(after, [stratum, before, combine(before, env)], samples.group)
    informations: Floats = gains.mean(axis=1)
    return informations
