"""Guards that undo whatever an evaluation does to state that training also uses."""

import random
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import numpy as np
import torch
from gymnasium import Space
from stable_baselines3.common.distributions import Distribution

from autonomy_gym._utils.private import is_dynamo_loaded, space_generator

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
def preserved_generators(generators: Iterable[Any]) -> Iterator[Callable[[], None]]:
    """Yields a function that takes them back to where they are now, as the end does."""
    restorers = [_state_and_setter(generator) for generator in generators]

    def rewind() -> None:
        for state, restore in restorers:
            restore(state)

    try:
        yield rewind
    finally:
        rewind()


def generators_among(values: Iterable[Any]) -> list[Any]:
    """The random generators, and those with which the spaces among the values sample."""
    found = []
    for value in values:
        if isinstance(value, Space):
            parts = getattr(value, "spaces", ())
            inner = parts.values() if isinstance(parts, dict) else parts
            found += generators_among([space_generator(value), *inner])
        elif type(value) in GENERATOR_TYPES:
            found.append(value)
    return found


def generator_maker(generator: Any) -> Callable[[], Any]:
    """Makes generators like this one, each seeded from NumPy's global one."""
    return partial(_fresh_generator, type(generator), str(getattr(generator, "device", "")))


def _fresh_generator(kind: type, device: str) -> Any:
    seed = int(np.random.randint(2**31))  # noqa: NPY002
    if kind is torch.Generator:
        return torch.Generator(device).manual_seed(seed)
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
    saved = [(vars(owner), dict(vars(owner))) for owner in (*modules, *distributions)]
    buffers = [
        (module, *item) for module in modules for item in module.named_buffers(recurse=False)
    ]
    # Compiled code would skip our hooks, and compile again for each size of batch.
    eager = torch.compiler.set_stance("force_eager") if is_dynamo_loaded() else nullcontext()
    try:
        with eager, torch.no_grad():
            if network is not None:
                network.eval()
            yield
    finally:
        for attributes, entries in saved:
            attributes.clear()
            attributes.update(entries)
        for module, name, buffer in buffers:
            setattr(module, name, buffer)
