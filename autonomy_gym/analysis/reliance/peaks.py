"""The time step at which an effect is largest.

The largest of many noisy means is mostly noise. So a step counts on its own only where its mean is
significantly above that of all steps, which otherwise stands for it. With more episodes this
becomes the plain maximum.
"""

import numpy as np
from scipy.special import rel_entr, stdtrit

from autonomy_gym._utils.types import Bools, Floats, Ints

FALSE_ALARM_RATE, MIN_FOR_T_TEST = 0.01, 10


def at_peak(effects: Floats, steps: Ints) -> Bools:
    """Which of these effects, each between 0 and 1, make up the peak."""
    pooled = effects.mean()
    if pooled == 0:
        return np.ones(len(steps), dtype=bool)
    _, step_of, counts = np.unique(steps, return_inverse=True, return_counts=True)
    means = np.bincount(step_of, effects) / counts
    squares = np.bincount(step_of, (effects - means[step_of]) ** 2)
    level = FALSE_ALARM_RATE / len(counts)
    # Chernoff's bound holds for any count. Student's is sharper where the effects are smooth.
    surprise = counts * (rel_entr(means, pooled) + rel_entr(1 - means, 1 - pooled))
    freedom = np.maximum(counts - 1, 1)
    margins = stdtrit(freedom, 1 - level) * np.sqrt(squares / freedom / counts)
    stands_out = (means > pooled) & (
        (surprise > -np.log(level)) | ((counts >= MIN_FOR_T_TEST) & (means - margins > pooled))
    )
    is_peak: Bools = (step_of == np.argmax(means * stands_out)) | ~stands_out.any()
    return is_peak
