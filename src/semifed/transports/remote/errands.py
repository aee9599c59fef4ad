"""A site's side of the link: fetch a task, return the reply, and outlast any interruption."""

import secrets
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import reduce
from operator import or_

from semifed.core.errors import SemifedError
from semifed.core.message import Message
from semifed.transports.remote.packets import BEAT_SECONDS, Answer, Call

RETRY_SECONDS = 1.0


class Errands:
    def __init__(self, call: Callable[[bytes], bytes], tell: Callable[[str], None]) -> None:
        self._call, self._tell = call, tell
        self._session = secrets.token_hex(12)
        self._ticket: str | None = None

    def next_task(self, reply: bytes | None) -> Message:
        """Hand in the reply to the last task, and wait for another."""
        packet = self._packet(reply)
        while True:
            answer, bodies = Answer.unpack(self._deliver(packet))
            if answer.refusal:
                raise SemifedError(f"The coordinator turned this site away. {answer.refusal}")
            if answer.ticket:
                self._ticket = answer.ticket
                return reduce(or_, map(Message.from_untrusted, bodies))
            packet = self._packet(None)

    def leave(self, reply: bytes | None = None, refusal: str | None = None) -> None:
        """One last call, which may fail: the coordinator may have gone first."""
        call = Call(session=self._session, kind="beat", ticket=self._ticket, refusal=refusal)
        with suppress(ConnectionError, SemifedError):
            self._call(call.pack(*filter(None, [reply])))

    @contextmanager
    def heartbeat(self) -> Iterator[None]:
        """So that a long turn is not taken for a dead site."""
        stopped, packet = threading.Event(), Call(session=self._session, kind="beat").pack()

        def beat() -> None:
            while not stopped.wait(BEAT_SECONDS):
                with suppress(ConnectionError, SemifedError):
                    self._call(packet)

        threading.Thread(target=beat, daemon=True).start()
        try:
            yield
        finally:
            stopped.set()

    def _packet(self, reply: bytes | None) -> bytes:
        if reply is None:
            return Call(session=self._session).pack()
        return Call(session=self._session, ticket=self._ticket).pack(reply)

    def _deliver(self, packet: bytes) -> bytes:
        has_failed = False
        while True:
            try:
                answer = self._call(packet)
            except ConnectionError as error:
                if not has_failed:
                    self._tell(f"Cannot reach the coordinator ({error}). Trying until it answers.")
                has_failed = True
                time.sleep(RETRY_SECONDS)
                continue
            if has_failed:
                self._tell("The coordinator has answered.")
            return answer
