"""The coordinator's view of its sites: who is there, and what each has been asked."""

import secrets
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from semifed.core.errors import SemifedError
from semifed.core.message import Message
from semifed.transports.remote.packets import GONE_SECONDS, HOLD_SECONDS, VERSION, Answer, Call

GLANCE_SECONDS = 0.5


@dataclass
class Task:
    """It stays on offer until it is answered, so a lost message or a restart loses nothing."""

    bodies: Sequence[bytes]
    ticket: str = field(default_factory=lambda: secrets.token_hex(12))
    reply: bytes | None = None


@dataclass
class Step:
    """A task that every site does, in order, each time it connects and before any other."""

    task: Task
    accept: Callable[[str, Message], None]
    """Raises SemifedError to turn the site away."""


@dataclass
class Session:
    """One run of a site's process."""

    token: str
    identity: str
    line: str = ""
    heard_at: float = 0.0
    steps_done: int = 0
    refusal: str | None = None
    working_on: str | None = None
    working_since: float = 0.0
    was_slow: bool = False
    """Its last task took longer than the deadline."""


class Hub:
    """Calls arrive on many threads. `changed` guards everything, and wakes whoever waits."""

    def __init__(
        self,
        invited: Callable[[], Mapping[str, str]],
        deadline: float,
        tell: Callable[[str], None],
    ) -> None:
        """`invited` gives the name of each identity."""
        self.changed = threading.Condition()
        self.deadline = deadline
        self.steps: list[Step] = []
        self.is_open = False
        """Whether the steps are complete, so that a site which has done them can work."""
        self.tasks: dict[str, Task] = {}
        self.finished: set[str] = set()
        """Those that have the final model."""
        self._publish: Callable[[dict[str, str]], None] = lambda statuses: None
        self._invited, self._tell = invited, tell
        self._sessions: dict[str, Session] = {}
        self._replaced: set[str] = set()
        self._statuses: dict[str, str] = {}
        self._failure: Exception | None = None

    def invited(self) -> list[str]:
        return sorted(self._invited().values())

    def is_connected(self, name: str) -> bool:
        session = self._sessions.get(name)
        return bool(
            session and not session.refusal and time.monotonic() - session.heard_at < GONE_SECONDS
        )

    def has_left(self, name: str) -> bool:
        return name in self._sessions and bool(self._sessions[name].refusal)

    def steps_done(self, name: str) -> int:
        return self._sessions[name].steps_done if self.is_connected(name) else 0

    def is_slow(self, name: str) -> bool:
        session = self._sessions.get(name)
        if session is None:
            return False
        overdue = session.working_on and time.monotonic() - session.working_since > self.deadline
        return bool(overdue or session.was_slow)

    def is_busy_with_other(self, name: str) -> bool:
        """Than the task that is now on offer to it."""
        session, task = self._sessions.get(name), self.tasks.get(name)
        return bool(session and task and session.working_on not in (None, task.ticket))

    def status(self, name: str) -> str:
        session = self._sessions.get(name)
        if name in self.finished:
            return "finished"
        if session is None:
            return "not connected"
        if session.refusal:
            return f"out: {session.refusal}"
        if not self.is_connected(name):
            return "gone"
        return "slow" if self.is_slow(name) else "connected"

    def wait_until(self, is_done: Callable[[], bool]) -> None:
        with self.changed:
            while True:
                if self._failure:
                    raise self._failure
                has_come = is_done()
                self._report()
                if has_come:
                    return
                self.changed.wait(GLANCE_SECONDS)

    def _report(self) -> None:
        statuses = {name: self.status(name) for name in (*self.invited(), *self._sessions)}
        for name, status in statuses.items():
            if status != self._statuses.get(name, "not connected"):
                self._tell(f"Site '{name}' is {status.removesuffix('.')}.")
        if statuses != self._statuses:
            self._statuses = statuses
            self._publish(statuses)

    def publish_statuses(self, publish: Callable[[dict[str, str]], None]) -> None:
        """Now, and whenever one changes."""
        with self.changed:
            self._publish = publish
            publish(self._statuses)

    def offer(self, tasks: Mapping[str, Task]) -> None:
        with self.changed:
            self.tasks = dict(tasks)
            self.changed.notify_all()

    def add_step(self, step: Step, *, last: bool = False) -> None:
        with self.changed:
            self.steps.append(step)
            self.is_open = last
            self.changed.notify_all()

    def fail(self, error: Exception) -> None:
        with self.changed:
            self._failure = self._failure or error
            self.changed.notify_all()

    def hung_up(self, line: str) -> None:
        with self.changed:
            for session in self._sessions.values():
                if session.line == line:
                    session.heard_at = -GONE_SECONDS
            self.changed.notify_all()

    def answer(self, identity: str, line: str, packet: bytes) -> bytes:
        try:
            call, bodies = Call.unpack(packet)
        except ValueError:
            return Answer(refusal="The coordinator could not read this site's call.").pack()
        with self.changed:
            name = self._invited().get(identity)
            if name is None:
                return self._turn_away(identity)
            if call.session in self._replaced:
                return Answer(refusal="Another process has joined with the same kit.").pack()
            session = self._session(name, identity, call)
            session.line, session.heard_at = line, time.monotonic()
            if call.ticket and bodies and not session.refusal:
                self._take_reply(name, session, call.ticket, bodies[0])
            self._report()
            self.changed.notify_all()
            if session.refusal or call.kind == "beat":
                return Answer(refusal=session.refusal).pack()
            task = self.changed.wait_for(lambda: self._next(name, session), HOLD_SECONDS)
            if task and session.working_on != task.ticket:
                session.working_on, session.working_since = task.ticket, time.monotonic()
        return Answer(ticket=task.ticket).pack(*task.bodies) if task else Answer().pack()

    def _turn_away(self, identity: str) -> bytes:
        for session in self._sessions.values():
            if session.identity == identity:
                session.refusal = "it was removed from the federation"
        self.changed.notify_all()
        return Answer(refusal="This kit has been removed from the federation.").pack()

    def _session(self, name: str, identity: str, call: Call) -> Session:
        session = self._sessions.get(name)
        if session is None or session.token != call.session:
            if session:
                self._replaced.add(session.token)
            session = self._sessions[name] = Session(call.session, identity)
        if call.version != VERSION:
            session.refusal = (
                f"The site has semifed {call.version} and the coordinator has {VERSION}. "
                "Install the same version at both."
            )
        session.refusal = session.refusal or call.refusal
        return session

    def _next(self, name: str, session: Session) -> Task | None:
        if session.steps_done < len(self.steps):
            return self.steps[session.steps_done].task
        task = self.tasks.get(name)
        return task if self.is_open and task and task.reply is None else None

    def _take_reply(self, name: str, session: Session, ticket: str, reply: bytes) -> None:
        is_admitted = session.steps_done == len(self.steps)
        if ticket == session.working_on:
            took = time.monotonic() - session.working_since
            session.working_on, session.was_slow = None, is_admitted and took > self.deadline
        task = self._next(name, session)
        if task is None or task.ticket != ticket:
            return
        if is_admitted:
            task.reply = reply
            return
        try:
            self.steps[session.steps_done].accept(name, Message.from_untrusted(reply))
            session.steps_done += 1
        except SemifedError as error:
            session.refusal = str(error)
