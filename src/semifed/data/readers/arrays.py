"""Images that are already arrays."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from semifed.core.errors import SemifedError
from semifed.data.catalogue import Catalogue, Keys, Pixels, Split, fold, index_names, key_of
from semifed.data.images import upright_and_flat
from semifed.data.site import UNLABELLED, Indices


@dataclass(frozen=True)
class ArraySource:
    origin: str
    arrays: Sequence[Any]
    """Each is indexable by image."""

    def _all(self) -> Indices:
        return np.arange(sum(map(len, self.arrays)))

    def keys(self) -> Keys:
        keys = (
            key_of(repr(image.shape).encode(), image.tobytes()) for image in self.items(self._all())
        )
        return np.fromiter(keys, np.uint64)

    def items(self, indices: Indices) -> Iterator[Pixels]:
        start = 0
        for array in self.arrays:
            for index in indices[(indices >= start) & (indices < start + len(array))].tolist():
                yield as_pixels(array[index - start])
            start += len(array)


def as_pixels(image: ArrayLike | Image.Image) -> Pixels:
    """uint8 (height, width, channels), from either channel order and from integers or 0 to 1."""
    pixels = np.asarray(upright_and_flat(image) if isinstance(image, Image.Image) else image)
    if pixels.ndim == 2:
        pixels = pixels[..., None]
    elif pixels.ndim == 3 and pixels.shape[2] not in (1, 3, 4) and len(pixels) in (1, 3, 4):
        pixels = pixels.transpose(1, 2, 0)
    if (
        pixels.ndim != 3
        or pixels.shape[2] not in (1, 3, 4)
        or not pixels.size
        or pixels.dtype.kind not in "buif"
    ):
        raise SemifedError(
            f"An image is an array of {pixels.dtype} with shape {np.asarray(image).shape}. It "
            "must hold numbers, as (height, width), (height, width, channels) or (channels, "
            "height, width)."
        )
    if pixels.dtype == np.uint8:
        return pixels
    full = 1 if pixels.dtype.kind in "bf" else 65535 if pixels.dtype == np.uint16 else 255
    if not (pixels.min() >= 0 and pixels.max() <= full):
        raise SemifedError(
            f"An image of {pixels.dtype} has values from {pixels.min():g} to {pixels.max():g}. "
            "Give integers from 0 to 255 or floats from 0 to 1, not normalised: the model does "
            "that."
        )
    scaled: Pixels = (pixels * (255 / full)).round().astype(np.uint8)
    return scaled


def label_text(label: Any, classes: Sequence[str] | None = None) -> str:
    """A label as a class name. None, NaN and -1 are blank, and a number indexes `classes`."""
    if isinstance(label, bytes):
        return label.decode()
    if label is None or label != label or label == UNLABELLED:
        return ""
    if isinstance(label, str | bool):
        return str(label)
    if not isinstance(label, int | float) or not float(label).is_integer():
        raise SemifedError(f"A label must be one class name or whole number, and one is {label!r}.")
    if classes is None:
        return str(int(label))
    if not 0 <= label < len(classes):
        raise SemifedError(f"The label {label} is not one of the {len(classes)} named classes.")
    return classes[int(label)]


def label_texts(labels: Any, images: int, classes: Sequence[str] | None) -> list[str]:
    column = np.full(images, None) if labels is None else np.asarray(labels, dtype=object)
    if column.shape not in ((images,), (images, 1)):
        raise SemifedError(
            f"There are {images:,} images, but labels of shape {column.shape}. "
            "Give one label for each image, with -1 or None for no label."
        )
    values = (label.item() if hasattr(label, "item") else label for label in column.ravel())
    return [label_text(label, classes) for label in values]


def number_labels(
    texts: Sequence[str], classes: Sequence[str] | None, blanks: Sequence[str] = ()
) -> tuple[Indices, list[str]]:
    """Where `classes` is given, its order is kept."""
    numbers, names = index_names(texts, blanks)
    if classes is None:
        return numbers, names
    place = {fold(name): index for index, name in reversed(list(enumerate(classes)))}
    order = sorted(range(len(names)), key=lambda index: place.get(fold(names[index]), len(place)))
    renumber = np.append(np.argsort(order), UNLABELLED).astype(np.int64)
    return renumber[numbers], [names[index] for index in order]


def catalogue_of_arrays(
    origin: str,
    splits: Mapping[Split, tuple[Any, Any]],
    classes: Sequence[str] | None = None,
    *,
    blanks: Sequence[str] = (),
    mirror: bool = True,
) -> Catalogue:
    """`splits` gives images and labels. The labels may be None, for a split without any."""
    names: list[str] = []
    labels: list[str] = []
    for split, (images, given) in splits.items():
        labels += label_texts(given, len(images), classes)
        names += [f"{split.name.lower()}/{index}" for index in range(len(images))]
    arrays = [images for images, _ in splits.values()]
    return Catalogue(
        ArraySource(origin, arrays),
        names,
        *number_labels(labels, classes, blanks),
        splits=np.repeat(np.array(list(splits), np.int8), [len(images) for images in arrays]),
        mirror=mirror,
    )
