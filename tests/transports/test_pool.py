import os

import pytest
import torch
from helpers import same_weights
from torch import nn

from semifed import Part, SemifedError


def test_own_parts_and_networks_reach_the_workers_and_dropout_repeats(train):
    class Chatty(Part):
        def loss(self, turn, step):
            print("a stray line on stdout")
            return (
                step.outputs["labelled"].logits.square().mean()
                * torch.rand(1, generator=turn.generator)[0]
            )

    network = nn.Sequential(nn.Flatten(), nn.Dropout(), nn.Linear(192, 3))
    one, two = (
        train(model=network, width=None, parts=[Chatty()], clients=20, workers=n) for n in (1, 2)
    )
    assert same_weights(one, two)


def test_clients_alone_share_the_pool(train):
    one, two = (train(method="solo", workers=n).folder / "models" for n in (1, 2))
    assert [p.read_bytes() for p in sorted(one.iterdir())] == [
        p.read_bytes() for p in sorted(two.iterdir())
    ]


def test_an_error_in_a_worker_reaches_the_caller(train):
    class Broken(Part):
        def begin(self, turn):
            raise KeyError("my mistake")

    with pytest.raises(KeyError, match="my mistake"):
        train(parts=[Broken()], workers=2)


def test_a_dead_worker_is_reported(train):
    class Fatal(Part):
        def begin(self, turn):
            os._exit(9)

    with pytest.raises(SemifedError, match=r"A worker died \(status 9\)"):
        train(parts=[Fatal()], workers=2)
