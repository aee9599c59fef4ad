import shutil

import pytest
from helpers import inspect, labels_in, write_images

from semifed import SemifedError
from semifed.data.readers import walk


def test_class_folders_with_unlabelled_and_loose_images(tmp_path):
    names = ["cat/2020/a.png", "dog/b.png", "loose.png", "Unlabeled/c.png", "unlabelled/deep/d.png"]
    write_images(tmp_path, *names)
    assert labels_in(tmp_path) == dict(zip(names, ["cat", "dog", None, None, None], strict=True))


@pytest.mark.parametrize("validation", ["val", "validation"])
@pytest.mark.parametrize("wrapper", ["", "export/photos/"])
def test_splits_above_class_folders(tmp_path, validation, wrapper):
    names = [
        "train/cat/a",
        "train/dog/b",
        "train/c",
        "unlabelled/d",
        "Test/dog/e",
        f"{validation}/cat/f",
    ]
    splits = inspect(write_images(tmp_path, *(f"{wrapper}{name}.png" for name in names)))["splits"]
    assert {name: (own["classes"], own["unlabelled"]) for name, own in splits.items()} == {
        "train": ({"cat": 1, "dog": 1}, 2),
        "validation": ({"cat": 1}, 0),
        "test": ({"dog": 1}, 0),
    }


def test_a_class_may_be_called_train(tmp_path):
    assert inspect(write_images(tmp_path, "train/a.png", "bus/b.png"))["classes"] == {
        "bus": 1,
        "train": 1,
    }


@pytest.mark.parametrize("layout", ["{site}/{name}", "{site}/train/{name}", "train/{site}/{name}"])
def test_classes_are_matched_across_sites_by_name(tmp_path, layout):
    held = [("north", "cat"), ("north", "dog"), ("south", "Dog"), ("south", "fox"), ("east", "dog")]
    write_images(
        tmp_path,
        *(layout.format(site=site, name=name) + "/a.png" for site, name in held),
        "test/fox/b.png",
    )
    found = inspect(tmp_path, partition="folders")
    assert found["classes"] == {"cat": 1, "dog": 3, "fox": 2}
    assert found["sites"]["south"]["classes"] == {"dog": 1, "fox": 1}
    assert found["splits"]["test"]["images"] == 1


def test_nested_folders_that_could_be_read_two_ways_are_not_guessed(tmp_path):
    write_images(tmp_path, "north/cat/a.png", "north/dog/b.png", "south/dog/c.png")
    with pytest.raises(SemifedError, match=r"--partition folders.*--class-level 1"):
        inspect(tmp_path)
    assert inspect(tmp_path, class_level=1)["classes"] == {"north": 2, "south": 1}
    assert inspect(tmp_path, class_level=2)["classes"] == {"cat": 1, "dog": 2}


def test_sites_train_under_their_own_names_and_a_hold_out_is_announced(train, tmp_path):
    names = [f"{site}/{c}/{n}.png" for site in ("north", "south") for c in "ab" for n in range(10)]
    result = train(
        data=write_images(tmp_path / "p", *names), partition="folders", clients=None, labels=None
    )
    assert result.history[0]["clients"] == sorted(result.summary["per_site"]) == ["north", "south"]
    assert "8 of its 40 labelled images are held out" in " ".join(result.summary["notes"])


def test_an_image_in_both_training_and_test_is_counted_and_reported(tmp_path):
    write_images(tmp_path, "train/cat/a.png", "train/dog/b.png", "test/cat/c.png")
    shutil.copy(tmp_path / "train/cat/a.png", tmp_path / "test/cat/renamed.png")
    (warning,) = inspect(tmp_path)["warnings"]
    assert warning.startswith("1 test images are also in the training split")
    assert "test/cat/renamed.png" in warning


def test_links_are_followed_but_loops_end(tmp_path):
    photos = write_images(tmp_path / "photos", "cat/a.png")
    (photos / "dog").symlink_to(write_images(tmp_path / "elsewhere", "b.png"))
    for name, target in {
        "cat/loop": photos,
        "up": tmp_path,
        "alias": photos / "cat",
        "self.png": "self.png",
    }.items():
        (photos / name).symlink_to(target)
    found = inspect(photos)
    assert found["classes"] == {"cat": 1, "dog": 1}
    assert len(found["skipped"]) == 4


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["cat/a.png", "cat/b.png"], "of one class, 'cat'"),
        (["a.png", "unlabelled/b.png"], "No training image has a label"),
        ([], "holds no images"),
        (["cat/a.png", "dog/b.png"], "No labelled image could be held out"),
    ],
)
def test_what_is_missing_is_named(train, tmp_path, names, message):
    (tmp_path / "photos").mkdir()
    with pytest.raises(SemifedError, match=message):
        train(data=write_images(tmp_path / "photos", *names), labels=None)


def test_too_many_files_are_refused(tmp_path, monkeypatch):
    monkeypatch.setitem(walk.__globals__, "MAX_IMAGES", 2)
    with pytest.raises(SemifedError, match="more than the limit of 2 files"):
        inspect(write_images(tmp_path, "a/1.png", "a/2.png"))
