"""Loading a saved SB3 model, of whichever algorithm, with the wrappers that it was trained under.

An SB3 archive and its statistics are pickles: loading them runs code from them.
"""

import json
import pickle
import re
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import sb3_contrib
import stable_baselines3 as sb3
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.save_util import json_to_data
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecFrameStack, VecNormalize

from autonomy_gym.agents import RecurrentDQN
from autonomy_gym.rollouts.environments.layers import Env
from autonomy_gym.rollouts.environments.vec_wrappers import was_normalized

# A policy's subclasses come before it. A2C and TRPO act as PPO does, and DDPG as TD3.
_ALGORITHMS: tuple[type[BaseAlgorithm], ...] = (
    RecurrentDQN,
    sb3_contrib.RecurrentPPO,
    sb3_contrib.MaskablePPO,
    sb3_contrib.QRDQN,
    sb3_contrib.TQC,
    sb3_contrib.CrossQ,
    sb3_contrib.ARS,
    sb3.DQN,
    sb3.SAC,
    sb3.TD3,
    sb3.PPO,
)
# Acting needs no replay buffer, and HER's cannot even be built without an environment.
_NO_REPLAY: dict[str, Any] = {
    "replay_buffer_class": None,
    "replay_buffer_kwargs": {},
    "buffer_size": 1,
}


def load_model(path: Path) -> BaseAlgorithm:
    try:
        with zipfile.ZipFile(path) as archive:
            saved = {"policy_class": json.loads(archive.read("data"))["policy_class"]}
        policy = json_to_data(json.dumps(saved))["policy_class"]
    except (zipfile.BadZipFile, KeyError, TypeError, json.JSONDecodeError) as error:
        raise ValueError(f"{path} is truncated, or is not a saved SB3 model ({error}).") from error
    except ImportError as error:
        raise ValueError(
            f"The policy in {path} needs a module: {error}. Put it on PYTHONPATH."
        ) from error
    for algorithm in _ALGORITHMS:
        if issubclass(policy, tuple(algorithm.policy_aliases.values())):
            return algorithm.load(path, custom_objects=_NO_REPLAY)
    raise ValueError(
        f"{path} holds a {policy.__name__}, which no known algorithm uses. Load the model in "
        "Python and pass it to ag.measure."
    )


def find_statistics(model: BaseAlgorithm, path: Path) -> Path | None:
    """The VecNormalize file saved beside a model, if the model may have trained under one."""
    if model._last_original_obs is None:
        return None
    checkpoint = re.sub(r"_(\d+_steps)$", r"_vecnormalize_\1", path.stem)
    own = [path.with_name(f"{checkpoint}.pkl"), path.with_suffix("") / "vecnormalize.pkl"]
    found = [file for file in own if file.is_file() and "normalize" in file.name]
    if not found and len(list(path.parent.glob("*.zip"))) == 1:
        found = [file for file in path.parent.glob("*.pkl") if "normalize" in file.name.lower()]
    if not (found or was_normalized(model)):
        return None
    if len(found) != 1:
        raise ValueError(
            f"{path} seems to have trained under VecNormalize, but no one file beside it holds the "
            "statistics. Pass --vecnormalize FILE, or --no-vecnormalize if it left the "
            "observations as they were."
        )
    return found[0]


def wrap_as_trained(make: Callable[[], Env], statistics: Path | None, n_stack: int) -> VecEnv:
    """The statistics' shape says whether frames were stacked before or after normalizing."""
    venv: VecEnv = DummyVecEnv([make])
    normalizer = _load_statistics(statistics) if statistics else None
    if n_stack > 1 and normalizer and _shapes(normalizer) != _shapes(venv):
        venv, n_stack = VecFrameStack(venv, n_stack), 1
    if normalizer:
        if _shapes(normalizer) != _shapes(venv):
            raise ValueError(
                f"{statistics} is for observations of shape {_shapes(normalizer)}, and these have "
                f"{_shapes(venv)}. Check --env, --wrapper and --frame-stack."
            )
        normalizer.set_venv(venv)
        venv = normalizer
    else:
        # This states that raw observations are meant, even for a model trained under VecNormalize.
        venv = VecNormalize(venv, norm_obs=False)
    return VecFrameStack(venv, n_stack) if n_stack > 1 else venv


def _load_statistics(path: Path) -> VecNormalize:
    saved = path.read_bytes()
    try:
        normalizer = pickle.loads(saved)
    except Exception as error:
        raise ValueError(f"{path} is truncated, or is not a pickle ({error}).") from error
    if not isinstance(normalizer, VecNormalize):
        raise ValueError(f"{path} holds no statistics. Pass the file from VecNormalize.save.")
    return normalizer


def _shapes(venv: VecEnv) -> Any:
    space: Any = venv.observation_space
    return {key: part.shape for key, part in space.items()} if space.shape is None else space.shape
