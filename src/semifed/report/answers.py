"""The answers in words with which a report opens."""

import math
from collections.abc import Iterator, Sequence
from statistics import fmean, stdev
from typing import Literal, NamedTuple

from scipy.special import stdtrit

from semifed.core.errors import counted
from semifed.report.facts import Run
from semifed.report.rows import Row, plain_fedavg, same_ground

Outcome = Literal["yes", "no", "unclear", "plain"]
_OPENINGS = {"yes": "Yes", "no": "No", "unclear": "Not clearly"}
UNLABELLED = "Did the unlabelled images help?"
FEDERATING = "Did federating beat each site alone?"
MOST_COMPARISONS = 8


class Answer(NamedTuple):
    question: str
    outcome: Outcome
    sentences: list[str]


class Gain(NamedTuple):
    size: float
    noise: float
    """Half of its 95% interval."""

    @property
    def outcome(self) -> Outcome:
        return "unclear" if abs(self.size) <= self.noise else "yes" if self.size > 0 else "no"

    def in_words(self, beside: str) -> str:
        side = "above" if self.size >= 0 else "below"
        within = "within" if self.outcome == "unclear" else "beyond"
        return (
            f"{100 * abs(self.size):.1f} points {side} {beside}, which is {within} "
            f"the {100 * self.noise:.1f} that chance could explain"
        )


def gain_over(pairs: Sequence[tuple[Run, Run]]) -> Gain:
    """Its noise is that of the test images, or that of the seeds if they differ by more."""
    gaps = [run.accuracy - other.accuracy for run, other in pairs]
    noise = math.hypot(*(run.margin for run in pairs[0])) / math.sqrt(len(gaps))
    if len(gaps) > 1:
        noise = max(noise, stdtrit(len(gaps) - 1, 0.975) * stdev(gaps) / math.sqrt(len(gaps)))
    return Gain(fmean(gaps), noise)


def about_run(run: Run) -> Iterator[Answer]:
    yield Answer("How good is the model?", "plain", _quality(run))
    questions = {"solo": (FEDERATING, "the mean of the sites alone")}
    if not run.uses_labels_alone and run.has_unlabelled:
        questions = {"labels-only": (UNLABELLED, "the labels alone")} | questions
    for name, (question, beside) in questions.items():
        if other := run.baselines.get(name):
            gain = gain_over([(run, other)])
            words = gain.in_words(f"{beside} ({other.accuracy:.1%})")
            yield Answer(question, gain.outcome, [f"{_OPENINGS[gain.outcome]}. It is {words}."])
    if not run.baselines and run.folder.breakdown.exists() and not run.folder.is_served:
        yield Answer(
            "Did the unlabelled images and the federation help?",
            "plain",
            ["This run did not measure that. One with --baselines does."],
        )


def _quality(run: Run) -> list[str]:
    summary, (low, high) = run.summary, run.summary["interval"]
    subject = "On average, a site's own model" if "per_client" in summary else "It"
    sentences = [
        f"{subject} is right on {run.accuracy:.1%} of {summary['images']:,} held-out "
        f"{summary['scored_on']} images. On more images like them, expect {low:.1%} to {high:.1%}."
    ]
    if per_class := summary.get("per_class"):
        counts = [own["images"] for own in per_class.values()]
        name, worst = min(per_class.items(), key=lambda entry: entry[1]["accuracy"])
        if sum(counts) == summary["images"]:
            guess = max(counts) / sum(counts)
            sentences.append(f"Always naming the most common class would give {guess:.1%}.")
        if worst["accuracy"] < 1:
            sentences.append(
                f"Its weakest class is “{name}”, with {worst['accuracy']:.0%} of "
                f"{counted(worst['images'], 'image')} right."
            )
    return [" ".join(sentences)]


def about_study(rows: list[Row]) -> Iterator[Answer]:
    finished = [row for row in rows if row.runs]
    if not finished:
        yield Answer("How good are the models?", "plain", ["No run has finished."])
        return
    yield Answer("How good are the models?", "plain", _leaders(finished))
    federated = [row for row in finished if not row.first.methods & {"solo", "central"}]
    alone = [row for row in finished if "solo" in row.first.methods]
    semi_supervised = [
        (row, plain_fedavg(row, rows))
        for row in federated
        if not row.first.uses_labels_alone and row.first.has_unlabelled
    ]
    together = [(row, solo) for row in federated for solo in alone if same_ground(row, solo)]
    yield from _comparisons(UNLABELLED, "the labels alone", semi_supervised)
    yield from _comparisons(FEDERATING, None, together)


def _leaders(rows: list[Row]) -> list[str]:
    best, *others = sorted(rows, key=lambda row: -row.mean)
    runs = "in one run" if len(best.runs) == 1 else f"as the mean of {len(best.runs)} seeds"
    summary = best.first.summary
    words = (
        f"The best is {best.name}, which is right on {best.mean:.1%} of {summary['images']:,} "
        f"held-out {summary['scored_on']} images, {runs}."
    )
    if others and (pairs := _paired(best, others[0])):
        words += f" That is {gain_over(pairs).in_words(others[0].name)}."
    return [words]


def _paired(row: Row, other: Row) -> list[tuple[Run, Run]]:
    return [(run, other.runs[seed]) for seed, run in row.runs.items() if seed in other.runs]


def _comparisons(
    question: str, beside: str | None, rivals: Sequence[tuple[Row, Row | None]]
) -> Iterator[Answer]:
    gains = [
        (row, other, gain_over(pairs))
        for row, other in rivals
        if other and (pairs := _paired(row, other))
    ]
    if not gains:
        return
    outcomes = [gain.outcome for *_, gain in gains]
    outcome, opening = outcomes[0], f"{_OPENINGS[outcomes[0]]}."
    if len(set(outcomes)) > 1:
        outcome, opening = (
            "unclear",
            (
                f"It depends: of {len(gains)} comparisons, {outcomes.count('yes')} show a clear "
                f"gain and {outcomes.count('no')} a clear loss."
            ),
        )
    each = [f"{row.name} is {gain.in_words(beside or other.case)}." for row, other, gain in gains]
    yield Answer(question, outcome, [opening, *each * (len(each) <= MOST_COMPARISONS)])
