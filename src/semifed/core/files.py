"""Writes that either happen whole or leave the old file alone."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

PARTIAL_SUFFIX = ".partial"


@contextmanager
def replacing(path: Path, *, durable: bool = True) -> Iterator[Path]:
    """Yield a scratch path, and move it onto `path` if the block ends without an error."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}")
    try:
        yield scratch
        if durable:
            flush_to_disk(scratch)
        scratch.replace(path)
    except OSError as error:
        if error.errno and error.filename in (None, str(scratch)):  # A full disk names no file.
            error.filename = str(path)
        raise
    finally:
        with suppress(OSError):
            scratch.unlink()


def write_atomically(
    path: Path, data: bytes, *, durable: bool = True, private: bool = False
) -> None:
    with replacing(path, durable=durable) as scratch:
        if private:
            scratch.touch(0o600)
        scratch.write_bytes(data)


def flush_to_disk(path: Path) -> None:
    with path.open("r+b") as file:
        os.fsync(file.fileno())
