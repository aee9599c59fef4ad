import numpy as np
import pytest
from helpers import shared, toy_images, write_parquet

from semifed import SemifedError
from semifed.core.progress import Reporter
from semifed.data.catalogue import ReadOptions, Split
from semifed.data.decoding import decode_catalogue
from semifed.data.images import Shape
from semifed.data.readers import read_data


def test_splits_names_and_unlabelled_rows(tmp_path):
    images, names = toy_images(6)[0], ["zebra", "ant"]
    write_parquet(
        tmp_path / "data/train-00000.parquet", images[:4], [0, 1, -1, None], names, at=list("aabb")
    )
    write_parquet(tmp_path / "test/0000.parquet", images[4:], [1, 0], names, at=["b", None])
    catalogue = read_data(str(tmp_path), ReadOptions(partition="column:at"))
    assert catalogue.classes == names
    assert catalogue.labels.tolist() == [0, 1, -1, -1, 1, 0]
    assert catalogue.splits.tolist() == [Split.TRAIN] * 4 + [Split.TEST] * 2
    assert catalogue.sites == ["a", "a", "b", "b", "b", ""]
    assert (decode_catalogue(catalogue, Shape(8, 3), Reporter(quiet=True)).open() == images).all()


def test_shards_that_order_their_classes_differently_are_matched_by_name(tmp_path):
    images = toy_images(2)[0]
    write_parquet(tmp_path / "a.parquet", images, [0, 1], ["cat", "dog"])
    write_parquet(tmp_path / "b.parquet", images, [0, 1], ["dog", "fox"])
    catalogue = read_data(str(tmp_path), ReadOptions())
    assert [catalogue.classes[label] for label in catalogue.labels] == ["cat", "dog", "dog", "fox"]


def test_a_damaged_file_and_a_wrong_column_are_named(tmp_path):
    path = write_parquet(tmp_path / "a.parquet", toy_images(2)[0], [0, 1])
    with pytest.raises(SemifedError, match="Did you mean 'label'"):
        read_data(str(path), ReadOptions(label_column="labl"))
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(SemifedError, match=r"Cannot read the Parquet file .*a\.parquet"):
        read_data(str(path), ReadOptions())


def test_the_real_cifar10():
    catalogue = read_data(str(shared("cifar10")), ReadOptions())
    assert catalogue.classes[:2] == ["airplane", "automobile"]
    assert np.bincount(catalogue.labels[catalogue.rows(Split.TRAIN)]).tolist() == [5000] * 10
    assert len(catalogue.rows(Split.TEST)) == 10_000
