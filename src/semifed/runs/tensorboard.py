"""The log's numbers, for TensorBoard too."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from semifed.runs.folder import RunFolder


@contextmanager
def tensorboard_log(
    folder: RunFolder, rounds_done: int, wanted: bool
) -> Iterator[Callable[[Mapping[str, Any]], None]]:
    if not wanted:
        yield lambda line: None
        return
    from torch.utils.tensorboard import SummaryWriter

    def add(line: Mapping[str, Any]) -> None:
        for name, value in line.items():
            if isinstance(value, int | float) and name != "round":
                writer.add_scalar(name, value, line["round"])

    # Purging hides the rounds that a resume replays.
    with SummaryWriter(folder.tensorboard, purge_step=rounds_done + 1, flush_secs=10) as writer:
        yield add
