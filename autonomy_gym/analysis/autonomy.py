"""From a model and an environment to `Measures`."""

import warnings
from typing import Any

import numpy as np

from autonomy_gym._utils.types import Array
from autonomy_gym.analysis import behavior
from autonomy_gym.estimation import Discretizer, EstimationWarning, Estimator, Trajectories
from autonomy_gym.estimation.estimator import with_warning
from autonomy_gym.information.measures import Measures
from autonomy_gym.rollouts.agent_state import AgentState, memory_reader
from autonomy_gym.rollouts.budget import DEFAULT_STEPS, Budget
from autonomy_gym.rollouts.env_state import EnvState, state_reader
from autonomy_gym.rollouts.episodes import Episode
from autonomy_gym.rollouts.evaluation import Evaluation
from autonomy_gym.rollouts.playing import Recording
from autonomy_gym.rollouts.replay import WHOLE_STATE

CHOSEN_STATE = "chosen state"
PROBE_OBSERVATION_BYTES = 32_000_000


class Observer:
    """Records the chosen S and E of an evaluation's agent. Create and use it inside `frozen()`.

    With `for_probing`, episodes also keep what behavioral measures and interventions need.
    """

    def __init__(
        self,
        evaluation: Evaluation,
        agent_state: AgentState = "memory",
        env_state: EnvState = None,
        *,
        for_probing: bool = False,
    ) -> None:
        self._evaluation = evaluation
        agent, envs = evaluation.agent, evaluation.envs
        self._memory = memory_reader(agent, agent_state)
        self._env_state = state_reader(envs, env_state)
        self.is_behavioral = agent_state == "behavior"
        self._is_reactive = (
            self._memory.is_memoryless
            and self._env_state.fixes_observation
            and envs.shows_only_the_present
        )
        reads_whole_state = agent_state in ("memory", "behavior")
        self._key = WHOLE_STATE if reads_whole_state else CHOSEN_STATE
        memories = {self._key: self._memory}
        if for_probing and not reads_whole_state:
            memories[WHOLE_STATE] = memory_reader(agent, "memory")
        self.recording = Recording(
            memories,
            env_state=None if self._is_reactive else self._env_state,
            observation_bytes=PROBE_OBSERVATION_BYTES if for_probing or self.is_behavioral else 0,
        )

    @property
    def description(self) -> str:
        return (
            f"S is the agent's {self._memory.name}; E is the environment's {self._env_state.name}."
        )

    def record(self, budget: Budget) -> list[Episode]:
        episodes = self._evaluation.roll_out(budget, recording=self.recording)
        n_whole = sum(episode.is_whole for episode in episodes)
        if budget.n_episodes and n_whole < budget.n_episodes:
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
        return self._align(episodes, memories, self._memory.name)

    def behavioral_trajectories(
        self, episodes: list[Episode], effort: behavior.Effort
    ) -> Trajectories:
        """With a limited effort, these may cover only the first episodes."""
        classes = behavior.classify(self._evaluation, episodes, effort)
        return self._align(episodes, classes, "behavior")

    def _align(self, episodes: list[Episode], memories: list[Array], name: str) -> Trajectories:
        is_first_unknown = len(episodes[0].memories[self._key]) == episodes[0].length
        n_dropped = int(is_first_unknown)
        if is_first_unknown and all(episode.length == 1 for episode in episodes):
            # Dropping first steps would leave nothing. Before its only step an agent has no past.
            memories, n_dropped = [np.concatenate([np.zeros_like(m), m]) for m in memories], 0
        env_states = [
            episode.env_states[n_dropped : n_dropped + len(memory) - 1]
            for episode, memory in zip(episodes, memories, strict=False)
        ]
        return Trajectories.from_episodes(
            memories,
            None if self._is_reactive else env_states,
            agent_state=name,
            env_state=self._env_state.name,
            reactive=self._is_reactive,
        )


def record_trajectories(
    model: Any,
    env: Any,
    n_steps: int = DEFAULT_STEPS,
    n_episodes: int | None = None,
    deterministic: bool = True,
    env_state: EnvState = None,
    agent_state: AgentState = "memory",
    seed: int = 0,
) -> Trajectories:
    """The rollouts that `measure` would read, to save or to measure in several ways."""
    budget = Budget.checked(n_steps, n_episodes)
    evaluation = Evaluation(model, env, seed=seed, deterministic=deterministic)
    with evaluation, evaluation.frozen(refresh=False):
        observer = Observer(evaluation, agent_state, env_state)
        return observer.trajectories(observer.record(budget))


def measure(
    model: Any,
    env: Any,
    n_steps: int = DEFAULT_STEPS,
    n_episodes: int | None = None,
    deterministic: bool = True,
    env_state: EnvState = None,
    agent_state: AgentState = "memory",
    seed: int = 0,
    *,
    discretizer: Discretizer | None = None,
    history: int = 0,
    pid: str = "broja",
    burn_in: int = 0,
    condition_on_time: bool = False,
    intervals: bool = True,
) -> Measures:
    """Roll out a frozen agent and estimate its autonomy. Its training is not affected.

    Args:
        model: An SB3 model, or anything with SB3's `predict`.
        env: An id, a function that makes an environment, an environment or a vector environment.
            Instances are copied, and the model's own vector wrappers are added.
        n_steps: The most steps to play. Given `n_episodes` alone, as many as those need.
        n_episodes: The most episodes to play.
        deterministic: Passed to `predict`.
        env_state: What E is: "state", "observation" or a function of the environment. By default
            the state where the environment has `get_state()`, and otherwise the observation.
        agent_state: What S is: "memory", "hidden", "behavior", a module's name, or a function of
            the state that `predict` returns. A feed-forward agent's is its last hidden layer.
        seed: Decides the episodes and the estimate.

    The remaining options are those of `estimate`.
    """
    estimator = Estimator(discretizer, history, pid, burn_in, condition_on_time, intervals, seed)
    trajectories = record_trajectories(
        model, env, n_steps, n_episodes, deterministic, env_state, agent_state, seed
    )
    return with_warning(estimator(trajectories))
