"""The answers in words with which a report opens."""

import math
from collections.abc import Iterator, Sequence
from statistics import fmean, stdev
from typing import Literal, NamedTuple

from semifed.core.errors import counted
from semifed.data.findings import FLATTERS
from semifed.report.facts import Run
from semifed.report.rows import Row, beside, ranked

Outcome = Literal["yes", "no", "unclear", "plain"]
_OPENINGS = {"yes": "Yes", "no": "No", "unclear": "Not clearly"}
UNLABELLED = "Did the unlabelled images help?"
FEDERATING = "Did federating beat each site alone?"
BOTH = "Did the unlabelled images and the federation help?"
MOST_COMPARISONS = 8


class Answer(NamedTuple):
    question: str
    outcome: Outcome
    sentences: list[str]


class Gain(NamedTuple):
    size: float
    noise: float
    """Half of its 95% interval."""
    seeds: int

    @property
    def outcome(self) -> Outcome:
        return "unclear" if abs(self.size) <= self.noise else "yes" if self.size > 0 else "no"

    def in_words(self, other: str) -> str:
        side = "above" if self.size >= 0 else "below"
        within = "within" if self.outcome == "unclear" else "beyond"
        chosen = "images" + " and seeds" * (self.seeds > 1)
        return (
            f"{100 * abs(self.size):.1f} points {side} {other}, which is {within} "
            f"the {100 * self.noise:.1f} points that the choice of {chosen} could explain"
        )


def gain_over(pairs: Sequence[tuple[Run, Run]]) -> Gain:
    """Its noise is that of the held-out images, and two standard errors of the seeds."""
    gaps = [run.accuracy - other.accuracy for run, other in pairs]
    of_seeds = 2 * stdev(gaps) / math.sqrt(len(gaps)) if len(gaps) > 1 else 0
    return Gain(fmean(gaps), math.hypot(of_seeds, *(run.margin for run in pairs[0])), len(gaps))


def about_run(run: Run) -> Iterator[Answer]:
    yield Answer("How good is the model?", "plain", [" ".join(_quality(run)), *_warnings([run])])
    if not run.is_federated:
        return
    questions = {"solo": (FEDERATING, "the mean of the sites alone")}
    if run.semi_supervision and run.has_unlabelled:
        questions = {"labels-only": (UNLABELLED, "the labels alone")} | questions
    for name, (question, rival) in questions.items():
        if other := run.baselines.get(name):
            gain = gain_over([(run, other)])
            words = gain.in_words(f"{rival} ({other.accuracy:.1%})")
            yield Answer(question, gain.outcome, [f"{_OPENINGS[gain.outcome]}. It is {words}."])
    if not run.baselines and "labelled" in run.breakdown.counts:
        question = BOTH if "labels-only" in questions else FEDERATING
        yield Answer(
            question, "plain", ["This run did not measure that. One with --baselines does."]
        )


def _warnings(runs: Sequence[Run]) -> list[str]:
    """The notes themselves name files, so they stay off a page that is handed on."""
    notes = (note for run in runs for note in run.summary.get("notes", ()))
    if any(FLATTERS in note for note in notes):
        return ["Take care: the held-out images overlap the training images, so this is too high."]
    return []


def _quality(run: Run) -> Iterator[str]:
    summary, (low, high) = run.summary, run.summary["interval"]
    subject = "On average, a site's own model" if "per_client" in summary else "It"
    pooled = ", pooled over the sites" * ("run" in summary or run.folder.is_served)
    yield (
        f"{subject} is right on {run.accuracy:.1%} of {summary['images']:,} held-out "
        f"{summary['scored_on']} images{pooled}. On more images like them, expect {low:.1%} to "
        f"{high:.1%}."
    )
    per_class = summary.get("per_class", {})
    counts = [own["images"] for own in per_class.values()]
    if sum(counts) == summary["images"]:  # Not so where some real sites kept these scores back.
        yield f"Always naming the most common class would give {max(counts) / sum(counts):.1%}."
        name, worst = min(per_class.items(), key=lambda entry: entry[1]["accuracy"])
        if worst["accuracy"] < 1:
            images = counted(worst["images"], "image")
            yield f"Its weakest class is “{name}”, with {worst['accuracy']:.0%} of {images} right."


def about_study(rows: list[Row]) -> Iterator[Answer]:
    finished = [row for row in rows if row.runs]
    if not finished:
        yield Answer("How good are the models?", "plain", ["No run has finished."])
        return
    warnings = _warnings([row.first for row in finished])
    yield Answer("How good are the models?", "plain", [_leader(finished), *warnings])
    federated = [row for row in finished if row.first.is_federated]
    semi_supervised = [r for r in federated if r.first.semi_supervision and r.first.has_unlabelled]

    def labels_alone(row: Row) -> Row | None:
        drift = row.first.methods - row.first.semi_supervision
        return beside(row, rows, drift) or beside(row, rows, set())

    def alone(row: Row) -> Row | None:
        return beside(row, rows, row.first.semi_supervision | {"solo"})

    yield from _comparisons(UNLABELLED, [(row, labels_alone(row)) for row in semi_supervised])
    yield from _comparisons(FEDERATING, [(row, alone(row)) for row in federated])


def _leader(rows: list[Row]) -> str:
    if len({(row.first.config.data, row.first.summary["scored_on"]) for row in rows}) > 1:
        return "These runs were scored on different images, so they cannot be ranked."
    best, *others = ranked(rows)
    bound = next((r for r in others if r.first.has_unlabelled != best.first.has_unlabelled), None)
    runs = "in one run" if len(best.runs) == 1 else f"as the mean of {len(best.runs)} seeds"
    runs += f", leaving out {best.diverged} that diverged" * bool(best.diverged)
    summary = best.first.summary
    words = (
        f"The best {'with few labels ' * bool(bound)}is {best.name}, which is right on "
        f"{best.mean:.1%} of {summary['images']:,} held-out {summary['scored_on']} images, {runs}."
    )
    second = next((row for row in others if row.split == best.split), None)
    if second and (pairs := _paired(best, second)):
        words += f" That is {gain_over(pairs).in_words(second.name)}."
    if bound:
        words += f" With every label, {bound.name} reaches {bound.mean:.1%}."
    return words


def _paired(row: Row, other: Row) -> list[tuple[Run, Run]]:
    return [(run, other.runs[seed]) for seed, run in row.runs.items() if seed in other.runs]


def _verdict(outcomes: Sequence[Outcome]) -> tuple[Outcome, str]:
    if len(set(outcomes)) == 1:
        return outcomes[0], f"{_OPENINGS[outcomes[0]]}."
    gains, losses = (outcomes.count(outcome) or "none" for outcome in ("yes", "no"))
    tally = f"of {len(outcomes)} comparisons, {gains} showed a clear gain and {losses} a clear loss"
    return ("unclear", f"It depends: {tally}.") if "yes" in outcomes else ("no", f"No: {tally}.")


def _comparisons(question: str, rivals: Sequence[tuple[Row, Row | None]]) -> Iterator[Answer]:
    gains = [
        (row, other, gain_over(pairs))
        for row, other in rivals
        if other and (pairs := _paired(row, other))
    ]
    if not gains:
        return
    outcome, opening = _verdict([gain.outcome for *_, gain in gains])
    each = [f"{row.name} is {gain.in_words(other.case)}." for row, other, gain in gains]
    yield Answer(question, outcome, [opening, *each * (len(each) <= MOST_COMPARISONS)])
