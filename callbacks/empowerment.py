"""The callback that logs an agent's options, and its use of them, while it trains."""

import re
from pathlib import Path
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback

from autonomy_gym._utils.checks import check_integer
from autonomy_gym.analysis.empowerment.meter import FIRST_SAMPLE_FACTOR, EmpowermentMeter
from autonomy_gym.callbacks.periodic import PeriodicCallback, Result
from autonomy_gym.rollouts.budget import DEFAULT_STEPS, MAX_STEPS, Budget
from autonomy_gym.rollouts.env_state import EnvState
from autonomy_gym.rollouts.evaluation import Evaluation

TAGS_IN_BITS = ["empowerment/empowerment", "empowerment/causal_path_entropy", "empowerment/used"]


class EmpowermentCallback(PeriodicCallback):
    """Log the empowerment of the states that an agent visits, and how much of it the agent uses.

    Training stays exactly as it would have been. Results go to the model's logger, to a CSV file
    and to `results`. Where the environment has no tabular model, one is learned.

    Args:
        horizon: The number of actions in a sequence.
        deterministic: Whether the agent takes its best action, or acts as it does in training. By
            default it follows its policy: an actor-critic samples, and a Q-learner is greedy.
        env_state: The discrete state of which to learn a model: "observation", or a function of
            the environment. By default the environment's own model is used where it has one.
        sensor: As in `exact.empowerment`, for an environment that has a model.
        model_steps: The exploring steps that each measurement adds to a learned model. The first
            takes ten times as many.

    The remaining options are those of `AutonomyCallback`.
    """

    name = "empowerment"

    def __init__(
        self,
        eval_env: Any = None,
        eval_freq: int | None = None,
        *,
        horizon: int = 3,
        n_steps: int = DEFAULT_STEPS,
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

    def _init_callback(self) -> None:
        super()._init_callback()
        if self._follows_policy:
            self.deterministic = hasattr(self.model, "exploration_rate")

    def _open(self) -> str:
        self.evaluation = Evaluation(
            self.model, self.eval_env, seed=self.seed, deterministic=self.deterministic
        )
        with self.evaluation.frozen(refresh=False):
            return self._prepare()

    def _close(self) -> None:
        self.evaluation.close()

    def _measure(self, timesteps: int) -> Result:
        with self.evaluation.frozen():
            return self._measure_frozen(timesteps)

    def _prepare(self) -> str:
        meter = self._meter = EmpowermentMeter(
            self.evaluation, self.horizon, self.env_state, self.sensor, self.model_steps
        )
        model = (
            f"a model of the {meter.state_name} that is learned from sampled transitions"
            if meter.learns_model
            else "the environment's own model"
        )
        actions = "its best actions" if self.deterministic else "sampled actions"
        return f"Empowerment at horizon {self.horizon}, in {model}. The agent takes {actions}."

    def _measure_frozen(self, timesteps: int) -> Result:
        means, coverage = self._meter.measure(self.budget)
        values = {f"empowerment/{name}": value for name, value in means.items()}
        values |= {f"learned_model/{name}": value for name, value in coverage.items()}
        return Result(self.run, timesteps, values, {"env_state": self._meter.state_name})

    def _headline_tags(self) -> list[str]:
        return [*TAGS_IN_BITS, "learned_model/coverage"]

    def _layout(self) -> dict[str, Any]:
        lines = [f"^{re.escape(self.prefix + tag)}$" for tag in TAGS_IN_BITS]
        return {f"{self.prefix}Empowerment": {"Available and used (bits)": ["Multiline", lines]}}
