"""The data sets that `--data` knows by name."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from filelock import FileLock

from semifed.core.errors import SemifedError
from semifed.data.cache import cache_folder
from semifed.data.catalogue import Catalogue, Split
from semifed.data.readers.arrays import catalogue_of_arrays
from semifed.data.readers.tiny_imagenet import ANNOTATIONS, read_tiny_imagenet

TINY_IMAGENET_URL = "http://cs231n.stanford.edu/tiny-imagenet-200.zip"
TINY_IMAGENET_MD5 = "90528d7ca1a48142e341f4ef8d21d0de"
DIGIT_LEVELS = 16


def download_folder() -> Path:
    return cache_folder() / "downloads"


@contextmanager
def _downloading(name: str, files: list[str], folder: Path) -> Iterator[None]:
    try:
        with FileLock(cache_folder() / f"{name}.lock"), redirect_stdout(sys.stderr):
            yield
    except (OSError, RuntimeError) as error:
        reason = " ".join(str(error).split())
        raise SemifedError(
            f"Could not download {name} ({reason}). Fetch {' and '.join(files)} another way, "
            f"put {'it' if len(files) == 1 else 'them'} in {folder}, and run again."
        ) from None


def _digits() -> Catalogue:
    from sklearn.datasets import load_digits

    digits = load_digits()
    splits = {Split.TRAIN: (digits.images / DIGIT_LEVELS, digits.target)}
    return catalogue_of_arrays("digits", splits, mirror=False)


def _train_and_test(name: str, kind: Any, files: list[str], folder: Path) -> Catalogue:
    with _downloading(name, files, folder):
        train, test = (kind(download_folder(), train=flag, download=True) for flag in (True, False))
    splits = {
        split: (np.asarray(part.data), np.asarray(part.targets))
        for split, part in ((Split.TRAIN, train), (Split.TEST, test))
    }
    return catalogue_of_arrays(name, splits, train.classes)


def _cifar(name: str) -> Catalogue:
    from torchvision import datasets

    kind = getattr(datasets, name.upper())
    return _train_and_test(name, kind, [kind.url], download_folder())


def _fashion_mnist() -> Catalogue:
    from torchvision.datasets import FashionMNIST

    files = [FashionMNIST.mirrors[0] + file for file, _ in FashionMNIST.resources]
    folder = download_folder() / "FashionMNIST" / "raw"
    return _train_and_test("fashion-mnist", FashionMNIST, files, folder)


def _svhn() -> Catalogue:
    from torchvision.datasets import SVHN

    splits = {Split.TRAIN: "train", Split.TEST: "test"}
    with _downloading("svhn", [SVHN.split_list[s][0] for s in splits.values()], download_folder()):
        parts = {s: SVHN(download_folder(), name, download=True) for s, name in splits.items()}
    arrays = {split: (part.data, part.labels) for split, part in parts.items()}
    return catalogue_of_arrays("svhn", arrays, mirror=False)


def _tiny_imagenet() -> Catalogue:
    root = download_folder() / "tiny-imagenet-200"
    if not (root / ANNOTATIONS).exists():
        from torchvision.datasets.utils import download_url, extract_archive

        with _downloading("tiny-imagenet", [TINY_IMAGENET_URL], download_folder()):
            download_url(TINY_IMAGENET_URL, download_folder(), md5=TINY_IMAGENET_MD5)
        # Unpacked beside its place, so that a stop halfway cannot pass for the whole set.
        with TemporaryDirectory(dir=download_folder()) as scratch:
            extract_archive(root.with_suffix(".zip"), scratch)
            Path(scratch, root.name).rename(root)
    return read_tiny_imagenet(root)


NAMED_SETS: dict[str, Callable[[], Catalogue]] = {
    "digits": _digits,
    "cifar10": lambda: _cifar("cifar10"),
    "cifar100": lambda: _cifar("cifar100"),
    "svhn": _svhn,
    "tiny-imagenet": _tiny_imagenet,
    "fashion-mnist": _fashion_mnist,
}
