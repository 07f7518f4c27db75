"""Writing files so that a crash leaves no half of one, and telling whether one has changed."""

import hashlib
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import BinaryIO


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
