"""The one way in which this package compiles its inner loops.

Numba keeps compiled code beside the source or, where that folder is read-only, in the user's cache
folder; `NUMBA_CACHE_DIR` names another place. On top of that:

- A kernel holds copies of the kernels and constants that it uses, which may come from other files.
  So an entry is valid only while all of those files are unchanged.
- Processes that start together take turns: one compiles, and the others load its result.
- A cache that cannot be read or written costs a compilation, and nothing else.
"""

import gc
import hashlib
import inspect
import pickle
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache, NullCache
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher

Function = TypeVar("Function", bound=Callable[..., Any])

# After this long the holder of the lock is taken to be stuck, and the waiting process goes on.
LOCK_TIMEOUT_SECONDS = 60
DAMAGED_CACHE = (EOFError, pickle.UnpicklingError)


def kernel(function: Function, **options: Any) -> Function:
    """Compile `function` with Numba on its first call, and cache the result on disk."""
    if numba.config.DISABLE_JIT:
        return function
    defaults = {"nopython": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    return cast(Function, _Kernel(function, locals={}, targetoptions=defaults | options))


def subroutine(function: Function, **options: Any) -> Function:
    """A kernel that allocates no array, and so compiles and runs without reference counting.

    It may reorder its sums, which lets them use vector instructions.
    """
    return kernel(function, _nrt=False, fastmath={"contract", "reassoc"}, **options)


def inner(function: Function) -> Function:
    """A subroutine that only other kernels call, and so needs no wrapper for Python."""
    return subroutine(function, no_cpython_wrapper=True)


class _Kernel(CPUDispatcher):  # type: ignore[misc]
    _cache: Any
    _is_compiling = False

    def compile(self, sig: Any) -> Any:
        with global_compiler_lock, ExitStack() as stack:
            if isinstance(self._cache, NullCache):
                self._cache = _open_cache(self.py_func)
            if not _Kernel._is_compiling:
                stack.callback(setattr, _Kernel, "_is_compiling", False)
                _Kernel._is_compiling = True
                if gc.isenabled():
                    # Compiling makes millions of objects, and each collection scans torch's too.
                    stack.callback(gc.enable)
                    gc.disable()
                _take_turn(stack, self._cache.cache_path)
            return super().compile(sig)


def _take_turn(stack: ExitStack, folder: str | None) -> None:
    from filelock import FileLock

    if folder is not None:
        # Some network file systems have no locks. Each process then compiles for itself.
        with suppress(OSError, NotImplementedError):
            stack.enter_context(FileLock(Path(folder) / "kernels.lock", LOCK_TIMEOUT_SECONDS))


def _open_cache(function: Any) -> Any:
    try:
        return _DiskCache(function)
    except RuntimeError:  # Numba found no folder that it can write to.
        return _NoCache()


class _DiskCache(FunctionCache):  # type: ignore[misc]
    def __init__(self, function: Any) -> None:
        super().__init__(function)
        self._cache_file._source_stamp = _fingerprint(function)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        compiled = None
        with suppress(OSError):
            try:
                compiled = super().load_overload(sig, target_context)
            except DAMAGED_CACHE:
                self.flush()
        if compiled is None:
            _announce("This happens once for each installation.")
        return compiled

    def save_overload(self, sig: Any, data: Any) -> None:
        try:
            super().save_overload(sig, data)
        except OSError:
            # Numba writes its index first, which may now point to an older version's code.
            with suppress(OSError):
                self.flush()


class _NoCache(NullCache):  # type: ignore[misc]
    def load_overload(self, sig: Any, target_context: Any) -> None:
        _announce("To keep the result for later runs, set NUMBA_CACHE_DIR to a writable folder.")


@cache
def _announce(advice: str) -> None:
    print(f"autonomy-gym is compiling its fast routines. {advice}", file=sys.stderr, flush=True)


def _fingerprint(function: Any) -> tuple[bytes, ...]:
    """Hashes of the files that a kernel is built from, and of the constants that it imports."""
    files, constants, pending, seen = {__file__}, [], [function], {function}
    while pending:
        caller = pending.pop()
        files |= {caller.__code__.co_filename, *_record_files(caller)}
        for value in _globals_used(caller):
            callee = getattr(value, "py_func", None)
            if callee is not None and callee not in seen:
                seen.add(callee)
                pending.append(callee)
            elif isinstance(value, int | float | str):
                constants.append(value)
    return repr(constants).encode(), *(_file_hash(file) for file in sorted(files))


def _globals_used(function: Any) -> Iterator[Any]:
    """The globals that a function names, and the attributes that it names of our modules."""
    names, package = function.__code__.co_names, function.__module__.partition(".")[0]
    for name in names:
        value = function.__globals__.get(name)
        if isinstance(value, ModuleType) and value.__name__.partition(".")[0] == package:
            yield from (vars(value).get(attribute) for attribute in names)
        else:
            yield value


def _record_files(function: Any) -> Iterator[str]:
    """The files that define the named tuples in a function's module, and so their fields' order."""
    for value in function.__globals__.values():
        if isinstance(value, type) and hasattr(value, "_fields"):
            yield inspect.getfile(value)


@cache
def _file_hash(file: str) -> bytes:
    return hashlib.sha256(Path(file).read_bytes()).digest()
