"""Episodes that a frozen model plays on environments of their own."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from autonomy_gym.rollouts.adapters import Adapter, Agent, adapt
from autonomy_gym.rollouts.budget import Budget
from autonomy_gym.rollouts.environments.batches import Batch
from autonomy_gym.rollouts.environments.evaluation_envs import EvaluationEnvs
from autonomy_gym.rollouts.environments.frame_stacks import find_frame_stack
from autonomy_gym.rollouts.environments.layers import EnvLike
from autonomy_gym.rollouts.environments.vec_wrappers import check_observations, was_normalized
from autonomy_gym.rollouts.episodes import Episode
from autonomy_gym.rollouts.frozen import FrozenModel
from autonomy_gym.rollouts.playing import Rollout
from autonomy_gym.rollouts.recording import Recording


class Evaluation(FrozenModel):
    """`env=None` means the model's own. The agent is at hand from the first `frozen()` on."""

    source = "rollouts"

    def __init__(
        self, model: Agent, env: EnvLike | None = None, *, seed: int = 0, deterministic: bool = True
    ) -> None:
        super().__init__(model, seed)
        self.deterministic = deterministic
        self._training = model.get_env() if hasattr(model, "get_env") else None
        with self._isolated():
            self.envs = EvaluationEnvs(env, self._training)

    @contextmanager
    def frozen(self) -> Iterator[None]:
        with self._isolated(), self.envs.in_use():
            if not hasattr(self, "agent"):
                self.agent = self.envs.attempt(self._adapt)
            yield

    def episodes(self, budget: Budget, recording: Recording) -> list[Episode]:
        return self.roll_out(budget, recording=recording)

    def roll_out(self, budget: Budget, **options: Any) -> list[Episode]:
        """Play games. `options` are `Rollout`'s recording, perturbation and intervention."""

        def play() -> list[Episode]:
            self.reseed()
            # A perturbation changes what the stack shows, and not what it holds.
            agent = self.agent.core if options.get("perturbation") else self.agent
            settings = (agent, self.envs, budget, self.seed, self.deterministic)
            return Rollout(*settings, **options).play()

        return self.envs.attempt(play)

    def batch(self) -> Batch:
        return self.envs.lanes().batch

    @property
    def shows_only_the_present(self) -> bool:
        return self.envs.stack.is_memoryless and not self.batch().stacks_frames

    def close(self) -> None:
        with self._isolated():
            self.envs.close()

    def _adapt(self) -> Adapter:
        lanes = self.envs.lanes(seed=self.seed)
        self._check_fits(lanes.venv)
        stack = find_frame_stack(lanes.batch, self.envs.stack.wrappers)
        return adapt(self.model, lanes.venv, lanes.venv.reset(), stack)

    def _check_fits(self, venv: VecEnv) -> None:
        """Raise if the agent states spaces that are not the environment's."""
        is_normalized = any(isinstance(w, VecNormalize) for w in self.envs.stack.wrappers)
        if was_normalized(self.model) and self._training is None and not is_normalized:
            raise ValueError(
                "The model was trained under VecNormalize. Pass the environment with its "
                "statistics: VecNormalize.load(path, venv)."
            )
        observations = getattr(self.model, "observation_space", None)
        if isinstance(observations, spaces.Space):
            check_observations("The agent", observations, venv)
        actions = getattr(self.model, "action_space", None)
        if isinstance(actions, spaces.Space) and actions != venv.action_space:
            raise ValueError(
                f"The agent acts in {actions}, but the environment takes {venv.action_space}. "
                "Pass an environment that is made and wrapped as in training."
            )
