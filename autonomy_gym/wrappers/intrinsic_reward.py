"""Empowerment or causal path entropy as a reward."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import gymnasium as gym

from autonomy_gym._utils.checks import check_choice, check_integer, check_number
from autonomy_gym._utils.types import Floats
from autonomy_gym.envs.model import TabularModel
from autonomy_gym.envs.tabular import TabularEnv
from autonomy_gym.exact.open_loop.empowerment import control_values, dynamics, shows_state
from autonomy_gym.exact.open_loop.world import Sensor, World, digest

MAX_CACHED_MAPS = 8
# Training and evaluation make many copies of one environment, which all need the same map.
_maps: dict[tuple[bytes, str, int], Floats] = {}


class IntrinsicReward(gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
    """Add the empowerment or causal path entropy of the state that a step reaches to its reward.

    `info["task_reward"]` keeps the reward as it was, and `info["intrinsic_reward"]` what was added.

    Args:
        env: An environment with a tabular model.
        measure: `"empowerment"` or `"causal_path_entropy"`.
        horizon: The number of actions that the measure looks ahead.
        weight: The reward for each bit.
        sensor: How the end state is seen, as in `exact.empowerment`.

    Attributes:
        bits: The measure of each state, computed once from the tabular model.

    Raises:
        NoModelError: If `env` has no tabular model.
        ValueError: If an argument is out of range, or `horizon` is past the limits.

    Example:
        >>> import gymnasium as gym
        >>> from autonomy_gym import wrappers
        >>> env = wrappers.IntrinsicReward(gym.make("autonomy_gym/Maze-v0"), horizon=1, weight=0.1)
        >>> state, info = env.reset(seed=0)
        >>> state, reward, terminated, truncated, info = env.step(4)
        >>> bool(reward == info["task_reward"] + 0.1 * env.bits[state])
        True
    """

    def __init__(
        self,
        env: gym.Env[Any, Any],
        measure: str = "empowerment",
        horizon: int = 3,
        weight: float = 1.0,
        sensor: Sensor = None,
    ) -> None:
        gym.utils.RecordConstructorArgs.__init__(
            self, measure=measure, horizon=horizon, weight=weight, sensor=sensor
        )
        gym.Wrapper.__init__(self, env)
        self.measure = check_choice("measure", measure, ("empowerment", "causal_path_entropy"))
        self.horizon = check_integer("horizon", horizon)
        weight = check_number("weight", weight)
        self.weight: float = weight
        self.bits: Floats = _map(dynamics(env, sensor), measure, self.horizon, sensor)
        self._unwrapped: Any = env.unwrapped

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        bonus = self.weight * self.bits.item(self._state(observation))
        # Under a second such wrapper, the task's reward is still the innermost one.
        info = {"task_reward": reward, **info}
        info["intrinsic_reward"] = info.get("intrinsic_reward", 0.0) + bonus
        return observation, float(reward) + bonus, terminated, truncated, info

    @cached_property
    def _shows_state(self) -> bool:
        return shows_state(self.env)

    def _state(self, observation: Any) -> int:
        if isinstance(self._unwrapped, TabularEnv):
            return self._unwrapped.get_state()
        if hasattr(self._unwrapped, "s"):  # Gymnasium's toy-text environments
            return int(self._unwrapped.s)
        if not self._shows_state:
            raise ValueError(
                "IntrinsicReward cannot read the state from changed observations. Keep the state "
                "in env.unwrapped.s, or apply this wrapper before those that change them."
            )
        return int(observation)

    def transform_model(self, model: TabularModel) -> TabularModel:
        return replace(model, reward=model.reward + self.weight * self.bits[model.next_state])


def _map(model: TabularModel, measure: str, horizon: int, sensor: Sensor) -> Floats:
    key = digest(World.of(model, sensor)), measure, horizon
    if key not in _maps:
        bits = control_values(model, horizon, [measure], sensor=sensor)[0].bits
        bits.setflags(write=False)
        if len(_maps) == MAX_CACHED_MAPS:
            del _maps[next(iter(_maps))]
        _maps[key] = bits
    return _maps[key]
