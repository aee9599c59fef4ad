"""A study's runs, each in a process of its own, as many at once as there are cores."""

import pickle
import queue
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle
from torch import nn

from semifed.core.errors import DivergedError, SemifedError
from semifed.core.hardware import cores, find_devices
from semifed.core.part import Part
from semifed.experiment.launch import resume_simulation, run
from semifed.recipes.config import Config
from semifed.runs.study import Cell
from semifed.transports.children import ChildDiedError, Worker


class Ending(NamedTuple):
    notes: Sequence[str] = ()
    error: str = ""
    diverged: bool = False


@dataclass(frozen=True)
class Runner:
    """Holds the objects that were passed from Python."""

    study: Path
    data: Any = None
    model: nn.Module | None = None
    parts: Sequence[Part] = ()
    device: str | None = None
    """In place of the cells' own."""

    def run(self, cell: Cell, hardware: dict[str, Any]) -> Ending:
        folder, objects = cell.run_in(self.study), (self.data, self.model, self.parts)
        hardware = {"device": self.device} | hardware if self.device else hardware
        try:
            if folder.manifest.exists():
                result = resume_simulation(folder, hardware, *objects, quiet=True)
            else:
                config = Config(**cell.settings | hardware, out=folder.path)
                result = run(config, data=self.data, model=self.model, parts=self.parts, quiet=True)
        except SemifedError as error:
            return Ending((), str(error), isinstance(error, DivergedError))
        return Ending(result.summary["notes"])

    def __call__(self, receive: Callable[[], bytes]) -> Iterator[bytes]:
        """As a worker's service."""
        while True:
            yield pickle.dumps(self.run(*pickle.loads(receive())))


def run_cells(
    runner: Runner, cells: Sequence[Cell], workers: int | None
) -> Generator[tuple[Cell, Ending]]:
    """Each as it ends."""
    if not cells:
        return
    wanted = {runner.device or cell.settings.get("device", "auto") for cell in cells}
    devices = find_devices(next(iter(wanted)))
    on_cpu = devices[0].type == "cpu"
    slots = workers or (cores() if on_cpu else len(devices))
    at_once = min(slots, len(cells))

    def hardware(slot: int) -> dict[str, Any]:
        """Fewer runs than cores share them out."""
        if on_cpu or len(wanted) > 1:
            return {"workers": slots // at_once}
        return {"workers": 1, "device": str(devices[slot % len(devices)])}

    if at_once == 1:
        yield from ((cell, runner.run(cell, hardware(0))) for cell in cells)
        return
    pool = list(map(Worker, [cloudpickle.dumps(runner)] * at_once))
    idle: queue.SimpleQueue[int] = queue.SimpleQueue()
    for slot in range(at_once):
        idle.put(slot)

    def delegate(cell: Cell) -> tuple[Cell, Ending]:
        slot = idle.get()
        try:
            return cell, pickle.loads(*pool[slot].ask([pickle.dumps((cell, hardware(slot)))], 1))
        except ChildDiedError as died:
            raise SemifedError(
                f"The process of run '{cell.folder}' died (status {died}). If memory ran out, "
                "use fewer --workers."
            ) from None
        finally:
            idle.put(slot)

    threads = ThreadPoolExecutor(at_once)
    try:
        for future in as_completed([threads.submit(delegate, cell) for cell in cells]):
            yield future.result()
    finally:
        for worker in pool:
            worker.kill()
        threads.shutdown(cancel_futures=True)
        for worker in pool:
            worker.close()
