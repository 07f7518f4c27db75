"""Does the agent use its memory? Interventions on a frozen agent give the answer."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from math import ceil
from statistics import fmean

from autonomy_gym._utils.checks import check_choice, check_integer
from autonomy_gym.analysis.following import Target, warn_if_cut
from autonomy_gym.analysis.reliance import interventions, shifts
from autonomy_gym.analysis.reliance.horizon import LagCurve, lag_curve
from autonomy_gym.analysis.reliance.intervals import Estimate, Interval
from autonomy_gym.rollouts.adapters import Agent
from autonomy_gym.rollouts.budget import ENDLESS_LANES, Budget
from autonomy_gym.rollouts.environments.layers import EnvLike
from autonomy_gym.rollouts.episodes import Episode, first_games
from autonomy_gym.rollouts.evaluation import Evaluation
from autonomy_gym.rollouts.replay import RecordedSteps, replayable

# A peak shows once in an episode, so the default counts episodes.
DEFAULT_BUDGET = Budget(n_steps=15_000, n_episodes=300, min_episodes=10, spare_steps=45_000)
# Following an effect through time costs the square of the length, so it takes the first episodes.
FOLLOWED_STEPS, FOLLOWED_EPISODES = 3_000, 10
SWAPS_PER_STEP, MAX_SWAPS = 100, 8


@dataclass(frozen=True)
class Reliance:
    """What swapping the memory changes, beside what swapping the observation changes.

    Attributes:
        action_shift: The mean change of the action distribution under a swapped memory, 0 to 1.
        return_drop: The return lost under the intervention on the memory.
        observation_action_shift: `action_shift` for a swapped observation.
        observation_return_drop: `return_drop` for a swapped observation.
        peak_action_shift: `action_shift` at the time step at which it is largest.
        peak_observation_shift: The largest move of any later action under a swapped observation.
        largest_action_shift: The largest move that any single swap of the memory made.
        shift_by_step: `action_shift` at each time step.
        baseline_return: The undisturbed return.
        horizon: The largest k at which the observation k steps ago moves the action by over 0.05.
        lag_curve: That move for each k, in `effects`, with `intervals`.
        intervention: The one behind the return drops.
        intervals: The 95% intervals of the shifts and the drops, by field.
    """

    action_shift: float
    return_drop: float
    observation_action_shift: float
    observation_return_drop: float
    peak_action_shift: float
    peak_observation_shift: float
    largest_action_shift: float
    shift_by_step: tuple[float, ...] = field(repr=False)
    baseline_return: float
    horizon: int
    lag_curve: LagCurve = field(repr=False)
    intervention: str
    intervals: Mapping[str, Interval] = field(repr=False, hash=False)

    def interval(self, field: str) -> Interval:
        """The 95% interval of a shift or a drop."""
        return self.intervals[check_choice("field", field, self.intervals)]

    def __str__(self) -> str:
        lines = [
            f"{name:<25}{getattr(self, name):8.3f}  [{low:.3f}, {high:.3f}]"
            for name, (low, high) in self.intervals.items()
        ]
        lines.append(f"{'baseline_return':<25}{self.baseline_return:8.3f}")
        lines.append(f"{'horizon':<25}{self.horizon:4d} of {len(self.lag_curve.effects) - 1} steps")
        return "\n".join(lines)


def memory_reliance(
    model: Agent,
    env: EnvLike | None,
    n_steps: int | None = None,
    n_episodes: int | None = None,
    deterministic: bool = True,
    *,
    intervention: str = "swap",
    max_lag: int | None = None,
    seed: int = 0,
) -> Reliance:
    """Disturb a frozen agent's memory, and likewise its observations, and see what changes.

    Args:
        model: As for `measure`.
        env: As for `measure`.
        n_steps: The most undisturbed steps. Their episodes are played again for each return drop.
            By default the rollout ends after 300 episodes or 15,000 steps, or up to 60,000
            where ten episodes need more.
        n_episodes: The most undisturbed episodes.
        deterministic: Passed to `predict`.
        intervention: For the return drops. "swap" takes a memory from the rollouts at every
            step, and "swap_once" at one random step. "reset" clears the memory at every step,
            and swaps the observation, which has no initial value.
        max_lag: The last lag of the curve. By default it spans the longest episode.
        seed: Decides the episodes and the swaps.

    Returns:
        The shifts of the action, the drops of the return, and the memory horizon.

    Raises:
        ValueError: As `measure` does, and if a wrapper holds memory that cannot be swapped.

    Example:
        >>> import autonomy_gym as ag
        >>> reliance = ag.memory_reliance(ag.exact.cue_keeper(), "TMaze-v0")
        >>> reliance.horizon  # The cue is shown ten steps before the junction.
        10
    """
    check_choice("intervention", intervention, interventions.INTERVENTIONS)
    if max_lag is not None:
        max_lag = check_integer("max_lag", max_lag, minimum=0)
    budget = replace(Budget.checked(n_steps, n_episodes, DEFAULT_BUDGET), min_lanes=ENDLESS_LANES)
    evaluation = Evaluation(model, env, seed=seed, deterministic=deterministic)
    with evaluation, evaluation.frozen():
        evaluation.check_memory_is_whole("memory_reliance")
        episodes = evaluation.roll_out(budget, recording=replayable(evaluation.agent))
        followed = followed_episodes(episodes) if n_steps is n_episodes is None else episodes
        reliance = reliance_of(evaluation, episodes, followed, intervention, max_lag)
    warn_if_cut(episodes)
    return reliance


def followed_episodes(episodes: list[Episode]) -> list[Episode]:
    return first_games(episodes, FOLLOWED_STEPS, FOLLOWED_EPISODES)


def reliance_of(
    evaluation: Evaluation,
    episodes: list[Episode],
    followed: list[Episode],
    intervention: str = "swap",
    max_lag: int | None = None,
) -> Reliance:
    """Of `replayable` episodes. Delayed effects are sought in those that are `followed`."""
    recorded = RecordedSteps.of(episodes)
    screened = recorded if len(followed) == len(episodes) else RecordedSteps.of(followed)
    curve, has_memory = lag_curve(evaluation, screened, max_lag), evaluation.agent.is_recurrent

    def drop(target: Target) -> Estimate:
        return interventions.return_drop(evaluation, episodes, recorded, target, intervention)

    nothing = (0.0, (0.0, 0.0))
    memory = shifts.MemoryShifts(nothing, nothing, (0.0,) * (recorded.step.max() + 1), 0.0)
    if has_memory:
        n_swaps = min(ceil(SWAPS_PER_STEP / len(episodes)), MAX_SWAPS)
        memory = shifts.memory_shifts(evaluation, recorded, n_swaps)
    found = {
        "action_shift": memory.mean,
        "peak_action_shift": memory.peak,
        "return_drop": drop("memory") if has_memory else nothing,
        "observation_action_shift": shifts.observation_shift(evaluation, recorded),
        "peak_observation_shift": shifts.peak_observation_shift(
            evaluation, recorded, screened, max_lag
        ),
        "observation_return_drop": drop("observation"),
    }
    return Reliance(
        **{name: value for name, (value, _) in found.items()},
        largest_action_shift=memory.largest,
        shift_by_step=memory.by_step,
        baseline_return=fmean(interventions.returns(episodes).values()),
        horizon=curve.horizon,
        lag_curve=curve,
        intervention=intervention,
        intervals={name: interval for name, (_, interval) in found.items()},
    )
