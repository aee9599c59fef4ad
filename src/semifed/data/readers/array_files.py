"""Files that hold whole arrays of images: `.npz`, IDX, and SVHN's `.mat`."""

import gzip
import math
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from semifed.core.errors import SemifedError, some
from semifed.data.catalogue import SPLIT_NAMES, Catalogue, ReadOptions, Split
from semifed.data.readers.arrays import catalogue_of_arrays

# These formats are read whole, so they must fit in memory.
MAX_ARRAY_BYTES = 8 * 10**9
IDX_NAME = re.compile(r"(images|labels)[-.]idx[13]-ubyte(\.gz)?$", re.IGNORECASE)
IDX_UNSIGNED_BYTES = b"\0\0\x08"
ROLES = {
    **dict.fromkeys(("x", "image", "images", "imgs", "data"), "images"),
    **dict.fromkeys(("y", "label", "labels", "target", "targets"), "labels"),
}
SVHN_ZERO = 10

Found = dict[Split, dict[str, Any]]


def _words(name: str) -> list[str]:
    return re.split(r"[^a-z0-9]+", name.lower().replace("t10k", "test"))


def _split_of(name: str) -> Split:
    return next((SPLIT_NAMES[word] for word in _words(name) if word in SPLIT_NAMES), Split.TRAIN)


@contextmanager
def _reading(file: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Each of these parsers has its own ways to fail.
        if isinstance(error, SemifedError):
            raise
        reason = str(error)
        if "pickle" in str(error):
            reason = "it holds pickled objects, which could run code. Save plain arrays"
        raise SemifedError(f"Cannot read '{file}': {reason}.") from None


def _refuse_if_large(size: int, file: Path) -> None:
    if size > MAX_ARRAY_BYTES:
        raise SemifedError(
            f"'{file}' unpacks to {size / 1e9:.0f} GB, past the limit of "
            f"{MAX_ARRAY_BYTES // 10**9} GB for arrays. Save the images as files or as Parquet, "
            "which are read in pieces."
        )


def _put(found: Found, split: Split, role: str, array: Any, file: Path) -> None:
    if role in found[split]:
        raise SemifedError(
            f"'{file}' gives {split.name.lower()} {role} a second time. Keep one set of them."
        )
    found[split][role] = array


def _catalogue(
    path: Path, found: Found, options: ReadOptions, classes: Sequence[str] | None = None
) -> Catalogue:
    for split, arrays in found.items():
        if np.ndim(arrays.get("images", ())) < 3:
            raise SemifedError(
                f"'{path}' has no {split.name.lower()} images as an array of (images, height, "
                "width) or (images, height, width, channels)."
            )
    splits = {
        split: (arrays["images"], arrays.get("labels")) for split, arrays in sorted(found.items())
    }
    return catalogue_of_arrays(str(path), splits, classes, blanks=options.blanks)


def read_npz(path: Path, files: Sequence[Path], options: ReadOptions) -> Catalogue:
    found: Found = defaultdict(dict)
    classes = None
    for file in files:
        with _reading(file):
            with zipfile.ZipFile(file) as archive:
                _refuse_if_large(sum(entry.file_size for entry in archive.infolist()), file)
            with np.load(file) as arrays:
                roles = {
                    key: ROLES[word] for key in arrays for word in _words(key) if word in ROLES
                }
                if "images" not in roles.values():
                    raise SemifedError(
                        f"'{file}' holds {some(list(arrays))}. Name the arrays images and labels, "
                        "or x_train, y_train, x_test and y_test."
                    )
                for key, role in roles.items():
                    where = f"{key} {file.name}" if path.is_dir() else key
                    _put(found, _split_of(where), role, arrays[key], file)
                for key in {"classes", "class_names"} & set(arrays):
                    classes = arrays[key].astype(str).tolist()
    return _catalogue(path, found, options, classes)


def read_idx(path: Path, files: Sequence[Path], options: ReadOptions) -> Catalogue:
    found: Found = defaultdict(dict)
    for file in files:
        if file.suffix == ".gz" and file.with_suffix("") in files:
            continue
        with _reading(file), gzip.open(file) if file.suffix == ".gz" else file.open("rb") as stream:
            magic = stream.read(4)
            if magic[:3] != IDX_UNSIGNED_BYTES:
                raise ValueError("it is not an IDX file of bytes")
            shape = np.frombuffer(stream.read(4 * magic[3]), ">u4").tolist()
            _refuse_if_large(math.prod(shape), file)
            array = np.frombuffer(stream.read(math.prod(shape)), np.uint8).reshape(shape)
        _put(found, _split_of(file.name), "images" if array.ndim > 1 else "labels", array, file)
    # The other well-known IDX sets are of characters, and their files have the same names.
    is_fashion = "fashion" in "".join(path.absolute().parts[-3:]).lower()
    return replace(_catalogue(path, found, options), mirror=is_fashion)


def read_svhn(path: Path, files: Sequence[Path], options: ReadOptions) -> Catalogue:
    """The `extra` split is left out, as in the papers, unless it is the file that was named."""
    from scipy.io import loadmat, whosmat

    found: Found = defaultdict(dict)
    for file in files:
        if "extra" in _words(file.name) and path.is_dir():
            continue
        with _reading(file):
            shapes = {name: shape for name, shape, _ in whosmat(file)}
            if len(shapes.get("X", ())) != 4 or "y" not in shapes:
                raise ValueError(
                    "it lacks SVHN's arrays X, as (height, width, channels, images), and y"
                )
            _refuse_if_large(sum(map(math.prod, shapes.values())), file)
            arrays = loadmat(file, variable_names=("X", "y"))
        split = _split_of(file.name) if path.is_dir() else Split.TRAIN
        _put(found, split, "images", arrays["X"].transpose(3, 0, 1, 2), file)
        _put(found, split, "labels", np.where(arrays["y"] == SVHN_ZERO, 0, arrays["y"]), file)
    return replace(_catalogue(path, found, options), mirror=False)
