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
from stable_baselines3.common.vec_env import VecEnv
from torch import nn

from autonomy_gym._utils.checks import check_integer
from autonomy_gym.agents import MemoryPolicy
from autonomy_gym.envs.making import full_id, make_env
from autonomy_gym.experiments.agent_settings import AGENTS, checked, resolve_cell
from autonomy_gym.rollouts.environments.layers import Perturbation
from autonomy_gym.wrappers import ObservationNoise, ObservationSwap, PatternChange
from autonomy_gym.wrappers.perturbations import ARRAY_SPACES

# What a setting of the agent is called in `policy_kwargs`.
_NETWORK_SETTINGS = {
    "cell": "cell",
    "hidden_size": "lstm_hidden_size",
    "n_layers": "n_lstm_layers",
    "window": "window",
    "net_arch": "net_arch",
    "initial_memory": "initial_memory",
}
_PPO = {
    "hidden_size": 32,
    "net_arch": [],
    "critic": "shared",
    # Added to the forget gates at the start, or a cue fades before it can be rewarded.
    "forget_bias": 0.0,
    "n_envs": 16,
    "n_steps": 30,
    "n_epochs": 8,
    "gamma": 0.95,
    "ent_coef": 0.01,
    "learning_rate": 1e-2,
}


@dataclass(frozen=True)
class Preset:
    """`ppo` has RecurrentPPO's settings where they differ from the usual; DQN keeps its own."""

    timesteps: int
    ppo: Mapping[str, Any]
    env_settings: Mapping[str, Any] = field(default_factory=dict)
    perturbations: tuple[Perturbation, ...] = (ObservationNoise,)
    by_cell: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """The same for a cell, where the LSTM's settings fail it on some seeds."""

    def ppo_settings(self, cell: str) -> dict[str, Any]:
        return {**_PPO, **self.ppo, **self.by_cell.get(cell, {})}


# Where an action has no effect on what follows, a discount of 0 removes noise from the advantages.
PRESETS = {
    "autonomy_gym/RepeatingPattern-v0": Preset(
        24_000,
        {"gamma": 0.0, "ent_coef": 0.05},
        env_settings={"hide_prob": 0.9},
        perturbations=(ObservationSwap, PatternChange),
        by_cell={cell: {"learning_rate": 5e-3, "ent_coef": 0.15} for cell in ("rnn", "attention")},
    ),
    "autonomy_gym/Parity-v0": Preset(28_800, {"gamma": 0.0, "ent_coef": 0.05}),
    "autonomy_gym/TMaze-v0": Preset(
        15_360,
        {"n_envs": 32, "n_steps": 32, "gamma": 0.99, "forget_bias": 5.0},
        # The gate that keeps a GRU's state also keeps the cue out of it.
        by_cell={"gru": {"forget_bias": 2.5}},
    ),
    "popgym-RepeatPreviousEasy-v0": Preset(61_200, {"n_steps": 51, "gamma": 0.0, "ent_coef": 0.05}),
}
GENERAL_PRESET = Preset(96_000, {"learning_rate": 3e-3}, perturbations=())


def preset_for(env_id: str) -> Preset:
    return PRESETS.get(full_id(env_id.rpartition(":")[2]), GENERAL_PRESET)


def fitting_perturbations(preset: Preset, model: BaseAlgorithm) -> list[Perturbation]:
    """The paper's changed pattern, (2, 2, 2), fits only patterns like the paper's."""
    assert model.env is not None
    pattern = model.env.get_attr("pattern", 0)[0] if PatternChange in preset.perturbations else ()
    fits = len(pattern) == 3 and 2 in pattern
    return [wrap for wrap in preset.perturbations if fits or wrap is not PatternChange]


def _check_is_readable(space: spaces.Space[Any]) -> None:
    parts = list(space.values()) if isinstance(space, spaces.Dict) else [space]
    if not all(isinstance(part, ARRAY_SPACES) for part in parts):
        raise ValueError(
            f"SB3 cannot read observations of {space}. Wrap the environment in a script of your "
            "own, and attach AutonomyCallback there."
        )


def _annealed(rate: float, progress_remaining: float) -> float:
    """Falls to 0 over the second half. At its full rate, a solved agent now and then relapses."""
    return rate * float(np.clip(2 * progress_remaining, 0, 1))


def build_model(
    env_id: str,
    settings: Mapping[str, Any] | None = None,
    *,
    agent: str = AGENTS[0],
    agent_settings: Mapping[str, Any] | None = None,
    seed: int = 0,
    anneal: bool = True,
) -> BaseAlgorithm:
    """An untrained agent on the environment. Both kinds of settings override the preset's.

    Annealing spans one call of `learn`, so turn it off to train in stages.
    """
    given = checked(agent, agent_settings or {})
    seed = check_integer("seed", seed, minimum=0, maximum=2**31)
    preset = preset_for(env_id)
    env_settings = {**preset.env_settings, **(settings or {})}
    usual = preset.ppo_settings(given.get("cell", "lstm")) if agent == "recurrent-ppo" else {}
    options = usual | given
    env = make_vec_env(lambda: make_env(env_id, **env_settings), options.pop("n_envs", 1))
    _check_is_readable(env.observation_space)
    network = {to: options.pop(name) for name, to in _NETWORK_SETTINGS.items() if name in options}
    if "cell" in network:
        network["cell"] = resolve_cell(network["cell"])
    options |= {"seed": seed, "device": "cpu"}
    if agent == "recurrent-ppo":
        return _recurrent_ppo(env, network, anneal, **options)
    if not isinstance(env.action_space, spaces.Discrete):
        raise ValueError(f"recurrent-dqn needs discrete actions. For {env_id}, use {AGENTS[0]}.")
    from autonomy_gym.agents import RecurrentDQN

    is_dict = isinstance(env.observation_space, spaces.Dict)
    policy = "MultiInputLstmPolicy" if is_dict else "MlpLstmPolicy"
    return RecurrentDQN(policy, env, policy_kwargs=network, **options)


def _recurrent_ppo(
    env: VecEnv,
    network: Mapping[str, Any],
    anneal: bool,
    *,
    critic: str,
    forget_bias: float,
    learning_rate: float,
    **options: Any,
) -> RecurrentPPO:
    sharing = {"shared_lstm": critic == "shared", "enable_critic_lstm": critic == "own"}
    model = RecurrentPPO(
        MemoryPolicy,
        env,
        partial(_annealed, learning_rate) if anneal else learning_rate,
        policy_kwargs={**network, **sharing},
        **{"batch_size": options["n_steps"] * env.num_envs, **options},
    )
    for cell in model.policy.modules():
        if isinstance(cell, nn.LSTM | nn.GRU):
            # In both, the second gate is the one that keeps the state.
            for name, biases in cell.named_parameters():
                if name.startswith("bias_ih"):
                    biases.data.view(-1, cell.hidden_size)[1] += forget_bias
    return model
