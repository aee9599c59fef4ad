"""Reading data for a trained model, in the way that its run read it."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from semifed.data.catalogue import Catalogue, Item, Problem, ReadOptions
from semifed.data.images import SUFFIXES
from semifed.data.readers import existing_path, read_data
from semifed.data.readers.arrays import as_pixels
from semifed.data.readers.in_memory import images_and_labels
from semifed.data.readers.named import NAMED_SETS
from semifed.data.readers.walk import walk
from semifed.recipes.config import Config


def read_like_run(
    data: Any, config: Config | None, given: Mapping[str, Any]
) -> tuple[Catalogue, ReadOptions]:
    """The run's own data is read with all of its options, and other data with its blank labels."""
    data = os.fspath(data) if isinstance(data, os.PathLike) else data
    inherited: dict[str, Any] = {}
    if config:
        same = (
            isinstance(data, str)
            and config.data not in NAMED_SETS
            and _same_place(data, config.data)
        )
        inherited = config.model_dump(
            include=set(ReadOptions.model_fields) if same else {"unlabelled"}
        )
    options = ReadOptions.parse(inherited | dict(given))
    return read_data(data, options), options


def _same_place(data: str, other: str | None) -> bool:
    return other is not None and Path(data).expanduser().resolve() == Path(other).resolve()


def list_images(images: Any, skipped: list[Problem]) -> tuple[int, Iterator[tuple[str, Item]]]:
    """How many images there are, and each with its name. Labels play no part."""
    if isinstance(images, str | os.PathLike | Image.Image):
        images = [images]
    images, _ = images_and_labels(
        list(images) if isinstance(images, tuple) and _are_paths(images) else images
    )
    if not _are_paths(images):
        return len(images), ((str(index), as_pixels(images[index])) for index in range(len(images)))
    listed = [_list_path(os.fspath(path), skipped) for path in images]
    return sum(count for count, _ in listed), (entry for _, entries in listed for entry in entries)


def _are_paths(images: Sequence[Any]) -> bool:
    return len(images) > 0 and isinstance(images[0], str | os.PathLike)


def _list_path(given: str, skipped: list[Problem]) -> tuple[int, Iterator[tuple[str, Item]]]:
    if given not in NAMED_SETS:
        path = existing_path(given)
        if path.is_file() and path.suffix.lower() in SUFFIXES:
            return 1, iter([(given, path)])
        if path.is_dir() and (listing := walk(path)).images and not listing.holds_packed_images:
            skipped += listing.skipped
            return len(listing.images), (
                (str(Path(given, name)), path / name) for name in listing.images
            )
    catalogue = read_data(given, ReadOptions())
    count = len(catalogue.names)
    return count, zip(catalogue.names, catalogue.source.items(np.arange(count)), strict=True)
