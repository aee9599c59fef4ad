"""Arrays with a row for each image, computed once and then memory-mapped."""

import json
import os
import shutil
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from filelock import FileLock
from numpy.typing import DTypeLike, NDArray
from platformdirs import user_cache_path
from torch import Tensor

from semifed.core.errors import SemifedError, in_words
from semifed.core.files import PARTIAL_SUFFIX, replacing
from semifed.data.catalogue import Keys, key_of
from semifed.data.site import Indices

VERSION = 1
# An entry outlives its last use by this long, since a run may still have to open it.
SECONDS_KEPT = 3600
# Copies of images that no run has asked for in this long are deleted.
FAMILY_SECONDS_KEPT = 30 * 86_400

Compute = Callable[[Indices], Iterator[NDArray[Any] | str]]
"""Yields the row at each index, or the reason why there is none."""


def cache_folder() -> Path:
    folder = Path(os.environ.get("SEMIFED_CACHE") or user_cache_path("semifed")).absolute()
    # It holds copies of the user's images.
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


@dataclass(frozen=True)
class CachedRows:
    path: Path
    keys: Keys
    digests: Keys
    """Of each row's contents."""
    failures: dict[int, str]

    def open(self) -> NDArray[Any]:
        rows: NDArray[Any] = np.load(self.path, mmap_mode="r")
        return rows


def cached_rows(
    family: str, keys: Keys, shape: tuple[int, ...], dtype: DTypeLike, compute: Compute
) -> CachedRows:
    """A row for each key. Those that the family's last entry has are not computed again."""
    folder = cache_folder() / "rows" / f"{key_of(repr((VERSION, family, shape)).encode()):016x}"
    path = folder / f"{key_of(keys.tobytes()):016x}.npy"
    if entry := _current(path, compute):
        return entry
    with _writable(folder), FileLock(folder / "lock"):
        if entry := _current(path, compute):
            return entry
        earlier = sorted(folder.glob("*.npy"), key=os.path.getmtime, reverse=True)
        for leftover in folder.glob(f".*{PARTIAL_SUFFIX}"):
            leftover.unlink()
        entry = _write(path, keys, shape, dtype, compute, _read(earlier[0]) if earlier else None)
        _evict(earlier, SECONDS_KEPT)
        _evict(folder.parent.glob("*/*.npy"), FAMILY_SECONDS_KEPT)
        return entry


@contextmanager
def _writable(folder: Path) -> Iterator[None]:
    try:
        folder.parent.mkdir(mode=0o700, exist_ok=True)
        folder.mkdir(exist_ok=True)
        yield
    except OSError as error:
        raise SemifedError(
            f"Cannot write the cache ({in_words(error)}). Put that right, or point SEMIFED_CACHE "
            "at another folder."
        ) from None


def _current(path: Path, compute: Compute) -> CachedRows | None:
    """The entry, unless one of its failures has passed, as a network drive's may."""
    entry = _read(path)
    if entry and entry.failures:
        retried = list(compute(np.array(sorted(entry.failures))))
        entry = entry if all(isinstance(row, str) for row in retried) else None
    if entry:
        with suppress(OSError):
            path.touch()
    return entry


def _evict(entries: Iterable[Path], seconds: float) -> None:
    for path in entries:
        with suppress(OSError):  # Windows keeps a file that another run has mapped.
            if time.time() - path.stat().st_mtime > seconds:
                path.unlink()
                path.with_suffix(".npz").unlink()


def as_tensor(rows: NDArray[Any]) -> Tensor:
    """Only to be read. A writable map of a set that is larger than memory would be refused."""
    with warnings.catch_warnings(action="ignore"):
        return torch.from_numpy(rows)


def _read(path: Path) -> CachedRows | None:
    try:
        np.load(path, mmap_mode="r")
        with path.with_suffix(".npz").open("rb") as file, np.load(file) as index:
            failures = dict(json.loads(index["failures"].item()))
            return CachedRows(path, index["keys"], index["digests"], failures)
    except Exception:  # Whatever is wrong with an entry, the remedy is to make it again.
        return None


def _write(
    path: Path,
    keys: Keys,
    shape: tuple[int, ...],
    dtype: DTypeLike,
    compute: Compute,
    earlier: CachedRows | None,
) -> CachedRows:
    needed = len(keys) * int(np.prod(shape)) * np.dtype(dtype).itemsize
    if needed > shutil.disk_usage(path.parent).free:
        raise SemifedError(
            f"The cache needs {needed / 1e9:.1f} GB in {cache_folder()}, and that disk lacks it. "
            "Free some space, or point SEMIFED_CACHE at another folder."
        )
    known = {}
    if earlier:
        old = earlier.open()
        known = {
            k: row for row, k in enumerate(earlier.keys.tolist()) if row not in earlier.failures
        }
    missing = np.flatnonzero([key not in known for key in keys.tolist()])
    computed = compute(missing)
    digests, failures = np.zeros(len(keys), np.uint64), {}
    # Written as a stream and not through a map, so that memory does not grow with the set.
    with replacing(path) as scratch, scratch.open("wb") as file:
        header = {
            "descr": np.dtype(dtype).str,
            "fortran_order": False,
            "shape": (len(keys), *shape),
        }
        np.lib.format.write_array_header_1_0(file, header)
        for index, key in enumerate(keys.tolist()):
            row = old[known[key]] if key in known else next(computed)
            if isinstance(row, str):
                failures[index], row = row, np.zeros(shape, dtype)
            contents = row.astype(dtype, copy=False).tobytes()
            file.write(contents)
            digests[index] = key_of(contents)
        next(computed, None)  # Lets it finish, and close its progress bar.
    with replacing(path.with_suffix(".npz")) as scratch, scratch.open("wb") as file:
        np.savez(file, keys=keys, digests=digests, failures=json.dumps(list(failures.items())))
    return CachedRows(path, keys, digests, failures)
