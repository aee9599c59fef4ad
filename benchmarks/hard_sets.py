"""Sets on which unlabelled images could do harm, made from Fashion-MNIST's IDX files.

python benchmarks/hard_sets.py FASHION_MNIST OUT

Only the training split is made uneven, so that rare classes are scored on many images.
"""

import gzip
import sys
from pathlib import Path

import numpy as np

VALIDATION = 5000
TOPS = (0, 2, 3, 4, 6)
T_SHIRT, SHIRT = 0, 6


def read(folder, split):
    def array(name, header):
        return np.frombuffer(gzip.decompress((folder / name).read_bytes()), np.uint8, offset=header)

    images = array(f"{split}-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28)
    return images, array(f"{split}-labels-idx1-ubyte.gz", 8).astype(int)


def foreign(images, labels, rng, training):
    """Five kinds of top. The other half of the images have no label, and belong to no class."""
    return images, np.array([TOPS.index(n) if n in TOPS else -1 for n in range(10)])[labels]


def long_tail(images, labels, rng, training):
    """The last class is a hundredth of the size of the first."""
    kept = rng.random(len(labels)) < (0.01 ** (labels / 9) if training else 1)
    return images[kept], labels[kept]


def two_classes(images, labels, rng, training):
    """Ten T-shirts for each shirt."""
    kept = (labels == T_SHIRT) | (
        (labels == SHIRT) & (rng.random(len(labels)) < (0.1 if training else 1))
    )
    return images[kept], (labels[kept] == SHIRT).astype(int)


def many_classes(images, labels, rng, training):
    """200 classes: one item above another, which may be upside down."""
    halves = images.reshape(-1, 14, 2, 28).mean(2).round().astype(np.uint8)
    other, turned = rng.permutation(len(labels)), rng.integers(2, size=len(labels))
    lower = np.where(turned[:, None, None], halves[other, ::-1], halves[other])
    return np.concatenate([halves, lower], 1), labels * 20 + labels[other] * 2 + turned


def main(source, out):
    out.mkdir(parents=True, exist_ok=True)
    images, labels = read(source, "train")
    splits = {
        "train": (images[VALIDATION:], labels[VALIDATION:]),
        "val": (images[:VALIDATION], labels[:VALIDATION]),
        "test": read(source, "t10k"),
    }
    for make in (foreign, long_tail, two_classes, many_classes):
        arrays, rng = {}, np.random.default_rng(0)
        for name, split in splits.items():
            arrays[f"x_{name}"], arrays[f"y_{name}"] = make(*split, rng, name == "train")
        np.savez(out / f"{make.__name__.replace('_', '-')}.npz", **arrays)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
