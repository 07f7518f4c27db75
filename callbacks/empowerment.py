"""The callback that logs an agent's options, and its use of them, while it trains."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback

from autonomy_gym._utils.checks import check_integer
from autonomy_gym.analysis.empowerment.meter import FIRST_SAMPLE_FACTOR, EmpowermentMeter
from autonomy_gym.callbacks.periodic import PeriodicCallback, Result
from autonomy_gym.callbacks.provenance import setup_of
from autonomy_gym.rollouts.budget import MAX_STEPS, Budget
from autonomy_gym.rollouts.env_state import EnvState
from autonomy_gym.rollouts.environments.layers import EnvLike
from autonomy_gym.rollouts.evaluation import Evaluation

TAGS_IN_BITS = ["empowerment/empowerment", "empowerment/causal_path_entropy", "empowerment/used"]
DESCRIPTIONS = {
    "empowerment/empowerment": "The bits by which actions could decide the state at the horizon.",
    "empowerment/causal_path_entropy": "The most entropy that the state at the horizon could have.",
    "empowerment/used": "The bits by which the policy's own actions decide that state.",
    "empowerment/used_share": "The share of its empowerment that the policy uses.",
    "learned_model/coverage": "The share of nearby pairs of a state and an action that were tried.",
    "learned_model/samples_per_pair": "The median number of times that those pairs were tried.",
    "learned_model/states": "The number of states seen so far.",
}


class EmpowermentCallback(PeriodicCallback):
    """Log the empowerment of the states that an agent visits, and how much of it the agent uses.

    Training stays exactly as it would have been. Results go to the model's logger, to a CSV file
    and to `results`. Where the environment has no tabular model, one is learned.

    Args:
        eval_env: As for `AutonomyCallback`. It is needed if the training one cannot be copied.
        eval_freq: Timesteps between measurements. By default a run has one for every 20,000
            timesteps, but at least 10 and at most 50.
        horizon: The number of actions in a sequence.
        n_steps: The most steps to play, as for `measure`.
        n_episodes: The most episodes to play.
        deterministic: Whether the agent takes its best action, or acts as it does in training. By
            default it follows its policy: an actor-critic samples, and a Q-learner is greedy.
        env_state: The discrete state of which to learn a model: "observation", or a function of
            the environment. By default the environment's own model is used where it has one.
        sensor: As in `exact.empowerment`, for an environment that has a model.
        model_steps: The exploring steps that each measurement adds to a learned model. The first
            takes ten times as many.
        seed: Decides the episodes.
        csv_path: By default empowerment.csv in the logger's folder.
        prefix: Put before every tag, to tell two callbacks of one run apart.
        callback_after_eval: Called after each measurement. If it returns False, training stops.

    Attributes:
        results: A `Result` for each measurement.
        failures: The timestep and the error of each measurement that failed.
        failed_outputs: The latest error of each output that could not be written.

    Raises:
        ValueError: If an option is invalid. From `learn`, if the actions are not discrete.

    Example:
        >>> from stable_baselines3 import PPO
        >>> from autonomy_gym.callbacks import EmpowermentCallback
        >>> callback = EmpowermentCallback(horizon=1, n_steps=100)
        >>> _ = PPO("MlpPolicy", "autonomy_gym/FoodGrid-v0").learn(0, callback)
        >>> callback.results[0].values["empowerment/empowerment"] > 1
        True
    """

    name = "empowerment"

    def __init__(
        self,
        eval_env: EnvLike | None = None,
        eval_freq: int | None = None,
        *,
        horizon: int = 3,
        n_steps: int | None = None,
        n_episodes: int | None = None,
        deterministic: bool | None = None,
        env_state: EnvState = None,
        sensor: Any = None,
        model_steps: int = 3000,
        seed: int = 0,
        csv_path: str | Path | None = None,
        prefix: str = "",
        callback_after_eval: BaseCallback | None = None,
    ) -> None:
        super().__init__(
            eval_freq, csv_path=csv_path, prefix=prefix, callback_after_eval=callback_after_eval
        )
        self.eval_env, self.budget = eval_env, Budget.checked(n_steps, n_episodes)
        self.deterministic, self.seed = bool(deterministic), seed
        self.horizon = check_integer("horizon", horizon)
        self.model_steps = check_integer(
            "model_steps", model_steps, maximum=MAX_STEPS // FIRST_SAMPLE_FACTOR
        )
        self.env_state, self.sensor = env_state, sensor
        self._follows_policy = deterministic is None

    def _open(self) -> str:
        self.evaluation = Evaluation(
            self.model, self.eval_env, seed=self.seed, deterministic=self.deterministic
        )
        with self.evaluation.frozen():
            if self._follows_policy:
                self.evaluation.deterministic = self.evaluation.agent.is_q_learner
            meter = self._meter = EmpowermentMeter(
                self.evaluation, self.horizon, self.env_state, self.sensor, self.model_steps
            )
        model = (
            f"a model of the {meter.state_name} that is learned from sampled transitions"
            if meter.learns_model
            else "the environment's own model"
        )
        actions = "its best actions" if self.evaluation.deterministic else "sampled actions"
        return f"Empowerment at horizon {self.horizon}, in {model}. The agent takes {actions}."

    def _describe_setup(self) -> dict[str, Any]:
        with self.evaluation.frozen():
            return setup_of(
                self.model,
                None if self.eval_env is None else self.evaluation.batch(),
                n_steps=self.budget.n_steps,
                n_episodes=self.budget.n_episodes,
                deterministic=self.evaluation.deterministic,
                empowerment_horizon=self.horizon,
                sensor=self.sensor,
                model_steps=self.model_steps,
            )

    def _close(self) -> None:
        self.evaluation.close()

    def _measure(self, timesteps: int) -> Result:
        with self.evaluation.frozen():
            means, coverage = self._meter.measure(self.budget)
        values = {f"empowerment/{name}": value for name, value in means.items()}
        values |= {f"learned_model/{name}": value for name, value in coverage.items()}
        return Result(
            self.run,
            timesteps,
            values,
            {"env_state": self._meter.state_name},
        )

    def _headline_tags(self) -> list[str]:
        return [*TAGS_IN_BITS, "learned_model/coverage"]

    def _described(self, tags: Collection[str]) -> dict[str, str]:
        return {tag: DESCRIPTIONS[tag] for tag in tags if tag in DESCRIPTIONS}
