import csv
import json

import numpy as np
import pytest
import torch
from helpers import inspect, labels_in, toy_images, write_photos
from PIL import Image

import semifed
from semifed import SemifedError
from semifed.inference.ranking import rank_for_labelling


@pytest.fixture(params=["compact", "frozen"])
def network(request, backbone):
    return backbone if request.param == "frozen" else {}


def test_evaluate_and_predict_agree_with_the_logged_accuracy(train, tmp_path, network):
    write_photos(tmp_path / "data/train")
    test = write_photos(tmp_path / "data/test", 40, ("fox", "dog", "cat"), unlabelled=0, seed=1)
    result = train(data=tmp_path / "data", labels=None, rounds=10, **network)
    assert 0 < result.accuracy < 1
    for place in (tmp_path / "data", test):
        scores = semifed.load(result.folder).evaluate(place)
        assert (scores["accuracy"], scores["images"]) == (result.accuracy, 40)
    assert scores["balanced_accuracy"] == pytest.approx(
        np.mean([own["accuracy"] for own in scores["per_class"].values()])
    )
    right = [path.split("/")[-2] == label for path, label, _ in result.predict(test)]
    assert np.mean(right) == result.accuracy


def test_evaluate_leaves_out_what_the_run_trained_on(train, photos):
    result = train(data=photos, labels=None)
    scores = result.model.evaluate(photos)
    assert (scores["accuracy"], scores["images"]) == (result.accuracy, 12)
    assert "48 labelled images are left out" in scores["notes"][0]


def test_evaluate_by_site_with_a_class_that_the_model_lacks(train, photos, tmp_path):
    model = train(data=photos, labels=None, rounds=15).model
    write_photos(tmp_path / "new/north", 12, unlabelled=0, seed=1)
    write_photos(tmp_path / "new/south", 12, ("CAT", "dog", "yak"), unlabelled=0, seed=2)
    scores = model.evaluate(tmp_path / "new", partition="folders")
    assert {name: own["accuracy"] for name, own in scores["per_site"].items()} == {
        "north": 1,
        "south": 8 / 12,
    }
    assert scores["per_class"]["yak"]["accuracy"] == 0


def test_predict_takes_files_folders_and_arrays_and_names_what_it_skips(train, photos):
    result = train(data=photos, labels=None)
    files = sorted((photos / "cat").iterdir())
    by_file = result.predict(files)
    for same in (photos / "cat", np.stack([Image.open(file) for file in files])):
        assert result.predict(same).probabilities == pytest.approx(by_file.probabilities)
    assert len(result.predict(files[0])) == len(result.predict(Image.open(files[0]))) == 1
    files[0].write_bytes(b"")
    predictions = result.predict(photos / "cat")
    assert (len(predictions), predictions.skipped[0].path) == (len(files) - 1, str(files[0]))


def test_confidence_is_calibrated_where_there_is_validation_data(train):
    def noisy(count, seed):
        images, labels = toy_images(count, seed=seed)
        return images, np.where(
            np.arange(count) % 12 < 6, (labels + 1 + np.arange(count) // 12 % 2) % 3, labels
        )

    images, labels = noisy(600, 2)
    data = semifed.Data(toy_images(), test=(images, labels), validation=noisy(600, 1))
    gaps = []
    for calibrate in (None, False):
        result = train(data=data, labels=None, rounds=25, calibrate=calibrate)
        gaps.append(abs(result.predict(images).confidence.mean() - result.accuracy))
    assert gaps[0] < 0.05
    assert gaps[1] > 0.2


@pytest.mark.parametrize("place", ["labels.csv", "photos/labels.csv", "sheets/labels.xlsx"])
def test_the_label_sheet_reads_back_with_no_proposal_as_a_label(
    train, photos, tmp_path, place, network
):
    result = train(data=photos, labels=None, rounds=10, **network)
    before = labels_in(photos)
    sheet = result.model.label(photos, tmp_path / place)
    assert [proposal.label_next for proposal in sheet.proposals] == list(range(1, 31))
    assert all(0.2 <= p.agreement <= 1 and 0.33 < p.confidence <= 1 for p in sheet.proposals)
    assert labels_in(sheet.path) == before
    assert same_run(train(data=sheet.path, labels=None, rounds=10, **network), result)
    with pytest.raises(SemifedError, match="may hold labels that someone typed"):
        result.model.label(photos, tmp_path / place)


def same_run(first, second):
    return (first.folder / "model.safetensors").read_bytes() == (
        second.folder / "model.safetensors"
    ).read_bytes()


def test_a_corrected_sheet_adds_its_labels_and_keeps_the_test_images(train, photos, tmp_path):
    model, path = train(data=photos, labels=None, rounds=15).model, tmp_path / "labels.csv"
    model.label(photos, path)
    rows = list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))
    for row in rows[:30]:
        assert row["proposed_label"] == model.classes[int(row["path"][-5])]
    for row in rows[:5]:
        row["label"] = row["proposed_label"].upper()
    with path.open("w", encoding="cp1252", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), delimiter=";")
        writer.writeheader()
        writer.writerows(sorted(rows, key=lambda row: row["confidence"]))
    found = inspect(path)
    assert (found["labelled"], list(found["classes"])) == (65, ["cat", "dog", "fox"])
    assert found["splits"]["test"]["images"] == 12


def test_the_ranking_prefers_doubt_and_avoids_repeats():
    torch.manual_seed(0)
    cluster = torch.arange(200) // 50
    features = 4 * torch.eye(8)[cluster] + 0.3 * torch.randn(200, 8)
    sure = torch.tensor([0.55, 0.6, 0.65, 0.999])[cluster]
    ranked = rank_for_labelling(torch.stack([sure, 1 - sure], 1), features, 200)
    assert cluster[ranked[:3]].tolist() == [0, 1, 2]
    assert sorted(ranked) == list(range(200))


@pytest.mark.parametrize("kind", ["colour", "grey", "frozen"])
def test_onnx_runtime_agrees_with_predict(train, backbone, tmp_path, kind):
    onnxruntime = pytest.importorskip("onnxruntime")
    onnxruntime.disable_telemetry_events()
    data = semifed.Data(
        toy_images(side=16, channels=1 if kind == "grey" else 3), classes=["=1+1", "<b>x</b>", "é"]
    )
    result = train(
        data=data, labels=None, validation=30, rounds=5, **(backbone if kind == "frozen" else {})
    )
    path = result.model.export(tmp_path / "model.onnx")
    assert b"site-packages" not in path.read_bytes()
    session = onnxruntime.InferenceSession(path)
    assert (
        json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == result.model.classes
    )
    side = result.config.image_size
    for count, height, width, tolerance in [
        (5, side, side, 1e-3),
        (1, 50, 37, 0.02),
        (3, 9, 11, 0.02),
    ]:
        images = toy_images(count, side=50, seed=3)[0][:, :height, :width].copy()
        (probabilities,) = session.run(None, {"images": images})
        assert probabilities == pytest.approx(result.predict(images).probabilities, abs=tolerance)


@pytest.mark.parametrize("channels", [1, 3])
def test_one_array_is_one_image(train, channels):
    result, image = train(data=toy_images(channels=channels)), toy_images(1)[0][0]
    for one in (image, image[..., 0], torch.from_numpy(image).permute(2, 0, 1)[:channels] / 255):
        assert len(result.predict(one)) == 1
    assert len(result.predict((image, image))) == 2
    assert (
        len(result.predict(np.stack([image[..., 0]] * 5)))
        == len(result.predict(toy_images(5)))
        == 5
    )
