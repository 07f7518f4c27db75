"""The autonomy measures as a reward, as Ingel et al. (2022) propose in closing."""

import uuid
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import (
    DummyVecEnv,
    SubprocVecEnv,
    VecEnv,
    VecEnvWrapper,
    unwrap_vec_normalize,
)

from autonomy_gym._utils.checks import check_integer, check_number
from autonomy_gym._utils.files import atomic_write, read_arrays
from autonomy_gym._utils.types import Floats
from autonomy_gym._utils.workers import call_in_workers
from autonomy_gym.envs.food_grid import N_FOOD_STATES, FoodGridEnv
from autonomy_gym.information.fading_counts import FadingCounts, Triple
from autonomy_gym.information.pointwise import evaluate
from autonomy_gym.information.step_values import STEP_VALUES, check_step_measure
from autonomy_gym.wrappers.state_numbers import state_number
from autonomy_gym.wrappers.triple_probe import StateFunction, TripleProbe, take_triples

MAX_HISTORY = 100
VERSION_KEY, FORMAT_VERSION = "autonomy_gym_counts_version", 1


class AutonomyReward(VecEnvWrapper):
    """Add each step's pointwise value of an autonomy measure to its reward.

    S and E are read before a step and S' after it, so no triple spans a reset. All environments
    share one table of counts. `info["task_reward"]` keeps the reward as it was, and
    `info["intrinsic_reward"]` what was added.

    Args:
        venv: A `DummyVecEnv` or `SubprocVecEnv`, with or without vector wrappers.
        measure: `"a_m"`, `"a_star"`, `"ntic"`, `"total"`, or one of SxPID's atoms: `"shared"`,
            `"synergy"`, `"unique_agent"` or `"unique_env"`.
        agent_state: A function of an environment that returns S, such as `lambda env: env.place`.
            It must take few values: numbers, strings, arrays, or tuples, sets, dicts and
            dataclasses of those. `env.x` finds `x` beneath any wrappers, and lambdas work with
            `SubprocVecEnv`. On FoodGrid the default is the agent's cell.
        env_state: The same for E. On FoodGrid the default is the food.
        weight: The reward for each bit.
        task_weight: What the task's reward is multiplied by. 0 pays in the measure alone.
        history: m in A_m. An episode's first m steps have no value, and earn nothing.
        pid: `"sx"`. The atoms of `"broja"`, the default elsewhere, have no pointwise form.
        fade_steps: A count falls to 1/e over this many steps, those of all environments together.
            With None, nothing fades.
        max_triples: The most distinct triples to hold. Each takes under 2 kB. A full table drops
            those that have faded away.

    Raises:
        ValueError: If an argument is missing or out of range, or an atom of BROJA is asked for.
            From `step`, if a state cannot be read or the counts outgrow `max_triples`.

    Example:
        >>> from stable_baselines3 import PPO
        >>> from stable_baselines3.common.env_util import make_vec_env
        >>> from autonomy_gym import wrappers
        >>> grids = make_vec_env("autonomy_gym/FoodGrid-v0", 4)
        >>> venv = wrappers.AutonomyReward(grids, "a_m", weight=1, task_weight=0, fade_steps=None)
        >>> model = PPO("MlpPolicy", venv, n_steps=16).learn(64)
        >>> sum(venv.triple_counts().values())
        64.0
    """

    def __init__(
        self,
        venv: VecEnv,
        measure: str = "a_m",
        agent_state: StateFunction | None = None,
        env_state: StateFunction | None = None,
        weight: float = 0.1,
        task_weight: float = 1.0,
        *,
        history: int = 0,
        pid: str = "sx",
        fade_steps: float | None = 4_000,
        max_triples: int = 100_000,
    ) -> None:
        self.measure = check_step_measure(measure, pid)
        self.weight = check_number("weight", weight)
        self.task_weight = check_number("task_weight", task_weight)
        self._history = check_integer("history", history, minimum=0, maximum=MAX_HISTORY)
        if fade_steps is not None:
            fade_steps = check_number("fade_steps", fade_steps, minimum=1)
        self._counts = FadingCounts(fade_steps, check_integer("max_triples", max_triples))
        # Wrappers that pay in several measures each read their own S and E.
        self._key = f"autonomy_triple_{uuid.uuid4().hex[:8]}"
        attach = partial(
            TripleProbe.attach,
            key=self._key,
            agent_state=_or_default(venv, "agent_state", agent_state, _cell),
            env_state=_or_default(venv, "env_state", env_state, _food),
        )
        _call_on_each(venv, attach)
        super().__init__(venv)
        self._windows = [deque[int](maxlen=self._history + 1) for _ in range(self.num_envs)]
        self._normalizer = unwrap_vec_normalize(venv)

    def reset(self) -> Any:
        for window in self._windows:
            window.clear()
        return self.venv.reset()

    def step_wait(self) -> Any:
        observations, rewards, dones, infos = self.venv.step_wait()
        bits = self._count(take_triples(infos, self._key), dones)
        weight, task_weight, paid = self.weight, self.task_weight, []
        for info, reward, value in zip(infos, rewards.tolist(), bits.tolist(), strict=True):
            # What a wrapper beneath has added is no part of the task's reward.
            earlier = info.get("intrinsic_reward", 0.0)
            info.setdefault("task_reward", reward - earlier)
            info["intrinsic_reward"] = intrinsic = earlier + weight * value
            paid.append(task_weight * (reward - earlier) + intrinsic)
        totals = np.array(paid, np.promote_types(rewards.dtype, np.float32))
        if (normalizer := self._normalizer) is not None:
            # Off-policy algorithms take their reward from there, and would never see ours.
            added = normalizer.unnormalize_reward(totals - task_weight * rewards)
            normalizer.old_reward = task_weight * normalizer.old_reward + added
        return observations, totals, dones, infos

    def triple_counts(self) -> dict[Triple, float]:
        """The faded count of each (S', S, E). A state that is no whole number shows as a digest."""
        return self._counts.counts()

    def save_counts(self, path: str | Path) -> None:
        """Write the counts to an .npz file with no pickles. A crash leaves no partial file."""
        counts = self.triple_counts()
        arrays: dict[str, Any] = {
            VERSION_KEY: FORMAT_VERSION,
            "history": self._history,
            "triples": np.array([*counts], np.int64).reshape(-1, 3),
            "counts": np.array([*counts.values()]),
        }
        with atomic_write(path) as file:
            np.savez(file, **arrays)

    def load_counts(self, path: str | Path) -> None:
        """Replace the counts by those that `save_counts` wrote, for the same S, E and history."""
        arrays = read_arrays(path, "Save the counts again.")
        if not np.array_equal(arrays.get(VERSION_KEY, ()), FORMAT_VERSION):
            raise ValueError(f"{path} holds no counts that this version of AutonomyReward saves.")
        triples, counts = (arrays.get(name, np.array("")) for name in ("triples", "counts"))
        has_types = (triples.dtype.kind, counts.dtype.kind) == ("i", "f")
        has_shapes = counts.ndim == 1 and triples.shape == (len(counts), 3)
        if not (has_types and has_shapes and ((counts >= 0) & (counts < np.inf)).all()):
            raise ValueError(f"{path} is damaged: it lacks a count for each triple.")
        if not np.array_equal(history := arrays.get("history", ()), self._history):
            raise ValueError(f"{path} was counted with history={history}, not {self._history}.")
        self._counts.restore(dict(zip(map(tuple, triples.tolist()), counts.tolist(), strict=True)))

    def _count(self, triples: Sequence[Triple], dones: Any) -> Floats:
        """Count each environment's step, and return its value."""
        formula = STEP_VALUES[self.measure]
        if not self._history:
            return evaluate(formula, self._counts.add(triples))
        complete = {}
        for lane, (after, before, env_state) in enumerate(triples):
            window = self._windows[lane]
            window.append(env_state)
            if len(window) > self._history:
                complete[lane] = after, before, state_number(window)
            if dones[lane]:
                window.clear()
        bits = np.zeros(self.num_envs)
        bits[[*complete]] = evaluate(formula, self._counts.add([*complete.values()]))
        return bits


