import pytest
import torch
from helpers import Federation, make_sites

from semifed import Message, Part, Weights
from semifed.federation.local_training import LocalTraining
from semifed.federation.recipe import Recipe
from semifed.federation.roster import Member, Roster
from semifed.federation.schedule import schedule_factor
from semifed.federation.scores import Scores, wilson_interval
from semifed.federation.server_step import ServerStep, orthogonalise
from semifed.methods.consistency import Consistency
from semifed.methods.moon import Moon
from semifed.methods.scaffold import Scaffold
from semifed.methods.teacher import Teacher


def vector(values):
    return Weights(values, torch.zeros(0), torch.zeros(0, dtype=torch.int64))


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (ServerStep(lr=0.5, momentum=0.9), lambda p: torch.optim.SGD(p, 0.5, 0.9, nesterov=True)),
        (
            ServerStep(optimizer="adam", lr=0.1, momentum=0.9),
            lambda p: torch.optim.Adam(p, 0.1, (0.9, 0.99)),
        ),
    ],
)
def test_server_optimisers_treat_the_change_as_a_negative_gradient(ours, theirs):
    reference = torch.zeros(5, requires_grad=True)
    model, state, optimiser = vector(torch.zeros(5)), Message(), theirs([reference])
    for number, change in enumerate(torch.randn(4, 5), 1):
        model = ours.apply(model, vector(change), state, [], number, 4)
        reference.grad = -change
        optimiser.step()
    torch.testing.assert_close(model.parameters, reference.detach())


@pytest.mark.parametrize("shape", [(8, 40), (40, 8)])
def test_orthogonalising_evens_out_the_singular_values(shape):
    torch.manual_seed(0)
    values = torch.linalg.svdvals(orthogonalise(torch.randn(shape) * torch.rand(shape[1]) * 1e-4))
    assert values.min() > 0.6
    assert values.max() < 1.3


def test_schedules():
    def factors(schedule, warmup=0):
        return [schedule_factor(schedule, number, 4, warmup) for number in (1, 2, 3, 4)]

    assert factors("constant") == [1, 1, 1, 1]
    assert factors("step") == pytest.approx([1, 1, 0.1, 0.01])
    assert factors("cosine") == pytest.approx([1, 0.8536, 0.5, 0.1464], abs=1e-4)
    assert factors("linear", warmup=1) == [0.5, 0.75, 0.5, 0.25]


def test_weighting_by_pools_gives_every_image_the_same_say():
    recipe = Recipe(1, (Consistency(),), server=ServerStep(weighting="pools"))
    roster = Roster({"a": Member(30, 0, {}), "b": Member(10, 200, {})}, recipe)
    says = {n: [roster.share(n) * scale for scale in roster.scales(n)] for n in "ab"}
    assert says == {"a": pytest.approx([0.75, 0]), "b": pytest.approx([0.25, 1])}
    assert roster.sample(1) == ["b", "a"]


def test_an_epoch_is_one_pass_over_the_larger_pool_in_use():
    assert Recipe(1, local_epochs=2).steps(65, 1000) == 4
    assert Recipe(1, (Consistency(),), local_epochs=2).steps(65, 1000) == 32


@pytest.mark.parametrize("parts", [(Moon(), Scaffold()), (Teacher(start=0, offset_lr=0.1),)])
def test_a_repeated_round_is_harmless(tmp_path, parts):
    recipe = Recipe(3, parts, LocalTraining(lr=0.1), ServerStep(momentum=0.5), local_steps=2)
    server = Federation(recipe, make_sites((8, 20), (9, 20)), tmp_path).server
    server.play_round(1)
    saved = server.snapshot().to_bytes()
    server.mark_checkpointed()
    endings = []
    for _ in range(2):
        server.restore(Message.from_bytes(saved))
        server.play_round(2)
        server.play_round(3)
        endings.append(server.model.parameters)
    assert endings[0].equal(endings[1])
    assert len(list(tmp_path.rglob("*.safetensors"))) <= 2 * 3


def test_a_client_that_does_not_reply_is_left_out_of_the_mean(tmp_path):
    sites = make_sites((8, 0), (9, 0))
    both, alone = Federation(Recipe(1), sites, tmp_path), Federation(Recipe(1), sites[:1], tmp_path)
    exchange = both.transport.exchange
    both.transport.exchange = lambda shared, asked: exchange(shared, {"site-0": asked["site-0"]})
    assert both.play()[0]["clients"] == alone.play()[0]["clients"] == ["site-0"]
    assert both.server.model.parameters.equal(alone.server.model.parameters)


def test_wilson_interval():
    assert wilson_interval(81, 263) == pytest.approx((0.2553, 0.3662), abs=1e-4)


def test_the_temperature_undoes_overconfidence():
    torch.manual_seed(0)
    logits = torch.randn(4000, 5) * 2
    labels = logits.softmax(1).multinomial(1)[:, 0]
    assert Scores.of(logits * 4, labels, detailed=True).best_temperature == pytest.approx(
        4, rel=0.1
    )


@pytest.mark.parametrize(("combine", "middle"), [("median", 3), ("trimmed-mean", 5)])
def test_a_robust_average_ignores_a_wild_client_and_its_weight(combine, middle):
    def weights(value):
        return Weights(torch.full((2,), float(value)), torch.zeros(0), torch.tensor([value]))

    combiner = ServerStep(combine=combine).combiner(weights(0))
    for value in (10, 1, 10**9, 3, 2):
        combiner.add(weights(value), weight=value)
    assert combiner.change().parameters.tolist() == [middle] * 2
    assert combiner.change().counters.item() <= 10


def test_a_client_sits_out_a_turn_on_too_few_images(tmp_path):
    recipe = Recipe(2, (Teacher(start=0.5),), local_steps=1, fewest_images=20)
    warm_up, later = Federation(recipe, make_sites((2, 100), (20, 0)), tmp_path).play()
    assert (warm_up["clients"], warm_up["skipped"]) == (["site-1"], ["site-0"])
    assert later["clients"] == ["site-0", "site-1"]


def test_batchnorms_statistics_stay_fixed_after_their_share_of_the_run(tmp_path):
    recipe = Recipe(4, client=LocalTraining(batch_statistics=0.5), local_steps=1)
    server = Federation(recipe, make_sites((9, 0), (20, 0)), tmp_path).server
    moved = []
    for number in (1, 2, 3, 4):
        before = server.model
        server.play_round(number)
        assert not torch.equal(server.model.parameters, before.parameters)
        moved.append(not torch.equal(server.model.buffers, before.buffers))
    assert moved == [True, True, False, False]


def test_a_parts_own_exchange_gets_the_rounds_kind_of_statistics(tmp_path):
    alike = []

    class Probe(Part):
        name = "probe"

        def exchange(self, server):
            yield server.model, Message()

        def answer(self, turn):
            trainee = turn.trainee
            inputs = trainee.model.prepare(trainee.views.plain(trainee.rows[:8]))
            among_more, alone = trainee.targets(inputs)[:4], trainee.targets(inputs[:4])
            alike.append(torch.allclose(among_more, alone, atol=1e-4))

    recipe = Recipe(4, (Probe(),), client=LocalTraining(batch_statistics=0.5), local_steps=1)
    Federation(recipe, make_sites((9, 0)), tmp_path).play()
    assert alike == [False, False, True, True]
