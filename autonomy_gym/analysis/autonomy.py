"""From a model and an environment to `Measures`."""

import warnings

import numpy as np

from autonomy_gym._utils.types import Array
from autonomy_gym.analysis import behavior
from autonomy_gym.analysis.options import MeasureOptions, RolloutOptions, takes
from autonomy_gym.estimation import EstimationWarning, Trajectories
from autonomy_gym.estimation.estimator import with_warning
from autonomy_gym.information.measures import Measures
from autonomy_gym.rollouts.adapters import Agent
from autonomy_gym.rollouts.agent_state import AgentState, memory_reader, whole_memory
from autonomy_gym.rollouts.budget import Budget
from autonomy_gym.rollouts.env_state import EnvState, state_reader
from autonomy_gym.rollouts.environments.layers import EnvLike
from autonomy_gym.rollouts.episodes import Episode
from autonomy_gym.rollouts.evaluation import Evaluation
from autonomy_gym.rollouts.frozen import FrozenModel
from autonomy_gym.rollouts.recording import Recording
from autonomy_gym.rollouts.replay import WHOLE_STATE

CHOSEN_STATE = "chosen state"
PROBE_OBSERVATION_BYTES = 32_000_000


class Observer:
    """Records the chosen S and E of a frozen model. Create and use it inside `frozen()`.

    With `for_probing`, episodes also keep what behavioral measures and interventions need.
    """

    def __init__(
        self,
        frozen: FrozenModel,
        agent_state: AgentState = "memory",
        env_state: EnvState = None,
        *,
        for_probing: bool = False,
    ) -> None:
        self._frozen, agent = frozen, frozen.agent
        self._memory = memory_reader(agent, agent_state)
        self._env_state = state_reader(frozen.batch(), env_state)
        self.is_behavioral = agent_state == "behavior"
        self.is_reactive = (
            self._memory.is_memoryless
            and self._env_state.fixes_observation
            and frozen.shows_only_the_present
        )
        reads_whole_state = self.is_behavioral or (agent_state == "memory" and agent.core is agent)
        self._key = WHOLE_STATE if reads_whole_state else CHOSEN_STATE
        memories = {self._key: self._memory}
        if for_probing and not reads_whole_state:
            memories[WHOLE_STATE] = whole_memory(agent)
        self.recording = Recording(
            memories,
            env_state=None if self.is_reactive else self._env_state,
            observation_bytes=PROBE_OBSERVATION_BYTES if for_probing or self.is_behavioral else 0,
        )

    @property
    def description(self) -> str:
        return (
            f"S is the agent's {self._memory.name}; E is the environment's {self._env_state.name}."
        )

    def record(self, budget: Budget) -> list[Episode]:
        episodes = self._frozen.episodes(budget, self.recording)
        n_whole = sum(episode.game_return is not None for episode in episodes)
        if self._frozen.source == "rollouts" and n_whole < (budget.n_episodes or 0):
            warnings.warn(
                f"The step budget ran out before n_episodes={budget.n_episodes} had ended. "
                "Raise n_steps to play them all.",
                EstimationWarning,
                stacklevel=3,
            )
        return episodes

    def trajectories(self, episodes: list[Episode]) -> Trajectories:
        if self.is_behavioral:
            return self.behavioral_trajectories(episodes, behavior.THOROUGH)
        memories = [episode.memories[self._key] for episode in episodes]
        return self._align(episodes, memories, self._memory.name, self._key)

    def behavioral_trajectories(
        self, episodes: list[Episode], effort: behavior.Effort
    ) -> Trajectories:
        """With a limited effort, these may cover only the first episodes."""
        classes = behavior.classify(self._frozen, episodes, effort)
        return self._align(episodes, classes, "behavior", WHOLE_STATE)

    def _align(
        self, episodes: list[Episode], memories: list[Array], name: str, key: str
    ) -> Trajectories:
        n_dropped = [int(not episode.shows_first_memory(key)) for episode in episodes]
        if all(n_dropped) and all(episode.length == 1 for episode in episodes):
            # Dropping first steps would leave nothing. Before its only step an agent has no past.
            memories = [np.concatenate([np.zeros_like(rows), rows]) for rows in memories]
            n_dropped = [0] * len(episodes)
        env_states = [
            episode.env_states[first : first + len(memory) - 1]
            for episode, memory, first in zip(episodes, memories, n_dropped, strict=False)
        ]
        return Trajectories.from_episodes(
            memories,
            None if self.is_reactive else env_states,
            agent_state=name,
            env_state=self._env_state.name,
            reactive=self.is_reactive,
            source=self._frozen.source,
        )


