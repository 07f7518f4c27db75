"""The empowerment of the states that a frozen agent visits, and how much of it the agent uses."""

from typing import Any

import numpy as np
from gymnasium import spaces
from sb3_contrib.common.maskable.utils import is_masking_supported

from autonomy_gym._utils.types import Bools, Floats, Ints
from autonomy_gym.analysis.autonomy import PROBE_OBSERVATION_BYTES
from autonomy_gym.analysis.empowerment import learned_model
from autonomy_gym.analysis.empowerment.lookahead import Lookahead, ObservationChannel
from autonomy_gym.envs.model import TabularModel
from autonomy_gym.envs.tabular import TabularEnv
from autonomy_gym.estimation.labels import combine, label_rows
from autonomy_gym.exact.models import NoModelError
from autonomy_gym.exact.open_loop.empowerment import control_values, dynamics, shows_state
from autonomy_gym.exact.open_loop.sequences import information_sent
from autonomy_gym.exact.open_loop.world import World, digest
from autonomy_gym.rollouts.agent_state import whole_memory
from autonomy_gym.rollouts.budget import Budget
from autonomy_gym.rollouts.env_state import EnvState, StateReader, state_reader
from autonomy_gym.rollouts.environments.batches import Batch
from autonomy_gym.rollouts.episodes import Episode
from autonomy_gym.rollouts.evaluation import Evaluation
from autonomy_gym.rollouts.playing import Rollout
from autonomy_gym.rollouts.recording import Recording
from autonomy_gym.rollouts.replay import WHOLE_STATE, RecordedSteps

MEASURES = ("empowerment", "causal_path_entropy")
# The distinct situations from which an agent's next actions are worked out, at most.
MAX_SITUATIONS, MAX_RECURRENT_SITUATIONS = 512, 128
# The first model is learned from this many times the steps that each later measurement adds.
FIRST_SAMPLE_FACTOR = 10


