"""Starting a module of ours as a process, with pipes to it."""

import os
import pickle
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, cast

from semifed.transports import frames


def start_child(module: str) -> subprocess.Popen[bytes]:
    # An uninstalled checkout must be importable there too.
    search = [str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH", "")]
    return subprocess.Popen(
        [sys.executable, "-P", "-m", module],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, search))},
    )


class ChildDiedError(Exception):
    """Its argument is the process's status."""


class Worker:
    """A process that runs one function of ours on each job, and ends when its parent does."""

    def __init__(self, pickled_service: bytes) -> None:
        """The `worker.Service` is sent with the first job."""
        self._process = start_child("semifed.transports.worker")
        self._requests = cast(IO[bytes], self._process.stdin)
        self._replies = cast(IO[bytes], self._process.stdout)
        self._preamble = [pickle.dumps([*sys.path, str(Path.cwd())]), pickled_service]

    def ask(self, job: Sequence[bytes], replies: int) -> list[bytes]:
        try:
            frames.send(self._requests, *self._preamble, *job)
            self._preamble = []
            received: list[bytes] = []
            while len(received) < replies and not (error := frames.receive(self._replies)):
                received.append(frames.receive(self._replies))
        except EOFError, OSError:
            raise ChildDiedError(self._process.wait()) from None
        if len(received) < replies:
            self._process.kill()
            raise pickle.loads(error)
        return received

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()

    def close(self) -> None:
        """After `kill`, once no thread waits for it."""
        for pipe in (self._requests, self._replies):
            with suppress(OSError):
                pipe.close()
