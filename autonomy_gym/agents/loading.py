"""Loading a saved SB3 model, of whichever algorithm, and finding its normalization statistics.

An SB3 archive and its statistics are pickles: loading them runs code from them.
"""

import json
import os
import pickle
import re
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import sb3_contrib
import stable_baselines3 as sb3
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.save_util import json_to_data
from stable_baselines3.common.vec_env import VecNormalize

from autonomy_gym._utils.private import last_observation, last_raw_observation
from autonomy_gym.agents import RecurrentDQN, zoo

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
            is_off_policy = issubclass(algorithm, OffPolicyAlgorithm)
            return algorithm.load(path, custom_objects=_plain_buffer() if is_off_policy else None)
    raise ValueError(
        f"{path} holds a {policy.__name__}, which no known algorithm uses. Load the model in "
        "Python and pass it to ag.measure."
    )


def _plain_buffer() -> dict[str, Any]:
    """Acting needs no replay buffer, and HER's cannot even be built without an environment."""
    return {
        "replay_buffer_class": None,
        "replay_buffer_kwargs": {},
        "buffer_size": 1,
        "optimize_memory_usage": False,
        "n_steps": 1,
    }


def find_statistics(model: BaseAlgorithm, path: Path, *, expected: bool = False) -> Path | None:
    """The model's VecNormalize file, or None where nothing suggests that it trained under one.

    `expected` says that it is known to have. Missing or ambiguous files are a `ValueError`.
    """
    raw, seen = last_raw_observation(model), last_observation(model)
    if raw is None and not expected:
        return None
    folder = path.parent
    own = [path.with_suffix("") / zoo.STATISTICS, path.with_name(f"{path.stem}_{zoo.STATISTICS}")]
    if checkpoint := re.fullmatch(r"(.*)_(\d+_steps)", path.stem):
        own.insert(0, folder / f"{checkpoint[1]}_vecnormalize_{checkpoint[2]}.pkl")
    if run := zoo.run_folder(path):
        own.append(run / zoo.STATISTICS)
    if found := next((file for file in own if file.is_file()), None):
        return found

    beside = _statistics_among(folder.glob("*.pkl"))
    is_alone = len(beside) == 1 and len(list(folder.glob("*.zip"))) == 1
    if is_alone and not beside[0].stem.endswith("_steps"):
        return beside[0]
    nearby = beside + _statistics_among([*folder.glob("*/*.pkl"), *folder.glob("../*.pkl")])
    # Off-policy algorithms keep a raw observation with or without VecNormalize.
    is_evident = not isinstance(model, OffPolicyAlgorithm) or _is_scaled(
        model.observation_space, raw, seen
    )
    if not (nearby or is_evident or expected):
        return None
    finding = f"{nearby[0]} may be another model's" if nearby else "none lie beside it"
    raise ValueError(
        f"{path} may need the statistics of VecNormalize, and {finding}. Pass --vecnormalize "
        "FILE, or --no-vecnormalize if it read the observations as they were."
    )


def _is_scaled(space: spaces.Space[Any], raw: Any, seen: Any) -> bool:
    """Whether what the model read cannot have come straight from the environment."""
    if raw is None or seen is None:
        return False
    if isinstance(space, spaces.Dict):
        return any(_is_scaled(part, raw[key], seen[key]) for key, part in space.items())
    if not isinstance(space, spaces.Box):
        return False
    if raw.dtype != seen.dtype or raw.shape != seen.shape:
        return True
    is_raw_inside, is_seen_inside = (
        bool(np.all((space.low <= values) & (values <= space.high))) for values in (raw, seen)
    )
    return is_raw_inside and not is_seen_inside


def _statistics_among(files: Iterable[Path]) -> list[Path]:
    def holds_statistics(file: Path) -> bool:
        # A pickle begins with its object's class, so there is no need to run it.
        with file.open("rb") as stream:
            return b"normalize" in (file.name.encode(errors="replace") + stream.read(256)).lower()

    return sorted(
        file
        for file in files
        if file.is_file() and os.access(file, os.R_OK) and holds_statistics(file)
    )


def load_statistics(path: Path) -> VecNormalize:
    saved = path.read_bytes()
    try:
        normalizer = pickle.loads(saved)
    except Exception as error:
        raise ValueError(f"{path} is truncated, or is not a pickle ({error}).") from error
    if not isinstance(normalizer, VecNormalize):
        raise ValueError(f"{path} holds no statistics. Pass the file from VecNormalize.save.")
    return normalizer
