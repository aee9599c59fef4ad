"""What is agreed before round 1, what a site refuses, and what it sends."""

import json
import shutil

import pytest
from helpers import same_weights, write_photos
from sites import NAMES, lines_of, simulate, until

import semifed
from semifed import SemifedError
from semifed.deployment.policy import DeclinedError, Policy
from semifed.deployment.terms import TrainingTerms
from semifed.transports.remote.packets import Call


@pytest.mark.parametrize(
    ("method", "settings"),
    [("auto", {}), ("auto", {"teacher.offset_lr": 0.1}), ("semifed+moon", {}), ("scaffold", {})],
)
def test_sites_give_the_weights_of_the_simulation(threads, method, settings):
    simulated = simulate(threads.root, method=method, **settings)
    threads.serve(method=method, **settings)
    threads.join(*NAMES, share_model="semifed" in method)
    result = threads.result()
    assert same_weights(result, simulated)
    assert result.summary["per_site"] == simulated.summary["per_site"]
    assert result.summary["bytes_sent"] == simulated.summary["bytes_sent"]
    assert all(same_weights(threads.result(name), result) for name in NAMES)


def test_a_frozen_backbone_comes_from_the_coordinator(threads, backbone):
    simulated = simulate(threads.root, **backbone)
    threads.serve(**backbone)
    threads.join(*NAMES)
    assert same_weights(threads.result("north"), simulated)

    manifest = threads.result().folder / "run.json"
    record = json.loads(manifest.read_text())
    assert record["backbone_digest"]
    manifest.write_text(json.dumps(record | {"backbone_digest": "another"}))
    manifest.with_name("summary.json").unlink()
    threads.start("coordinator", semifed.resume, manifest.parent)
    with pytest.raises(SemifedError, match="have changed since"):
        threads.result()


def test_a_site_ends_with_a_model_for_its_own_images(threads):
    threads.serve(rounds=10, augment={"colour": False})
    threads.join(*NAMES)
    site, images = threads.result("north"), threads.root / "data" / "north"
    assert site.accuracy == threads.result().accuracy
    assert "per_site" not in site.summary
    assert set(site.predict(images).labels) <= {"cat", "dog", "fox"}
    assert len(site.model.label(images).proposals) == 20
    assert len(list((site.folder / "snapshots").iterdir())) == 4

    assert threads.result().model.evaluate(images / "test")["images"] == 12
    assert set(json.loads((threads.root / "run/sites.json").read_text()).values()) == {"finished"}

    threads.serve(out=threads.root / "second", init=threads.root / "run", seed=1)
    threads.join(*NAMES)
    assert same_weights(threads.result("north"), threads.result())
    assert not threads.result().config.augment.colour
    (earlier,) = (site.folder / "earlier").iterdir()
    assert same_weights(earlier, threads.root / "run")


def test_the_record_holds_all_that_was_sent_and_nothing_private(threads):
    threads.serve(classes=["fox", "cat", "dog", "owl"])
    threads.join("east", "north")
    threads.join("south", share_class_scores=True)
    summary = threads.result().summary
    record = threads.root / "north" / "sent.jsonl"
    asked = [line["asked"] for line in lines_of(record)]
    assert asked[:3] == ["introduce", "prepare", "brief"]
    assert asked.count("train") == 4
    for private in ("cat", ".png", str(threads.root), "confusion", "counts"):
        assert private not in record.read_text()
    assert summary["images"] == 36
    assert sum(own["images"] for own in summary["per_class"].values()) == 12


def test_the_classes_are_the_union_of_the_sites(threads):
    for split in ("train", "test"):
        own = threads.root / "data" / "east" / split
        (own / "fox").rename(own / "owl")
        (own / "cat").rename(own / "CAT ")
    threads.serve()
    threads.join(*NAMES)
    assert list(threads.result().model.classes) == ["cat", "dog", "fox", "owl"]


