"""From trajectories to a value for each step."""

import numpy as np

from autonomy_gym._utils.threads import one_thread
from autonomy_gym._utils.types import Floats
from autonomy_gym.estimation.discretizers import Clusters, Discretizer
from autonomy_gym.estimation.estimator import Estimator
from autonomy_gym.estimation.labels import combine, first_of_each
from autonomy_gym.estimation.samples import Samples
from autonomy_gym.estimation.terms import Triples
from autonomy_gym.estimation.trajectories import Trajectories
from autonomy_gym.information.joint import JointTable
from autonomy_gym.information.pointwise import evaluate, margins_of
from autonomy_gym.information.step_values import STEP_VALUES, check_step_measure


def pointwise(
    trajectories: Trajectories,
    measure: str = "a_m",
    discretizer: Discretizer | None = None,
    history: int = 0,
    pid: str = "sx",
    burn_in: int = 0,
    seed: int = 0,
    *,
    condition_on_time: bool = False,
) -> Floats:
    """Give each step its own value of a measure, in bits. A step's value can be negative.

    The mean is the measure of the same symbols by plain counts, which is what `Bins` estimates. No
    bias is removed, so with few steps for each symbol it differs from the default estimate.

    Args:
        trajectories: From `record_trajectories` or `Trajectories.from_episodes`.
        measure: `"a_m"`, `"a_star"`, `"ntic"`, `"total"`, or one of SxPID's atoms: `"shared"`,
            `"synergy"`, `"unique_agent"` or `"unique_env"`.
        discretizer: `Clusters()` by default. Integers are labels, used as they are.
        history: m in A_m: how many earlier states count as part of E.
        pid: `"sx"`. The atoms of `"broja"`, the default elsewhere, have no pointwise form.
        burn_in: How many steps to drop from the start of each episode.
        seed: The same seed gives the same symbols as in `estimate`.
        condition_on_time: Whether the measure is given the time step, so that a clock reads 0.

    Returns:
        A value for each row of `trajectories.env_states`, less each episode's first
        `max(history, burn_in)` steps.

    Raises:
        ValueError: If an atom of BROJA is asked for, an argument is out of range, or there are
            fewer than 10 steps.

    Example:
        >>> import autonomy_gym as ag
        >>> memory = [0, 0, 0, 1] * 5 + [0]
        >>> episode = ag.Trajectories.from_episodes(memory, ["calm"] * 20)
        >>> ag.pointwise(episode, "a_star")[:4].round(2).tolist()
        [-0.17, -0.17, 0.42, 0.42]
    """
    if not isinstance(trajectories, Trajectories):
        raise ValueError(
            f"trajectories must be ag.Trajectories, got {type(trajectories).__name__}. Make them "
            "with ag.record_trajectories or ag.Trajectories.from_episodes(memory, env_states)."
        )
    formula = STEP_VALUES[check_step_measure(measure, pid)]
    checked = Estimator(discretizer, history, pid, burn_in, condition_on_time, seed=seed)
    samples = Samples.of(trajectories, checked.history, checked.burn_in, condition_on_time)
    with one_thread():
        symbols = (discretizer or Clusters()).symbols(samples, np.random.default_rng(checked.seed))

    triples = Triples.of(samples, symbols.draws, symbols.env)
    cell = combine(triples.both, triples.after)
    example = first_of_each(cell)
    columns = combine(triples.after, triples.stratum), triples.before, triples.env
    after, before, env = (column[example] for column in columns)
    margins = margins_of(JointTable(after, before, env, np.bincount(cell).astype(float)))
    # Every probability is given the stratum, which takes the place of the whole.
    margins[:, 0] = np.bincount(triples.stratum)[triples.stratum[example]] / len(cell)
    with one_thread():
        values = evaluate(formula, margins)
    # A blurred memory has a symbol for each draw of the noise.
    means: Floats = values[cell].reshape(triples.n_draws, -1).mean(axis=0)
    return means
