"""What machine does the agent amount to? Its observations and actions are enough to tell."""

from dataclasses import replace
from statistics import fmean
from typing import Any

import numpy as np
from gymnasium import spaces

from autonomy_gym._utils.checks import check_choice, check_integer
from autonomy_gym.analysis.machine.learning import Fit, learn
from autonomy_gym.analysis.machine.machine import Machine, Player, within_masks
from autonomy_gym.analysis.machine.sampling import Sample
from autonomy_gym.analysis.machine.shrinking import (
    without_needless_choices,
    without_needless_states,
)
from autonomy_gym.analysis.machine.table import Table, Traces
from autonomy_gym.rollouts.adapters import Adapter, Agent
from autonomy_gym.rollouts.budget import ENDLESS_LANES, Budget
from autonomy_gym.rollouts.environments.layers import EnvLike
from autonomy_gym.rollouts.episodes import Episode, returns_by_game
from autonomy_gym.rollouts.evaluation import Evaluation
from autonomy_gym.rollouts.observations import unpack
from autonomy_gym.rollouts.playing import Rollout

DEFAULT_STEPS = 50_000
USUAL_STATES, MAX_STATES = 200, 1_000
MIN_AGREEMENT = 0.9
# A candidate plays a few games first, and then as many as were held out, but at least these.
FIRST_GAMES, MIN_GAMES = 16, 64
# By how many standard errors a mean return is lower before that is suspected, and is clear.
SUSPECTED, CLEAR = 1.0, 3.0

Returns = dict[int, float]


def extract_machine(
    model: Agent,
    env: EnvLike | None,
    keep: str = "actions",
    *,
    n_steps: int | None = None,
    n_episodes: int | None = None,
    deterministic: bool = True,
    max_states: int = USUAL_STATES,
    seed: int = 0,
) -> Machine:
    """Find a small finite-state machine that acts like a frozen agent.

    Args:
        model: As for `measure`. Its actions must be discrete, and its observations must recur.
        env: As for `measure`.
        keep: "actions" keeps all that the agent does, but for rare exceptions. "return" keeps only
            what the reward needs.
        n_steps: The most steps that the agent plays. By default 50,000, or as many as `n_episodes`
            need. A fifth of the episodes are held out to test the machine.
        n_episodes: The most episodes that it plays.
        deterministic: Passed to `predict`.
        max_states: The most states to try, up to 1,000.
        seed: Decides the episodes.

    Returns:
        The machine, with its agreement and its return on the episodes that were held out.

    Raises:
        ValueError: As `measure` does, if the actions are continuous, if the observations do not
            recur, or if no machine of `max_states` takes 90% of the agent's actions. With
            `keep="return"`, earning the agent's return is enough.

    Example:
        >>> import autonomy_gym as ag
        >>> ag.extract_machine(ag.exact.cue_keeper(), "TMaze-v0", n_episodes=200)
        <Machine: 2 states, agreement 100.0%, return 1 beside the agent's 1>
    """
    check_choice("keep", keep, ("actions", "return"))
    max_states = check_integer("max_states", max_states, maximum=MAX_STATES)
    if n_steps is None and n_episodes is None:
        n_steps = DEFAULT_STEPS
    budget = replace(Budget.checked(n_steps, n_episodes), min_lanes=ENDLESS_LANES)
    evaluation = Evaluation(model, env, seed=seed, deterministic=deterministic)
    with evaluation, evaluation.frozen():
        check_actions(evaluation.agent.action_space)
        return machine_of(evaluation, Sample.play(evaluation, budget), keep, max_states)


