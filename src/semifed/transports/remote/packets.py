"""What crosses the network. Sites make every call, and the coordinator answers each."""

import io
from importlib.metadata import version
from typing import Annotated, Literal, Self

from pydantic import Field

from semifed.core.settings import Settings
from semifed.transports import frames

VERSION = version("semifed")
HOLD_SECONDS = 5.0
"""How long a call for work is held before the answer is that there is none."""
BEAT_SECONDS = 3.0
GONE_SECONDS = 20.0

Token = Annotated[str, Field(max_length=64)]


class _Packet(Settings):
    def pack(self, *bodies: bytes) -> bytes:
        buffer = io.BytesIO()
        frames.send(buffer, self.model_dump_json().encode(), *bodies)
        return buffer.getvalue()

    @classmethod
    def unpack(cls, packet: bytes) -> tuple[Self, list[bytes]]:
        """Raises ValueError if it is not one."""
        buffer, pieces = io.BytesIO(packet), list[bytes]()
        try:
            while not pieces or buffer.tell() < len(packet):
                pieces.append(frames.receive(buffer))
        except EOFError, OverflowError:
            raise ValueError("the packet is cut short") from None
        return cls.model_validate_json(pieces[0]), pieces[1:]


class Call(_Packet):
    """Every release must be able to read these fields, so that a mismatch can be named."""

    version: Token = VERSION
    session: Token
    """New each time the site's process starts."""
    kind: Literal["work", "beat"] = "work"
    ticket: Token | None = None
    """Of the task that this call's body answers."""
    refusal: Annotated[str, Field(max_length=2000)] | None = None
    """Why the site is leaving."""


class Answer(_Packet):
    ticket: Token | None = None
    """Of a task, whose messages are the bodies. With none, there is nothing to do."""
    refusal: str | None = None
    """Why the site must leave."""
