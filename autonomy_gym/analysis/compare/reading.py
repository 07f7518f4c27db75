"""What one agent brings to a comparison."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from autonomy_gym.analysis.behavior import THOROUGH
from autonomy_gym.analysis.compare.quantities import BEHAVIORAL, RELIANCE
from autonomy_gym.analysis.compare.state_kinds import kind_of_state
from autonomy_gym.analysis.options import MeasureOptions
from autonomy_gym.analysis.survey import Survey
from autonomy_gym.rollouts.adapters import Adapter, Agent
from autonomy_gym.rollouts.environments.layers import EnvLike
from autonomy_gym.rollouts.evaluation import Evaluation

# Beyond these, a measure holds the solver's error, which a test could take for a difference.
DECIMALS = 6


@dataclass(frozen=True)
class Reading:
    values: dict[str, float]
    advice: dict[str, str]
    """For each value whose estimate is flagged."""
    agent_state: str
    env_state: str
    has_memory: bool


def read(
    model: Agent, env: EnvLike | None, options: MeasureOptions, wanted: Collection[str]
) -> Reading:
    evaluation = Evaluation(model, env, seed=options.seed, deterministic=options.deterministic)
    with evaluation, evaluation.frozen():
        agent = evaluation.agent
        wants_memory = not set(wanted).isdisjoint(BEHAVIORAL + RELIANCE)
        probes = wants_memory and agent.is_recurrent and _has_arrays_for_state(agent)
        horizon = probes and "horizon" in wanted
        survey = Survey(evaluation, options, behavior=False, return_drop=probes, horizon=horizon)
        episodes = survey.record()
        found = survey.analyze(episodes)
        measures_by_prefix = {"": found.measures}
        if probes and not set(wanted).isdisjoint(BEHAVIORAL):
            # A survey's own behavioral measures are the callback's, which cover fewer steps.
            classes = survey.observer.behavioral_trajectories(episodes, THOROUGH)
            measures_by_prefix["behavior_"] = replace(options, discretizer=None)(classes)
        has_memory = evaluation.has_memory is not False
        kind = kind_of_state(agent, found.trajectories, is_stacked=has_memory)

    values = found.performance | {name: value for name, (value, _) in found.reliance.items()}
    if found.horizon is not None:
        values["horizon"] = found.horizon
    if wants_memory and not has_memory:
        values |= {name: 0.0 for name in RELIANCE if name != "horizon" or name in wanted}
    advice = {}
    for prefix, measures in measures_by_prefix.items():
        for field, value in measures.values().items():
            values[prefix + field] = round(value, DECIMALS)
            if measures.diagnostics.advice:
                advice[prefix + field] = measures.diagnostics.advice
    return Reading(values, advice, kind, found.measures.env_state, has_memory)


def _has_arrays_for_state(agent: Adapter) -> bool:
    """Any other state can be measured through `agent_state`, but not swapped."""
    try:
        return bool(agent.layout)
    except ValueError:
        return False
