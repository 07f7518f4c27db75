"""Guards that undo whatever an evaluation does to state that training also uses."""

import random
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from gymnasium import Space
from stable_baselines3.common.distributions import Distribution

GENERATOR_TYPES = (np.random.Generator, np.random.RandomState, random.Random, torch.Generator)


def seed_globals(seed: int, device: torch.device) -> None:
    """Seed the global generators of Python, NumPy and torch. Call it inside `preserved_globals`."""
    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002
    torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        seeded = torch.Generator(device).manual_seed(seed)
        torch.get_device_module(device).set_rng_state(seeded.get_state(), device)


@contextmanager
def preserved_globals(device: torch.device) -> Iterator[None]:
    accelerator = None if device.type == "cpu" else torch.get_device_module(device)
    state = accelerator and accelerator.get_rng_state(device)
    try:
        with preserved_generators([random, np.random, torch.default_generator]):
            yield
    finally:
        if accelerator:
            accelerator.set_rng_state(state, device)


@contextmanager
def preserved_generators(generators: Iterable[Any]) -> Iterator[None]:
    restorers = [_state_and_setter(generator) for generator in generators]
    try:
        yield
    finally:
        for state, restore in restorers:
            restore(state)


def generators_among(values: Iterable[Any]) -> list[Any]:
    """The random generators, and those with which the spaces among the values sample."""
    found = []
    for value in values:
        if isinstance(value, Space):
            parts = getattr(value, "spaces", ())
            inner = parts.values() if isinstance(parts, dict) else parts
            found += generators_among([value._np_random, *inner])
        elif type(value) in GENERATOR_TYPES:
            found.append(value)
    return found


def fresh_generator(kind: type) -> Any:
    """A new generator of this type, seeded from NumPy's global one."""
    seed = int(np.random.randint(2**31))  # noqa: NPY002
    if kind is torch.Generator:
        return torch.Generator().manual_seed(seed)
    return np.random.default_rng(seed) if kind is np.random.Generator else kind(seed)


def _state_and_setter(generator: Any) -> tuple[Any, Any]:
    if isinstance(generator, np.random.Generator):
        bits = generator.bit_generator
        return bits.state, lambda state: setattr(bits, "state", state)
    if hasattr(generator, "getstate"):
        return generator.getstate(), generator.setstate
    return generator.get_state(), generator.set_state


@contextmanager
def preserved_network(network: torch.nn.Module | None) -> Iterator[None]:
    """Put the live network in evaluation mode, and afterwards rebind every attribute as it was.

    That restores each layer's mode and gSDE's exploration noise. A copy of the network would be
    simpler, but most SB3 policies cannot be copied once they have trained.
    """
    modules = list(network.modules()) if network is not None else []
    distributions = [v for m in modules for v in vars(m).values() if isinstance(v, Distribution)]
    tables = [vars(owner) for owner in (*modules, *distributions)] + [m._buffers for m in modules]
    saved = [(table, dict(table)) for table in tables]
    try:
        if network is not None:
            network.eval()
        with torch.no_grad():
            yield
    finally:
        for table, entries in saved:
            table.clear()
            table.update(entries)
