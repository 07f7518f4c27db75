"""Whether symbols tell anything about an outcome: by shuffling, and on held-out episodes."""

import numpy as np

from autonomy_gym._utils.types import Floats, Ints
from autonomy_gym.estimation.labels import combine, count, count_elsewhere
from autonomy_gym.estimation.samples import Samples

N_SHUFFLES = 24
PSEUDOCOUNTS = np.array([[0.01], [0.3], [3.0], [30.0], [1000.0]])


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

    def predict(context: Ints, fallback: Floats | float) -> Floats:
        hits = count_elsewhere(combine(context, outcome), group)
        trials = count_elsewhere(context, group)
        chances = (hits + PSEUDOCOUNTS * fallback) / (trials + PSEUDOCOUNTS)
        best: Floats = chances[np.log(chances).sum(axis=1).argmax()]
        return best

    chances = [predict(contexts[0], 1 / count(outcome))]
    for context in contexts[1:]:
        chances.append(predict(context, chances[-1]))
    gains: Floats = np.log2(chances[1:] / chances[0])
    return gains


def held_out_information(memory: Ints, env: Ints, samples: Samples) -> Floats:
    """What S alone, and S with E, tell about S' in episodes that the predictor has not seen."""
    after, stratum = memory[samples.after], samples.stratum
    before = combine(memory[samples.before], stratum)
    gains = held_out_gain(after, [stratum, before, combine(before, env)], samples.group)
    informations: Floats = gains.mean(axis=1)
    return informations
