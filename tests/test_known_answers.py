"""Cases with known answers. Each is a fault that users have reported in other libraries."""

import copy
import itertools
import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import Federation, make_sites, same_weights, small_model, toy_images
from torch import nn

import semifed
from semifed.core.message import Message, Weights
from semifed.core.part import Part
from semifed.data.augment import Augmentation
from semifed.data.catalogue import ReadOptions
from semifed.data.partition import Partition
from semifed.data.readers import read_data
from semifed.data.simulate import Layout
from semifed.data.simulate import make_sites as simulate_sites
from semifed.federation.aggregation import RunningMean
from semifed.federation.local_training import LocalTraining
from semifed.federation.recipe import Recipe
from semifed.federation.server_step import ServerStep
from semifed.methods.consistency import Consistency, kl_divergence
from semifed.methods.fedprox import FedProx
from semifed.methods.fixmatch import FixMatch
from semifed.methods.moon import Moon, contrastive_loss
from semifed.methods.scaffold import Scaffold
from semifed.methods.teacher import Teacher
from semifed.methods.vat import VirtualAdversarial
from semifed.methods.vote import Vote
from semifed.models.classifier import Classifier
from semifed.models.flat import FlatModel
from semifed.models.user_network import OwnHead


def vector(*values):
    return Weights(torch.tensor(values), torch.zeros(0), torch.zeros(0, dtype=torch.int64))


@pytest.mark.parametrize("optimizer", ["sgd", "adam", "muon"])
def test_batch_norm_buffers_are_averaged_and_bypass_the_server_optimiser(optimizer):
    norm = nn.BatchNorm2d(1)
    flat = FlatModel(norm, torch.device("cpu"))
    start = flat.weights()
    mean = RunningMean(start)
    for running_mean, images in ((0, 10), (4, 30)):
        norm.running_mean.fill_(running_mean)
        norm.num_batches_tracked.fill_(images)
        mean.add(flat.weights(), images)
    step = ServerStep(optimizer=optimizer, lr=7, momentum=0.9)
    flat.load(step.apply(start, mean.change(), Message(), flat.slots, 1, 1))
    assert norm.running_mean.item() == 3
    assert norm.num_batches_tracked.dtype == torch.int64
    assert norm.num_batches_tracked.shape == ()


@pytest.mark.parametrize("optimizer", ["sgd", "adam", "muon"])
def test_sampled_clients_at_lr_zero_change_no_parameter(tmp_path, optimizer):
    recipe = Recipe(
        3, client=LocalTraining(lr=0), server=ServerStep(optimizer=optimizer), clients_per_round=2
    )
    federation = Federation(recipe, make_sites(*[(5 + n, 0) for n in range(10)]), tmp_path)
    before = federation.server.model.parameters.clone()
    assert [len(line["clients"]) for line in federation.play()] == [2, 2, 2]
    assert federation.server.model.parameters.equal(before)


@pytest.mark.parametrize("changes", list(itertools.permutations([1.0, 2.0, -1.0])))
def test_the_mean_is_the_same_in_every_order(changes):
    start, replies = vector(1.0), [vector(1 + change) for change in changes]
    mean = RunningMean(start)
    for reply in replies:
        mean.add(reply, 1)
    model = ServerStep().apply(start, mean.change(), Message(), [], 1, 1)
    assert model.parameters.item() == pytest.approx(5 / 3)
    assert start.parameters.item() == 1
    assert [reply.parameters.item() for reply in replies] == [1 + change for change in changes]


def test_fedprox_penalty_and_gradient():
    class Trainee:
        parameters = torch.tensor([1.0, 1.0])
        logged = {}
        log = logged.__setitem__

    turn = semifed.Turn(1, 1, Trainee(), None, 0, None, 0, Message(), Message())
    part, gradient = FedProx(mu=0.1), torch.zeros(2)
    part.begin(turn)
    Trainee.parameters += torch.tensor([3.0, 4.0])
    part.correct(turn, gradient)
    assert Trainee.logged["loss_fedprox"].item() == pytest.approx(1.25)
    assert gradient.tolist() == pytest.approx([0.3, 0.4])


def test_kl_divergence_and_its_constant_target():
    target = torch.tensor([[0.9, 0.1]]).log().requires_grad_()
    prediction = torch.tensor([[0.5, 0.5]]).log().requires_grad_()
    divergence = kl_divergence(target, prediction)
    divergence.backward()
    assert divergence.item() == pytest.approx(0.3681, abs=1e-4)
    assert target.grad is None
    assert prediction.grad[0].tolist() == pytest.approx([-0.4, 0.4])


