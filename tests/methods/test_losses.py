"""Each loss, through the real client loop, against its equation written out by hand."""

import copy
import itertools

import pytest
import torch
from helpers import Federation, make_sites, small_model
from torch.nn import functional

from semifed import Part, Weights
from semifed.federation.local_training import LocalTraining
from semifed.federation.recipe import Recipe
from semifed.methods.consistency import Consistency
from semifed.methods.fixmatch import FixMatch
from semifed.methods.moon import Moon, contrastive_loss
from semifed.methods.vat import VirtualAdversarial


def one_step(tmp_path, part):
    """The step's inputs, and the gradient that the loop applied."""
    steps = []

    class Spy(Part):
        def loss(self, turn, step):
            steps.append(step)

    recipe = Recipe(1, (part, Spy()), LocalTraining(lr=1), local_steps=1)
    federation = Federation(recipe, make_sites((6, 10)), tmp_path)
    line = federation.play()[0]
    trained = dict(federation.learner.model.named_parameters())
    return steps[0], line, {n: p - trained[n] for n, p in small_model().named_parameters()}


def by_hand(step, unlabelled_loss):
    model = small_model()
    target = copy.deepcopy(model)(step.inputs["weak"]).logits.detach().softmax(1)
    logits = model(torch.cat([step.inputs["labelled"], step.inputs["strong"]])).logits
    loss = functional.cross_entropy(logits[:6], step.labels)
    (loss + unlabelled_loss(target, logits[6:].log_softmax(1))).backward()
    return {name: parameter.grad for name, parameter in model.named_parameters()}, target


def test_semifeds_local_step(tmp_path):
    step, _, gradient = one_step(tmp_path, Consistency(weight=2))
    expected, _ = by_hand(step, lambda p, log_q: 2 * (p * (p.log() - log_q)).sum(1).mean())
    torch.testing.assert_close(gradient, expected)


def test_fixmatch_divides_by_the_whole_batch(tmp_path):
    step, _, _ = one_step(tmp_path, FixMatch())
    confidence = small_model()(step.inputs["weak"]).logits.softmax(1).amax(1)
    threshold = confidence.sort().values[5:7].mean().item()

    def masked(p, log_q):
        return -(log_q[range(10), p.argmax(1)] * (p.amax(1) >= threshold)).sum() / 10

    step, line, gradient = one_step(tmp_path, FixMatch(threshold=threshold))
    torch.testing.assert_close(gradient, by_hand(step, masked)[0])
    assert line["mask_rate"] == pytest.approx(0.4)
    assert line["pseudo_labels"] == 4


def test_vats_direction_does_more_harm_than_a_random_one(tmp_path):
    step, line, _ = one_step(tmp_path, VirtualAdversarial(epsilon=1))
    inputs, model = torch.cat([step.inputs["labelled"], step.inputs["weak"]]), small_model()
    noise = functional.normalize(torch.randn(16, 192)).view(16, 3, 8, 8)
    clean, noisy = (model(x).logits.log_softmax(1) for x in (inputs, inputs + noise))
    assert line["loss_vat"] > 5 * (clean.exp() * (clean - noisy)).sum(1).mean()


def test_moons_loss_is_the_papers_log_softmax():
    z, z_global, z_previous = torch.randn(3, 5, 8)
    similar = torch.stack([functional.cosine_similarity(z, o) for o in (z_global, z_previous)], 1)
    expected = -(similar / 0.5).log_softmax(1)[:, 0].mean()
    torch.testing.assert_close(contrastive_loss(z, z_global, z_previous, 0.5), expected)


def test_moon_contrasts_with_the_clients_own_last_turn(tmp_path):
    seen = {}

    class Spy(Moon):
        def begin(self, turn):
            super().begin(turn)
            previous = Weights.read(turn.state, "previous").parameters if turn.state else None
            seen.setdefault(len(turn.pools.labelled), []).append([turn.round, previous])

        def finish(self, turn):
            super().finish(turn)
            seen[len(turn.pools.labelled)][-1].append(turn.trainee.parameters.clone())

    recipe = Recipe(8, (Spy(),), local_steps=2, clients_per_round=1)
    lines = Federation(recipe, make_sites((5, 0), (6, 0), (7, 0)), tmp_path).play()
    gaps = []
    for turns in seen.values():
        assert turns[0][1] is None
        assert "loss_moon" not in lines[turns[0][0] - 1]
        for (then, _, ended), (now, previous, _) in itertools.pairwise(turns):
            assert previous.equal(ended)
            gaps.append(now - then)
    assert max(gaps) > 1
