"""Listing a folder: each real folder once, and none of the litter that systems leave."""

import os
from collections import deque
from dataclasses import dataclass, field
from pathlib import Path

from semifed.core.errors import SemifedError
from semifed.data.catalogue import MAX_IMAGES, Problem
from semifed.data.images import SUFFIXES

LITTER = frozenset(
    {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "thumbs.db", "desktop.ini"}
)
UNSUPPORTED_IMAGES = frozenset(
    {
        ".heic",
        ".heif",
        ".jxl",
        ".jp2",
        ".dcm",
        ".nii",
        ".svg",
        ".psd",
        ".dng",
        ".cr2",
        ".nef",
        ".arw",
    }
)
STRAY_PICTURES = 10
# A folder with these files is a run of ours, which may well lie inside the data's folder.
STUDY_FILES = {"study.json", "table.csv"}
RUN_FILES = frozenset({"run.json", "config.toml"})


@dataclass
class Listing:
    """Paths are relative to the root, with `/`, and sorted."""

    images: list[str] = field(default_factory=list)
    others: list[str] = field(default_factory=list)
    skipped: list[Problem] = field(default_factory=list)

    def ending_in(self, *suffixes: str) -> list[str]:
        return [name for name in self.others if name.lower().endswith(suffixes)]

    @property
    def holds_packed_images(self) -> bool:
        """A stray picture, such as a data set's cover, does not hide its Parquet files."""
        packed = self.ending_in(".parquet", ".npz", ".mat", "-ubyte", "-ubyte.gz")
        return bool(packed) and len(self.images) < STRAY_PICTURES

    def add(self, name: str, entry: os.DirEntry[str]) -> None:
        suffix = "." + entry.name.rpartition(".")[2].lower()
        if suffix in UNSUPPORTED_IMAGES:
            self.skipped.append(Problem(name, "this format cannot be read; save it as JPEG or PNG"))
        elif os.path.isfile(entry):  # noqa: PTH113 (as for isdir below)
            (self.images if suffix in SUFFIXES else self.others).append(name)
        elif suffix in SUFFIXES:
            self.skipped.append(Problem(name, "a broken link, or not a regular file"))


def walk(root: Path) -> Listing:
    listing, real_root = Listing(), root.resolve()
    pending, visited, entries_seen = deque([""]), set(), 0
    while pending:
        prefix = pending.popleft()
        real = (root / prefix).resolve()
        if real in visited or real in real_root.parents:
            listing.skipped.append(
                Problem(prefix, "a link to a folder that is read already, or that holds the data")
            )
            continue
        visited.add(real)
        try:
            entries = sorted(os.scandir(real), key=lambda entry: entry.name)
        except OSError as error:
            listing.skipped.append(Problem(prefix or ".", f"cannot be read: {error.strerror}"))
            continue
        names = {entry.name for entry in entries}
        if prefix and (names >= RUN_FILES or names >= STUDY_FILES):
            continue
        entries_seen += len(entries)
        if entries_seen > MAX_IMAGES:
            raise SemifedError(
                f"'{root}' holds more than the limit of {MAX_IMAGES:,} files. Use a part of it."
            )
        for entry in entries:
            if entry.name.startswith((".", "~$")) or entry.name.lower() in LITTER:
                continue
            if not os.path.isdir(entry):  # noqa: PTH112 (a link to itself must not raise)
                listing.add(prefix + entry.name, entry)
            elif entry.is_symlink():
                # Links wait until last, so that a folder is found under its own name first.
                pending.append(f"{prefix}{entry.name}/")
            else:
                pending.appendleft(f"{prefix}{entry.name}/")
    listing.images.sort()
    listing.others.sort()
    return listing
