import pytest
from helpers import same_weights, toy_images

import semifed
from semifed import Config, SemifedError
from semifed.presets import preset_names
from semifed.recipes.method import METHODS
from semifed.recipes.request import Request


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"round": 3}, "Unknown setting 'round'. Did you mean 'rounds'"),
        ({"lr": 0.1}, "Did you mean 'client.lr' or 'server.lr'"),
        ({"client.momentun": 0.1}, "Did you mean 'client.momentum'"),
        ({"sever.lr": 0.1}, "Did you mean 'server.lr'"),
        ({"method": "moon", "moon.mew": 1}, "Did you mean 'moon.mu'"),
        ({"method": "semifed+mon"}, "Did you mean 'moon'"),
        ({"model": "resnet-18"}, "Did you mean 'resnet18'"),
        ({"preset": "moon-cifar"}, "Did you mean 'moon-cifar10'"),
        ({"data": "cifar-10"}, "Did you mean 'cifar10'"),
        ({"partition": "dirichlit:0.5"}, "Did you mean 'dirichlet'"),
        ({"client.schedule": "cosin"}, "Did you mean 'cosine'"),
        ({"device": "cuda:99"}, "no device 'cuda:99'"),
        ({"rounds": 0}, "Bad value 0 for rounds"),
        ({"client.lr": float("nan")}, "Bad value nan for client.lr"),
        ({"labels": "110%"}, "Bad value '110%' for labels"),
        ({"labels": 2}, "less than one for each of the 3 classes"),
        ({"labels": 500}, "there are 192 labels"),
        ({"labels_at": "clients:9"}, "more than the 3 clients"),
        ({"moon.mu": 1}, "'moon.mu' would have no effect"),
        ({"method": "solo+moon"}, "nothing to act on"),
        ({"method": "fedprox", "local_steps": 1}, "does nothing in a turn of one step"),
        (
            {"method": "semifed", "vote.rounds": [9]},
            "vote in round 9, but the run ends with round 3",
        ),
        ({"method": "semifed", "vote.agreement": 5}, "only 4 models vote"),
        (
            {"method": "semifed", "vote.rounds": [1, 2], "vote.thresholds": [0.1] * 3},
            "one for each",
        ),
        ({"local_epochs": 1}, "not both"),
        ({"clients_per_round": 4}, "there are 3 clients"),
        ({"score_on": "validation"}, "validation=30%"),
        ({"model": "moon-cnn", "width": None}, "16 pixels or more"),
    ],
)
def test_a_bad_setting_is_refused_before_anything_is_written(train, tmp_path, settings, message):
    with pytest.raises(SemifedError, match=message):
        train(**settings)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("method", [*METHODS, "semifed+moon", "auto+scaffold"])
def test_every_bare_method_learns(train, method):
    assert train(method=method, rounds=15).accuracy > 0.85


@pytest.mark.parametrize("rounds", [1, 2, 3, 10])
@pytest.mark.parametrize("preset", [None, "semifed-cifar10"])
def test_the_vote_always_falls_inside_the_run(train, rounds, preset):
    result = train(method="semifed", preset=preset, rounds=rounds)
    voted = [line["round"] for line in result.history if "accepted" in line]
    assert voted
    assert voted == result.config.part_sections["vote"]["rounds"]
    assert voted[-1] < max(rounds, 2)


def test_the_order_of_joined_methods_does_not_matter(train):
    assert same_weights(train(method="fedprox+scaffold"), train(method="scaffold+fedprox"))


def test_the_resolved_settings_repeat_the_run(train, tmp_path):
    first = train(method="semifed+moon", rounds=None, local_steps=None, effort=0.02)
    again = semifed.run(
        first.folder / "config.toml", data=toy_images(), out=tmp_path / "again", quiet=True
    )
    assert same_weights(first, again)
    assert again.config == first.config


PAPERS = {
    "semifed-cifar10": {
        "rounds": 300,
        "local_epochs": 10,
        "model": "resnet50",
        "projection": 0,
        "client.lr": 0.3,
        "client.nesterov": True,
        "client.weight_decay": 1e-4,
        "server.weighting": "equal",
        "vote.rounds": [50, 100, 200],
        "vote.thresholds": [0.9, 0.85, 0.7],
    },
    "semifed-cifar10-iid": {"partition": "iid", "vote.thresholds": [0.98]},
    "semifed-svhn": {"local_epochs": 5, "vote.rounds": [50, 100], "augment.mirror": False},
    "moon-cifar10": {
        "rounds": 100,
        "model": "moon-cnn",
        "moon.mu": 5,
        "client.lr": 0.01,
        "dirichlet_rule": "moon",
    },
    "moon-cifar100": {
        "model": "resnet50",
        "moon.mu": 1,
        "augment.rotate": 15,
        "augment.padding": "zeros",
    },
    "moon-tiny-imagenet": {
        "rounds": 20,
        "augment.shift": 0,
        "augment.mirror": False,
        "augment.rotate": 0,
    },
    "moon-cifar100-50-clients": {"clients": 50, "rounds": 200, "moon.mu": 10},
    "moon-cifar100-100-clients": {"clients": 100, "clients_per_round": 20, "rounds": 500},
}


@pytest.mark.parametrize("preset", PAPERS)
def test_presets_hold_the_papers_settings(preset):
    settings = Request.of(Config(preset=preset)).config.given()
    for key, value in PAPERS[preset].items():
        section, _, name = key.rpartition(".")
        assert (settings[section] if section else settings)[name] == value
    assert set(preset_names()) == {"demo", *PAPERS}


def test_a_preset_serves_its_baselines_too():
    (part,) = Request.of(Config(preset="moon-cifar100", method="fedprox")).active_parts()
    assert (part.name, part.mu) == ("fedprox", 0.001)


VARIANTS = (
    "semifed-cifar10-iid",
    "semifed-svhn",
    "moon-cifar100",
    "moon-cifar100-50-clients",
    "moon-tiny-imagenet",
)


@pytest.mark.parametrize(
    "preset", [pytest.param(name, marks=[pytest.mark.slow] * (name in VARIANTS)) for name in PAPERS]
)
def test_each_preset_trains_on_data_of_its_shape(tmp_path, preset):
    """With its own network and split. Only the amount of work is cut."""
    side, classes = {"moon-tiny-imagenet": (64, 200)}.get(
        preset, (32, 100 if "cifar100" in preset else 10)
    )
    semi = preset.startswith("semifed")
    result = semifed.run(
        preset=preset,
        data=semifed.Data(
            toy_images(24 if semi else 1000, side, classes), toy_images(4, side, seed=1)
        ),
        rounds=1,
        local_steps=2,
        clients_per_round=1,
        client={"batch_size": 2, "unlabelled_batch_size": 2},
        workers=1,
        report=False,
        out=tmp_path / "run",
        quiet=True,
        **({"labels": 10} if semi else {}),
    )
    assert result.history[0]["loss"] > 0
    assert ("accepted" in result.history[0]) == semi
