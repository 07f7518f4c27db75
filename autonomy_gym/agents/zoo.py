"""What RL Zoo stores about a run. Its YAML may name Python objects, so reading it can run code.

A run's archives lie side by side, and a folder named after the environment holds the rest.
"""

import importlib
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import gymnasium as gym
import yaml

from autonomy_gym.agents.task import Task, Wrapper, resolve_wrapper

STATISTICS, CONFIG, ARGUMENTS = "vecnormalize.pkl", "config.yml", "args.yml"
_TASK_KEYS = ("env_kwargs", "env_wrapper", "vec_env_wrapper", "frame_stack", "normalize")
# Zoo registers these modules' environments without being asked.
_USUAL_MODULES = ("ale_py", "rl_zoo3.import_envs")


def run_folder(model: Path) -> Path | None:
    """The folder with the settings and statistics of the run that wrote this archive."""
    folders = {
        file.parent for name in (CONFIG, STATISTICS) for file in model.parent.glob(f"*/{name}")
    }
    if model.with_suffix("") in folders:
        return model.with_suffix("")
    is_from_mid_run = re.fullmatch(r"best_model|rl_model_\d+_steps", model.stem)
    if not (is_from_mid_run and len(folders) == 1):
        return None
    folder = folders.pop()
    is_zoos = (folder / CONFIG).exists() or folder.with_name(f"{folder.name}.zip").exists()
    return folder if is_zoos else None


def recorded_task(model: Path) -> Task | None:
    """The task on which Zoo trained this archive, if Zoo wrote it."""
    folder = run_folder(model)
    if folder is None or not all((folder / name).is_file() for name in (CONFIG, ARGUMENTS)):
        return None
    arguments = _read(folder / ARGUMENTS, ("env", "env_kwargs", "gym_packages"))
    if not isinstance(arguments.get("env"), str):
        return None
    _register(arguments["env"], arguments.get("gym_packages") or [])
    config = _read(folder / CONFIG, _TASK_KEYS)
    normalize = config.get("normalize")
    # It may be a flag, a dict, or the Python code of a dict.
    normalizes = bool(normalize) and not re.search(r"norm_obs\W+False", str(normalize))
    return Task(
        arguments["env"],
        arguments.get("env_kwargs") or config.get("env_kwargs") or {},
        _wrappers(config.get("env_wrapper")),
        _wrappers(config.get("vec_env_wrapper")),
        config.get("frame_stack") or 1,
        # A run that continues another's takes over its statistics, whatever the config says.
        normalizes or (folder / STATISTICS).exists(),
    )


def _read(path: Path, keys: tuple[str, ...]) -> dict[str, Any]:
    """Only these keys, since others may name what cannot be imported, such as a lambda."""
    try:
        loader = yaml.UnsafeLoader(path.read_bytes())
        root: Any = loader.get_single_node()
        is_plain = isinstance(root, yaml.MappingNode)
        # Zoo writes an OrderedDict, as a call with a list of pairs.
        pairs = root.value if is_plain else [pair.value for pair in root.value[0].value]
        return {k.value: loader.construct_document(v) for k, v in pairs if k.value in keys}
    except (yaml.YAMLError, AttributeError, IndexError, TypeError, ValueError) as error:
        raise ValueError(
            f"Cannot read RL Zoo's {path}: {error}. Mend it, or copy the model to another folder "
            "and describe its environment with --env."
        ) from error


def _register(env_id: str, packages: list[str]) -> None:
    for package in packages:
        try:
            importlib.import_module(package)
        except ImportError as error:
            raise ValueError(
                f"The run was started with --gym-packages {package}, which cannot be imported: "
                f"{error}. Install it, or put it on PYTHONPATH."
            ) from error
    for module in _USUAL_MODULES:
        if env_id not in gym.registry:
            with suppress(ImportError):
                importlib.import_module(module)


def _wrappers(stored: Any) -> tuple[Wrapper, ...]:
    """One entry or a list. Each is a class or its name, alone or as the key to its arguments."""
    entries = stored if isinstance(stored, list) else [stored] if stored else []
    named = (next(iter(e.items())) if isinstance(e, dict) else (e, None) for e in entries)
    return tuple(
        Wrapper(resolve_wrapper(wrap) if isinstance(wrap, str) else wrap, arguments or {})
        for wrap, arguments in named
    )
