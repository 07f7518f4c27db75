"""Independent copies of live environments as they are now, with the variables that they share."""

import gc
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from types import FrameType, FunctionType, ModuleType
from typing import Any, Self

import gymnasium as gym
from gymnasium.utils import EzPickle

from autonomy_gym.rollouts.environments.layers import Env, layers
from autonomy_gym.rollouts.environments.pickling import (
    Allowance,
    CopyError,
    Pickler,
    Reference,
    Unpickler,
)
from autonomy_gym.rollouts.environments.shared_state import (
    PLAYING,
    UNSET,
    Scope,
    SharedVariables,
    Variable,
    is_code,
    is_mutable_data,
)

Entry = tuple[Any, str, Any]
"""A variable's owner, its name and its value."""


@dataclass(frozen=True, eq=False)
class Snapshot:
    """Frozen objects, of which any number of copies can be made."""

    originals: list[bytes]
    variables: bytes
    references: list[Any]
    engines: list[list[str]]
    """For each environment, the attributes that its copies lack until they are reset."""
    largest_bytes: int = 0

    @classmethod
    def of(cls, originals: Sequence[Any], allowance: Allowance, *, sent: bool = False) -> Self:
        """Take a snapshot. One that will be `sent` to another process shares nothing."""
        shared = SharedVariables()
        shared.add(type(layer) for original in originals for layer in layers(original))
        engines = [_engine_of(original) for original in originals]
        left_out = frozenset(id(part) for engine in engines for part in engine.values())
        while True:
            references: list[Any] | None = None if sent else []
            first = Pickler(shared, references, allowance)
            entries = _to_send(shared.variables) if sent else [*map(_entry, shared.variables)]
            variables, by_id = _dump_variables(first, entries)
            if any(id(layer) in by_id for original in originals for layer in layers(original)):
                raise CopyError("its code finds the original through a global")
            others = [Pickler(shared, references, allowance, by_id, left_out) for _ in originals]
            dumps = [pickler.dumps(item) for pickler, item in zip(others, originals, strict=True)]
            # The objects may have brought more code, and that more variables.
            has_grown = shared.add(code for pickler in (first, *others) for code in pickler.code)
            if shared.obstacles:
                raise CopyError(f"it uses {shared.obstacles[0]}, whose state cannot be copied")
            if not has_grown:
                break
        if any(p.holds_foreign_view and p.holds_native_object for p in others):
            raise CopyError("it holds a view of memory that a simulator owns")
        if sent and shared.stateful_functions:
            raise CopyError(f"its worker's function {shared.stateful_functions[0]} keeps state")
        largest = max((pickler.n_bytes for pickler in others), default=0)
        return cls(dumps, variables, references or [], [*map(list, engines)], largest)

    @classmethod
    def of_variables(cls, envs: Iterable[Env], unless_held_by: Any) -> Self:
        """Only the variables that these environments share, and of those what can be copied.

        An object that `unless_held_by` holds is left as it is, since that would miss its copy.
        """
        trained, held = _reachable(list(envs)), _reachable(unless_held_by, closures=False)
        shared, theirs = (SharedVariables([*PLAYING, "__init__", "close"]) for _ in range(2))
        shared.add(filter(is_code, trained.values()))
        # A factory may hand the new environments an object that those of training hold too.
        theirs.add(filter(is_code, held.values()))
        for variable in theirs.variables:
            if id(value := variable.get()) in trained and not isinstance(value, gym.Env):
                shared.add_variable(variable.owner, variable.name)
        while True:
            entries, code = [], []
            for variable in shared.variables:
                entries.append(_entry(variable, is_copied=False))
                if id(variable.get()) not in held:
                    trial = Pickler(shared, [], Allowance(arrays=sys.maxsize))
                    with suppress(CopyError):
                        trial.dumps(_entry(variable))
                        entries[-1] = _entry(variable)
                        code += trial.code
            if not shared.add(code):
                references: list[Any] = []
                pickler = Pickler(shared, references, Allowance(sys.maxsize, sys.maxsize))
                return cls([], _dump_variables(pickler, entries)[0], references, [])

    def has_variables_of(self, other: Self) -> bool:
        ours, theirs = (list(map(id, snapshot.references)) for snapshot in (self, other))
        return self.variables == other.variables and ours == theirs

    def open(self) -> "Copier":
        return Copier(self)


