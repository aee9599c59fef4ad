"""Simulated clients on long-lived worker processes, which map one copy of the data."""

import itertools
import pickle
import queue
import sys
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO, cast

import cloudpickle
import torch

from semifed.core.errors import SemifedError
from semifed.core.message import Message
from semifed.core.parallel import JOBS_IN_FLIGHT, batched, in_order
from semifed.transports import frames
from semifed.transports.children import start_child
from semifed.transports.local import Simulation

# Many small clients go several to a job, as long as their replies stay this small.
JOB_BYTES = 8 << 20

Job = list[tuple[str, Message]]


class _Worker:
    def __init__(self) -> None:
        self._process = start_child("semifed.transports.worker")
        self._requests = cast(IO[bytes], self._process.stdin)
        self._replies = cast(IO[bytes], self._process.stdout)
        self.preamble: list[bytes] = []
        """Sent before its first job."""
        self._shared: bytes | None = None

    def run(self, shared: bytes, job: Job) -> Job:
        try:
            news = b"" if shared is self._shared else shared
            frames.send(self._requests, *self.preamble, news, pickle.dumps(job))
            self.preamble, self._shared = [], shared
            return [(client, self._receive()) for client, _ in job]
        except (EOFError, BrokenPipeError):
            raise SemifedError(
                f"A worker died (status {self._process.wait()}) during the turn of client "
                f"'{job[0][0]}'. If memory ran out, use fewer --workers."
            ) from None

    def _receive(self) -> Message:
        if error := frames.receive(self._replies):
            self._process.kill()
            raise pickle.loads(error)
        return Message.from_bytes(frames.receive(self._replies))

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()

    def close(self) -> None:
        for pipe in (self._requests, self._replies):
            with suppress(OSError):
                pipe.close()


class PoolTransport:
    """Several servers may use one pool at once, each from its own thread."""

    def __init__(self, workers: int) -> None:
        """Start the processes, which then import torch while the caller prepares the run."""
        self._workers = [_Worker() for _ in range(workers)]
        self._idle: queue.SimpleQueue[_Worker] = queue.SimpleQueue()
        self._threads = ThreadPoolExecutor(workers)
        self._failure: BaseException | None = None

    def load(self, simulation: Simulation, devices: Sequence[torch.device]) -> None:
        search_path = pickle.dumps([*sys.path, str(Path.cwd())])
        pickled = cloudpickle.dumps(simulation)
        for worker, device in zip(self._workers, itertools.cycle(devices)):
            worker.preamble = [search_path, pickled, pickle.dumps(device)]
            self._idle.put(worker)

    def exchange(
        self, shared: Message, requests: Mapping[str, Message]
    ) -> Iterator[tuple[str, Message]]:
        encoded, entries = shared.to_bytes(), list(requests.items())
        workers = len(self._workers)
        size = max(1, min(len(entries) // (JOBS_IN_FLIGHT * workers), JOB_BYTES // len(encoded)))
        for replies in in_order(
            self._threads, partial(self._run, encoded), batched(entries, size), workers
        ):
            yield from replies

    def _run(self, shared: bytes, job: Job) -> Job:
        worker = self._idle.get()
        try:
            if self._failure:
                raise self._failure
            return worker.run(shared, job)
        except Exception as error:
            self._failure = self._failure or error
            raise
        finally:
            self._idle.put(worker)

    def close(self) -> None:
        for worker in self._workers:
            worker.kill()
        self._threads.shutdown(cancel_futures=True)
        for worker in self._workers:
            worker.close()
