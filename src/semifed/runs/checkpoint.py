"""Checkpoints: atomic, taken by elapsed time, and in step with the log."""

import json
import os
import time
from collections.abc import Mapping, Sequence
from typing import Any

from semifed.core.errors import SemifedError, unless_damaged
from semifed.core.files import flush_to_disk, write_atomically
from semifed.core.message import Message
from semifed.federation.client_state import StateStore
from semifed.federation.server import Server
from semifed.runs.folder import RunFolder

LARGEST_SHARE_OF_TIME = 0.04


class Journal:
    """Logs each round, and now and then saves all that is needed to replay from there."""

    def __init__(self, folder: RunFolder, servers: Sequence[Server], interval: float) -> None:
        """Puts `servers` and the log back to the last checkpoint, if there is one."""
        self._folder, self._servers, self._interval = folder, servers, interval
        # Real sites keep their own state.
        self._store = None if folder.is_served else StateStore(folder.client_states)
        self.round = self.bytes_sent = 0
        self.checkpoint_seconds = 0.0
        self._saved_at = self._began = time.monotonic()
        self._next_wait = interval
        log_size = self._restore() if folder.checkpoint.exists() else 0
        folder.metrics.touch()
        if folder.metrics.stat().st_size < log_size:
            raise SemifedError(
                f"'{folder.metrics}' has lost lines. Restore it, or start a new run."
            )
        os.truncate(folder.metrics, log_size)

    @property
    def seconds(self) -> float:
        """Of training, without rounds that were lost to a stop."""
        return time.monotonic() - self._began

    def record(self, line: Mapping[str, Any]) -> None:
        self.round = line["round"]
        self.bytes_sent += line["bytes_sent"]
        with self._folder.metrics.open("ab") as log:
            log.write(json.dumps({**line, "seconds": round(self.seconds, 3)}).encode() + b"\n")
        if time.monotonic() - self._saved_at >= self._next_wait:
            self.save()

    def save(self) -> None:
        began = time.monotonic()
        flush_to_disk(self._folder.metrics)
        progress = {
            "round": self.round,
            "bytes_sent": self.bytes_sent,
            "seconds": self.seconds,
            "checkpoint_seconds": self.checkpoint_seconds,
            "log_size": self._folder.metrics.stat().st_size,
        }
        checkpoint = Message(values=progress)
        for index, server in enumerate(self._servers):
            if self._store:
                self._store.flush(server.state_versions)
            checkpoint |= server.snapshot().nested(f"server-{index}")
        write_atomically(self._folder.checkpoint, checkpoint.to_bytes())
        for server in self._servers:
            server.mark_checkpointed()
        self._saved_at = time.monotonic()
        self.checkpoint_seconds += self._saved_at - began
        if self._interval:
            self._next_wait = max(self._interval, (self._saved_at - began) / LARGEST_SHARE_OF_TIME)

    def finish(self) -> None:
        self.save()
        for server in self._servers:
            for client, version in server.state_versions.items():
                if self._store:
                    self._store.prune(client, {version})

    def _restore(self) -> int:
        remedy = "Restore it, or delete it and resume, which replays the run from round 1."
        with unless_damaged(self._folder.checkpoint, remedy):
            checkpoint = Message.from_bytes(self._folder.checkpoint.read_bytes())
        for index, server in enumerate(self._servers):
            server.restore(checkpoint.section(f"server-{index}"))
        progress = checkpoint.values
        self.round, self.bytes_sent = progress["round"], progress["bytes_sent"]
        self.checkpoint_seconds = progress["checkpoint_seconds"]
        self._began -= progress["seconds"]
        return int(progress["log_size"])
