"""What a data set holds, before any image is decoded."""

import hashlib
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from semifed.core.settings import Settings
from semifed.data.site import UNLABELLED, Indices

MAX_IMAGES = 2_000_000
UNLABELLED_NAMES = ("unlabelled", "unlabeled")

Pixels = NDArray[np.uint8]
Keys = NDArray[np.uint64]
Item = Path | bytes | Pixels
"""One image: a file, the bytes of one, or pixels as (height, width, channels)."""


class Split(IntEnum):
    TRAIN = 0
    VALIDATION = 1
    TEST = 2
    SKIPPED = 3


SPLIT_NAMES = {
    "train": Split.TRAIN,
    "training": Split.TRAIN,
    "val": Split.VALIDATION,
    "valid": Split.VALIDATION,
    "validation": Split.VALIDATION,
    "test": Split.TEST,
    "testing": Split.TEST,
}


class ReadOptions(Settings):
    """What cannot be told from the files."""

    image_column: str | None = None
    """The column of a sheet or Parquet file that holds the images."""
    label_column: str | None = None
    """The column that holds the labels."""
    unlabelled: tuple[str, ...] = ()
    """Labels that mean "no label", such as `Not sure`."""
    group_column: str | None = None
    """Images with the same value here, such as one patient's, stay on one side of a hold-out."""
    encoding: str | None = None
    """A sheet's encoding, if it is not UTF-8, UTF-16 or Windows-1252."""
    class_level: Literal[1, 2] | None = None
    """Which level of nested folders holds the classes, where either could."""
    partition: str = "iid"
    """Who holds which images: `iid`, `dirichlet:ALPHA`, `classes:N`, `column:NAME` or `folders`."""

    @property
    def blanks(self) -> tuple[str, ...]:
        return (*UNLABELLED_NAMES, *self.unlabelled)

    @property
    def site_column(self) -> str | None:
        kind, _, column = self.partition.partition(":")
        return column if kind == "column" else None


class Source(Protocol):
    @property
    def origin(self) -> str:
        """Stays the same when images are added or changed, so the cache can reuse the rest."""

    def keys(self) -> Keys:
        """For each image, a number that changes whenever the image does."""

    def items(self, indices: Indices) -> Iterator[Item]:
        """The images at these rising indices."""


class Problem(NamedTuple):
    path: str
    reason: str


@dataclass
class Catalogue:
    source: Source
    names: Sequence[str]
    labels: Indices
    classes: list[str]
    splits: NDArray[np.int8]
    sites: Sequence[str] | None = None
    """For each image, where the data names its sites. Blank for an image of no site."""
    groups: Sequence[str] | None = None
    mirror: bool = True
    """False where a mirrored image is known to be wrong, as with digits."""
    skipped: list[Problem] = field(default_factory=list)
    """Files and rows that are left out."""
    warnings: list[str] = field(default_factory=list)

    def rows(self, split: Split, *, labelled: bool = False) -> Indices:
        return np.flatnonzero(
            (self.splits == split) & ((self.labels != UNLABELLED) | (not labelled))
        )


def key_of(*contents: bytes | memoryview) -> int:
    digest = hashlib.blake2b(digest_size=8)
    for content in contents:
        digest.update(content)
    return int.from_bytes(digest.digest())


def file_key(path: Path) -> int:
    """Changes with the file. The change time catches an edit that kept the modification time."""
    try:
        status = path.stat()
    except OSError:
        return 0
    return key_of(
        repr((str(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns)).encode()
    )


def tidy(text: str) -> str:
    # A file name that is not valid UTF-8 arrives with surrogates, which no file of ours can hold.
    valid = text.encode(errors="replace").decode()
    return " ".join(unicodedata.normalize("NFC", valid).replace("\0", "").split())


def fold(text: str) -> str:
    """The form in which names are compared: without the ways in which people type one name."""
    folded = tidy(unicodedata.normalize("NFKC", text).casefold())
    return folded.removesuffix(".") or folded


def natural_order(text: str) -> list[tuple[int, str]]:
    """Sorts `2` before `10`."""
    return [(len(run), run) if run.isdigit() else (99, run) for run in re.split(r"([0-9]+)", text)]


def index_names(texts: Iterable[str], blanks: Iterable[str] = ()) -> tuple[Indices, list[str]]:
    """Number the distinct names, each under its commonest spelling. Blanks get UNLABELLED."""
    texts = list(texts)
    ignored = {"", *map(fold, blanks)}
    spellings: dict[str, Counter[str]] = defaultdict(Counter)
    counts = Counter(texts)
    for text, count in counts.items():
        if fold(text) not in ignored:
            spellings[fold(text)][tidy(text)] += count
    order = sorted(spellings, key=natural_order)
    number = {folded: index for index, folded in enumerate(order)}
    lookup = {text: number.get(fold(text), UNLABELLED) for text in counts}
    names = [_commonest(spellings[folded]) for folded in order]
    return np.array([lookup[text] for text in texts], np.int64), names


def _commonest(spellings: Counter[str]) -> str:
    return min(spellings, key=lambda text: (-spellings[text], text.isupper(), text))