def _call_on_each(venv: VecEnv, function: Callable[[Any], Any]) -> list[Any]:
    base = venv.unwrapped if isinstance(venv, VecEnv) else venv
    if isinstance(base, DummyVecEnv):
        return [function(env) for env in base.envs]
    if isinstance(base, SubprocVecEnv):
        return call_in_workers(base, function, [*range(base.num_envs)])
    raise ValueError(
        "AutonomyReward reads its states from the environments of a DummyVecEnv or SubprocVecEnv, "
        f"and got a {type(base).__name__}. Make one with Stable-Baselines3's make_vec_env."
    )


def _or_default(venv: VecEnv, name: str, function: Any, default: StateFunction) -> StateFunction:
    if function is None and all(_call_on_each(venv, _is_food_grid)):
        return default
    if not callable(function):
        raise ValueError(
            f"{name} must be a function of the environment that returns a discrete state, such as "
            f"lambda env: env.place, got {function!r}. Only FoodGrid has a default."
        )
    return function  # type: ignore[no-any-return]


def _is_food_grid(env: Any) -> bool:
    return isinstance(env.unwrapped, FoodGridEnv)


def _cell(grid: Any) -> Any:
    return grid.unwrapped.get_state() // N_FOOD_STATES


def _food(grid: Any) -> Any:
    return grid.unwrapped.get_state() % N_FOOD_STATES
