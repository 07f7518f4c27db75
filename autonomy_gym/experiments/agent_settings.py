"""The agent's settings on the command line, as `agent.NAME`: no argument's name holds a dot."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from autonomy_gym._utils.checks import check_choice, check_integer, check_number, check_probability

PREFIX = "agent."
AGENTS = ("recurrent-ppo", "recurrent-dqn")
CELL_NAMES = ("lstm", "gru", "rnn", "attention")

Check = Callable[[str, Any], Any]


def _check_cell(name: str, value: Any) -> str:
    if not (isinstance(value, str) and (value in CELL_NAMES or ":" in value)):
        raise ValueError(
            f"{name} must be one of {', '.join(CELL_NAMES)}, or MODULE:CLASS, got {value!r}."
        )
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
        "n_steps": check_integer,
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
