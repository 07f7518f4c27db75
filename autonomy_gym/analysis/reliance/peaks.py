"""The time step at which an effect is largest.

The largest of many noisy means is mostly noise. So a step counts on its own only where its mean is
significantly above that of all steps. Otherwise the peak is a plateau: all steps that are not
significantly below. With more episodes this becomes the plain maximum.
"""

import numpy as np
from scipy.special import rel_entr, stdtrit

from autonomy_gym._utils.types import Bools, Floats, Ints

FALSE_ALARM_RATE, MIN_FOR_T_TEST = 0.01, 10


def at_peak(effects: Floats, *clocks: Ints) -> Bools:
    """Which of these effects, each between 0 and 1, make up the peak by any of the clocks."""
    steps = [np.unique(clock, return_inverse=True)[1] for clock in clocks]
    offsets = np.cumsum([0, *(step.max() + 1 for step in steps[:-1])])
    step_of, pooled = np.array(steps) + offsets[:, None], effects.mean()
    listed, repeated = step_of.ravel(), np.tile(effects, len(clocks))
    counts = np.bincount(listed)
    means = np.bincount(listed, repeated) / counts
    squares = np.bincount(listed, (repeated - means[listed]) ** 2)
    level = FALSE_ALARM_RATE / len(counts)
    # Chernoff's bound holds for any count. Student's is sharper where the effects are smooth.
    surprise = counts * (rel_entr(means, pooled) + rel_entr(1 - means, 1 - pooled))
    freedom = np.maximum(counts - 1, 1)
    # A few effects that agree by luck do not show that their step has no spread.
    variances = np.maximum(squares / freedom, effects.var())
    margins = stdtrit(freedom, 1 - level) * np.sqrt(variances / counts)
    differs = surprise > -np.log(level)
    is_above = (differs & (means > pooled)) | (
        (counts >= MIN_FOR_T_TEST) & (means - margins > pooled)
    )
    if is_above.any():
        # A step that few episodes reach may be the highest by luck.
        lows = means - 2 * np.sqrt((squares + means) / counts**2)
        return np.asarray((step_of == np.where(is_above, lows, -np.inf).argmax()).any(axis=0))
    is_plateau: Bools = ~differs[step_of].any(axis=0)
    return is_plateau | ~is_plateau.any()
