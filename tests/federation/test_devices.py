"""The GPU path. On the meta device, a tensor left on the CPU or a wait for a value is an error."""

import pytest
import torch
from helpers import make_sites, small_model, toy_images
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from semifed import Message, Pools, Turn
from semifed.data.augment import Augmentation
from semifed.data.views import FeatureViews, PixelViews
from semifed.federation.client import Assignment, train
from semifed.federation.learner import Learner
from semifed.federation.local_training import LocalTraining
from semifed.federation.recipe import Recipe
from semifed.methods.consistency import Consistency
from semifed.methods.fedprox import FedProx
from semifed.methods.fixmatch import FixMatch
from semifed.methods.moon import Moon
from semifed.methods.sage import Sage
from semifed.methods.scaffold import Scaffold
from semifed.methods.vat import VirtualAdversarial

META = torch.device("meta")


class OneDevice(TorchDispatchMode):
    """As on a GPU, only copies and indexing may mix devices; meta by itself lets more pass."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        tensors = [
            t for t in tree_leaves((args, kwargs)) if isinstance(t, torch.Tensor) and t.dim()
        ]
        if function.overloadpacket.__name__ not in ("copy_", "index"):
            assert len({tensor.device for tensor in tensors}) <= 1, function
        return function(*args, **(kwargs or {}))


@pytest.mark.parametrize("frozen", [False, True])
def test_no_step_mixes_devices_or_waits_for_a_value(monkeypatch, frozen):
    # The fused update has no meta kernel.
    monkeypatch.setattr(LocalTraining, "optimisers", lambda *arguments: [])
    augmentation = Augmentation(shift=1, rotate=10, strong_labelled=0.5, feature_dropout=0.3)
    model, views = small_model(), PixelViews(torch.from_numpy(toy_images()[0]), augmentation, META)
    start = Learner(small_model(), views, torch.device("cpu"), Recipe(1)).weights()
    if frozen:
        features = torch.randn(240, 4)
        model, views = (
            model.head_alone(),
            FeatureViews(features, [features] * 2, augmentation, META),
        )
        start = Learner(small_model().head_alone(), views, torch.device("cpu"), Recipe(1)).weights()
    learner = Learner(model, views, META, Recipe(1))
    learner.start_turn(torch.from_numpy(make_sites((40, 200))[0].rows))
    monkeypatch.setattr(Moon, "finish", lambda *arguments: None)
    monkeypatch.setattr(Scaffold, "finish", lambda *arguments: None)

    parts = Consistency(), FixMatch(), Sage(), VirtualAdversarial(), Moon(), Scaffold(), FedProx()
    pools = Pools(torch.arange(40), torch.arange(40) % 3, torch.arange(40, 240))
    inbox = Message({"control": start.parameters})
    turns = [
        (p, Turn(2, 2, learner, pools, 0, start, 0, start.as_message("previous"), inbox))
        for p in parts
    ]
    recipe = Recipe(2, parts, LocalTraining(max_gradient_norm=1), local_steps=2)
    with OneDevice():
        list(train(learner, recipe, turns, pools, Assignment("site", 2)))
    assert learner.turn_log._counts["loss"] == 2
