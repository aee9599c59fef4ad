"""What only a real GPU can show. `benchmarks/gpu.sh` runs these."""

import pytest
import torch
from helpers import same_weights, toy_images

import semifed

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")

CUDA = {"device": "cuda", "precision": "auto", "deterministic": True, "graphs": True}


@pytest.mark.parametrize("method", ["auto", "semifed+moon", "fixmatch+scaffold+fedprox", "sage"])
def test_it_learns_and_graphs_change_no_bit(train, method):
    settings = CUDA | {"method": method, "rounds": 12, "local_steps": 7}
    replayed, eager = (train(**settings | {"graphs": graphs}) for graphs in (True, False))
    assert replayed.accuracy > 0.85
    assert same_weights(replayed, eager)
    assert [line["loss"] for line in replayed.history] == [line["loss"] for line in eager.history]


@pytest.mark.parametrize("method", ["auto+moon", "vat"])
def test_it_learns_with_cudnns_fastest_kernels(train, method):
    client = {"optimizer": "adamw", "max_gradient_norm": 1}
    settings = {"method": method, "rounds": 12, "local_steps": 7, "client": client}
    assert train(**CUDA | {"deterministic": False}, **settings).accuracy > 0.85


@pytest.mark.parametrize(("model", "steps"), [("moon-cnn", 600), ("resnet18", 7)])
def test_the_papers_networks_are_replayed_to_the_bit(train, model, steps):
    settings = CUDA | {"data": toy_images(side=32), "model": model, "width": None, "rounds": 2}
    settings |= {"method": "uda+moon", "local_steps": steps}
    assert same_weights(train(**settings), train(**settings | {"graphs": False}))


def test_workers_change_no_bit(train):
    settings = CUDA | {"method": "auto+moon", "local_steps": 7}
    assert same_weights(train(**settings, workers=1), train(**settings, workers=2))


def test_memory_does_not_grow_with_the_rounds(train):
    def peak(rounds):
        torch.cuda.reset_peak_memory_stats()
        train(**CUDA, method="moon", local_steps=7, rounds=rounds)
        return torch.cuda.max_memory_reserved()

    few = peak(4)
    assert peak(40) < 2 * few


def test_a_cpu_gives_the_saved_model_the_same_score(train):
    result = train(**CUDA, rounds=10)
    images = toy_images(seed=1)
    scores = [
        semifed.load(result.folder, device=device, quiet=True).evaluate(images)["accuracy"]
        for device in ("cuda", "cpu")
    ]
    assert scores[0] == scores[1] > 0.8


def test_a_frozen_backbone_is_replayed_to_the_bit(train, backbone):
    settings = CUDA | backbone | {"local_steps": 7}
    assert same_weights(train(**settings), train(**settings | {"graphs": False}))