class Copier:
    """Makes copies that share one copy of the variables. Use them inside `scope.entered()`."""

    def __init__(self, snapshot: Snapshot) -> None:
        unpickler = Unpickler(snapshot.variables, snapshot.references, [])
        values = {}
        for _ in range(unpickler.load()):
            owner, name, value = unpickler.load()
            home = vars(import_module(owner)) if isinstance(owner, str) else owner
            values[Variable(home, name)] = value
        self._globals = unpickler.load()
        self.scope = Scope(values)

    def copy(self, snapshot: Snapshot, index: int) -> Any:
        """A copy whose random generators are seeded from NumPy's global one."""
        return Unpickler(snapshot.originals[index], snapshot.references, self._globals).load()


def check_engines(snapshot: Snapshot) -> None:
    """Require that whatever was left out is built anew by every `reset`, and so holds nothing."""
    for index, names in enumerate(snapshot.engines):
        if not names:
            continue
        problem = f"its attribute {names[0]!r} belongs to a simulator, and outlasts a reset"
        copier = snapshot.open()
        with copier.scope.entered():
            env, built = copier.copy(snapshot, index).unwrapped, []
            # A list holds parts of an engine, which go when that does.
            engines = [name for name in names if vars(env)[name] is None]
            try:
                for _ in range(2):
                    env.reset()
                    built.append([vars(env)[name] for name in engines])
            except Exception as error:
                raise CopyError(problem) from error
        if not engines or any(first is second for first, second in zip(*built, strict=True)):
            raise CopyError(problem)


def _engine_of(original: Any) -> dict[str, Any]:
    """What cannot be pickled of an environment that says, by `EzPickle`, that it can be rebuilt."""
    env = layers(original)[-1]
    if not isinstance(env, EzPickle):
        return {}
    # What merely points back at the environment is no part of its engine.
    engine, owner = {}, frozenset([id(env)])
    for name, value in vars(env).items():
        try:
            if is_mutable_data(value):
                Pickler(SharedVariables(), [], Allowance(), left_out=owner).dumps(value)
        except CopyError:
            engine[name] = value
    return engine


def _entry(variable: Variable, *, is_copied: bool = True) -> Entry:
    value = variable.get()
    is_copied = is_copied and is_mutable_data(value)
    return Reference(variable.owner), variable.name, value if is_copied else Reference(value)


def _to_send(variables: list[Variable]) -> list[Entry]:
    """The variables of modules and classes, less the definitions, which both processes have."""
    entries: list[Entry] = []
    for variable in variables:
        owner, name, value = variable.owner, variable.name, variable.get()
        is_definition = isinstance(value, ModuleType) or (
            is_code(value) and getattr(value, "__name__", name) == name
        )
        if value is UNSET or is_definition:
            continue
        if isinstance(owner, type):
            entries.append((owner, name, value))
        elif isinstance(owner, dict) and owner.get("__name__") in sys.modules:
            entries.append((owner["__name__"].replace("__mp_main__", "__main__"), name, value))
    return entries


def _dump_variables(pickler: Pickler, entries: list[Entry]) -> tuple[bytes, dict[int, int]]:
    """The entries and a list of all objects in them, pickled; and each object's place in that."""
    pickler.dumps(len(entries))
    for entry in entries:
        try:
            pickler.dump(entry)
        except Exception as error:
            raise CopyError(f"its code reads the variable {entry[1]}, and {error}") from error
    memo = sorted(pickler.memo.copy().values(), key=lambda pair: pair[0])
    objects = [item for _, item in memo if not isinstance(item, str | bytes)]
    return pickler.dumps(objects), {id(item): place for place, item in enumerate(objects)}


def _reachable(root: Any, *, closures: bool = True) -> dict[int, Any]:
    """By id, the objects that `root` holds, without passing through classes or globals."""
    found, pending = {}, [root]
    while pending:
        item = pending.pop()
        if id(item) in found or isinstance(item, int | float | str | FrameType):
            continue
        found[id(item)] = item
        if isinstance(item, FunctionType):
            pending += [item.__closure__, item.__defaults__] * closures
        elif not isinstance(item, type | ModuleType):
            pending += gc.get_referents(item)
    return found
