"""Clients' state between turns, on disk, so that memory does not grow with their number."""

import hashlib
from collections.abc import Collection, Mapping
from pathlib import Path

from safetensors import SafetensorError

from semifed.core.errors import SemifedError
from semifed.core.files import flush_to_disk, write_atomically
from semifed.core.message import Message


class StateStore:
    """Each answer saves a new version, and the server names the one to start from.

    So state counts only once the server has taken the reply, and a repeated round is harmless.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def _path(self, client: str, version: str) -> Path:
        # Hashed, because a client's name is the user's text and need not be a valid file name.
        folder = hashlib.blake2b(client.encode(), digest_size=8).hexdigest()
        return self._folder / folder / f"{version}.safetensors"

    def has(self, client: str, version: str) -> bool:
        return self._path(client, version).exists()

    def load(self, client: str, version: str | None) -> Message:
        if version is None:
            return Message()
        path = self._path(client, version)
        try:
            return Message.from_bytes(path.read_bytes())
        except FileNotFoundError, SafetensorError:
            raise SemifedError(
                f"The saved state of client '{client}' is missing or damaged ({path}). "
                "Restore that file, or start a new run."
            ) from None

    def save(self, client: str, version: str, state: Message, keep: Collection[str | None]) -> None:
        path = self._path(client, version)
        write_atomically(path, state.to_bytes(), durable=False)
        self.prune(client, {version, *keep})

    def prune(self, client: str, keep: Collection[str | None]) -> None:
        for path in self._path(client, "").parent.glob("*"):
            if path.stem not in keep:
                path.unlink()

    def flush(self, versions: Mapping[str, str]) -> None:
        """Make these versions outlast a power cut, before a checkpoint names them."""
        for client, version in versions.items():
            flush_to_disk(self._path(client, version))
