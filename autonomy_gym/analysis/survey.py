"""All that one rollout tells cheaply of a frozen model, for those who measure many."""

from dataclasses import dataclass, replace

from autonomy_gym.analysis.autonomy import Observer
from autonomy_gym.analysis.behavior import LIVE
from autonomy_gym.analysis.options import MeasureOptions
from autonomy_gym.analysis.reliance import interventions
from autonomy_gym.analysis.reliance.horizon import lag_curve
from autonomy_gym.analysis.reliance.intervals import Estimate
from autonomy_gym.analysis.reliance.shifts import memory_shifts
from autonomy_gym.estimation import Trajectories
from autonomy_gym.information.measures import Measures
from autonomy_gym.reporting.answer import MOVES
from autonomy_gym.rollouts.budget import DEFAULT_STEPS, ENDLESS_LANES, Budget
from autonomy_gym.rollouts.episodes import Episode
from autonomy_gym.rollouts.evaluation import Evaluation
from autonomy_gym.rollouts.frozen import FrozenModel
from autonomy_gym.rollouts.replay import RecordedSteps, affordable, replayable

# A peak shows once in an episode, and needs about this many.
PEAK_EPISODES, PEAK_SWAPS = 10, 4
PEAK_BUDGET = Budget(
    DEFAULT_STEPS, None, PEAK_EPISODES, min_episodes=PEAK_EPISODES, spare_steps=9 * DEFAULT_STEPS
)


@dataclass(frozen=True)
class Surveyed:
    """What was not asked for, or needs a memory that the agent lacks, is None or left out."""

    trajectories: Trajectories
    measures: Measures
    performance: dict[str, float]
    behavior: Measures | None
    reliance: dict[str, Estimate]
    """`action_shift`, `peak_action_shift` and `return_drop`, each with its interval."""
    largest_action_shift: float | None
    horizon: int | None


class Survey:
    """Create and use it inside `frozen.frozen()`. The last three options are the callback's."""

    def __init__(
        self,
        frozen: FrozenModel,
        options: MeasureOptions,
        *,
        behavior: bool = True,
        return_drop: bool = False,
        horizon: bool = False,
    ) -> None:
        if return_drop or horizon:
            frozen.check_memory_is_whole("The option horizon" if horizon else "return_drop")
        self._frozen, self._options = frozen, options
        self._behavior, self._return_drop, self._horizon = behavior, return_drop, horizon
        self.budget = replace(options.budget, min_lanes=ENDLESS_LANES if horizon else 1)
        self.probes_memory = (behavior or return_drop or horizon) and frozen.agent.is_recurrent
        self.observer = Observer(
            frozen, options.agent_state, options.env_state, for_probing=self.probes_memory
        )

    def record(self) -> list[Episode]:
        return self.observer.record(self.budget)

    def analyze(self, episodes: list[Episode]) -> Surveyed:
        frozen, trajectories = self._frozen, self.observer.trajectories(episodes)
        measures, performance = self._options(trajectories), frozen.performance(episodes)
        if not self.probes_memory:
            return Surveyed(trajectories, measures, performance, None, {}, None, None)

        recorded, horizon = RecordedSteps.of(episodes), None
        shifts, probed = memory_shifts(frozen, recorded), episodes
        if shifts.peak[0] <= MOVES and self._may_hide_a_peak(episodes):
            probed = frozen.episodes(
                affordable(PEAK_BUDGET, frozen.agent), replayable(frozen.agent)
            )
            recorded = RecordedSteps.of(probed)
            shifts = memory_shifts(frozen, recorded, PEAK_SWAPS)
        reliance = {"action_shift": shifts.mean, "peak_action_shift": shifts.peak}
        if self._return_drop:
            assert isinstance(frozen, Evaluation)
            reliance["return_drop"] = interventions.return_drop(
                frozen, probed, recorded, "memory", "swap"
            )
        # Early in training, a second episode may not have been heard yet.
        if self._horizon and (len(episodes) > 1 or isinstance(frozen, Evaluation)):
            horizon = lag_curve(frozen, recorded).horizon
        behavior = self._of_behavior(episodes, measures) if self._behavior else None
        return Surveyed(
            trajectories, measures, performance, behavior, reliance, shifts.largest, horizon
        )

    def _may_hide_a_peak(self, episodes: list[Episode]) -> bool:
        """Whether the default budget held too few episodes to rule out a use of memory."""
        is_default = self.budget.n_steps is self.budget.n_episodes is None
        n_whole = sum(not episode.is_cut for episode in episodes)
        return is_default and isinstance(self._frozen, Evaluation) and n_whole < PEAK_EPISODES

    def _of_behavior(self, episodes: list[Episode], measures: Measures) -> Measures:
        if self.observer.is_behavioral:
            return measures
        classes = self.observer.behavioral_trajectories(episodes, LIVE)
        return replace(self._options, discretizer=None, intervals=False)(classes)
