"""Tiny-ImageNet's folder. Its test images have no labels, so `val` is the test split."""

from pathlib import Path

import numpy as np

from semifed.data.catalogue import Catalogue, Split, index_names
from semifed.data.readers.files import FileSource

ANNOTATIONS = "val/val_annotations.txt"


def read_tiny_imagenet(root: Path) -> Catalogue:
    entries = [
        (path.relative_to(root).as_posix(), path.parents[1].name, Split.TRAIN)
        for path in sorted(root.glob("train/*/images/[!.]*.JPEG"))
    ]
    rows = [line.split() for line in (root / ANNOTATIONS).read_text("utf-8").splitlines()]
    entries += [(f"val/images/{Path(row[0]).name}", row[1], Split.TEST) for row in rows if row[1:]]
    names = [name for name, _, _ in entries]
    labels, classes = index_names(label for _, label, _ in entries)
    splits = np.array([split for _, _, split in entries], np.int8)
    return Catalogue(FileSource(root, names), names, labels, classes, splits)