def check_actions(space: spaces.Space[Any]) -> None:
    if not isinstance(space, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        raise ValueError(
            f"A machine needs discrete actions, but the environment takes {space}. See "
            "ag.memory_content and ag.memory_reliance, which take any actions."
        )


def machine_of(
    evaluation: Evaluation, sample: Sample, keep: str = "actions", max_states: int = USUAL_STATES
) -> Machine:
    trials = _Trials(evaluation, sample)
    fit = learn(sample.traces, max_states)
    table = fit.smallest
    # What looks like an exception may be the one step that is rewarded.
    if table is not fit.closest and not trials.earns_as_much(table, fit.closest, CLEAR):
        table = fit.closest
    agreement = trials.agreement(table)
    if agreement < MIN_AGREEMENT and keep == "actions":
        raise _no_fit(fit, table, agreement, max_states)
    if keep == "return":
        table = _keep_return(table, sample.traces, trials)
    agent_returns = returns_by_game(sample.held_out_episodes)
    returns = trials.play(table, len(agent_returns), evaluation.seed)
    if agreement < MIN_AGREEMENT and _is_lower(returns, agent_returns, CLEAR):
        raise _no_fit(fit, fit.smallest, agreement, max_states)
    return Machine(
        table,
        sample.inputs,
        sample.actions,
        evaluation.agent.action_space,
        sample.observations,
        agreement=trials.agreement(table),
        machine_return=fmean(returns.values()),
        agent_return=fmean(agent_returns.values()),
        keep=keep,
    )


class _Trials:
    """Tries tables out: on the agent's held-out steps, and on games of their own."""

    def __init__(self, evaluation: Evaluation, sample: Sample) -> None:
        self._evaluation, self._sample = evaluation, sample
        self._standards: dict[tuple[Table, int], Returns] = {}
        steps, inputs = sample.held_out, sample.inputs
        shown = inputs.read(unpack(steps.observations), len(steps.observations))[steps.shown]
        read = inputs.number(shown, steps.masks)
        self._held_out = replace(sample.traces, inputs=read, starts=steps.starts)

    def agreement(self, table: Table) -> float:
        steps, space = self._sample.held_out, self._evaluation.agent.action_space
        actions = np.array(self._sample.actions.values)[table.respond(self._held_out)]
        actions = within_masks(actions, steps.masks, space)
        return float((actions == steps.actions).reshape(len(actions), -1).all(axis=1).mean())

    def earns_as_much(self, table: Table, standard: Table, n_errors: float) -> bool:
        """On other games than those that were held out, so that these stay a fair test."""
        n_played = len(returns_by_game(self._sample.episodes))
        n_held_out = len(returns_by_game(self._sample.held_out_episodes))
        seed = self._evaluation.seed + 1
        sizes = {min(n, n_played) for n in (FIRST_GAMES, max(MIN_GAMES, n_held_out))}
        for n_games in sorted(sizes):
            if (standard, n_games) not in self._standards:
                self._standards[standard, n_games] = self.play(standard, n_games, seed)
            returns = self.play(table, n_games, seed)
            doubt = n_errors if n_games == max(sizes) else CLEAR
            if _is_lower(returns, self._standards[standard, n_games], doubt):
                return False
        return True

    def play(self, table: Table, n_games: int, seed: int) -> Returns:
        evaluation, episodes = self._evaluation, self._sample.episodes
        longest = max(episode.earlier_steps + episode.length for episode in episodes)
        if any(episode.game_return is not None for episode in episodes):
            budget = Budget(2 * longest * n_games, n_games)
        else:
            budget = Budget(longest * n_games, n_games, min_lanes=n_games)
        core = evaluation.agent.core
        player = Player(table, self._sample.inputs, self._sample.actions, core.action_space)
        agent = Adapter(player, core.action_space, core.example)

        def play() -> list[Episode]:
            evaluation.reseed()
            return Rollout(agent, evaluation.envs, budget, seed).play()

        return returns_by_game(evaluation.envs.attempt(play))


def _keep_return(table: Table, traces: Traces, trials: _Trials) -> Table:
    def earns_enough(candidate: Table) -> bool:
        return trials.earns_as_much(candidate, table, SUSPECTED)

    # Merging alone is stuck where a state serves two ends, so the simpler behavior is learned anew.
    simpler = without_needless_choices(table, earns_enough)
    if simpler is not table:
        fit = learn(replace(traces, actions=simpler.respond(traces)), table.n_states)
        simpler = next(filter(earns_enough, (fit.smallest, fit.closest)), simpler)
    simpler = without_needless_states(simpler, earns_enough)
    return simpler if simpler.n_states < table.n_states else table


def _is_lower(returns: Returns, standard: Returns, n_errors: float) -> bool:
    """Game by game. Not getting to all games counts as lower."""
    if standard.keys() - returns.keys():
        return True
    gains = np.array([returns[game] - standard[game] for game in standard])
    rounding = 1e-6 * max(map(abs, standard.values()))
    return bool(gains.mean() < -n_errors * gains.std() / np.sqrt(len(gains)) - rounding)


def _no_fit(fit: Fit, table: Table, agreement: float, max_states: int) -> ValueError:
    if fit.randomness > 1 - MIN_AGREEMENT:
        cause = (
            f"The agent acts at random: {fit.randomness:.0%} of repeated histories got another "
            'action. Pass deterministic=True, or keep="return" if those actions earn nothing.'
        )
    else:
        cause = "Its behavior needs more states, or more episodes: raise max_states or n_steps."
    return ValueError(
        f"No machine of at most {max_states} states was found that acts like this agent. The best, "
        f"of {table.n_states}, takes {agreement:.1%} of its actions on new episodes, and "
        f"{MIN_AGREEMENT:.0%} are needed. {cause}"
    )
