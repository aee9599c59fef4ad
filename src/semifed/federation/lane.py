"""A CUDA stream that serves one client at a time, with the memory for its graphs."""

import gc
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

import torch

MOST_LANES = 16
# The share of a GPU's memory that must stay free once another lane has opened.
SPARE_MEMORY = 0.3


def release_old_lanes() -> None:
    """What an earlier run's streams still hold is of no use to new ones."""
    if torch.cuda.is_initialized():
        gc.collect()
        torch.cuda.empty_cache()


class Lane:
    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._stream = torch.cuda.Stream(device)
        self._stream.wait_stream(torch.cuda.current_stream(device))
        self._pool = torch.cuda.graph_pool_handle()
        # A pool is dropped with its last graph. This one keeps it for every turn to reuse.
        with self.entered():
            self._keeper = self._record(lambda: torch.zeros(1, device=device))

    def entered(self) -> AbstractContextManager[Any]:
        return torch.cuda.stream(self._stream)

    def _record(self, work: Callable[[], object]) -> torch.cuda.CUDAGraph:
        # Not `torch.cuda.graph`, which would first wait for every other lane.
        graph = torch.cuda.CUDAGraph()
        with ExitStack() as recording:
            if gc.isenabled():  # Collecting an old graph would spoil this one.
                gc.disable()
                recording.callback(gc.enable)
            graph.capture_begin(self._pool, capture_error_mode="thread_local")
            recording.callback(graph.capture_end)
            work()
        return graph

    @contextmanager
    def recorded(self, work: Callable[[], None]) -> Iterator[Callable[[], None]]:
        """A function that launches the kernels of `work`, which has not itself run."""
        graph = self._record(work)
        try:
            yield graph.replay
        finally:
            # After an error, queued replays would write to memory that has been freed.
            self._stream.synchronize()
            graph.reset()

    def has_room_beside(self, lanes: int) -> bool:
        """Whether the GPU can take one more, judged by what this many now hold."""
        if lanes >= MOST_LANES:
            return False
        free, total = torch.cuda.mem_get_info(self.device)
        return free - torch.cuda.memory_reserved(self.device) / lanes > SPARE_MEMORY * total
