"""Replayed steps and interleaved clients, with a stand-in for CUDA graphs that runs on a CPU."""

from contextlib import contextmanager, nullcontext

import pytest
import torch
from helpers import Federation, make_sites
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import semifed
from semifed.federation import feed
from semifed.federation.learner import Learner
from semifed.federation.local_training import LocalTraining
from semifed.federation.recipe import Recipe
from semifed.methods.moon import Moon
from semifed.recipes.method import Method
from semifed.recipes.resolve import resolve


class Tape(TorchDispatchMode):
    """Like a graph, it repeats the kernels on the same memory, and none of the Python."""

    def __init__(self):
        super().__init__()
        self.kernels = []
        self.has_just_run = True

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        assert function is not torch.ops.aten._local_scalar_dense.default
        made = function(*args, **(kwargs or {}))
        if not function.is_view:
            self.kernels.append((function, args, kwargs or {}, made))
        return made

    @torch.no_grad()
    def replay(self):
        for function, args, kwargs, made in [] if self.has_just_run else self.kernels:
            again = function(*args, **kwargs)
            for old, new in zip(tree_leaves(made), tree_leaves(again), strict=True):
                if isinstance(old, torch.Tensor):
                    old.data.copy_(new)
        self.has_just_run = False


class TapeLane:
    device, entered, recordings = torch.device("cpu"), nullcontext, 0

    @contextmanager
    def recorded(self, work):
        TapeLane.recordings += 1
        with Tape() as tape:
            work()
        yield tape.replay

    def has_room_beside(self, lanes):
        return lanes < 3


@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
@pytest.mark.parametrize("method", ["semifed+moon", "auto+fixmatch+scaffold+fedprox", "sage"])
def test_replaying_and_interleaving_change_no_bit(monkeypatch, tmp_path, method, optimizer):
    monkeypatch.setitem(feed.CHUNK_VALUES, "cpu", 3 * 16 * 8 * 8 * 3)
    monkeypatch.setattr(TapeLane, "recordings", 0)
    sure = {"threshold": 0.3}
    parts = Method.parse(method).parts(
        {"fixmatch": sure, "sage": sure, "teacher": {"offset_lr": 0.1}}
    )
    client = LocalTraining(
        optimizer=optimizer, momentum=0.9, batch_size=16, unlabelled_batch_size=16
    )
    sites = make_sites((20, 150), (0, 100), (30, 110), (10, 0), (100, 20))

    def play(folder):
        federation = Federation(Recipe(2, parts, client), sites, tmp_path / folder)
        return federation.play(), federation.server.model

    log, model = play("eager")
    build = Learner.__init__

    def build_with_lane(self, *arguments):
        build(self, *arguments)
        self.lane = TapeLane()

    monkeypatch.setattr(Learner, "__init__", build_with_lane)
    replayed_log, replayed_model = play("replayed")
    assert TapeLane.recordings == 2 * 4
    assert replayed_log == log
    assert all(map(torch.equal, model, replayed_model, strict=True))


def test_only_what_is_known_to_repeat_is_replayed():
    class Counting(Moon):
        def loss(self, turn, step):
            turn.scratch["steps"] = turn.scratch.get("steps", 0) + 1

    def graphs(method, model="compact", own=(), **settings):
        config = semifed.Config(model=model, **{"graphs": True} | settings)
        return resolve(config, Method.parse(method, own), None)[1].graphs

    assert graphs("uda+moon")
    assert not graphs("uda+moon", graphs=False)
    assert not graphs("vat")
    assert not graphs("fedavg", own=[Counting])
    assert not graphs("fedavg", model="mine:network")
