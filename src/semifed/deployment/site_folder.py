"""A site's own folder: what it sent, its state during a run, and at the end the run itself."""

import hashlib
import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from torch import Tensor

from semifed.core.errors import SemifedError
from semifed.core.files import write_atomically
from semifed.core.message import Message
from semifed.runs.folder import RunFolder, read_json

LARGEST_TENSOR_SHOWN = 400


def _described(tensor: Tensor) -> dict[str, Any]:
    if tensor.numel() <= LARGEST_TENSOR_SHOWN:
        return {"values": tensor.tolist()}
    digest = hashlib.sha256(tensor.contiguous().numpy().data).hexdigest()
    return {"shape": list(tensor.shape), "bytes": tensor.nbytes, "sha256": digest}


@dataclass(frozen=True)
class SiteFolder:
    path: Path

    @property
    def record(self) -> Path:
        return self.path / "sent.jsonl"

    @property
    def finished(self) -> RunFolder:
        """The latest finished run, which `predict` and `label` take."""
        return RunFolder(self.path)

    def in_progress(self, run: str) -> RunFolder:
        return RunFolder(self.path / "checkpoint" / run)

    @contextmanager
    def claimed(self) -> Iterator[None]:
        if not self.record.exists() and (self.path.is_file() or any(self.path.glob("[!.]*"))):
            raise SemifedError(
                f"'{self.path}' is neither a site's folder nor empty. Choose another --state."
            )
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        with self.finished.locked():
            self.record.touch()
            yield

    def write_down(self, request: Message, reply: Message) -> None:
        """Before it is sent, so that the record never lacks anything."""
        line: dict[str, Any] = {
            "time": datetime.now(UTC).isoformat(timespec="seconds"),
            "asked": request.values.get("exchange"),
            **{key: request.values[key] for key in ("round", "split") if key in request.values},
            "values": reply.values,
            "tensors": {name: _described(tensor) for name, tensor in reply.tensors.items()},
        }
        with self.record.open("a", encoding="utf-8") as record:
            record.write(json.dumps(line, ensure_ascii=False) + "\n")

    def check_data(self, run: str, digest: str) -> None:
        """State refers to images by their places, so it holds only for the same data."""
        path = self.in_progress(run).path / "data-digest"
        if path.exists() and path.read_text() != digest:
            raise SemifedError(
                "The images or labels have changed since this site joined the run. Put them "
                f"back as they were, or delete '{path.parent}' to take part afresh."
            )
        write_atomically(path, digest.encode())

    def make_room(self, run: str) -> None:
        """An earlier run's files move aside. The summary goes last, since it names that run."""
        done = self.finished
        if done.summary.exists() and (earlier := read_json(done.summary)["run"]) != run:
            aside = self.path / "earlier" / earlier
            aside.mkdir(parents=True, exist_ok=True)
            files = done.manifest, done.config, done.model, done.membership, done.metrics
            for path in (*files, done.snapshots, done.summary):
                if path.exists():
                    path.replace(aside / path.name)

    def keep_snapshots(self, run: str) -> None:
        if (snapshots := self.in_progress(run).snapshots).exists():
            shutil.copytree(snapshots, self.finished.snapshots, dirs_exist_ok=True)