def test_labels_only_at_the_coordinator(threads):
    for name in NAMES:
        shutil.rmtree(threads.root / "data" / name)
        write_photos(threads.root / "data" / name, 30, unlabelled=30)
    threads.serve(data=write_photos(threads.root / "own", 60, unlabelled=0, seed=9))
    threads.join(*NAMES)
    history = threads.result().history
    assert history[0]["clients"] == ["server"]
    assert history[-1]["clients"] == sorted([*NAMES, "server"])


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"method": "semifed"}, "vote.*shows each site's model.*--share-model"),
        ({"quorum": 2}, "quorum of 2.*--share-model"),
        ({"method": "semifed.methods.moon:Moon"}, "names a module or a file"),
    ],
)
def test_a_site_declines_and_the_coordinator_is_told_why(threads, settings, reason, capsys):
    threads.serve(**settings)
    threads.join(*NAMES)
    with pytest.raises(SemifedError, match=reason) as declined:
        threads.result("north")
    until(lambda: all(name in threads.outcomes for name in NAMES))
    assert str(declined.value) in json.loads((threads.root / "run/sites.json").read_text())["north"]
    assert "Site 'north' is out" in capsys.readouterr().err
    assert "train" not in [line["asked"] for line in lines_of(threads.root / "north/sent.jsonl")]

    threads.join(*NAMES, share_model=True, allow=["semifed.methods.moon:Moon"])
    assert threads.result().history[0]["clients"] == list(NAMES)


@pytest.mark.parametrize(
    "name", ["os:system", "/tmp/model.pt", "<python>", "timm:hf-hub:a/b", "timm:local-dir:/tmp"]
)
def test_a_model_that_names_a_module_or_a_file_is_refused(name):
    with pytest.raises(DeclinedError):
        Policy().check_model(name)
    Policy().check_model("timm:vit_small_patch14_dinov2.lvd142m")


@pytest.mark.parametrize("key", ["data", "init", "weights", "out"])
def test_the_terms_have_no_place_for_a_path(key):
    assert key not in TrainingTerms.model_fields
    assert TrainingTerms.model_config["extra"] == "forbid"


def test_one_labelled_site_must_consent(threads):
    for name in ("east", "south"):
        shutil.rmtree(threads.root / "data" / name)
        write_photos(threads.root / "data" / name, 30, unlabelled=30)
    threads.serve()
    threads.join(*NAMES)
    with pytest.raises(SemifedError, match="Under 3 sites have labels"):
        threads.result("north")
    threads.join("north", share_model=True)
    assert threads.result().history[-1]["clients"] == list(NAMES)


@pytest.mark.parametrize("threads", [(*NAMES, "west")], indirect=True)
def test_a_tiny_site_declines(threads):
    threads.serve()
    threads.join(*NAMES)
    threads.join("west", data=write_photos(threads.root / "few", 12, unlabelled=0))
    with pytest.raises(SemifedError, match="under 20 training images"):
        threads.result("west")
    assert threads.result().history[-1]["clients"] == list(NAMES)


def test_a_version_mismatch_is_named(threads):
    threads.serve()
    until(lambda: threads.status("north"))
    identity = json.loads((threads.federation / "north.kit").read_text())["identity"]
    answer = threads._board.answer(identity, "line", Call(version="0.0.1", session="a").pack())
    assert b"The site has semifed 0.0.1" in answer
    assert "0.0.1" in threads.status("north")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"labels": 50}, "labels is for simulations"),
        ({"baselines": True}, "baselines is for simulations"),
        ({"method": "solo"}, "'solo' is for simulations"),
        ({"quorum": 4}, "needs 4 sites, and the federation has 3"),
        ({"deadline": 0}, "Bad value 0 for deadline"),
        ({"classes": ["cat", "Cat"]}, "two or more different names"),
    ],
)
def test_serve_refuses_before_anything_is_written(threads, settings, message):
    threads.serve(**settings)
    with pytest.raises(SemifedError, match=message):
        threads.result()
    assert not (threads.root / "run").exists()


def test_keys_are_for_their_owner_alone(threads):
    assert {path.stat().st_mode & 0o777 for path in threads.federation.iterdir()} == {0o600}


@pytest.mark.parametrize(
    ("names", "options", "message"),
    [
        (["North"], {}, "invited already"),
        (["../x"], {}, "cannot be called"),
        (["server"], {}, "cannot be called"),
        (["west"], {"port": 2}, "lead to localhost:1"),
    ],
)
def test_a_bad_invitation_changes_nothing(threads, names, options, message):
    before = {path: path.read_bytes() for path in threads.federation.iterdir()}
    with pytest.raises(SemifedError, match=message):
        semifed.invite("fine", *names, out=threads.federation, **options)
    assert {path: path.read_bytes() for path in threads.federation.iterdir()} == before
