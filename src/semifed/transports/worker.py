"""The program that each worker runs.

It is started by name and not by `fork` or `multiprocessing`, so the caller needs no `__main__`
guard. Pickles cross only the private pipes to its own parent, never a file or a socket.
"""

import os
import pickle
import queue
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import IO

from semifed.transports import frames

Service = Callable[[Callable[[], bytes]], Iterator[bytes]]
"""Given a function that waits for the next frame, it yields its replies."""


def _listen(pipe: IO[bytes], inbox: queue.SimpleQueue[bytes]) -> None:
    """The pipe closes when the parent ends, however it ends, and so does this process."""
    try:
        while True:
            inbox.put(frames.receive(pipe))
    finally:
        os._exit(0)


def _serve(inbox: queue.SimpleQueue[bytes], outbox: IO[bytes]) -> None:
    from semifed.core.hardware import keep_freed_memory  # After the pipes are safe from prints.

    keep_freed_memory()
    sys.path[:] = pickle.loads(inbox.get())
    service: Service = pickle.loads(inbox.get())
    for reply in service(inbox.get):
        frames.send(outbox, b"", reply)


def main() -> None:
    requests, outbox = frames.own_pipes()
    inbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(requests, inbox), daemon=True).start()
    try:
        _serve(inbox, outbox)
    except Exception as error:
        import cloudpickle

        error.add_note(f"In a worker:\n{traceback.format_exc()}")
        with suppress(BrokenPipeError):  # The error may be that the parent was killed.
            frames.send(outbox, cloudpickle.dumps(error))
        threading.Event().wait()


if __name__ == "__main__":
    main()
