"""The agent's settings on the command line, as `agent.NAME`: no argument's name holds a dot."""

import pkgutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

from autonomy_gym._utils.checks import check_choice, check_integer, check_number, check_probability

PREFIX = "agent."
AGENTS = ("recurrent-ppo", "recurrent-dqn")
CELL_NAMES = ("lstm", "gru", "rnn", "attention")

Check = Callable[[str, Any], Any]


def resolve_cell(name: str) -> Any:
    """The name itself for one of our cells, and otherwise the class that it names."""
    try:
        return name if name in CELL_NAMES else pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(
            f"Cannot import the cell {name}: {error}. Install its module, or put it on PYTHONPATH."
        ) from error


def _check_cell(name: str, value: Any) -> str:
    if not (isinstance(value, str) and (value in CELL_NAMES or ":" in value)):
        raise ValueError(
            f"{name} must be one of {', '.join(CELL_NAMES)}, or MODULE:CLASS, got {value!r}."
        )
    resolve_cell(value)
    return value


def _check_widths(name: str, value: Any) -> list[int]:
    widths = value if isinstance(value, list | tuple) else [value]
    return [check_integer(name, width) for width in widths]


def _check_flag(name: str, value: Any) -> bool:
    return bool(check_choice(name, value, (True, False)))


_non_negative = partial(check_number, minimum=0)
_count = partial(check_integer, minimum=0)
_SHARED: dict[str, Check] = {
    "cell": _check_cell,
    "hidden_size": partial(check_integer, maximum=16_384),
    "n_layers": partial(check_integer, maximum=100),
    "window": partial(check_integer, minimum=2),
    "net_arch": _check_widths,
    "n_envs": partial(check_integer, maximum=16_384),
    "learning_rate": _non_negative,
    "gamma": check_probability,
    "batch_size": check_integer,
    "max_grad_norm": _non_negative,
}
SETTINGS: dict[str, dict[str, Check]] = {
    "recurrent-ppo": {
        **_SHARED,
        "critic": partial(check_choice, choices=("shared", "own", "feed-forward")),
        "forget_bias": check_number,
        # A single advantage cannot be normalized.
        "batch_size": partial(check_integer, minimum=2),
        "n_steps": partial(check_integer, minimum=2),
        "n_epochs": check_integer,
        "gae_lambda": check_probability,
        "clip_range": _non_negative,
        "ent_coef": check_number,
        "vf_coef": _non_negative,
        "target_kl": _non_negative,
        "normalize_advantage": _check_flag,
    },
    "recurrent-dqn": {
        **_SHARED,
        "initial_memory": partial(check_choice, choices=("zeros", "normal")),
        "sequence_length": check_integer,
        "burn_in": _count,
        "double_q": _check_flag,
        "buffer_size": check_integer,
        "learning_starts": _count,
        "train_freq": check_integer,
        "gradient_steps": check_integer,
        "target_update_interval": check_integer,
        "tau": check_probability,
        "exploration_fraction": check_probability,
        "exploration_initial_eps": check_probability,
        "exploration_final_eps": check_probability,
    },
}


def split(settings: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The environment's settings, and the agent's without their prefix."""
    of_env = {name: value for name, value in settings.items() if not name.startswith(PREFIX)}
    return of_env, {n.removeprefix(PREFIX): v for n, v in settings.items() if n not in of_env}


def checked(agent: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    known = SETTINGS[check_choice("agent", agent, AGENTS)]
    if unknown := settings.keys() - known.keys():
        raise ValueError(
            f"{agent} has no setting {PREFIX}{min(unknown)}. It has {', '.join(known)}."
        )
    return {name: known[name](PREFIX + name, value) for name, value in settings.items()}


@contextmanager
def hinting_at_the_prefix(agent: str, env_settings: Mapping[str, Any]) -> Iterator[None]:
    """Where the environment refuses an argument that has a setting's name, say what was meant."""
    try:
        yield
    except ValueError as error:
        if meant := [n for n in env_settings if n in SETTINGS[agent] and repr(n) in str(error)]:
            raise ValueError(f"{error} For the agent's, write {PREFIX}{meant[0]}.") from error
        raise


def fitting_the_cell(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Without the settings that are for other cells, as a sweep over cells may have."""
    cell = settings.get("cell", CELL_NAMES[0])
    foreign = {"window": ("lstm", "gru", "rnn"), "forget_bias": ("rnn", "attention")}
    return {name: value for name, value in settings.items() if cell not in foreign.get(name, ())}


def check_fits_a_cell(settings: Mapping[str, Any], cells: list[Any]) -> None:
    """Refuse a setting that none of these cells would heed."""
    heeded = {name for cell in cells for name in fitting_the_cell({**settings, "cell": cell})}
    if idle := settings.keys() - heeded:
        raise ValueError(
            f"{PREFIX}{min(idle)} is not a setting of the cell {' or '.join(cells)}. Drop it, or "
            "choose another --cell."
        )
