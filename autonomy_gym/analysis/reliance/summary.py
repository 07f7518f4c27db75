"""Does the agent use its memory? Interventions on a frozen agent give the answer."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any

from autonomy_gym._utils.checks import check_choice, check_integer
from autonomy_gym.analysis.reliance import interventions
from autonomy_gym.analysis.reliance.horizon import LagCurve, lag_curve
from autonomy_gym.analysis.reliance.intervals import Interval
from autonomy_gym.rollouts.agent_state import memory_reader
from autonomy_gym.rollouts.budget import DEFAULT_STEPS, ENDLESS_LANES, Budget
from autonomy_gym.rollouts.evaluation import Evaluation
from autonomy_gym.rollouts.playing import Recording
from autonomy_gym.rollouts.replay import WHOLE_STATE, Moments

OBSERVATION_BYTES = 500_000_000


@dataclass(frozen=True)
class Reliance:
    """What swapping the memory changes, beside what swapping the observation changes."""

    action_shift: float
    """The mean change of the action distribution under a swapped memory, from 0 to 1."""
    return_drop: float
    """The return lost under the intervention on the memory."""
    observation_action_shift: float
    observation_return_drop: float
    baseline_return: float
    horizon: int
    """The largest k at which the observation k steps ago changes the action by over 0.05."""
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
    model: Any,
    env: Any,
    n_steps: int = DEFAULT_STEPS,
    n_episodes: int | None = None,
    deterministic: bool = True,
    *,
    intervention: str = "swap",
    max_lag: int | None = None,
    seed: int = 0,
) -> Reliance:
    """Disturb a frozen agent's memory, and likewise its observations, and see what changes.

    Args:
        model, env, n_steps, n_episodes, deterministic, seed: As for `measure`. The budget is that
            of the undisturbed episodes, which are played again for each return drop.
        intervention: For the return drops. "swap" takes a memory from the rollouts at every
            step, and "swap_once" at one random step. "reset" clears the memory at every step,
            and swaps the observation, which has no initial value.
        max_lag: The last lag of the curve. By default it spans the longest episode.
    """
    check_choice("intervention", intervention, interventions.INTERVENTIONS)
    if max_lag is not None:
        max_lag = check_integer("max_lag", max_lag, minimum=0)
    budget = replace(Budget.checked(n_steps, n_episodes), min_lanes=ENDLESS_LANES)
    evaluation = Evaluation(model, env, seed=seed, deterministic=deterministic)
    with evaluation, evaluation.frozen(refresh=False):
        agent = evaluation.agent
        if not (agent.is_recurrent or evaluation.envs.shows_only_the_present):
            raise ValueError(
                "memory_reliance swaps the state that `predict` returns, but this agent's memory "
                "may lie in a frame stack or another vector wrapper. ag.measure counts that too."
            )
        memories = {WHOLE_STATE: memory_reader(agent, "memory")} if agent.is_recurrent else {}
        recording = Recording(memories, observation_bytes=OBSERVATION_BYTES)
        episodes = evaluation.roll_out(budget, recording=recording)
        moments = Moments.of(episodes)
        curve = lag_curve(evaluation, moments, max_lag)

        def effects(target: interventions.Target) -> list[tuple[float, Interval]]:
            if target == "memory" and not agent.is_recurrent:
                return [(0.0, (0.0, 0.0))] * 2
            return [
                interventions.action_shift(evaluation, moments, target),
                interventions.return_drop(evaluation, episodes, moments, target, intervention),
            ]

        names = (
            "action_shift",
            "return_drop",
            "observation_action_shift",
            "observation_return_drop",
        )
        found = dict(zip(names, effects("memory") + effects("observation"), strict=True))
    return Reliance(
        **{name: value for name, (value, _) in found.items()},
        baseline_return=fmean(e.total_reward for e in interventions.comparable(episodes)),
        horizon=curve.horizon,
        lag_curve=curve,
        intervention=intervention,
        intervals={name: interval for name, (_, interval) in found.items()},
    )
