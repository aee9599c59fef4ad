"""Running a model over many batches: on every core, in order, in bounded memory."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

import torch

from semifed.core.hardware import cores, exact_float32
from semifed.core.parallel import ordered_map


def map_batches[T, R](
    function: Callable[[T], R], batches: Iterable[T], device: torch.device
) -> Iterator[R]:
    """Each CPU thread takes whole batches, so the number of cores changes no bit."""

    def without_gradients(batch: T) -> R:
        with torch.no_grad():
            return function(batch)

    threads = cores() if device.type == "cpu" else 1
    callers = torch.get_num_threads()
    try:
        with exact_float32():
            yield from ordered_map(
                without_gradients, batches, threads, partial(torch.set_num_threads, 1)
            )
    finally:
        torch.set_num_threads(callers)  # A thread's setting is also the default for later ones.
