"""The seam between the server loop and wherever the clients are."""

from collections.abc import Iterator, Mapping
from typing import Protocol

from semifed.core.message import Message


class RosterChangedError(Exception):
    """A round's training cannot finish with the clients that it began with. Nothing has changed."""


class Transport(Protocol):
    def exchange(
        self, shared: Message, requests: Mapping[str, Message]
    ) -> Iterator[tuple[str, Message]]:
        """Send `shared | requests[name]` to each client, and yield replies in that same order.

        A client that does not reply has dropped out, and is passed over.
        """
