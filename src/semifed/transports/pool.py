"""Simulated clients on long-lived worker processes, which map one copy of the data."""

import pickle
import queue
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import batched

import cloudpickle
import torch

from semifed.core.errors import SemifedError
from semifed.core.hardware import torch_settings
from semifed.core.message import Message
from semifed.core.parallel import JOBS_IN_FLIGHT, in_order
from semifed.transports.children import ChildDiedError, Worker
from semifed.transports.local import Simulation

# Many small clients go several to a job, as long as their replies stay this small.
JOB_BYTES = 8 << 20

Job = Sequence[tuple[str, Message]]


def _serve(
    simulation: Simulation, device: torch.device, receive: Callable[[], bytes]
) -> Iterator[bytes]:
    """In a worker. The shared part of a job is sent only when it has changed."""
    with torch_settings(simulation.threads, simulation.deterministic):
        responder, shared = simulation.responder(device), Message()
        while True:
            if news := receive():
                shared = Message.from_bytes(news)
            job = [(client, shared | request) for client, request in pickle.loads(receive())]
            yield from map(Message.to_bytes, responder.respond_to_all(job))


class PoolTransport:
    """Several servers may use one pool at once, each from its own thread."""

    def __init__(
        self, simulation: Simulation, devices: Sequence[torch.device], workers: int
    ) -> None:
        services = [cloudpickle.dumps(partial(_serve, simulation, device)) for device in devices]
        self._workers = [Worker(services[index % len(services)]) for index in range(workers)]
        self._idle: queue.SimpleQueue[Worker] = queue.SimpleQueue()
        for worker in self._workers:
            self._idle.put(worker)
        self._holds: dict[Worker, bytes] = {}
        self._threads = ThreadPoolExecutor(workers)
        self._on_gpus = devices[0].type == "cuda"
        self._failure: BaseException | None = None

    def exchange(
        self, shared: Message, requests: Mapping[str, Message]
    ) -> Iterator[tuple[str, Message]]:
        encoded, entries = shared.to_bytes(), list(requests.items())
        workers = len(self._workers)
        # A GPU overlaps the clients of one job. Small jobs keep a CPU's workers level.
        even = (
            -(-len(entries) // workers)
            if self._on_gpus
            else len(entries) // (JOBS_IN_FLIGHT * workers)
        )
        size = max(1, min(even, JOB_BYTES // len(encoded)))
        for replies in in_order(
            self._threads,
            partial(self._run, encoded),
            batched(entries, size, strict=False),
            workers,
        ):
            yield from replies

    def _run(self, shared: bytes, job: Job) -> Job:
        worker = self._idle.get()
        try:
            if self._failure:
                raise self._failure
            return self._ask(worker, shared, job)
        except Exception as error:
            self._failure = self._failure or error
            raise
        finally:
            self._idle.put(worker)

    def _ask(self, worker: Worker, shared: bytes, job: Job) -> Job:
        news = b"" if shared is self._holds.get(worker) else shared
        self._holds[worker] = shared
        try:
            replies = worker.ask([news, pickle.dumps(job)], len(job))
        except ChildDiedError as died:
            raise SemifedError(
                f"A worker died (status {died}) during the turn of client '{job[0][0]}'. "
                "If memory ran out, use fewer --workers."
            ) from None
        return [
            (name, Message.from_bytes(reply)) for (name, _), reply in zip(job, replies, strict=True)
        ]

    def close(self) -> None:
        for worker in self._workers:
            worker.kill()
        self._threads.shutdown(cancel_futures=True)
        for worker in self._workers:
            worker.close()