@takes(RolloutOptions)
def record_trajectories(model: Agent, env: EnvLike | None, options: RolloutOptions) -> Trajectories:
    """Record the rollouts that `measure` would read, to save or to measure in several ways.

    Args:
        model: As for `measure`.
        env: As for `measure`.
        n_steps: As for `measure`.
        n_episodes: As for `measure`.
        deterministic: As for `measure`.
        env_state: As for `measure`.
        agent_state: As for `measure`.
        seed: Decides the episodes.

    Returns:
        S and E at each step of each episode.

    Raises:
        ValueError: If an option is invalid, the environment does not fit the agent, or it is the
            one that is training and cannot be copied.

    Example:
        >>> import autonomy_gym as ag
        >>> rollouts = ag.record_trajectories(ag.exact.parity(), "Parity-v0", n_episodes=2)
        >>> rollouts.lengths.tolist()
        [30, 30]
    """
    return _record(model, env, options)


@takes(MeasureOptions)
def measure(model: Agent, env: EnvLike | None, options: MeasureOptions) -> Measures:
    """Roll out a frozen agent and estimate its autonomy. Its training is not affected.

    A flagged result comes with an `EstimationWarning`, which says what to change.

    Args:
        model: An SB3 model, or anything with SB3's `predict`.
        env: An id, a function that makes an environment, an environment or a vector environment.
            None is the model's own. An instance is copied or, if it cannot be and is not the one
            that is training, played in place. The model's own vector wrappers are added.
        n_steps: The most steps to play. By default 3,000, or as many more as `n_episodes` need.
        n_episodes: The most episodes to play. Where a game has several lives, it counts as one.
        deterministic: Passed to `predict`.
        env_state: What E is: "state", "observation" or a function of the environment. By default
            the state where the environment has `get_state()`, and otherwise the observation.
        agent_state: What S is: "memory", "hidden", "behavior", a module's name, or a function of
            the state that `predict` returns. A feed-forward agent's is its last hidden layer.
        seed: Decides the episodes and the estimate.
        discretizer: How memories become symbols: `Clusters()` by default, or `Bins()`.
        history: m in A_m: how many earlier states count as part of E.
        pid: "broja" or "sx".
        burn_in: How many steps to drop from the start of each episode.
        condition_on_time: Whether every measure is given the time step, so that a clock reads 0.
        intervals: Whether to report 95% intervals.

    Returns:
        The measures and their atoms, in bits.

    Raises:
        ValueError: If an option is invalid, the environment does not fit the agent, or it is the
            one that is training and cannot be copied.

    Example:
        >>> import autonomy_gym as ag
        >>> measures = ag.measure(ag.exact.parity(), "Parity-v0", env_state="observation")
        >>> round(measures.a_m, 1)  # The parity so far is one bit that the input doesn't give.
        1.0
    """
    return with_warning(options(_record(model, env, options)), stacklevel=4)


def _record(model: Agent, env: EnvLike | None, options: RolloutOptions) -> Trajectories:
    budget = options.budget
    evaluation = Evaluation(model, env, seed=options.seed, deterministic=options.deterministic)
    with evaluation, evaluation.frozen():
        observer = Observer(evaluation, options.agent_state, options.env_state)
        return observer.trajectories(observer.record(budget))
