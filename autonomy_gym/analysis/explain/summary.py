"""`explain`: run the analyses that apply, and hand their numbers to the rules."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from autonomy_gym.analysis.autonomy import Observer
from autonomy_gym.analysis.content.summary import MemoryContent, comparable, content_of
from autonomy_gym.analysis.content.variables import Variables, variable_reader
from autonomy_gym.analysis.explain.explanation import Explanation
from autonomy_gym.analysis.explain.sharing import play_for_all
from autonomy_gym.analysis.following import cut_notice
from autonomy_gym.analysis.machine.extraction import check_actions, machine_of
from autonomy_gym.analysis.machine.machine import Machine
from autonomy_gym.analysis.machine.sampling import Extras, Sample
from autonomy_gym.analysis.options import MeasureOptions, spelled_out
from autonomy_gym.analysis.reliance import summary as reliance
from autonomy_gym.analysis.reliance.shifts import same_step_shift
from autonomy_gym.information.measures import MEASURE_ATOMS, Measures, label
from autonomy_gym.reporting.answer import Estimate, Evidence, answer, flag_caveats
from autonomy_gym.rollouts.adapters import Agent
from autonomy_gym.rollouts.budget import ENDLESS_LANES, Budget
from autonomy_gym.rollouts.environments.layers import EnvLike
from autonomy_gym.rollouts.episodes import Episode, first_games, performance
from autonomy_gym.rollouts.evaluation import Evaluation
from autonomy_gym.rollouts.recording import Recording
from autonomy_gym.rollouts.replay import RecordedSteps, affordable, replayable

DEFAULT_BUDGET = Budget(30_000, 1_000, min_lanes=30, min_episodes=30, spare_steps=60_000)
PARTS = {
    "measures": "The measures were not taken.",
    "reliance": "The memory was not swapped.",
    "content": "The memory's content was not read.",
    "machine": "No machine was extracted.",
}


@spelled_out(MeasureOptions)
def explain(
    model: Agent, env: EnvLike | None = None, variables: Variables | None = None, **options: Any
) -> Explanation:
    """Say in plain words whether a frozen agent uses its memory, what for, and to what gain.

    The measures, the interventions, the content and the machine all read one rollout. A part that
    does not apply to this agent or environment is left out, and the answer says why.

    Args:
        model: As for `measure`.
        env: As for `measure`.
        variables: As for `memory_content`.
        n_steps: The most steps to play. By default play ends at 1,000 episodes or 30,000 steps,
            or up to 90,000 where thirty episodes need more.
        n_episodes: The most episodes to play.
        deterministic: As for `measure`.
        env_state: As for `measure`. This and the following options concern the measures alone.
        agent_state: As for `measure`.
        seed: Decides the episodes, the swaps and the estimates.
        discretizer: As for `measure`.
        history: As for `measure`.
        pid: As for `measure`.
        burn_in: As for `measure`.
        condition_on_time: As for `measure`.
        intervals: As for `measure`.

    Returns:
        `uses_memory`, the sentences and the result of each part. Print it, show it in a notebook,
        or save it with `to_html`.

    Raises:
        ValueError: If an option is invalid or cannot be served, or the environment does not fit
            the agent.

    Example:
        >>> import autonomy_gym as ag
        >>> explanation = ag.explain(ag.exact.cue_keeper(), "TMaze-v0")
        >>> explanation.uses_memory, explanation.content.verdict["cue"]
        (True, 'used')
        >>> explanation.sentences[-2].text
        'A machine of 2 states takes 100.0% of its actions.'
    """
    chosen = MeasureOptions(**options)
    evaluation = Evaluation(model, env, seed=chosen.seed, deterministic=chosen.deterministic)
    with evaluation, evaluation.frozen():
        return _Explainer(evaluation, chosen, variables).explain()


class _Explainer:
    def __init__(
        self, evaluation: Evaluation, options: MeasureOptions, variables: Variables | None
    ) -> None:
        self._evaluation, self._options = evaluation, options
        self._failures: dict[str, str] = {}
        # A part that the user has set up must work, or say what is wrong.
        self._asked_for = {
            "measures": options.agent_state != "memory" or options.env_state is not None,
            "content": variables is not None,
        }
        agent = evaluation.agent
        self._wishes = {"episodes": replayable(agent)}
        with self._attempt("measures"):
            self._observer = Observer(evaluation, options.agent_state, options.env_state)
            self._wishes["measures"] = self._observer.recording
        with self._attempt("reliance"):
            evaluation.check_memory_is_whole("An intervention")
        self._variables = variable_reader(evaluation.batch(), variables)
        if agent.is_recurrent:
            self._wishes["content"] = Recording(env_state=self._variables)
            with self._attempt("machine"):
                check_actions(agent.action_space)
                self._extras = Extras(evaluation)
                self._wishes["machine"] = Recording(env_state=self._extras.reader)

    def explain(self) -> Explanation:
        evaluation = self._evaluation
        self._played = play_for_all(evaluation, self._budget(), self._wishes)
        episodes = self._played["episodes"]
        measures, content = self._measures(), self._content()
        relied, evidence = self._reliance(episodes)
        machine = None
        if answer(evidence).uses_memory:
            machine = self._machine()
        else:
            self._failures.pop("machine", None)

        caveats = [
            f"{PARTS[part]} {_first_sentence(reason)}" for part, reason in self._failures.items()
        ]
        said = answer(
            replace(
                evidence,
                variables=content.held() if content else (),
                machine=(machine.n_states, machine.agreement) if machine else None,
                measures=_headline(measures) if measures else {},
                caveats=[*caveats, *flag_caveats(measures), *filter(None, [cut_notice(episodes)])],
            )
        )
        return Explanation(
            said.uses_memory,
            said.sentences,
            measures,
            relied,
            content,
            machine,
            performance(episodes),
            self._failures,
            title=f"{type(evaluation.model).__name__} on {self._task()}",
            method=self._method(episodes),
        )

    @contextmanager
    def _attempt(self, part: str) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            if self._asked_for.get(part):
                raise
            self._failures[part] = str(error)

    def _budget(self) -> Budget:
        agent, options = self._evaluation.agent, self._options
        usual = DEFAULT_BUDGET if agent.is_recurrent else reliance.DEFAULT_BUDGET
        budget = Budget.checked(options.n_steps, options.n_episodes, affordable(usual, agent))
        return (
            comparable(budget) if agent.is_recurrent else replace(budget, min_lanes=ENDLESS_LANES)
        )

    def _measures(self) -> Measures | None:
        if "measures" in self._played:
            with self._attempt("measures"):
                return self._options(self._observer.trajectories(self._played["measures"]))
        return None

    def _content(self) -> MemoryContent | None:
        if "content" in self._played:
            with self._attempt("content"):
                episodes, name = self._played["content"], self._variables.name
                return content_of(self._evaluation, episodes, name, self._options.blur)
        return None

    def _reliance(self, episodes: list[Episode]) -> tuple[reliance.Reliance | None, Evidence]:
        evaluation, has_memory = self._evaluation, self._evaluation.agent.is_recurrent
        if "reliance" in self._failures:
            return None, Evidence()
        if self._options.n_steps is self._options.n_episodes is None:
            usual = reliance.DEFAULT_BUDGET
            assert usual.n_steps is not None
            episodes = first_games(episodes, usual.n_steps, DEFAULT_BUDGET.min_episodes)
        with self._attempt("reliance"):
            found = reliance.reliance_of(evaluation, episodes, reliance.followed_episodes(episodes))

            def estimate(name: str) -> Estimate:
                return Estimate(getattr(found, name), *found.interval(name))

            may_be_clock = has_memory and not found.horizon
            return found, Evidence(
                has_memory=has_memory,
                peak_shift=estimate("peak_action_shift"),
                largest_shift=found.largest_action_shift,
                same_step_shift=(
                    same_step_shift(evaluation, RecordedSteps.of(episodes))
                    if may_be_clock
                    else None
                ),
                observation_shift=estimate("peak_observation_shift"),
                return_drop=estimate("return_drop"),
                baseline_return=found.baseline_return,
                horizon=found.horizon,
            )
        return None, Evidence(has_memory=has_memory)

    def _machine(self) -> Machine | None:
        if "machine" in self._played:
            with self._attempt("machine"):
                whole = [e for e in self._played["machine"] if len(e.observations) == e.length]
                sample = Sample.of(self._evaluation, whole, self._extras)
                return machine_of(self._evaluation, sample)
        return None

    def _task(self) -> str:
        envs = self._evaluation.batch().envs
        if not envs:
            return "its environment"
        # A wrapper's `spec` would copy the environment's arguments.
        core = envs[0].unwrapped
        return core.spec.name if core.spec else type(core).__name__

    def _method(self, episodes: list[Episode]) -> str:
        actions = "its best actions" if self._options.deterministic else "sampled actions"
        return (
            f"The agent played {len(episodes):,} episodes of {sum(e.length for e in episodes):,} "
            f"steps in all, with {actions} and seed {self._options.seed}."
        )


def _headline(measures: Measures) -> dict[str, float]:
    return {label(name, measures.history): getattr(measures, name) for name in MEASURE_ATOMS}


def _first_sentence(text: str) -> str:
    return re.split(r"(?<=\.)\s", text, maxsplit=1)[0]
