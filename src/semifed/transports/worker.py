"""The program that each process of the pool runs.

It is started by name and not by `fork` or `multiprocessing`, so the caller needs no `__main__`
guard. Pickles cross only the private pipes to its own parent, never a file or a socket.
"""

import os
import pickle
import queue
import signal
import sys
import threading
import traceback
from typing import IO

from semifed.transports import frames


def _listen(pipe: IO[bytes], inbox: "queue.SimpleQueue[bytes]") -> None:
    """The pipe closes when the parent ends, however it ends, and so does this process."""
    try:
        while True:
            inbox.put(frames.receive(pipe))
    finally:
        os._exit(0)


def _serve(inbox: "queue.SimpleQueue[bytes]", outbox: IO[bytes]) -> None:
    from semifed.core.hardware import keep_freed_memory, torch_settings
    from semifed.core.message import Message

    keep_freed_memory()
    sys.path[:] = pickle.loads(inbox.get())
    simulation, device = pickle.loads(inbox.get()), pickle.loads(inbox.get())
    with torch_settings(simulation.threads, simulation.deterministic):
        responder = simulation.responder(device)
        shared = Message()
        while True:
            if new_shared := inbox.get():
                shared = Message.from_bytes(new_shared)
            job = [(client, shared | request) for client, request in pickle.loads(inbox.get())]
            for reply in responder.respond_to_all(job):
                frames.send(outbox, b"", reply.to_bytes())


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # The replies get the real stdout to themselves, so a print in a user's part does no harm.
    outbox = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    inbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(sys.stdin.buffer, inbox), daemon=True).start()
    try:
        _serve(inbox, outbox)
    except Exception as error:
        import cloudpickle

        error.add_note(f"In a worker:\n{traceback.format_exc()}")
        frames.send(outbox, cloudpickle.dumps(error))
        threading.Event().wait()


if __name__ == "__main__":
    main()
