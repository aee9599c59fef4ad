import pytest
import timm
import torch
from helpers import same_weights, toy_images, weights_of, write_photos
from safetensors.torch import load_file, save_file

import semifed
from semifed import SemifedError
from semifed.models import pretrained


def backbone_moved(result, settings):
    saved, original = weights_of(result.folder), load_file(settings["weights"])
    return not all(
        saved[f"backbone.network.{k}"].equal(v) for k, v in original.items() if "fc." not in k
    )


def test_a_frozen_backbone_stays_put_and_only_the_head_travels(train, backbone):
    result = train(**backbone, rounds=40)
    assert not backbone_moved(result, backbone)
    head = sum(
        t.nbytes for name, t in weights_of(result.folder).items() if name.startswith("head.")
    )
    assert result.history[0]["bytes_sent"] == 3 * 2 * head
    assert result.accuracy > 0.8
    assert result.config.pixel_mean == timm.models.get_pretrained_cfg("test_resnet").mean


def test_resume_refuses_a_backbone_that_has_changed(train, backbone, tmp_path):
    weights = load_file(backbone["weights"])
    save_file(weights, path := tmp_path / "mine.safetensors")
    folder = train(**backbone | {"weights": path}).folder
    (folder / "summary.json").unlink()
    save_file({name: tensor * 2 for name, tensor in weights.items()}, path)
    with pytest.raises(SemifedError, match=r"mine\.safetensors' have changed"):
        semifed.resume(folder, data=toy_images(), quiet=True)
    save_file(weights, path)
    assert len(semifed.resume(folder, data=toy_images(), quiet=True).history) == 3


def test_features_are_computed_once(train, backbone, monkeypatch):
    train(**backbone)
    seen, forward = [], pretrained.Backbone.forward
    monkeypatch.setattr(
        pretrained.Backbone, "forward", lambda self, x: seen.append(len(x)) or forward(self, x)
    )
    train(**backbone, seed=1)
    assert sum(seen) == 1  # The trial pass that checks the image size.


def test_fine_tuning_moves_the_backbone_at_its_own_rate(train, backbone):
    tuned = train(**backbone, frozen=False)
    assert backbone_moved(tuned, backbone)
    assert not same_weights(tuned, train(**backbone, frozen=False, client={"backbone_lr": 0.9}))


@pytest.mark.parametrize("method", ["auto", "moon", "vat", "uda", "semifed", "fedprox", "scaffold"])
def test_each_method_does_something_on_frozen_features(train, backbone, method):
    result = train(**backbone, method=method, rounds=5)
    config = result.config.given()
    same = {key: config[key] for key in ("projection", "client", "server", "augment")}
    assert not same_weights(result, train(**backbone, **same, method="fedavg", rounds=5))


def test_strong_views_of_the_features_are_used(train, backbone):
    one, two = (train(**backbone, method="uda", feature_views=views) for views in (1, 2))
    assert not same_weights(one, two)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"method": "moon", "projection": 0}, "MOON would do nothing"),
        ({"method": "uda", "feature_views": 0, "augment.feature_dropout": 0}, "no strong view"),
        ({"model": "timm:test_resnt"}, "Did you mean 'test_resnet'"),
        ({"model": "timm:test_vit"}, "do not load into timm:test_vit"),
        ({"model": "compact"}, "weights needs --model timm:NAME"),
        ({"weights": "missing.pt"}, "no weights file"),
    ],
)
def test_what_cannot_work_is_refused(train, backbone, settings, message):
    with pytest.raises(SemifedError, match=message):
        train(**backbone | settings)


def test_auto_picks_by_image_size_and_names_the_alternative(train, monkeypatch):
    def offline(name, **options):
        raise OSError("no connection")

    monkeypatch.setattr(timm, "create_model", offline)
    with pytest.raises(
        SemifedError, match=r"vit_small_patch14_dinov2.*no connection.*--weights.*--model compact"
    ):
        train(data=toy_images(12, side=100), model="auto", width=None, labels=None)
    assert "compact, from scratch, because" in train(model="auto").summary["notes"][0]


def test_your_own_network_by_name(train, tmp_path, monkeypatch):
    (tmp_path / "my_nets.py").write_text(
        "from torch import nn\n"
        "def build(classes):\n"
        "    return nn.Sequential(nn.Flatten(), nn.LazyLinear(classes))\n"
        "def wrong(classes):\n"
        "    return build(classes + 1)\n"
    )
    monkeypatch.chdir(tmp_path)
    result = train(model="my_nets:build", width=None, rounds=10, workers=2)
    assert result.accuracy == semifed.load(result.folder).evaluate(toy_images())["accuracy"] > 0.6
    with pytest.raises(SemifedError, match="the data has 3 classes"):
        train(model="my_nets:wrong", width=None)


def test_a_module_from_python_is_copied_and_needed_again(train):
    network = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(192, 3))
    before = network[1].weight.clone()
    result = train(model=network, width=None)
    assert network[1].weight.equal(before)
    assert len(result.predict(toy_images(5)[0])) == 5
    with pytest.raises(SemifedError, match="model=your_network"):
        semifed.load(result.folder)


def test_a_new_run_starts_from_an_earlier_model_with_classes_matched_by_name(
    train, photos, tmp_path
):
    first = train(data=photos, labels=None, rounds=10)
    more = write_photos(tmp_path / "more", classes=("ant", "dog", "fox"), seed=1)
    second = train(data=more, labels=None, init=first.folder, width=None, client={"lr": 0})
    old, new = (weights_of(run.folder)["head.classifier.weight"] for run in (first, second))
    assert second.model.classes == ["ant", "dog", "fox"]
    assert new[1:].equal(old[1:])
    with pytest.raises(SemifedError, match="has width=8"):
        train(data=more, init=first.folder, width=16)


def test_what_an_earlier_model_trained_on_is_never_held_out(train, photos):
    first = train(data=photos, labels=None)
    second = train(data=photos, labels=None, init=first.folder, seed=1)
    held_out = [
        load_file(run.folder / "images.safetensors")["test"].tolist() for run in (first, second)
    ]
    assert held_out[0] == held_out[1]


def test_init_keeps_what_the_earlier_run_was_told_about_the_data(train, photos):
    first = train(data=photos, labels=None, unlabelled=["fox"], augment={"mirror": False})
    second = train(data=photos, labels=None, init=first.folder)
    assert (second.model.classes, second.config.augment.mirror) == (["cat", "dog"], False)
