import pytest
import torch
from helpers import Federation, make_sites
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from semifed import Message, Part, SemifedError
from semifed.core.part import Round, Update
from semifed.federation.local_training import LocalTraining
from semifed.federation.recipe import Recipe
from semifed.federation.server_step import ServerStep
from semifed.methods import class_offsets
from semifed.methods.class_mix import ClassMix
from semifed.methods.sage import blended_targets
from semifed.methods.teacher import Teacher, confidence_weights


def guesses(*counts):
    labels = torch.repeat_interleave(torch.arange(len(counts)), torch.tensor(counts))
    return functional.one_hot(labels, len(counts)).float()


def test_weights_fall_only_below_the_mean_confidence():
    weights = confidence_weights(torch.tensor([0.5, 0.7, 0.9]), doubt=1)
    assert weights.tolist() == pytest.approx([torch.e**-1.5, 1, 1])


@given(st.lists(st.floats(0.01, 1), min_size=3, max_size=30), st.floats(0.1, 1))
def test_weights_do_not_depend_on_the_scale_of_confidence(values, scale):
    """Top probabilities are near 1 with 2 classes, and may be near 0.1 with 200."""
    confidence = torch.tensor([*values, 0.0, 1.0])
    weights = confidence_weights(confidence, 1)
    assert weights.max() == 1
    assert confidence_weights(confidence * scale, 1) == pytest.approx(weights, abs=1e-3)


@pytest.mark.parametrize("classes", [2, 10, 200])
def test_chance_alone_is_not_taken_for_skew(classes):
    state, generator = Message(), torch.Generator().manual_seed(0)
    for _ in range(20):
        mix = ClassMix.updated(state, torch.rand(128, classes, generator=generator), 5000)
    assert mix.skew.abs().max() < 0.05


def test_a_skewed_site_settles_a_doubt_for_its_common_class():
    state = Message()
    for _ in range(10):
        mix = ClassMix.updated(state, guesses(90, 9, 1), 5000)
    doubtful = torch.tensor([[0.4, 0.6, 1e-6]]).log()
    sure = torch.tensor([[0.01, 0.99, 1e-6]]).log()
    assert mix.corrected(torch.cat([doubtful, sure]), 0.5, 0).argmax(1).tolist() == [0, 1]


def test_a_swing_towards_one_class_is_pushed_back():
    state = Message()
    for counts in [(50, 50)] * 10 + [(90, 10)]:
        scores = guesses(*counts)
        mix = ClassMix.updated(state, scores, 5000)
    shift = (mix.corrected(scores, 0.5, 0.5) - scores)[0]
    assert shift[0] < 0 < shift[1]


def test_a_tiny_site_is_not_convinced_by_repetition():
    state = Message()
    for _ in range(50):
        mix = ClassMix.updated(state, guesses(2, 1, 0), pool=3)
    assert not mix.skew.any()


def test_the_offsets_follow_the_gradient_of_the_classifiers_biases():
    generator = torch.Generator().manual_seed(0)
    logits, targets = torch.randn(7, 3, generator=generator), torch.rand(7, 3, generator=generator)
    biases = torch.zeros(3, requires_grad=True)
    functional.cross_entropy(logits + biases, targets).backward()
    assert class_offsets.bias_gradient(logits, targets) == pytest.approx(biases.grad, abs=1e-6)


def offsets_after(rounds, gradients_for, scales=(1, 1)):
    state = Message()
    for number in range(1, rounds + 1):
        server = Round(number, rounds, len(scales), None, None, state, classes=2)
        for gradient, scale in zip(
            gradients_for(class_offsets.current(server)), scales, strict=True
        ):
            class_offsets.absorb(server, Update(None, 0.5, Message({"gradient": gradient}), scale))
        class_offsets.step(server, 0.05)
    return class_offsets.current(server)


