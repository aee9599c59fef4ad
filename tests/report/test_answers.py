from types import SimpleNamespace

import pytest

from semifed.recipes.config import Config
from semifed.report.answers import about_study, gain_over
from semifed.report.rows import Row


def run(accuracy, *, teacher=False, **settings):
    methods = {"teacher"} if teacher else set()
    return SimpleNamespace(
        accuracy=accuracy,
        margin=0.01,
        config=Config(**settings),
        summary={"images": 1000, "scored_on": "test"},
        methods=methods,
        semi_supervision=methods,
        is_federated=True,
        has_unlabelled=True,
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
