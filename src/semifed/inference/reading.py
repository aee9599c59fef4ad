"""Reading data for a trained model, in the way that its run read it."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor

from semifed.data.catalogue import Catalogue, Item, Problem, ReadOptions
from semifed.data.images import SUFFIXES
from semifed.data.readers import existing_path, path_text, read_data
from semifed.data.readers.arrays import as_pixels
from semifed.data.readers.in_memory import images_and_labels
from semifed.data.readers.named import NAMED_SETS
from semifed.data.readers.walk import walk
from semifed.models.spec import FROM_PYTHON
from semifed.recipes.config import Config


def reading_options(data: Any, run: Config) -> dict[str, Any]:
    """The run's own data is read with all of its options, and other data with its blank labels."""
    named = isinstance(data, str) and run.data is not None and run.data != FROM_PYTHON
    same = named and Path(data).expanduser().resolve() == Path(run.data or "").resolve()
    return run.model_dump(include=set(ReadOptions.model_fields) if same else {"unlabelled"})


def read_like_run(
    data: Any, run: Config | None, given: Mapping[str, Any]
) -> tuple[Catalogue, ReadOptions]:
    data = path_text(data)
    options = ReadOptions.parse((reading_options(data, run) if run else {}) | dict(given))
    return read_data(data, options), options


def _is_one_image(images: Any, channels: int) -> bool:
    """Three dimensions are one colour image or several grey ones; the model settles a doubt."""
    if isinstance(images, str | os.PathLike | Image.Image):
        return True
    shape: Sequence[int] = getattr(images, "shape", ())
    return len(shape) == 2 or (
        len(shape) == 3 and (shape[2] in (1, 3, 4) or shape[0] in (1, channels))
    )


def list_images(
    images: Any, channels: int, skipped: list[Problem]
) -> tuple[int, Iterator[tuple[str, Item]]]:
    """How many images there are, and each with its name. Labels play no part."""
    if _is_one_image(images, channels):
        images = [images.cpu() if isinstance(images, Tensor) else images]
    elif isinstance(images, tuple) and all(_is_one_image(image, channels) for image in images):
        images = list(images)
    images, _ = images_and_labels(images)
    if not _are_paths(images):
        return len(images), ((str(index), as_pixels(images[index])) for index in range(len(images)))
    listed = [_list_path(path_text(path), skipped) for path in images]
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