def test_moon_with_equal_previous_and_global_features():
    z, other = torch.randn(4, 8, requires_grad=True), torch.randn(4, 8)
    loss = contrastive_loss(z, other, other, tau=0.5)
    loss.backward()
    assert loss.item() == pytest.approx(math.log(2))
    assert not z.grad.any()


@pytest.mark.parametrize(
    ("method", "key"),
    [
        ("moon", "moon.mu"),
        ("fedprox", "fedprox.mu"),
        ("uda", "consistency.weight"),
        ("vat", "vat.weight"),
        ("fixmatch", "fixmatch.weight"),
        ("sage", "sage.weight"),
        ("auto", "teacher.weight"),
    ],
)
def test_a_term_of_no_weight_is_fedavg_to_the_bit(train, method, key):
    fedavg = train(method="fedavg")
    assert same_weights(train(method=method, **{key: 0}), fedavg)
    assert not same_weights(train(method=method, **{key: 1}), fedavg)


def test_fedavg_with_one_client_is_central(train):
    assert same_weights(train(method="fedavg", clients=1), train(method="central"))


class OneWeight(nn.Module):
    """Its logits are constant, so the cross-entropy has no gradient."""

    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(1))

    def forward(self, images):
        return torch.zeros(len(images), 3), self.weight.expand(len(images), 1)


class Quadratic(Part):
    """curvature / 2 * (w - optimum)^2, with the site's own curvature and optimum."""

    def loss(self, turn, step):
        curvature, optimum = (1.0, 0.0) if len(turn.pools.labelled) == 10 else (4.0, 1.0)
        return curvature / 2 * (step.outputs["labelled"].features.mean() - optimum) ** 2


@pytest.mark.parametrize(("momentum", "per_round"), [(0, None), (0.5, None), (0, 1)])
def test_scaffold_finds_the_optimum_that_fedavg_misses(tmp_path, momentum, per_round):
    def final_weight(*parts):
        model = Classifier(OneWeight(), OwnHead(), 3, [0.5] * 3, [0.25] * 3)
        client = LocalTraining(lr=0.02, momentum=momentum, batch_size=2)
        recipe = Recipe(
            120, (Quadratic(), *parts), client, local_steps=8, clients_per_round=per_round
        )
        federation = Federation(recipe, make_sites((10, 0), (30, 0)), tmp_path, model)
        federation.play()
        return federation.server.model.parameters.item()

    optimum = (30 * 4 * 1.0) / (10 * 1 + 30 * 4)
    assert final_weight(Scaffold()) == pytest.approx(optimum, abs=1e-4)
    assert final_weight() != pytest.approx(optimum, abs=5e-3)


def test_scaffold_stays_finite_with_very_unequal_clients(tmp_path):
    recipe = Recipe(4, (Scaffold(),), LocalTraining(lr=0.05, momentum=0.9))
    federation = Federation(recipe, make_sites((20, 0), (2000, 0)), tmp_path)
    lines = federation.play()
    assert federation.server.model.is_finite()
    assert lines[-1]["loss"] < lines[0]["loss"]


@pytest.mark.parametrize(
    "part", [VirtualAdversarial(), Moon(), Vote(rounds=(1, 2), thresholds=(1.0,))], ids=str
)
def test_extra_passes_leave_batch_norm_alone(tmp_path, part):
    def buffers(*parts):
        # At lr 0 the weights stand still, so only the passes themselves can change the buffers.
        recipe = Recipe(2, parts, LocalTraining(lr=0), ServerStep(weighting="equal"), local_steps=2)
        federation = Federation(recipe, make_sites((20, 20), (20, 20)), tmp_path)
        federation.play()
        return federation.server.model[1:]

    for with_part, without in zip(buffers(part), buffers(), strict=True):
        assert with_part.equal(without)


def test_evaluation_leaves_batch_norm_alone(tmp_path):
    federation = Federation(Recipe(1), make_sites((20, 0)), tmp_path)
    federation.play()
    before = copy.deepcopy((federation.server.model, federation.learner.weights()))
    first, second = (federation.server.evaluate("test", ["site-0"], final=True) for _ in "12")
    assert first.total.losses.equal(second.total.losses)
    after = federation.server.model, federation.learner.weights()
    for old, new in zip(before, after, strict=True):
        assert old.buffers.equal(new.buffers)
        assert old.counters.equal(new.counters)


