"""The groups of agents that a user passes, and which of them count as separate seeds."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from autonomy_gym.analysis.compare.reading import Reading
from autonomy_gym.rollouts.adapters import Agent
from autonomy_gym.rollouts.adapters.base import network_of
from autonomy_gym.rollouts.environments.layers import EnvLike

# The tests take time as the cube of this.
MAX_GROUPS = 20


@dataclass(frozen=True)
class Group:
    name: str
    agents: list[Agent]
    env: EnvLike | None


def checked_groups(groups: Any, env: Any) -> list[Group]:
    if not isinstance(groups, Mapping) or not groups:
        raise ValueError(
            'groups must name lists of agents, as in {"lstm": [models], "gru": [models]}, '
            f"got {groups!r:.80}."
        )
    if len(groups) > MAX_GROUPS:
        raise ValueError(f"At most {MAX_GROUPS} groups can be compared, got {len(groups):,}.")
    if len({str(name) for name in groups}) < len(groups):
        raise ValueError(f"Two groups have the same name as text: {list(groups)}.")
    envs = env if isinstance(env, Mapping) else dict.fromkeys(groups, env)
    if envs.keys() != groups.keys():
        raise ValueError(
            f"env must name the same groups as groups does, {list(groups)}, got {list(envs)}."
        )
    return [Group(str(name), _agents(name, given), envs[name]) for name, given in groups.items()]


def _agents(name: Any, given: Any) -> list[Agent]:
    is_one = hasattr(given, "predict") or isinstance(given, str) or not isinstance(given, Iterable)
    agents = [given] if is_one else list(given.values() if isinstance(given, Mapping) else given)
    if not agents:
        raise ValueError(f"The group {name!r} is empty. Pass an agent for each seed.")
    for agent in agents:
        if not callable(getattr(agent, "predict", None)):
            raise ValueError(
                f"The group {name!r} holds {agent!r:.80}, which has no `predict`. Pass models, "
                "and load saved ones first, as in PPO.load(path)."
            )
    return agents


def separate_seeds(group: Group, readings: list[Reading]) -> tuple[dict[int, Reading], list[str]]:
    """The readings by place in the group, without those of repeated agents, and what to warn of."""
    kept: dict[int, Reading] = {}
    for place, (agent, reading) in enumerate(zip(group.agents, readings, strict=True)):
        if not any(
            agent is group.agents[other]
            or (reading.values == kept[other].values and _same_weights(agent, group.agents[other]))
            for other in kept
        ):
            kept[place] = reading
    cautions = []
    if len(kept) < len(readings):
        cautions.append(
            f"{group.name} holds the same model more than once, so its {len(readings)} agents "
            f"count as {len(kept)}. Train each with another seed."
        )
    seeds = Counter(getattr(group.agents[place], "seed", None) for place in kept)
    if shared := [seed for seed, count in seeds.items() if isinstance(seed, int) and count > 1]:
        cautions.append(
            f"Several agents of {group.name} have seed={shared[0]}. If they come from one run, "
            "they are not independent, and the intervals and tests claim too much."
        )
    return kept, cautions


def _same_weights(first: Agent, second: Agent) -> bool:
    networks = [network for network in map(network_of, (first, second)) if network is not None]
    if len(networks) < 2:
        return False
    ours, theirs = (list(network.parameters()) for network in networks)
    return len(ours) == len(theirs) > 0 and all(
        torch.equal(our.cpu(), their.cpu()) for our, their in zip(ours, theirs, strict=True)
    )