class EmpowermentMeter:
    """Create and use it inside `evaluation.frozen()`."""

    def __init__(
        self,
        evaluation: Evaluation,
        horizon: int,
        env_state: EnvState,
        sensor: Any,
        model_steps: int,
    ) -> None:
        self._evaluation, self._horizon = evaluation, horizon
        self._sensor, self._model_steps = sensor, model_steps
        agent, space = evaluation.agent, evaluation.agent.action_space
        if not isinstance(space, spaces.Discrete):
            raise ValueError(
                f"Empowerment needs a Discrete action space, but the environment takes {space}. "
                "Wrap it, with Gymnasium's DiscretizeAction for instance."
            )
        self._first_action = int(space.start)
        self._reads_masks = agent.takes_masks and is_masking_supported(evaluation.envs.lanes().venv)
        self._memories = {WHOLE_STATE: whole_memory(agent)} if agent.is_recurrent else {}
        self._known_digest, self._n_samples = b"", 0

        self._counts = None
        reader = self._model_state_reader() if env_state in (None, "state") else None
        if reader is None:
            if sensor is not None:
                raise ValueError(
                    "sensor needs an environment with a tabular model, and the default env_state. "
                    'To learn a model of what the agent sees, pass env_state="observation" alone.'
                )
            reader = state_reader(evaluation.batch(), env_state)
            self._counts = learned_model.TransitionCounts(int(space.n), self._first_action)
        self._reader = reader

    @property
    def learns_model(self) -> bool:
        return self._counts is not None

    @property
    def state_name(self) -> str:
        return self._reader.name if self.learns_model else "state"

    def measure(self, budget: Budget) -> tuple[dict[str, float], dict[str, float]]:
        """The means over the visited states, and a learned model's coverage."""
        episodes, masks = self._play(budget)
        model, states, covered = self._model_and_states(episodes)
        world = World.of(model, self._sensor)
        bits = self._bits(model, world, np.unique(np.concatenate(states)))
        means = dict(zip(MEASURES, bits[:, np.concatenate(states)].mean(axis=1), strict=True))
        share = self._used_share(world, bits[0], episodes, states, masks)
        means |= {"used": share * means["empowerment"], "used_share": share}
        return {name: float(mean) for name, mean in means.items()}, covered

    def _model_state_reader(self) -> StateReader | None:
        """Reads the state as the environment's own model numbers it, if it has such a model."""
        batch, example = self._evaluation.batch(), self._evaluation.envs.example
        if example is None:
            return None
        try:
            dynamics(example, self._sensor)
        except NoModelError:
            return None
        if isinstance(example.unwrapped, TabularEnv):
            return state_reader(batch, "state")
        if hasattr(example.unwrapped, "s"):  # Gymnasium's toy-text environments
            return state_reader(batch, lambda env: int(env.unwrapped.s))
        return state_reader(batch, "observation") if shows_state(example) else None

    def _play(self, budget: Budget) -> tuple[list[Episode], list[Bools] | None]:
        """Episodes and, for an agent that takes them, each one's action masks."""

        def read_with_masks(batch: Batch, lanes: list[int]) -> list[Any]:
            masks = batch.env_method("action_masks", indices=lanes)
            return list(zip(self._reader.read(batch, lanes), masks, strict=True))

        reader = StateReader("masked", read_with_masks) if self._reads_masks else self._reader
        recording = Recording(self._memories, reader, PROBE_OBSERVATION_BYTES)
        episodes = self._evaluation.roll_out(budget, recording=recording)
        if not self._reads_masks:
            return episodes, None
        masks = [np.array([mask for _, mask in e.env_states], dtype=bool) for e in episodes]
        for episode in episodes:
            episode.env_states = [state for state, _ in episode.env_states]
            episode.final_env_state = episode.final_env_state and episode.final_env_state[0]
        return episodes, masks

    def _model_and_states(
        self, episodes: list[Episode]
    ) -> tuple[TabularModel, list[Ints], dict[str, float]]:
        if self._counts is None:
            model = dynamics(self._evaluation.envs.example, self._sensor)
            return model, [np.ravel(e.env_states).astype(np.int64) for e in episodes], {}
        self._counts.add(self._explore())
        # The policy's episodes replay the same seeds each time, so they are not accumulated.
        counts = self._counts.table(also=episodes)
        states = [self._counts.number(episode.env_states) for episode in episodes]
        covered = learned_model.coverage(
            counts, self._counts.is_ending, np.concatenate(states), self._horizon
        )
        return learned_model.fit_model(counts), states, covered

    def _explore(self) -> list[Episode]:
        evaluation, is_first = self._evaluation, self._n_samples == 0
        self._n_samples += 1
        rng = np.random.default_rng([evaluation.seed, self._n_samples])
        explorer: Any = learned_model.Explorer(evaluation.agent, rng)
        budget = Budget(self._model_steps * (FIRST_SAMPLE_FACTOR if is_first else 1))
        seed, recording = int(rng.integers(2**31)), Recording(env_state=self._reader)
        rollout = Rollout(explorer, evaluation.envs, budget, seed, False, recording=recording)
        episodes = evaluation.envs.attempt(rollout.play)
        if is_first:
            learned_model.check_discrete([s for episode in episodes for s in episode.env_states])
        return episodes

    def _bits(self, model: TabularModel, world: World, states: Ints) -> Floats:
        """`[measure, state]`, filled in for `states` and kept while the model stays the same."""
        if (key := digest(world)) != self._known_digest:
            self._known_digest, self._known = key, np.full((len(MEASURES), model.n_states), np.nan)
        new = states[np.isnan(self._known[0, states])]
        if len(new):
            found = control_values(
                model, self._horizon, MEASURES, new, self._sensor, progress=False
            )
            self._known[:, new] = [values.bits for values in found]
        return self._known

    def _used_share(
        self,
        world: World,
        empowerment: Floats,
        episodes: list[Episode],
        states_by_episode: list[Ints],
        masks_by_episode: list[Bools] | None,
    ) -> float:
        def at_steps(by_episode: list[Any]) -> Any:
            pairs = zip(by_episode, episodes, strict=True)
            return np.concatenate([rows[: len(episode.observations)] for rows, episode in pairs])

        evaluation, recorded = self._evaluation, RecordedSteps.of(episodes)
        agent, rng = evaluation.agent, np.random.default_rng(evaluation.seed)
        states = at_steps(states_by_episode)
        if (channel := self._stated_channel()) is not None:
            views = recorded.observations
        else:
            actions = at_steps([np.ravel(e.actions) for e in episodes]) - self._first_action
            masks = at_steps(masks_by_episode) if masks_by_episode else None
            channel, views = ObservationChannel.of(recorded, states, actions, masks, world.n_states)

        situations = combine(states, views, label_rows(recorded.memories), 1 * recorded.restarts)
        sample = np.arange(len(recorded))
        most = MAX_RECURRENT_SITUATIONS if agent.is_recurrent else MAX_SITUATIONS
        if situations.max() >= most:
            sample = rng.choice(sample, most, replace=False)
        _, first, visits = np.unique(situations[sample], return_index=True, return_counts=True)
        at = sample[first]
        plans = Lookahead(agent, world, channel, evaluation.deterministic, rng).plans(
            states[at], views[at], recorded.memories[at], recorded.restarts[at], self._horizon
        )
        available = empowerment[states[at]]
        # The minimum removes only what lies within the solver's gap.
        used = np.minimum(information_sent(world, states[at], plans), available)
        return float(visits @ used / (visits @ available)) if available.max() > 1e-8 else 0.0

    def _stated_channel(self) -> ObservationChannel | None:
        """The model's own observations, if those are just what the agent reads."""
        envs, example = self._evaluation.envs, self._evaluation.agent.example
        is_number = example.ndim == 1 and example.dtype.kind in "iu"
        is_plain = is_number and self._evaluation.shows_only_the_present
        if self.learns_model or self._reads_masks or not is_plain:
            return None
        try:
            channel = dynamics(envs.example, "observation").observations
        except NoModelError:
            return None
        return ObservationChannel(np.arange(channel.shape[1]), channel)
