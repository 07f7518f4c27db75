"""Writing files so that a crash leaves no half of one, reading them, and noticing changes."""

import hashlib
import os
import uuid
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import BinaryIO

import numpy as np

from autonomy_gym._utils.types import Array


@contextmanager
def atomic_write(path: str | Path) -> Iterator[BinaryIO]:
    """Open a binary file that replaces `path` once the block has ended without an error."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        if error.filename == str(partial):
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise
    finally:
        # On a read-only disk even this fails, and would hide the cause.
        with suppress(OSError):
            partial.unlink()


def read_arrays(path: str | Path, advice: str) -> dict[str, Array]:
    """The arrays of an .npz file. Pickles in it are refused."""
    with Path(path).open("rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                return {name: np.asarray(archive[name]) for name in archive}
        except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            raise ValueError(
                f"{path} is truncated, or is not an .npz file of plain arrays ({error}). {advice}"
            ) from error


def digest_of(name: object) -> str | None:
    """The SHA-256 of the file that a value names, or None if it names no readable file."""
    if not isinstance(name, str | os.PathLike):
        return None
    try:
        path = Path(name).expanduser().absolute()
        status = path.stat()
        version = (status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        return _digest(path, version) if path.is_file() else None
    except (OSError, ValueError, RuntimeError):
        return None


@cache
def _digest(path: Path, version: tuple[int, ...]) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