EVERY_KIND_OF_PART = [
    (),
    (Vote(rounds=(1,), thresholds=(0.0,)), Consistency(), Moon()),
    (Teacher(start=0),),
    (FixMatch(), Scaffold(), FedProx()),
    (VirtualAdversarial(),),
]


@pytest.mark.parametrize("parts", EVERY_KIND_OF_PART)
def test_clients_of_awkward_sizes(tmp_path, parts):
    sites = make_sites((0, 0), (1, 0), (2, 3), (65, 65), (0, 7), (9, 0), (0, 1))
    # Its last map is 1x1, where BatchNorm cannot take a batch of one.
    model = small_model()
    model.backbone[0] = nn.Conv2d(3, 4, 8)
    federation = Federation(Recipe(2, parts), sites, tmp_path, model)
    line = federation.play()[-1]
    with_labels = ["site-1", "site-2", "site-3", "site-5"]
    assert line["clients"] == (sorted([*with_labels, "site-4", "site-6"]) if parts else with_labels)
    assert federation.server.model.is_finite()


def test_clients_that_sit_out_are_named(train):
    result = train(method="fedavg", labels_at="clients:2")
    assert any(
        "no labelled images" in note and "client-2" in note for note in result.summary["notes"]
    )
    waiting = train(method="pseudo-label", labels_at="clients:2").history[0]
    assert waiting["skipped"] == ["client-2"]


@pytest.mark.parametrize("rule", ["semifed", "moon"])
def test_a_thousand_clients_at_a_small_alpha(rule):
    images, labels = np.zeros((50_000, 1, 1), np.uint8), np.arange(50_000) % 10
    catalogue = read_data((images, labels), ReadOptions())
    layout = Layout(Partition.parse("dirichlet:0.1"), 1000, 4000, dirichlet_rule=rule)
    sites = simulate_sites(catalogue, layout)
    assert sorted(np.concatenate([site.rows for site in sites])) == list(range(50_000))
    assert sum((site.labels >= 0).sum() for site in sites) == 4000
    if rule == "moon":
        assert min(len(site.rows) for site in sites) >= 10
        with pytest.raises(semifed.SemifedError, match="cannot cover 10,000 clients"):
            simulate_sites(catalogue, replace(layout, clients=10_000))


def test_copies_of_one_image_get_independent_draws():
    copies = torch.from_numpy(toy_images(1, side=32)[0]).expand(64, -1, -1, -1)
    generator = torch.Generator().manual_seed(0)
    strong = Augmentation(shift=4).strong(copies, generator)
    weak = Augmentation(shift=4).weak(copies, generator)
    assert len(strong.flatten(1).unique(dim=0)) == 64
    # There are only 162 crops and flips, of which 64 independent draws hit about 53.
    assert len(weak.flatten(1).unique(dim=0)) > 42


@pytest.mark.parametrize("parts", EVERY_KIND_OF_PART[1:4])
def test_hidden_labels_reach_only_the_diagnostics(tmp_path, parts):
    parts = [FixMatch(threshold=0) if isinstance(part, FixMatch) else part for part in parts]
    sites = make_sites((12, 40), (12, 40))
    rng = np.random.default_rng(0)
    shuffled = [replace(site, truth=rng.permutation(site.truth)) for site in sites]
    recipe = Recipe(8, tuple(parts), LocalTraining(lr=0.3), local_steps=3)
    honest, confused = (Federation(recipe, own, tmp_path) for own in (sites, shuffled))
    assert honest.play() != confused.play()
    assert honest.server.model.parameters.equal(confused.server.model.parameters)


