"""Byte strings over a pipe, each behind its length."""

import os
import signal
from typing import IO

_HEADER = 8


def own_pipes() -> tuple[IO[bytes], IO[bytes]]:
    """In a child: the pipes from and to its parent, which alone answers Ctrl-C.

    They leave stdin and stdout, so that a print does no harm, and so that on Windows a waiting
    read does not block the loading of libraries.
    """
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    pipes = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    return pipes


def send(pipe: IO[bytes], *frames: bytes) -> None:
    for frame in frames:
        pipe.write(len(frame).to_bytes(_HEADER))
        pipe.write(frame)
    pipe.flush()


def receive(pipe: IO[bytes]) -> bytes:
    return _read(pipe, int.from_bytes(_read(pipe, _HEADER)))


def _read(pipe: IO[bytes], size: int) -> bytes:
    data = pipe.read(size)
    if len(data) < size:
        raise EOFError
    return data