@pytest.mark.parametrize(("leans", "shared"), [((3, 3), 3), ((2, -2), 0), ((-1, -3), -2)])
def test_the_offsets_cancel_only_the_lean_that_sites_share(leans, shared):
    def gradients(offsets):
        targets = [(torch.tensor([[lean, 0.0]]) - offsets).softmax(1) for lean in leans]
        return [class_offsets.bias_gradient(torch.zeros(1, 2), target) for target in targets]

    first, second = offsets_after(100, gradients)
    assert first - second == pytest.approx(shared, abs=0.15)


def test_a_site_with_few_unlabelled_images_has_little_say_in_the_offsets():
    gradients = torch.tensor([-0.1, 0.1]), torch.tensor([0.5, -0.5])
    assert offsets_after(1, lambda _: gradients, scales=(1.9, 0.1))[0] > 0


@pytest.mark.parametrize("faulty", [torch.ones(3), torch.ones(1, 2), torch.full((2,), 3e38)])
def test_a_faulty_gradient_cannot_break_the_offsets(faulty):
    offsets = offsets_after(3, lambda _: (torch.tensor([0.1, -0.1]), faulty))
    assert offsets.shape == (2,)
    assert 0 < offsets.abs().max() < 0.5


def test_offsets_are_refused_beside_a_robust_average(train):
    with pytest.raises(SemifedError, match="offsets follow a plain mean"):
        train(**{"teacher.offset_lr": 0.1, "server.combine": "median"})


@pytest.mark.parametrize(("offset_lr", "sent"), [(0, {}), (0.1, {"parts/teacher/gradient": (3,)})])
def test_the_mix_of_classes_stays_at_the_site(tmp_path, offset_lr, sent):
    recipe = Recipe(2, (Teacher(start=0, offset_lr=offset_lr),), server=ServerStep(average=0.5))
    federation = Federation(recipe, make_sites((9, 30), (9, 30)), tmp_path)
    exchange, replies = federation.transport.exchange, []

    def overheard(*arguments):
        for client, reply in exchange(*arguments):
            replies.append(reply)
            yield client, reply

    federation.transport.exchange = overheard
    federation.play()
    assert federation.state_of("site-0").tensors["teacher/counts"].sum() > 30
    assert len(replies) == 4
    for reply in replies:
        shapes = {name: tensor.shape for name, tensor in reply.tensors.items()}
        assert {name: shapes[name] for name in shapes if not name.startswith("model/")} == sent
        assert reply.values.keys() == {"means", "pseudo_labels", "state_saved"}
        assert reply.values["pseudo_labels"]["pseudo_labels"][0] == 30


def test_the_labelled_batch_is_larger_until_the_teacher_begins(tmp_path):
    seen = []

    class Watch(Part):
        def loss(self, turn, step):
            seen.append({view: len(inputs) for view, inputs in step.inputs.items()})

    parts = Teacher(start=0.5, warm_up=3), Watch()
    client = LocalTraining(batch_size=4, unlabelled_batch_size=8)
    Federation(Recipe(2, parts, client, local_steps=1), make_sites((20, 20)), tmp_path).play()
    assert seen == [{"labelled": 12}, {"labelled": 4, "strong": 8}]


@pytest.mark.parametrize("labels_at", ["server", "clients:1"])
def test_sites_with_no_labels_join_in(train, labels_at):
    result = train(labels_at=labels_at, rounds=15)
    assert len(result.history[0]["clients"]) == 1
    assert len(result.history[-1]["clients"]) == 3 + (labels_at == "server")
    assert result.history[-1]["pseudo_labels_precision"] > 0.85
    assert result.accuracy > 0.85


@pytest.mark.parametrize(
    ("local", "shared", "target"),
    [
        ((0.96, 0.04), (0.09, 0.91), (0.5, 0.5)),
        ((0.96, 0.04), (0.04, 0.96), (1, 0)),
        ((0.96, 0.04), (0.6, 0.4), (1, 0)),
        ((0.7, 0.3), (0.03, 0.97), (0, 1)),
        ((0.7, 0.3), (0.9, 0.1), (0, 0)),
    ],
)
def test_sage_targets(local, shared, target):
    blended = blended_targets(torch.tensor([local]), torch.tensor([shared]), 0.95, 0.05)
    assert blended[0].tolist() == pytest.approx(target, abs=1e-5)
