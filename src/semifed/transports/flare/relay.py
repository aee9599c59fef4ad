"""The program that holds one party's connections: FLARE's mutually authenticated cell, alone.

None of FLARE's jobs, admin commands or file transfers is started, so nothing can ask for them.
It carries bytes between the network and its parent's pipes, and ends when the parent does.
"""

import json
import logging
import os
import secrets
import sys
import threading
from concurrent.futures import Future
from typing import IO, Any

from nvflare.fuel.f3.cellnet.cell import Cell
from nvflare.fuel.f3.cellnet.defs import Encoding, MessageHeaderKey, MessagePropKey, ReturnCode
from nvflare.fuel.f3.cellnet.utils import make_reply
from nvflare.fuel.f3.drivers.driver_params import DriverParams
from nvflare.fuel.f3.message import Message
from nvflare.fuel.f3.streaming.stream_const import StreamHeaderKey

from semifed.transports import frames
from semifed.transports.flare import COORDINATOR

CHANNEL, TOPIC = "semifed", "call"
SECONDS_WITHOUT_PROGRESS = 15.0


def open_cell(name: str, url: str, authority: str, certificate: str, key: str) -> Any:
    """The last three are paths."""
    side = "SERVER" if name == COORDINATOR else "CLIENT"
    credentials = {
        DriverParams.CA_CERT.value: authority,
        DriverParams[f"{side}_CERT"].value: certificate,
        DriverParams[f"{side}_KEY"].value: key,
        DriverParams.CONNECTION_SECURITY.value: "mtls",
    }
    return Cell(name, url, secure=True, credentials=credentials, create_internal_listener=False)


def _identity(cell_name: str) -> str:
    return cell_name.partition(".")[0]


class _Relay:
    def __init__(self, pipe: IO[bytes], identity: str, **connection: str) -> None:
        self._pipe, self._writing = pipe, threading.Lock()
        self._serves = identity == COORDINATOR
        # A new name each time, or replies could go down a dead connection of the same name.
        self._name = identity if self._serves else f"{identity}.{secrets.token_hex(6)}"
        self._unanswered: dict[str, Future[Any]] = {}
        self._cell = open_cell(self._name, **connection)
        core = self._cell.core_cell
        core.add_incoming_filter("*", "*", self._refusal)
        if self._serves:
            self._cell.register_request_cb(channel=CHANNEL, topic=TOPIC, cb=self._called)
        core.set_cell_connected_cb(lambda peer: self._event("connected", peer))
        core.set_cell_disconnected_cb(lambda peer: self._event("disconnected", peer))
        self._cell.start()

    def _refusal(self, message: Any) -> Any:
        """Only bytes, from whom the certificate names, for this cell: no site reaches another."""
        sender = message.get_prop(MessagePropKey.COMMON_NAME)
        encodings = (MessageHeaderKey.PAYLOAD_ENCODING, StreamHeaderKey.PAYLOAD_ENCODING)
        allowed = (
            sender == _identity(message.get_header(MessageHeaderKey.ORIGIN))
            and (self._serves or sender == COORDINATOR)
            and message.get_header(MessageHeaderKey.DESTINATION) == self._name
            and Encoding.FOBS not in map(message.get_header, encodings)
        )
        return None if allowed else make_reply(ReturnCode.UNAUTHENTICATED)

    def _tell_parent(self, payload: bytes = b"", **header: str) -> None:
        with self._writing:
            frames.send(self._pipe, json.dumps(header).encode(), payload)

    def _event(self, kind: str, peer: Any) -> None:
        self._tell_parent(kind=kind, cell=peer.get_fqcn())

    def _called(self, request: Any) -> Future[Any]:
        call = secrets.token_hex(8)
        answer = self._unanswered[call] = Future()
        cell = request.get_header(MessageHeaderKey.ORIGIN)
        self._tell_parent(request.payload or b"", kind="call", call=call, cell=cell)
        return answer

    def from_parent(self, call: str, payload: bytes) -> None:
        if self._serves:
            self._unanswered.pop(call).set_result(make_reply(ReturnCode.OK, body=payload))
            return
        try:
            reply = self._cell.send_request(
                channel=CHANNEL,
                topic=TOPIC,
                target=COORDINATOR,
                request=Message(None, payload),
                timeout=SECONDS_WITHOUT_PROGRESS,
            )
        except Exception:  # Whatever it was, the parent's remedy is a new connection.
            reply = make_reply(ReturnCode.COMM_ERROR)
        if reply.get_header(MessageHeaderKey.RETURN_CODE) == ReturnCode.OK:
            self._tell_parent(reply.payload, kind="answer", call=call)
        else:
            self._tell_parent(kind="failed", call=call)


def main() -> None:
    # Each lost connection would print a traceback. The parent says what matters, in a line.
    logging.disable()
    requests, pipe = frames.own_pipes()
    try:
        relay = _Relay(pipe, **json.loads(frames.receive(requests)))
        while True:
            call, payload = (frames.receive(requests) for _ in range(2))
            threading.Thread(target=relay.from_parent, args=(call.decode(), payload)).start()
    except EOFError:
        os._exit(0)
    except Exception as error:
        print(f"The connection process failed: {error!r}", file=sys.stderr)
        os._exit(1)


if __name__ == "__main__":
    main()
