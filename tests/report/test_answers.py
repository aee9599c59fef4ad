from types import SimpleNamespace

import pytest

from semifed.recipes.config import Config
from semifed.report.answers import about_run, about_study, gain_over
from semifed.report.rows import Row


def run(accuracy, *, teacher=False, has_unlabelled=True, **settings):
    methods = {"teacher"} if teacher else set()
    return SimpleNamespace(
        accuracy=accuracy,
        margin=0.01,
        config=Config(**settings),
        summary={"images": 1000, "scored_on": "test", "interval": (0, 1)},
        methods=methods,
        semi_supervision=methods,
        is_federated=True,
        has_unlabelled=has_unlabelled,
        baselines={},
        breakdown=SimpleNamespace(counts={"labelled": None}),
        folder=SimpleNamespace(is_served=False),
    )


def answers(**runs):
    return list(about_study([Row(name, {}, runs={0: one}) for name, one in runs.items()]))


@pytest.mark.parametrize(
    ("gaps", "outcome"),
    [
        ([0.02], "yes"),
        ([-0.02], "no"),
        ([0.01], "unclear"),
        ([0.01] * 3, "unclear"),
        ([0.09, 0.11], "yes"),
        ([0, 0.1], "unclear"),
    ],
)
def test_a_gain_counts_only_beyond_chance(gaps, outcome):
    assert gain_over([(run(0.7 + gap), run(0.7)) for gap in gaps]).outcome == outcome


def test_a_method_is_judged_against_the_best_baseline_on_its_split():
    _, helped = answers(
        weak=run(0.6), tuned=run(0.8), rich=run(0.9, labels=4000), auto=run(0.7, teacher=True)
    )
    assert helped.outcome == "no"
    assert "auto is 10.0 points below tuned" in helped.sentences[1]


def test_the_runner_up_is_on_the_leaders_split():
    (best,) = answers(first=run(0.9), other=run(0.85, partition="classes:1"), second=run(0.7))
    assert "20.0 points above second" in best.sentences[0]


def test_a_fully_labelled_bound_is_named_after_the_leader():
    (best,) = answers(bound=run(0.9, has_unlabelled=False), few=run(0.7, labels=100))
    assert best.sentences[0].startswith("The best with few labels is few, which is right on 70.0%")
    assert best.sentences[0].endswith("With every label, bound reaches 90.0%.")


@pytest.mark.parametrize("teacher", [True, False])
@pytest.mark.parametrize("has_unlabelled", [True, False])
def test_a_run_asks_about_unlabelled_images_only_if_it_used_some(teacher, has_unlabelled):
    _, unmeasured = about_run(run(0.7, teacher=teacher, has_unlabelled=has_unlabelled))
    assert ("unlabelled" in unmeasured.question) == (teacher and has_unlabelled)


@pytest.mark.parametrize(
    ("accuracies", "opening"),
    [
        ((0.8, 0.9), "Yes."),
        ((0.7, 0.6), "No: of 2 comparisons, none showed a clear gain and 1 a clear loss."),
        ((0.7, 0.8), "It depends: of 2 comparisons, 1 showed a clear gain and none a clear loss."),
    ],
)
def test_it_depends_only_if_some_method_gains(accuracies, opening):
    one, other = (run(accuracy, teacher=True) for accuracy in accuracies)
    assert answers(alone=run(0.7), one=one, other=other)[1].sentences[0] == opening
