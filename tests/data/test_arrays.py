import gzip
import shutil

import numpy as np
import pytest
import torch
from helpers import inspect, same_weights, toy_images, write_photos
from PIL import Image
from scipy.io import savemat
from torch.utils.data import Subset, TensorDataset
from torchvision.datasets import ImageFolder

from semifed import Config, Data, SemifedError
from semifed.data.readers import read_data

IMAGES, LABELS = toy_images(6)


@pytest.mark.parametrize(
    "names", ["x_train y_train x_test y_test", "train_images train_labels test_images test_labels"]
)
def test_npz(tmp_path, names):
    arrays = IMAGES, np.array([0, 1, 1, -1, -1, 2])[:, None], IMAGES[:2] // 2, LABELS[:2]
    np.savez(tmp_path / "set.npz", **dict(zip(names.split(), arrays, strict=True)))
    found = inspect(tmp_path / "set.npz")
    assert (found["images"], found["unlabelled"], found["splits"]["test"]["images"]) == (8, 2, 2)
    assert inspect(tmp_path) == found


def test_a_pickle_in_an_npz_is_refused(tmp_path):
    np.savez(tmp_path / "set.npz", images=IMAGES, labels=np.array([{}] * 6))
    with pytest.raises(SemifedError, match="pickled objects"):
        inspect(tmp_path / "set.npz")


def idx(array, shape=None):
    return (
        bytes([0, 0, 8, array.ndim])
        + np.array(shape or array.shape, ">u4").tobytes()
        + array.tobytes()
    )


def test_idx(tmp_path):
    for prefix in ("train", "t10k"):
        (tmp_path / f"{prefix}-images-idx3-ubyte.gz").write_bytes(
            gzip.compress(idx(IMAGES[..., 0]))
        )
        (tmp_path / f"{prefix}-labels-idx1-ubyte.gz").write_bytes(
            gzip.compress(idx(LABELS.astype(np.uint8)))
        )
    assert inspect(tmp_path)["splits"]["test"]["classes"] == {"0": 2, "1": 2, "2": 2}
    assert inspect(tmp_path / "train-images-idx3-ubyte.gz")["labelled"] == 6
    clothes = shutil.copytree(tmp_path, tmp_path / "FashionMNIST" / "raw")
    assert read_data(str(clothes), Config()).mirror
    assert not read_data(f"{tmp_path}/train-images-idx3-ubyte.gz", Config()).mirror
    shutil.rmtree(clothes.parent)
    (tmp_path / "t10k-images-idx3-ubyte.gz").write_bytes(
        gzip.compress(idx(IMAGES[..., 0], (10**9, 99, 99)))
    )
    with pytest.raises(SemifedError, match="past the limit of 8 GB"):
        inspect(tmp_path)


def test_svhns_ten_is_the_digit_zero(tmp_path):
    savemat(
        tmp_path / "train_32x32.mat",
        {"X": IMAGES.transpose(1, 2, 3, 0), "y": np.array([[10, 10, 1, 1, 1, 2]]).T},
    )
    assert inspect(tmp_path)["classes"] == {"0": 2, "1": 3, "2": 1}


def test_tiny_imagenets_folder(tmp_path):
    for name in ("train/n1/images/a", "train/n2/images/b", "val/images/v", "test/images/t"):
        (tmp_path / name).parent.mkdir(parents=True)
        Image.fromarray(IMAGES[len(name) % 6]).save(tmp_path / f"{name}.JPEG")
    (tmp_path / "val/val_annotations.txt").write_text("v.JPEG\tn2\t0\t0\t1\t1\n")
    assert inspect(tmp_path)["splits"]["test"]["classes"] == {"n2": 1}


def test_arrays_tensors_images_and_datasets_train_alike(train):
    images, labels = toy_images()
    floats = torch.from_numpy(images).permute(0, 3, 1, 2) / 255
    first, *others = (
        train(data=data)
        for data in [
            (images, labels),
            (floats, torch.from_numpy(labels)),
            ([Image.fromarray(image) for image in images], [str(label) for label in labels]),
            TensorDataset(floats, torch.from_numpy(labels)),
        ]
    )
    assert all(same_weights(first, other) for other in others)


def test_class_names_and_sites_from_python(train):
    data = Data(toy_images(), classes=["zebra", "ant", "moth"], sites=["north", "south"] * 120)
    result = train(data=data, clients=None)
    assert result.model.classes == ["zebra", "ant", "moth"]
    assert result.history[0]["clients"] == ["north", "south"]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ((IMAGES / 64 - 2, LABELS), "not normalised"),
        ((IMAGES, LABELS[:5]), "6 images, but labels of shape"),
        ((IMAGES, np.eye(6)), "one label for each image"),
        ((IMAGES.reshape(6, -1), LABELS), r"shape \(192,\)"),
        (Data((IMAGES, LABELS), classes=["a"]), "not one of the 1 named classes"),
        (iter(IMAGES), "Cannot read images from"),
    ],
)
def test_bad_arrays_are_explained(train, data, message):
    with pytest.raises(SemifedError, match=message):
        train(data=data)


def test_each_datasets_own_classes_are_matched_by_name(tmp_path):
    train = write_photos(tmp_path / "train", 12, ("ant", "bee", "cow"), unlabelled=3)
    test = write_photos(tmp_path / "test", 4, ("bee", "cow"), unlabelled=0, seed=1)
    found = inspect(Data(Subset(ImageFolder(train), range(12)), test=ImageFolder(test)))
    assert found["splits"]["test"]["classes"] == {"bee": 2, "cow": 2}
    assert (list(found["classes"]), found["unlabelled"]) == (["ant", "bee", "cow"], 3)


def test_pairs_and_lists_are_read_like_the_tuple():
    assert (
        inspect(list(zip(IMAGES, LABELS, strict=True)))
        == inspect([IMAGES, LABELS])
        == inspect((IMAGES, LABELS))
    )
