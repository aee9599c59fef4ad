"""Parquet files in the Hugging Face layout."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from semifed.core.errors import SemifedError, some, unknown
from semifed.data.catalogue import (
    SPLIT_NAMES,
    Catalogue,
    Keys,
    ReadOptions,
    Split,
    file_key,
    key_of,
)
from semifed.data.readers.arrays import label_text, number_labels
from semifed.data.site import Indices

ROWS_IN_BATCH = 256


@contextmanager
def _opened(file: Path) -> Iterator[Any]:
    try:
        with parquet.ParquetFile(file, pre_buffer=False, buffer_size=1 << 20) as opened:
            yield opened
    except (pa.ArrowException, OSError, json.JSONDecodeError) as error:
        raise SemifedError(f"Cannot read the Parquet file '{file}': {error}") from None


@dataclass(frozen=True)
class ParquetSource:
    origin: str
    shards: Sequence[tuple[Path, str, int]]
    """Each file, with its image column and its number of rows."""

    def keys(self) -> Keys:
        ranges = [
            np.uint64(file_key(file) ^ key_of(column.encode())) + np.arange(rows, dtype=np.uint64)
            for file, column, rows in self.shards
        ]
        return np.concatenate(ranges)

    def items(self, indices: Indices) -> Iterator[bytes]:
        start = 0
        for file, column, rows in self.shards:
            wanted = indices[(indices >= start) & (indices < start + rows)] - start
            start += rows
            if len(wanted):
                yield from _cells(file, column, wanted)


def _cells(file: Path, column: str, wanted: Indices) -> Iterator[bytes]:
    start = 0
    with _opened(file) as opened:
        for batch in opened.iter_batches(ROWS_IN_BATCH, columns=[column]):
            first, last = np.searchsorted(wanted, [start, start + len(batch)])
            for cell in batch[column].take(wanted[first:last] - start).to_pylist():
                yield (cell["bytes"] if isinstance(cell, dict) else cell) or b""
            start += len(batch)


def _holds_images(kind: Any) -> bool:
    if pa.types.is_struct(kind):
        return bool(kind.get_field_index("bytes") >= 0)
    return bool(pa.types.is_binary(kind) or pa.types.is_large_binary(kind))


def _only(candidates: list[str], what: str, file: Path) -> str | None:
    if len(candidates) > 1:
        raise SemifedError(
            f"'{file.name}' has several {what} columns: {some(candidates)}. Name one with "
            f"--{what}-column."
        )
    return candidates[0] if candidates else None


def _split_of(file: Path, root: Path) -> Split:
    """From the file's name, as in `test-00000-of-00001.parquet`, or else from its folders'."""
    for step in reversed(file.relative_to(root).parts):
        for word in re.split(r"[^a-z]+", step.lower()):
            if word in SPLIT_NAMES:
                return SPLIT_NAMES[word]
    return Split.TRAIN


def read_parquet(path: Path, files: Sequence[Path], options: ReadOptions) -> Catalogue:
    root = path if path.is_dir() else path.parent
    shards, names, splits = [], [], []
    texts: list[str] = []
    classes: list[str] = []
    extras: dict[str, list[str]] = {c: [] for c in (options.site_column, options.group_column) if c}
    for file in files:
        with _opened(file) as opened:
            schema, rows = opened.schema_arrow, opened.metadata.num_rows
            for column in filter(None, (options.image_column, options.label_column, *extras)):
                if column not in schema.names:
                    raise unknown(f"column of '{file.name}'", column, schema.names)
            info = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {})
            named = {c: f["names"] for c, f in info.get("features", {}).items() if "names" in f}
            images = [
                f.name
                for f in schema
                if _holds_images(f.type) and options.image_column in (None, f.name)
            ]
            image_column = _only(images, "image", file)
            if not image_column:
                raise SemifedError(f"'{file.name}' has no column of encoded images.")
            usual = [name for name in schema.names if name.lower() in ("label", "labels")]
            label_column = options.label_column or _only(usual or list(named), "label", file)
            table = opened.read(columns=list({*filter(None, [label_column]), *extras}))
        labels = table[label_column].to_pylist() if label_column else [None] * rows
        texts += [label_text(label, named.get(label_column)) for label in labels]
        classes += named.get(label_column, [])
        for column, values in extras.items():
            values += ["" if value is None else str(value) for value in table[column].to_pylist()]
        shards.append((file, image_column, rows))
        shown = file.relative_to(root).as_posix()
        names += [f"{shown}#{row}" for row in range(rows)]
        splits += [_split_of(file, root) if path.is_dir() else Split.TRAIN] * rows
    return Catalogue(
        ParquetSource(str(path), shards),
        names,
        *number_labels(texts, classes or None, options.blanks),
        splits=np.array(splits, np.int8),
        sites=extras.get(options.site_column or ""),
        groups=extras.get(options.group_column or ""),
    )
