"""The files of one run."""

import itertools
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from datetime import datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout

from semifed.core.errors import SemifedError, unless_damaged
from semifed.core.files import PARTIAL_SUFFIX, write_atomically
from semifed.models.spec import RENAMED_SINCE_FORMAT_1
from semifed.recipes.config import Config, layered

FORMAT = 2
# What a run did if its manifest is older than the setting.
BEFORE_THESE_WERE_SETTINGS = {"white": 65_535, "client.batch_statistics": 1.0}
_LOCK = ".lock"


def write_json(path: Path, values: Mapping[str, Any]) -> None:
    write_atomically(path, (json.dumps(values, indent=2) + "\n").encode())


def read_json(path: Path) -> dict[str, Any]:
    with unless_damaged(path):
        return dict(json.loads(path.read_bytes()))


def refuse_if_newer(manifest: Path, newest: int) -> None:
    with unless_damaged(manifest):
        if read_json(manifest)["format"] > newest:
            raise SemifedError(
                f"'{manifest.parent}' was written by a newer semifed. Upgrade to open it."
            )


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def manifest(self) -> Path:
        return self.path / "run.json"

    @property
    def config(self) -> Path:
        return self.path / "config.toml"

    @property
    def metrics(self) -> Path:
        return self.path / "metrics.jsonl"

    @property
    def summary(self) -> Path:
        """Written last, so it marks a finished run."""
        return self.path / "summary.json"

    @property
    def model(self) -> Path:
        return self.path / "model.safetensors"

    @property
    def membership(self) -> Path:
        return self.path / "images.safetensors"

    @property
    def breakdown(self) -> Path:
        return self.path / "breakdown.safetensors"

    @property
    def report(self) -> Path:
        return self.path / "report.html"

    @property
    def tensorboard(self) -> Path:
        return self.path / "tensorboard"

    @property
    def snapshots(self) -> Path:
        return self.path / "snapshots"

    @property
    def checkpoint(self) -> Path:
        return self.path / "checkpoint" / "server.safetensors"

    @property
    def client_states(self) -> Path:
        return self.path / "checkpoint" / "clients"

    @property
    def charter(self) -> Path:
        return self.path / "charter.json"

    @property
    def sites(self) -> Path:
        return self.path / "sites.json"

    @property
    def own_site(self) -> Path:
        return self.path / "own-site"

    @property
    def is_served(self) -> bool:
        return self.manifest.exists() and self.charter.exists()

    def snapshot(self, round_number: int) -> Path:
        return self.snapshots / f"round-{round_number}.safetensors"

    def solo_model(self, index: int, client: str) -> Path:
        return (
            self.path
            / "models"
            / f"{index}-{re.sub(r'[^A-Za-z0-9-]+', '_', client)[:60]}.safetensors"
        )

    def baseline(self, name: str) -> RunFolder:
        return RunFolder(self.path / "baselines" / name)

    @classmethod
    def for_new_run(cls, out: str | None) -> Self:
        """Nothing is written yet."""
        if out is not None:
            folder = cls(Path(out).expanduser())
            folder.refuse_if_used()
            return folder
        stamp = f"{datetime.now():%Y-%m-%d-%H%M%S}"
        paths = (Path("runs", f"{stamp}-{n}" if n > 1 else stamp) for n in itertools.count(1))
        return cls(next(path for path in paths if not path.exists()))

    @classmethod
    @contextmanager
    def claimed(cls, out: str | None) -> Iterator[Self]:
        """Made at once, so that no other run takes the name, and removed if it stays empty."""
        while True:
            folder = cls.for_new_run(out)
            made = [path for path in (folder.path, *folder.path.parents) if not path.exists()]
            with suppress(FileExistsError) if out is None else nullcontext():
                folder.path.mkdir(parents=True, exist_ok=out is not None)
                break
        try:
            yield folder
        finally:
            with suppress(OSError):
                for path in made:
                    path.rmdir()

    @classmethod
    def open(cls, path: str | Path) -> Self:
        folder = cls(Path(path).expanduser())
        if not folder.manifest.is_file():
            raise SemifedError(
                f"'{path}' is not the folder of a run: it has no {folder.manifest.name}."
            )
        refuse_if_newer(folder.manifest, FORMAT)
        return folder

    def refuse_if_used(self) -> None:
        if self.manifest.exists():
            raise SemifedError(
                f"'{self.path}' already holds a run, and a run is never overwritten. "
                "Choose another --out, or go on with it by `semifed resume`."
            )
        # A coordinator that stopped while it waited for its sites leaves these.
        harmless = {self.path / _LOCK, self.path / ".DS_Store", self.own_site, self.charter}
        harmless |= set(self.path.glob(f".*{PARTIAL_SUFFIX}"))
        if self.path.is_file() or set(self.path.glob("*")) - harmless:
            raise SemifedError(
                f"'{self.path}' exists and is not an empty folder. Choose another --out."
            )

    @contextmanager
    def locked(self) -> Iterator[None]:
        self.path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.path / _LOCK)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            raise SemifedError(
                f"Another process is training in '{self.path}'. Wait for it, or stop it."
            ) from None
        try:
            if self.manifest.exists():
                for leftover in self.path.rglob(f".*{PARTIAL_SUFFIX}"):
                    leftover.unlink()
            yield
        finally:
            lock.release()

    def begin(
        self, config: Config, data_digest: str, backbone_digest: str | None, *, resuming: bool
    ) -> None:
        """The manifest alone is enough to resume, so a run exists from the moment that it does."""
        if not resuming:
            self.refuse_if_used()
        elif read_json(self.manifest)["data_digest"] != data_digest:
            raise SemifedError(
                f"The images or labels in '{config.data}' have changed since this run began, "
                "so it cannot go on. Put them back as they were, or start a new run."
            )
        else:
            self.refuse_other_backbone(config, backbone_digest)
        # People edit config.toml to make the next run.
        self.describe(config, data_digest, backbone_digest, keep_config=resuming)

    def refuse_other_backbone(self, config: Config, digest: str | None) -> None:
        if read_json(self.manifest).get("backbone_digest") not in (None, digest):
            raise SemifedError(
                f"The weights of '{config.weights or config.init or config.model}' have changed "
                "since this run began, so it cannot go on. Put them back, or start a new run."
            )

    def describe(
        self,
        config: Config,
        data_digest: str,
        backbone_digest: str | None = None,
        *,
        keep_config: bool = False,
    ) -> None:
        manifest = {
            "format": FORMAT,
            "versions": {name: version(name) for name in ("semifed", "torch")},
            "data_digest": data_digest,
            "backbone_digest": backbone_digest,
            "settings": config.spelt_out(),
        }
        write_json(self.manifest, manifest)
        if not (keep_config and self.config.exists()):
            write_atomically(self.config, config.to_toml().encode())

    def settings(self) -> Config:
        """From the manifest, since people edit config.toml to make the next run."""
        manifest = read_json(self.manifest)
        settings = manifest["settings"]
        if manifest["format"] == 1:
            settings["model"] = RENAMED_SINCE_FORMAT_1.get(settings["model"], settings["model"])
        return Config(**layered(BEFORE_THESE_WERE_SETTINGS, settings))

    def history(self) -> list[dict[str, Any]]:
        with unless_damaged(self.metrics):
            return [json.loads(line) for line in self.metrics.read_bytes().splitlines()]
