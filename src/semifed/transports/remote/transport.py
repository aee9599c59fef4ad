"""An exchange with real sites: a deadline, a quorum, and a check of every reply."""

import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from semifed.core.errors import SemifedError, counted, some
from semifed.core.message import Message, Weights
from semifed.core.progress import Reporter
from semifed.federation.recipe import Recipe
from semifed.federation.roster import Member, Roster
from semifed.federation.transport import RosterChangedError
from semifed.transports.remote.hub import Hub, Task
from semifed.transports.remote.vetting import absurd_changes, check_claim, check_scores, check_turn

FEWEST_REPLIERS = 3
"""With two, each could subtract itself from the mean and see the other's model."""
ATTEMPTS = 3
PATIENCE_SECONDS = 3


@dataclass
class _Exchange:
    shared: Message
    tasks: dict[str, Task]
    began: float = field(default_factory=time.monotonic)
    replies: dict[str, Message] = field(default_factory=dict)
    dropped: dict[str, str] = field(default_factory=dict)
    attempts: int = 1
    has_explained: bool = False

    @property
    def kind(self) -> str:
        return str(self.shared.values["exchange"])

    @property
    def silent(self) -> list[str]:
        return [name for name in self.tasks if name not in {*self.replies, *self.dropped}]


class RemoteTransport:
    """Replies are held until the exchange is settled, so one that falls short changes nothing."""

    def __init__(
        self,
        hub: Hub,
        recipe: Recipe,
        classes: int,
        roll: Callable[[], Mapping[str, Member]],
        sharing: set[str],
        quorum: int,
        reporter: Reporter,
    ) -> None:
        """The `roll`, and `sharing` (those whose models others may see), change as sites join."""
        self._hub, self._recipe, self._classes = hub, recipe, classes
        self._roll, self._sharing, self._quorum = roll, sharing, quorum
        self._reporter = reporter
        self._remarks: dict[str, Any] = {}
        self._noted: set[tuple[str, str]] = set()

    def remarks(self) -> dict[str, Any]:
        """For the round's line in the log: who was absent, and whose reply was dropped."""
        remarks, self._remarks = self._remarks, {}
        return remarks

    def exchange(
        self, shared: Message, requests: Mapping[str, Message]
    ) -> Iterator[tuple[str, Message]]:
        encoded = shared.to_bytes()
        tasks = {name: Task([encoded, request.to_bytes()]) for name, request in requests.items()}
        exchange = _Exchange(shared, tasks)
        self._hub.offer(tasks)
        self._hub.wait_until(lambda: self._is_settled(exchange))
        self._hub.offer({})
        if exchange.silent:
            self._remarks["absent"] = sorted({*self._remarks.get("absent", ()), *exchange.silent})
        if exchange.dropped:
            self._remarks.setdefault("dropped", {}).update(exchange.dropped)
        for name in requests:
            if name in exchange.replies:
                yield name, exchange.replies.pop(name)

    def _is_settled(self, exchange: _Exchange) -> bool:
        hub = self._hub
        for name in exchange.silent:
            if (reply := exchange.tasks[name].reply) is not None:
                exchange.tasks[name].reply = b""
                self._vet(exchange, name, reply)
        waited = time.monotonic() - exchange.began
        if (
            any(self._is_awaited(exchange, name) for name in exchange.silent)
            and waited < hub.deadline
        ):
            return False
        if exchange.kind == "train":
            for name in absurd_changes(exchange.replies, Weights.read(exchange.shared, "model")):
                del exchange.replies[name]
                self._drop(exchange, name, "its change is absurdly large")
        if self._has_quorum(exchange, waited):
            return True
        if exchange.kind == "train" and self._has_other_clients(exchange):
            raise RosterChangedError
        if exchange.dropped and not any(map(hub.is_connected, exchange.silent)):
            self._ask_again(exchange)
        elif not exchange.has_explained and waited > PATIENCE_SECONDS:
            exchange.has_explained = True
            self._reporter.say(self._shortfall(exchange))
        return False

    def _is_awaited(self, exchange: _Exchange, name: str) -> bool:
        """A slow site holds up no training, but it votes and scores once it is free."""
        hub = self._hub
        is_free = exchange.kind != "train" and not hub.is_busy_with_other(name)
        return hub.is_connected(name) and (is_free or not hub.is_slow(name))

    def _has_quorum(self, exchange: _Exchange, waited: float) -> bool:
        if exchange.kind == "evaluate" and exchange.shared.values["final"]:
            return bool(exchange.replies) or waited >= self._hub.deadline
        if exchange.kind != "train":
            return True
        is_enough = len(exchange.replies) >= min(self._quorum, len(exchange.tasks))
        return is_enough and not self._exposed(exchange)

    def _exposed(self, exchange: _Exchange) -> list[str]:
        """Those whose models an average of so few would show, without their consent."""
        trained = {name for name, reply in exchange.replies.items() if reply.section("model")}
        return sorted(trained - self._sharing) if len(trained) < FEWEST_REPLIERS else []

    def _has_other_clients(self, exchange: _Exchange) -> bool:
        return set(Roster(self._roll(), self._recipe).sample(1)) != set(exchange.tasks)

    def _shortfall(self, exchange: _Exchange) -> str:
        if exchange.silent:
            answered = counted(len(exchange.replies), "site")
            return f"{answered} answered, which is too few. Waiting for {some(exchange.silent)}."
        return (
            f"Under {FEWEST_REPLIERS} sites can train in this round. Waiting for another with "
            "enough labels, or for these to join again with --share-model: "
            f"{some(self._exposed(exchange))}."
        )

    def _vet(self, exchange: _Exchange, name: str, encoded: bytes) -> None:
        try:
            reply = Message.from_untrusted(encoded)
            members = self._roll()
            check_claim(name, members)
            if exchange.kind == "evaluate":
                images = members[name].held_out.get(exchange.shared.values["split"], 0)
                check_scores(reply, images, self._classes)
            else:
                check_turn(reply, Weights.read(exchange.shared, "model"), self._recipe.parts)
            exchange.replies[name] = reply
        except SemifedError as error:
            self._drop(exchange, name, str(error))

    def _drop(self, exchange: _Exchange, name: str, reason: str) -> None:
        exchange.dropped[name] = reason
        if (name, reason) not in self._noted:
            self._noted.add((name, reason))
            self._reporter.note(f"Dropped a reply of site '{name}': {reason}.")

    def _ask_again(self, exchange: _Exchange) -> None:
        if exchange.attempts == ATTEMPTS:
            faults = [f"'{name}' ({reason})" for name, reason in exchange.dropped.items()]
            raise SemifedError(
                "Too few sites are left without those whose replies cannot be used: "
                f"{some(faults)}. Every finished round is saved. Put that right or invite another "
                "site, and resume."
            )
        exchange.attempts += 1
        exchange.tasks |= {name: Task(exchange.tasks[name].bodies) for name in exchange.dropped}
        exchange.dropped.clear()
        self._hub.offer(exchange.tasks)
