"""Training settings that solve each of our environments."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces
from sb3_contrib import RecurrentPPO
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.env_util import make_vec_env

from autonomy_gym._utils.checks import check_choice, check_integer
from autonomy_gym.envs.making import full_id, make_env
from autonomy_gym.rollouts.environments.layers import Perturbation
from autonomy_gym.wrappers import ObservationNoise, ObservationSwap, PatternChange
from autonomy_gym.wrappers.perturbations import ARRAY_SPACES

AGENTS = ("recurrent-ppo", "recurrent-dqn")


@dataclass(frozen=True)
class Preset:
    """`n_steps`, `gamma` and `ent_coef` are RecurrentPPO's; RecurrentDQN keeps its defaults."""

    timesteps: int
    n_envs: int = 16
    n_steps: int = 30
    gamma: float = 0.95
    ent_coef: float = 0.01
    learning_rate: float = 1e-2
    forget_bias: float = 0.0
    """Added to the forget gates at the start, or a cue fades before it can be rewarded."""
    env_settings: Mapping[str, Any] = field(default_factory=dict)
    perturbations: tuple[Perturbation, ...] = (ObservationNoise,)


# Where an action has no effect on what follows, a discount of 0 removes noise from the advantages.
PRESETS = {
    "autonomy_gym/RepeatingPattern-v0": Preset(
        24_000,
        gamma=0.0,
        ent_coef=0.05,
        env_settings={"hide_prob": 0.9},
        perturbations=(ObservationSwap, PatternChange),
    ),
    "autonomy_gym/Parity-v0": Preset(28_800, gamma=0.0, ent_coef=0.05),
    "autonomy_gym/TMaze-v0": Preset(15_360, n_envs=32, n_steps=32, gamma=0.99, forget_bias=5.0),
}
GENERAL_PRESET = Preset(96_000, learning_rate=3e-3, perturbations=())


def preset_for(env_id: str) -> Preset:
    return PRESETS.get(full_id(env_id), GENERAL_PRESET)


def fitting_perturbations(preset: Preset, model: BaseAlgorithm) -> list[Perturbation]:
    """The paper's changed pattern, (2, 2, 2), fits only patterns like the paper's."""
    assert model.env is not None
    pattern = model.env.get_attr("pattern", 0)[0] if PatternChange in preset.perturbations else ()
    fits = len(pattern) == 3 and 2 in pattern
    return [wrap for wrap in preset.perturbations if fits or wrap is not PatternChange]


def _policy_for(space: spaces.Space[Any]) -> str:
    parts = list(space.values()) if isinstance(space, spaces.Dict) else [space]
    if not all(isinstance(part, ARRAY_SPACES) for part in parts):
        raise ValueError(
            f"SB3 cannot read observations of {space}. Wrap the environment in a script of your "
            "own, and attach AutonomyCallback there."
        )
    return "MultiInputLstmPolicy" if isinstance(space, spaces.Dict) else "MlpLstmPolicy"


def _annealed(rate: float, progress_remaining: float) -> float:
    """Falls to 0 over the second half. At its full rate, a solved agent now and then relapses."""
    return rate * float(np.clip(2 * progress_remaining, 0, 1))


def build_model(
    env_id: str,
    settings: Mapping[str, Any] | None = None,
    *,
    agent: str = AGENTS[0],
    seed: int = 0,
    anneal: bool = True,
) -> BaseAlgorithm:
    """An untrained agent on the environment. `settings` override the preset's.

    Annealing spans one call of `learn`, so turn it off to train in stages.
    """
    check_choice("agent", agent, AGENTS)
    seed = check_integer("seed", seed, minimum=0, maximum=2**31)
    preset = preset_for(env_id)
    env_settings = {**preset.env_settings, **(settings or {})}
    n_envs = preset.n_envs if agent == "recurrent-ppo" else 1
    env = make_vec_env(lambda: make_env(env_id, **env_settings), n_envs)
    policy = _policy_for(env.observation_space)
    if agent == "recurrent-dqn":
        if not isinstance(env.action_space, spaces.Discrete):
            raise ValueError(
                f"recurrent-dqn needs discrete actions. For {env_id}, use {AGENTS[0]}."
            )
        from autonomy_gym.agents import RecurrentDQN

        return RecurrentDQN(policy, env, seed=seed, device="cpu")
    model = RecurrentPPO(
        policy,
        env,
        learning_rate=partial(_annealed, preset.learning_rate) if anneal else preset.learning_rate,
        n_steps=preset.n_steps,
        batch_size=preset.n_steps * n_envs,
        n_epochs=8,
        gamma=preset.gamma,
        ent_coef=preset.ent_coef,
        policy_kwargs={
            "lstm_hidden_size": 32,
            "net_arch": [],
            "shared_lstm": True,
            "enable_critic_lstm": False,
        },
        seed=seed,
        device="cpu",
    )
    biases = model.policy.get_parameter("lstm_actor.bias_ih_l0").data
    _, forget_gates, _, _ = biases.chunk(4)
    forget_gates += preset.forget_bias
    return model
