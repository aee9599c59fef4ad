"""Decoding many images on every core. Pillow releases the GIL, so threads are enough."""

import statistics
import warnings
from collections.abc import Iterable, Iterator
from itertools import batched

import numpy as np

from semifed.core.errors import SemifedError
from semifed.core.hardware import cores
from semifed.core.parallel import ordered_map
from semifed.core.progress import Reporter
from semifed.data.cache import CachedRows, cached_rows
from semifed.data.catalogue import Catalogue, Item, Pixels, Problem, Split
from semifed.data.images import WHITES, Shape, brightest_deep_value, decode, native_shape
from semifed.data.site import Indices

IMAGES_IN_JOB = 8
SHAPE_SAMPLE = 256
# Fewer, since these are decoded.
DEPTH_SAMPLE = 32


def decode_all(items: Iterable[Item], shape: Shape) -> Iterator[Pixels | str]:
    """In order, and only a few jobs ahead of the reader."""
    jobs = batched(items, IMAGES_IN_JOB, strict=False)
    for decoded in ordered_map(lambda job: [decode(item, shape) for item in job], jobs, cores()):
        yield from decoded


def typical_shape(catalogue: Catalogue) -> Shape:
    """The median longer side of a sample of the images, and 1 channel if all of it is grey."""
    count = len(catalogue.names)
    sample = np.unique(np.linspace(0, count - 1, min(count, SHAPE_SAMPLE)).astype(np.int64))
    with warnings.catch_warnings(action="ignore"):
        shapes = [shape for shape in map(native_shape, catalogue.source.items(sample)) if shape]
        few = catalogue.source.items(sample[:: -(-len(sample) // DEPTH_SAMPLE)])
        brightest = max(ordered_map(brightest_deep_value, few, cores()))
    white = next((white for white in WHITES if 0 < brightest <= white), WHITES[-1])
    if not shapes:
        raise SemifedError(
            f"None of the images can be read; '{catalogue.names[0]}' is one of them."
        )
    side, channels = statistics.median_low(s.side for s in shapes), max(s.channels for s in shapes)
    return Shape(side, channels, white=white)


def decode_catalogue(catalogue: Catalogue, shape: Shape, reporter: Reporter) -> CachedRows:
    """Every image at `shape`. Those that cannot be read are marked as skipped in the catalogue."""

    def compute(indices: Indices) -> Iterator[Pixels | str]:
        with reporter.task("Decoding", len(indices)) as advance:
            for done, pixels in enumerate(decode_all(catalogue.source.items(indices), shape), 1):
                if done % IMAGES_IN_JOB == 0 or done == len(indices):
                    advance(done)
                yield pixels

    source = catalogue.source
    # Pillow warns of odd metadata, and of sizes that `decode` refuses anyway.
    with warnings.catch_warnings(action="ignore"):
        decoded = cached_rows(
            repr((source.origin, shape)), source.keys(), shape.of_array, np.uint8, compute
        )
    for row, reason in decoded.failures.items():
        catalogue.splits[row] = Split.SKIPPED
        catalogue.skipped.append(Problem(catalogue.names[row], reason))
    return decoded
