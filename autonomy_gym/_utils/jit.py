"""The one way in which this package compiles its inner loops: `numba.njit(cache=True)`.

Numba keeps compiled code beside the source or, where that folder is read-only, in the user's cache
folder; `NUMBA_CACHE_DIR` names another place. On top of that:

- Compiled code holds copies of the kernels and constants that it uses, but Numba watches only the
  file that defines it. So each cache file is named after a digest of all the sources involved.
- Processes that start together take turns: one compiles, and the others load its result.
- A cache that cannot be read or written costs a compilation, and nothing else.
"""

import gc
import hashlib
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import event

from autonomy_gym._utils.private import WITHOUT_REFERENCE_COUNTS
from autonomy_gym._utils.sources import source_digest

Function = TypeVar("Function", bound=Callable[..., Any])

# After this long the holder of the lock is taken to be stuck, and the waiting process goes on.
LOCK_TIMEOUT_SECONDS = 60

_locked_folders: ContextVar[tuple[Path, ...]] = ContextVar("locked_folders", default=())


def kernel(function: Function, **options: Any) -> Function:
    """Compile `function` with Numba on its first call, and cache the result on disk."""
    if numba.config.DISABLE_JIT:
        return function
    sources = f"{source_digest(function.__module__)} {numba.__version__}"
    # Numba names its cache files after the qualified name.
    function.__qualname__ += f".{hashlib.sha256(sources.encode()).hexdigest()[:12]}"
    njit = partial(numba.njit, function, error_model="numpy", no_cfunc_wrapper=True, **options)
    try:
        dispatcher = njit(cache=True)
    except RuntimeError:  # Numba found no folder that it can write to.
        dispatcher = njit()
        dispatcher.compile = partial(_compile_uncached, dispatcher.compile)
    else:
        folder = Path(dispatcher.stats.cache_path)
        dispatcher.compile = partial(_load_or_compile, dispatcher.compile, function, folder)
    return cast(Function, dispatcher)


def subroutine(function: Function, **options: Any) -> Function:
    """A kernel that allocates no array, and so compiles and runs without reference counting.

    It may reorder its sums, which lets them use vector instructions.
    """
    return kernel(function, **WITHOUT_REFERENCE_COUNTS, fastmath={"contract", "reassoc"}, **options)


def inner(function: Function) -> Function:
    """A subroutine that only other kernels call, and so needs no wrapper for Python."""
    return subroutine(function, no_cpython_wrapper=True)


def inlined(function: Function) -> Function:
    """An inner routine whose loop is so short that a call would cost as much."""
    return subroutine(function, no_cpython_wrapper=True, forceinline=True)


def _compile_uncached(compile_for: Callable[[Any], Any], signature: Any) -> Any:
    with _compiling("To keep the result for later runs, set NUMBA_CACHE_DIR to a writable folder."):
        return compile_for(signature)


def _load_or_compile(
    compile_for: Callable[[Any], Any], function: Any, folder: Path, signature: Any
) -> Any:
    with _compiling("This happens once for each installation."), _lock(folder):
        _delete_cache_files(folder, function, keep_current=True)
        # Loading may fail, and then saving. Code that could not be saved is there at the next try.
        for _ in range(2):
            try:
                return compile_for(signature)
            except numba.NumbaError:
                raise
            except Exception:  # Unpickling a damaged file can raise anything.
                _delete_cache_files(folder, function, keep_current=False)
        return compile_for(signature)


def _delete_cache_files(folder: Path, function: Any, *, keep_current: bool) -> None:
    module = Path(function.__code__.co_filename).stem
    with suppress(OSError):
        for file in folder.glob(f"{module}.{function.__name__}[.-]*.nb[ic]"):
            if not (keep_current and function.__qualname__ in file.name):
                file.unlink()


@contextmanager
def _lock(folder: Path) -> Iterator[None]:
    """Keep other processes out of a cache folder. A kernel's callees compile inside its lock."""
    from filelock import FileLock

    with ExitStack() as stack:
        if folder not in (locked := _locked_folders.get()):
            stack.callback(_locked_folders.reset, _locked_folders.set((*locked, folder)))
            # Some network file systems have no locks. Each process then compiles for itself.
            with suppress(OSError, NotImplementedError):
                stack.enter_context(FileLock(folder / "kernels.lock", LOCK_TIMEOUT_SECONDS))
        yield


@contextmanager
def _compiling(advice: str) -> Iterator[None]:
    """Say so if Numba starts to compile, and pause the garbage collector."""
    with ExitStack() as stack:
        stack.enter_context(event.install_listener("numba:compile", _Notice(advice)))
        if gc.isenabled():
            # Compiling makes millions of objects, and each collection scans torch's too.
            stack.callback(gc.enable)
            gc.disable()
        yield


class _Notice(event.Listener):  # type: ignore[misc]
    def __init__(self, advice: str) -> None:
        self.advice = advice

    def on_start(self, event: Any) -> None:
        _print_once(f"autonomy-gym is compiling its fast routines. {self.advice}")

    def on_end(self, event: Any) -> None:
        pass


@cache
def _print_once(line: str) -> None:
    print(line, file=sys.stderr, flush=True)