SGD = {"server.optimizer": "sgd", "method": "fedavg"}
VOTING = {"method": "pseudo-label", "vote.thresholds": [0.0], "vote.rounds": [1]}
HYPER_PARAMETERS = [
    (SGD, "client.lr", 0.1),
    (SGD, "client.schedule", "step"),
    (SGD, "client.momentum", 0.5),
    (SGD, "client.nesterov", False),
    (SGD, "client.weight_decay", 0.1),
    (SGD, "client.optimizer", "adamw"),
    (SGD, "client.batch_size", 4),
    (SGD, "client.label_smoothing", 0.3),
    (SGD, "client.max_gradient_norm", 0.01),
    (SGD, "server.lr", 0.5),
    (SGD, "server.momentum", 0.5),
    (SGD, "server.optimizer", "adam"),
    (SGD, "server.schedule", "cosine"),
    (SGD, "server.warmup", 2),
    (SGD, "server.combine", "median"),
    (SGD | {"server.combine": "trimmed-mean", "clients": 5}, "server.trim", 0.4),
    (SGD, "server.average", 0.5),
    (SGD | {"partition": "dirichlet:0.5"}, "server.weighting", "equal"),
    ({}, "server.vector_lr", 0.1),
    ({}, "client.unlabelled_batch_size", 4),
    ({}, "seed", 1),
    ({}, "rounds", 4),
    ({}, "local_steps", 3),
    ({"local_steps": None}, "local_epochs", 3),
    ({"local_steps": None, "rounds": None, "effort": 0.001}, "effort", 0.2),
    ({}, "clients", 4),
    ({}, "clients_per_round", 2),
    ({}, "labels", 30),
    ({}, "labels_at", "server"),
    ({}, "partition", "classes:2"),
    ({"partition": "dirichlet:0.1", "clients": 6}, "dirichlet_rule", "moon"),
    ({}, "precision", "bfloat16"),
    ({}, "pixel_mean", [0.3]),
    ({}, "pixel_std", [0.5]),
    ({}, "image_size", 10),
    ({}, "projection", 8),
    ({}, "augment.shift", 2),
    ({}, "augment.padding", "zeros"),
    ({}, "augment.mirror", False),
    ({}, "augment.rotate", 15),
    ({}, "augment.colour", False),
    ({}, "augment.operations", 3),
    ({}, "augment.magnitude", 0.2),
    ({}, "augment.cutout", 0.1),
    ({}, "augment.strong_labelled", 0.9),
    ({}, "teacher.weight", 3),
    ({}, "teacher.keep", 0.3),
    ({}, "teacher.start", 0.3),
    ({}, "teacher.smoothing", 0.4),
    ({"client.batch_size": 4, "teacher.start": 0.5}, "teacher.warm_up", 2),
    ({}, "teacher.second_opinions", 0),
    ({}, "teacher.doubt", 0),
    ({}, "teacher.temperature", 1),
    ({"teacher.start": 0.3}, "teacher.debias", 0),
    ({}, "client.batch_statistics", 0.3),
    ({"partition": "classes:1"}, "teacher.prior", 0),
    ({"partition": "classes:1"}, "teacher.adjust", 0),
    ({"method": "sage"}, "sage.threshold", 0.1),
    ({"method": "sage", "sage.threshold": 0.1}, "sage.weight", 3),
    ({"method": "sage", "sage.threshold": 0.1}, "sage.half_gap", 1),
    ({"method": "uda"}, "consistency.weight", 3),
    ({"method": "fixmatch"}, "fixmatch.threshold", 0.1),
    ({"method": "fixmatch", "fixmatch.threshold": 0.1}, "fixmatch.weight", 3),
    ({"method": "vat"}, "vat.weight", 3),
    ({"method": "vat"}, "vat.epsilon", 5),
    ({"method": "vat"}, "vat.probe", 3),
    ({"method": "moon"}, "moon.mu", 3),
    ({"method": "moon"}, "moon.tau", 0.1),
    ({"method": "fedprox"}, "fedprox.mu", 3),
    (VOTING, "vote.rounds", [2]),
    (VOTING, "vote.thresholds", [1.0]),
    (VOTING | {"partition": "classes:1", "client.lr": 1}, "vote.agreement", 1),
    (VOTING, "vote.cap", 3),
]


@pytest.mark.parametrize(("base", "key", "value"), HYPER_PARAMETERS)
def test_each_hyper_parameter_changes_the_result(train, base, key, value):
    assert not same_weights(train(**base), train(**base | {key: value}))


def test_the_saved_model_scores_what_the_last_round_logged(train):
    images, labels = toy_images(seed=1)
    # Wrong labels in the test split make the accuracy wander, so the last is not the best.
    labels = np.random.default_rng(0).permutation(labels)
    result = train(data=semifed.Data(toy_images(), test=(images, labels)), rounds=12, eval_every=1)
    curve = [line["accuracy"] for line in result.history]
    assert result.accuracy == curve[-1] < max(curve)
    predicted = semifed.load(result.folder).predict(images).labels
    assert np.mean(np.array(predicted) == labels.astype(str)) == result.accuracy
