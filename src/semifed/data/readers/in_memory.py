"""Images that a Python program passes in: arrays, lists of images, or a torch `Dataset`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset, Subset

from semifed.core.errors import SemifedError
from semifed.data.catalogue import Catalogue, ReadOptions, Split
from semifed.data.readers.arrays import catalogue_of_arrays, label_texts

Images = Any
"""`(images, labels)`, images alone, or a `Dataset` of either pairs or images."""


@dataclass(frozen=True)
class Data:
    """Your own images, with whatever else you know of them. A label of -1 or None is no label."""

    train: Images
    test: Images = None
    validation: Images = None
    classes: Sequence[str] | None = None
    """The names that whole-number labels stand for."""
    sites: Sequence[Any] | None = None
    """The site of each training image. The run then uses these sites, and simulates none."""
    groups: Sequence[Any] | None = None
    """Training images with the same value stay on one side of a hold-out."""


InMemory = Data | tuple[Any, Any] | list[Any] | Dataset[Any]


class _DatasetImages:
    """Reads the images as they are needed. Random transforms draw the same each time."""

    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset

    def __len__(self) -> int:
        return len(self._dataset)

    def pair(self, index: int) -> tuple[Any, Any]:
        with torch.random.fork_rng(devices=()):
            torch.default_generator.manual_seed(index)
            item = self._dataset[index]
        if isinstance(item, Mapping):
            raise SemifedError(
                "Each item must be an image or a pair (image, label), not a dictionary."
            )
        image, label = (*item, None)[:2] if isinstance(item, tuple | list) else (item, None)
        return image, label

    def __getitem__(self, index: int) -> Any:
        return self.pair(index)[0]


def images_and_labels(given: Images) -> tuple[Any, Any]:
    if isinstance(given, tuple) and len(given) == 2:
        images, labels = (part.cpu() if isinstance(part, torch.Tensor) else part for part in given)
    else:
        images, labels = given.cpu() if isinstance(given, torch.Tensor) else given, None
    if not (hasattr(images, "__len__") and hasattr(images, "__getitem__")) or isinstance(
        images, dict
    ):
        raise SemifedError(
            f"Cannot read images from a {type(images).__name__}. Pass a path, (images, labels), "
            "a torch Dataset with a length, or a semifed.Data."
        )
    if isinstance(images, Dataset) or (len(images) and isinstance(images[0], tuple)):
        images = _DatasetImages(images)
        if labels is None:
            labels = [images.pair(index)[1] for index in range(len(images))]
    return images, labels


def _own_classes(part: Images) -> Any:
    return (
        _own_classes(part.dataset) if isinstance(part, Subset) else getattr(part, "classes", None)
    )


def read_in_memory(given: InMemory, options: ReadOptions) -> Catalogue:
    if isinstance(given, list) and len(given) == 2:
        given = given[0], given[1]
    data = given if isinstance(given, Data) else Data(given)
    parts = {Split.TRAIN: data.train, Split.VALIDATION: data.validation, Split.TEST: data.test}
    splits, classes = {}, []
    for split, part in parts.items():
        if part is not None:
            images, labels = images_and_labels(part)
            # Each split's numbers mean its own classes, which need not be those of the others.
            candidates = (data.classes, _own_classes(part), _own_classes(data.train))
            names = next(([str(name) for name in c] for c in candidates if c is not None), None)
            splits[split] = images, label_texts(labels, len(images), names)
            classes += names or []
    # The size sets the cache's entries apart, so that programs with different data do not collide.
    origin = f"python:{len(splits[Split.TRAIN][0])}"
    catalogue = catalogue_of_arrays(origin, splits, classes or None, blanks=options.blanks)
    catalogue.sites = _for_training_images("sites", data.sites, catalogue)
    catalogue.groups = _for_training_images("groups", data.groups, catalogue)
    return catalogue


def _for_training_images(
    name: str, values: Sequence[Any] | None, catalogue: Catalogue
) -> list[str] | None:
    if values is None:
        return None
    count = len(catalogue.rows(Split.TRAIN))
    if len(values) != count:
        raise SemifedError(
            f"{name} has {len(values):,} entries for {count:,} training images. Give one each."
        )
    texts = ["" if value is None else str(value) for value in np.asarray(values, dtype=object)]
    return texts + [""] * (len(catalogue.names) - count)
