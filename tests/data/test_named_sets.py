"""torchvision's real downloaders, against files in the official layouts on loopback."""

import gzip
import hashlib
import io
import pickle
import tarfile
import threading
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
from helpers import encode, toy_images
from scipy.io import savemat
from torchvision import datasets

from semifed import SemifedError
from semifed.data.catalogue import ReadOptions, Split
from semifed.data.readers import named, read_data


class Mirror:
    def __init__(self, folder, port):
        self.folder, self.url = folder, f"http://127.0.0.1:{port}/"

    def offer(self, name, contents):
        (self.folder / name).write_bytes(contents)
        return md5(contents)


def md5(contents):
    return hashlib.md5(contents).hexdigest()


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    monkeypatch.setenv("SEMIFED_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield Mirror(tmp_path, server.server_port)
    server.shutdown()
    server.server_close()


def check(name, images, labels, classes):
    catalogue = read_data(name, ReadOptions())
    assert catalogue.classes == classes
    for split in (Split.TRAIN, Split.TEST):
        rows = catalogue.rows(split)[: len(labels)]
        assert catalogue.labels[rows].tolist() == list(labels)
        assert (np.stack(list(catalogue.source.items(rows))) == images).all()
    return catalogue


@pytest.mark.parametrize(
    ("name", "label_key"), [("cifar10", "labels"), ("cifar100", "fine_labels")]
)
def test_cifar(mirror, monkeypatch, name, label_key):
    kind, (images, labels) = getattr(datasets, name.upper()), toy_images(6, side=32)
    batch = pickle.dumps(
        {"data": images.transpose(0, 3, 1, 2).reshape(6, -1), label_key: list(labels)}
    )
    meta = pickle.dumps({kind.meta["key"]: ["plane", "car", "bird"]})
    files = {file: batch for file, _ in kind.train_list + kind.test_list} | {
        kind.meta["filename"]: meta
    }
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        for file, contents in files.items():
            entry = tarfile.TarInfo(f"{kind.base_folder}/{file}")
            entry.size = len(contents)
            tar.addfile(entry, io.BytesIO(contents))
    monkeypatch.setattr(kind, "url", mirror.url + kind.filename)
    monkeypatch.setattr(kind, "meta", kind.meta | {"md5": md5(meta)})
    for listed in ("train_list", "test_list"):
        monkeypatch.setattr(kind, listed, [[file, md5(batch)] for file, _ in getattr(kind, listed)])

    with pytest.raises(
        SemifedError, match=f"Could not download {name}.*{kind.filename}.*downloads"
    ):
        read_data(name, ReadOptions())
    monkeypatch.setattr(kind, "tgz_md5", mirror.offer(kind.filename, archive.getvalue()))
    check(name, images, labels, ["plane", "car", "bird"])


def test_svhn_reads_ten_as_zero_and_is_never_mirrored(mirror, monkeypatch):
    images, buffer = toy_images(3, side=32)[0], io.BytesIO()
    savemat(buffer, {"X": images.transpose(1, 2, 3, 0), "y": np.array([[10], [1], [2]], np.uint8)})
    files = {split: f"{split}_32x32.mat" for split in ("train", "test")}
    listed = {s: [mirror.url + f, f, mirror.offer(f, buffer.getvalue())] for s, f in files.items()}
    monkeypatch.setattr(datasets.SVHN, "split_list", listed)
    assert not check("svhn", images, [0, 1, 2], ["0", "1", "2"]).mirror


def test_fashion_mnist(mirror, monkeypatch):
    images, labels = toy_images(6, side=28, channels=1)
    resources = []
    for file, _ in datasets.FashionMNIST.resources:
        array = images[..., 0] if "images" in file else labels.astype(np.uint8)
        header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
        resources.append((file, mirror.offer(file, gzip.compress(header + array.tobytes()))))
    monkeypatch.setattr(datasets.FashionMNIST, "resources", resources)
    monkeypatch.setattr(datasets.FashionMNIST, "mirrors", [mirror.url])
    check("fashion-mnist", images, labels, ["T-shirt/top", "Trouser", "Pullover"])


def test_tiny_imagenet_tests_on_its_validation_folder(mirror, monkeypatch):
    jpeg, archive = encode(toy_images(1, side=64)[0][0], "JPEG"), io.BytesIO()
    with zipfile.ZipFile(archive, "w") as zipped:
        for file in (
            "train/n02/images/a",
            "train/n01/images/b",
            "val/images/val_0",
            "test/images/t",
        ):
            zipped.writestr(f"tiny-imagenet-200/{file}.JPEG", jpeg)
        zipped.writestr(
            "tiny-imagenet-200/val/val_annotations.txt", "val_0.JPEG\tn02\t0\t3\t4\t6\n"
        )
    monkeypatch.setattr(named, "TINY_IMAGENET_URL", mirror.url + "tiny-imagenet-200.zip")
    digest = mirror.offer("tiny-imagenet-200.zip", archive.getvalue())
    monkeypatch.setattr(named, "TINY_IMAGENET_MD5", digest)
    catalogue = read_data("tiny-imagenet", ReadOptions())
    assert catalogue.classes == ["n01", "n02"]
    assert catalogue.labels.tolist() == [0, 1, 1]
    assert catalogue.splits.tolist() == [Split.TRAIN, Split.TRAIN, Split.TEST]


def test_the_digits_are_embedded():
    catalogue = read_data("digits", ReadOptions())
    assert (len(catalogue.names), len(catalogue.classes), catalogue.mirror) == (1797, 10, False)
