import pytest
from hypothesis import given
from hypothesis import strategies as st

from semifed import Config
from semifed.methods.teacher import Teacher
from semifed.models.spec import ModelSpec
from semifed.recipes import styles
from semifed.recipes.defaults import with_defaults
from semifed.recipes.length import compact_width
from semifed.recipes.request import Request
from semifed.recipes.situation import Situation

SPEC = ModelSpec(name="compact", classes=(), side=32, channels=3, mean=(0,) * 3, std=(1,) * 3)
TEN_SITES = [(400, 4600)] * 10


def chosen(pools=TEN_SITES, **settings):
    request = Request.of(Config(data="any", **settings))
    images = sum(map(sum, pools))
    situation = Situation(SPEC, styles.COMPACT, request.active_parts(), pools, images, 1000, True)
    return with_defaults(request.config, situation)


def labelled_images(config, sites=10):
    return config.rounds * config.local_steps * config.client.batch_size * sites


@given(
    st.lists(st.tuples(st.integers(0, 3000), st.integers(0, 30_000)), max_size=20),
    st.floats(0.001, 1000),
    st.sampled_from(["auto", "fedavg", "semifed+moon", "sage", "scaffold"]),
)
def test_any_federation_gets_a_schedule_of_bounded_rounds(pools, effort, method):
    config = chosen([(1, 0), *pools], effort=effort, method=method)
    assert 1 <= config.rounds <= round(300 * max(1, effort) ** 0.5)
    assert config.client.unlabelled_batch_size <= 256
    assert config.local_steps >= (2 if method in ("semifed+moon", "scaffold") else 1)


@pytest.mark.parametrize("effort", [0.1, 0.3, 1.5])
def test_effort_scales_the_work(effort):
    less, more = (chosen(method="fedavg", effort=e) for e in (effort / 2, effort))
    assert labelled_images(more) / labelled_images(less) == pytest.approx(2, rel=0.1)


def test_more_effort_widens_the_network():
    widths = [compact_width(effort) for effort in (0.01, 1, 10, 100, 10_000)]
    assert widths == sorted(widths)
    assert widths[0] < widths[2] < widths[3] <= 256


def test_more_effort_buys_rounds_before_local_steps():
    usual, more = chosen(), chosen(effort=10)
    assert more.rounds > 2 * usual.rounds
    assert more.local_steps == usual.local_steps == 1


def test_the_labelled_batch_is_as_large_wherever_the_labels_are():
    at_server = chosen([(4000, 0), *[(0, 4600)] * 10])
    assert labelled_images(at_server, 1) == pytest.approx(labelled_images(chosen()), rel=0.1)


def test_sites_that_sit_out_do_not_shrink_the_budget_of_the_labels_alone(train):
    def work(labels_at):
        run = train(
            method="fedavg",
            labels_at=labels_at,
            rounds=None,
            local_steps=1,
            effort=0.005,
            **{"client.batch_size": 20},
        )
        return run.config.rounds * len(run.history[0]["clients"])

    assert work("server") == pytest.approx(work("clients"), rel=0.3)


def test_augmentation_grows_with_the_passes_over_the_images():
    none, light, full = (chosen(method="fedavg", effort=e).augment for e in (0.01, 0.1, 1))
    assert [own.strong_labelled for own in (none, light, full)] == [0, 1, 1]
    assert light.magnitude < full.magnitude


def test_a_small_budget_goes_mostly_to_the_labels():
    def start(pools, effort):
        return chosen(pools, effort=effort).part_sections["teacher"].get("start", 0.3)

    assert start(TEN_SITES, 0.05) == 0.8
    assert 0.8 > start(TEN_SITES, 0.09) > start(TEN_SITES, 0.2) == 0.3 > start(TEN_SITES, 1)
    assert start([(40, 4960)] * 10, 0.05) == 0.3


@pytest.mark.parametrize(
    ("server", "share"),
    [
        ({}, 0.73),
        ({"lr": 0.6}, 0.9),
        ({"lr": 0}, 0.5),
        ({"schedule": "constant"}, 1),
        ({"optimizer": "sgd"}, 1),
    ],
)
def test_statistics_are_fixed_only_once_the_servers_steps_are_short(server, share):
    assert chosen(server=server).client.batch_statistics == share


@pytest.mark.parametrize(
    ("settings", "has_offsets"),
    [
        *(({"effort": effort}, True) for effort in (0.3, 0.5, 1, 10)),
        ({"effort": 0.12}, False),
        ({"rounds": 50}, False),
        ({"teacher": {"offset_lr": 0}}, False),
        ({"server": {"combine": "median"}}, False),
    ],
)
def test_the_student_learns_a_sites_lean_only_with_offsets(settings, has_offsets):
    teacher = Teacher(**chosen(**settings).part_sections["teacher"])
    assert bool(teacher.offset_lr) == has_offsets
    assert has_offsets or teacher.adjust >= teacher.prior
