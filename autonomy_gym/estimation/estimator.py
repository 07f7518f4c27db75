"""From trajectories to `Measures`."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any


from autonomy_gym._checks import check_choice, check_integer
from autonomy_gym.estimation.discretizers import Clusters, Discretizer
from autonomy_gym.estimation.labels import combine, count, singleton_share
from autonomy_gym.estimation.samples import Samples
from autonomy_gym.estimation.trajectories import Trajectories
from autonomy_gym.information.joint import JointTable
from autonomy_gym.information.measures import Diagnostics, Measures


class EstimationWarning(UserWarning):
    """An estimate is undersampled or under-resolved. The message says what to change."""


@dataclass(frozen=True)
class Estimator:
    """The settings of `estimate`, checked at once. Call it on `Trajectories`; it never warns."""

    discretizer: Discretizer | None = None
    history: int = 0
    pid: str = "broja"
    burn_in: int = 0
    condition_on_time: bool = False
    intervals: bool = True
    seed: int = 0

    def __post_init__(self) -> None:
        for name in ("history", "burn_in", "seed"):
            object.__setattr__(self, name, check_integer(name, getattr(self, name), minimum=0))
        check_choice("pid", self.pid, ("broja", "sx"))

    def __call__(self, trajectories: Trajectories, previous: Measures | None = None) -> Measures:
        samples = Samples.of(trajectories, self.history, self.burn_in, self.condition_on_time)
        symbols = (self.discretizer or Clusters()).symbols(samples, self.seed)
        after, before = symbols.memory[samples.after], symbols.memory[samples.before]
        env = after if samples.reactive else symbols.env
        measures = Measures.from_joint(JointTable.from_columns(after, before, env), pid=self.pid)
        if samples.reactive:
            measures = Measures.from_atoms(measures.a_star, 0, 0, measures.unique_env)
        undersampled = singleton_share(combine(after, before, env)) > 0.15
        return replace(
            measures,
            diagnostics=Diagnostics(
                len(samples),
                count(symbols.memory),
                count(env),
                undersampled,
                advice="Record more steps." if undersampled else "",
            ),
            history=self.history,
            agent_state=trajectories.agent_state,
            env_state=trajectories.env_state,
        )


def estimate(
    memory: Any,
    env_states: Any,
    discretizer: Discretizer | None = None,
    history: int = 0,
    pid: str = "broja",
    burn_in: int = 0,
    seed: int = 0,
    *,
    condition_on_time: bool = False,
    intervals: bool = True,
    reactive: bool = False,
) -> Measures:
    estimator = Estimator(discretizer, history, pid, burn_in, condition_on_time, intervals, seed)
    measures = estimator(Trajectories.from_episodes(memory, env_states, reactive=reactive))
    if measures.diagnostics.advice:
        warnings.warn(measures.diagnostics.advice, EstimationWarning, stacklevel=2)
    return measures


def resolution_curve(
    trajectories: Trajectories, resolutions: Iterable[int] = (2, 4, 8, 16, 32, 64), **options: Any
) -> dict[int, Measures]:
    """The measures with each number of clusters. `options` are those of `Estimator`."""
    return {n: Estimator(Clusters(n), **options)(trajectories) for n in resolutions}
