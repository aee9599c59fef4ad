"""The two ends of a connection, each of which starts and watches over a relay process."""

import json
import secrets
import socket
import ssl
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Protocol, cast

from semifed.core.errors import SemifedError, in_words
from semifed.transports import frames
from semifed.transports.children import start_child
from semifed.transports.flare import require_flare
from semifed.transports.flare.kits import Kit

CONNECT_SECONDS = 10
START_SECONDS = 60


@contextmanager
def key_files(kit: Kit) -> Iterator[dict[str, str]]:
    """TLS libraries read keys only from files. These are in a folder that no one else can open."""
    with tempfile.TemporaryDirectory() as folder:
        paths = {name: Path(folder, name) for name in ("authority", "certificate", "key")}
        for name, path in paths.items():
            path.touch(0o600)
            path.write_text(getattr(kit, name))
        yield {name: str(path) for name, path in paths.items()}


class _RelayProcess:
    def __init__(
        self,
        identity: str,
        url: str,
        files: dict[str, str],
        hear: Callable[[dict[str, str], bytes], None],
    ) -> None:
        self._process = start_child("semifed.transports.flare.relay")
        self._writing = threading.Lock()
        self.send(json.dumps({"identity": identity, "url": url, **files}).encode())
        threading.Thread(target=self._listen, args=(hear,), daemon=True).start()

    def _listen(self, hear: Callable[[dict[str, str], bytes], None]) -> None:
        with cast(IO[bytes], self._process.stdout) as pipe, suppress(EOFError):
            while True:
                hear(json.loads(frames.receive(pipe)), frames.receive(pipe))
        hear({"kind": "ended"}, b"")

    def send(self, *pieces: bytes) -> None:
        # If it has died, the listener is told.
        with self._writing, suppress(OSError, ValueError):
            frames.send(cast(IO[bytes], self._process.stdin), *pieces)

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        with suppress(OSError):
            cast(IO[bytes], self._process.stdin).close()


def _shake_hands(kit: Kit, files: dict[str, str], address: str) -> None:
    """FLARE would only retry in silence, where this tells a wrong kit from an absent server."""
    context = ssl.create_default_context(cafile=files["authority"])
    context.load_cert_chain(files["certificate"], files["key"])
    with socket.create_connection((address, kit.port), CONNECT_SECONDS) as plain:
        context.wrap_socket(plain, server_hostname=kit.host).close()


class Switchboard(Protocol):
    def answer(self, identity: str, line: str, packet: bytes) -> bytes:
        """May block. `line` names the connection that the call came on."""

    def hung_up(self, line: str) -> None: ...

    def fail(self, error: Exception) -> None: ...


class Listener:
    """The coordinator's end. It binds loopback if its host is that, and else every interface."""

    def __init__(self, kit: Kit, board: Switchboard) -> None:
        require_flare()
        self._board = board
        address = socket.gethostbyname(kit.host) if kit.is_loopback else "0.0.0.0"
        try:
            socket.create_server((address, kit.port)).close()
        except OSError as error:
            raise SemifedError(
                f"Cannot listen on port {kit.port}: {error.strerror}. If this federation is being "
                "served already, stop that first."
            ) from None
        with key_files(kit) as files:
            self._relay = _RelayProcess(
                kit.identity, f"https://{address}:{kit.port}", files, self._hear
            )
            try:
                self._wait_until_listening(kit, files, address if kit.is_loopback else "127.0.0.1")
            except BaseException:
                self.close()
                raise

    def _wait_until_listening(self, kit: Kit, files: dict[str, str], address: str) -> None:
        until = time.monotonic() + START_SECONDS
        while time.monotonic() < until:
            with suppress(OSError):
                return _shake_hands(kit, files, address)
            time.sleep(0.1)
        raise SemifedError(f"FLARE did not begin to listen on port {kit.port}.")

    def _hear(self, header: dict[str, str], payload: bytes) -> None:
        if header["kind"] == "call":
            threading.Thread(target=self._answer, args=(header, payload), daemon=True).start()
        elif header["kind"] == "disconnected":
            self._board.hung_up(header["cell"])
        elif header["kind"] == "ended":
            self._board.fail(
                SemifedError("The process that holds the connections died. Resume the run.")
            )

    def _answer(self, header: dict[str, str], payload: bytes) -> None:
        try:
            answer = self._board.answer(header["cell"].partition(".")[0], header["cell"], payload)
        except OSError as error:
            self._board.fail(
                SemifedError(f"{in_words(error)}. Put that right, and resume the run.")
            )
            return
        self._relay.send(header["call"].encode(), answer)

    def close(self) -> None:
        self._relay.close()


class _Line:
    """One connection of a site. After any failure it stays broken."""

    def __init__(self, kit: Kit) -> None:
        self._calls: dict[str, Future[bytes]] = {}
        self._settled, self._lock = threading.Event(), threading.Lock()
        self.is_broken = False
        with key_files(kit) as files:
            _check_coordinator(kit, files)
            self._relay = _RelayProcess(
                kit.identity, f"https://{kit.host}:{kit.port}", files, self._hear
            )
            if not self._settled.wait(START_SECONDS):
                self.close()

    def _hear(self, header: dict[str, str], payload: bytes) -> None:
        with self._lock:
            if header["kind"] == "answer" and header["call"] in self._calls:
                self._calls.pop(header["call"]).set_result(payload)
            elif header["kind"] != "connected":
                self.is_broken = True
                while self._calls:
                    self._calls.popitem()[1].set_exception(
                        ConnectionError("the connection was lost")
                    )
        self._settled.set()

    def call(self, packet: bytes) -> bytes:
        call = secrets.token_hex(8)
        with self._lock:
            if self.is_broken:
                raise ConnectionError("the connection was lost")
            answer = self._calls[call] = Future()
        self._relay.send(call.encode(), packet)
        return answer.result()

    def close(self) -> None:
        self.is_broken = True
        self._relay.close()


def _check_coordinator(kit: Kit, files: dict[str, str]) -> None:
    from cryptography import x509

    try:
        expiry = x509.load_pem_x509_certificate(kit.certificate.encode()).not_valid_after_utc
        ssl.create_default_context(cafile=files["authority"]).load_cert_chain(
            files["certificate"], files["key"]
        )
    except ValueError, ssl.SSLError:
        raise SemifedError("The kit is damaged. Ask the coordinator for it again.") from None
    if expiry.timestamp() < time.time():
        raise SemifedError(
            f"The kit expired on {expiry:%Y-%m-%d}. Ask the coordinator for a new one."
        )
    try:
        _shake_hands(kit, files, kit.host)
    except ssl.SSLCertVerificationError as error:
        raise SemifedError(
            f"The server at {kit.host}:{kit.port} is not the coordinator that issued this kit "
            f"({error.verify_message}). The kit is from another federation, or a proxy is in "
            "between."
        ) from None
    except OSError as error:
        raise ConnectionError(error.strerror or str(error)) from None


class Caller:
    """A site's end. Several threads may call at once, and a broken connection is made anew."""

    def __init__(self, kit: Kit) -> None:
        require_flare()
        self._kit = kit
        self._line: _Line | None = None
        self._lock = threading.Lock()
        self._is_closed = False

    def call(self, packet: bytes) -> bytes:
        """Raises ConnectionError where trying again may help."""
        with self._lock:
            if self._is_closed:
                raise ConnectionError("closed")
            if self._line is None or self._line.is_broken:
                if self._line:
                    self._line.close()
                self._line = _Line(self._kit)
            line = self._line
        return line.call(packet)

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            if self._line:
                self._line.close()
