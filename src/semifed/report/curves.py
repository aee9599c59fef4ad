"""The plots that run over the rounds."""

import math
from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate
from statistics import fmean

from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter

from semifed.report.canvas import COLOURS, Plot, curve, draw, legend, over_rounds
from semifed.report.facts import Run
from semifed.report.rows import Row

BASELINES = {"labels-only": "labels alone", "solo": "each site alone"}
MOST_CURVES = 14
MOST_PLOTS = 12


def learning(run: Run) -> Iterator[Plot]:
    def paint(accuracy: Axes, loss: Axes) -> None:
        named = [(run.config.method, run), *((BASELINES[n], b) for n, b in run.baselines.items())]
        for index, (name, own) in enumerate(named):
            curve(accuracy, *own.series("accuracy"), index, name)
        over_rounds(accuracy, f"Accuracy on the {run.summary['scored_on']} images", percent=True)
        curve(loss, *run.series("loss_supervised"), 0)
        over_rounds(loss, "Training loss on the labelled images")
        if run.baselines:
            legend(accuracy)

    if run.history:
        caption = "The result is that of the last round, not of the best."
        yield Plot("learning", "Learning", caption, draw(paint, 2))


def pseudo_labels(run: Run) -> Iterator[Plot]:
    (rounds, accepted), pool = run.series("accepted"), run.breakdown.counts.get("unlabelled")
    kinds = [("pseudo_labels", "used in a round", run.series("mask_rate"))]
    if pool is not None and pool.nnz:
        shares = [total / pool.sum() for total in accumulate(accepted)]
        kinds.append(("accepted", "accepted by the vote", (rounds, shares)))
    kinds = [kind for kind in kinds if kind[2][0]]
    knows_truth = any(run.series(f"{key}_precision")[0] for key, *_ in kinds)

    def paint(coverage: Axes, precision: Axes | None = None) -> None:
        for index, (key, label, covered) in enumerate(kinds):
            curve(coverage, *covered, index, label)
            if precision:
                curve(precision, *run.series(f"{key}_precision"), index)
                over_rounds(precision, "Precision: the share that is right", percent=True)
        over_rounds(coverage, "Coverage of the unlabelled images", percent=True)
        coverage.set_ylim(0, 1.02)
        if len(kinds) > 1:
            legend(coverage)

    if kinds:
        caption = "Labels that the models gave to unlabelled images. "
        caption += "Where a method weighs them, coverage is their mean weight."
        caption += "" if knows_truth else " Their precision is unknown, as the true labels are."
        yield Plot("pseudo-labels", "Pseudo-labels", caption, draw(paint, 1 + knows_truth))


def cost(run: Run) -> Iterator[Plot]:
    def paint(traffic: Axes, time: Axes) -> None:
        rounds, sent = run.series("bytes_sent")
        curve(traffic, rounds, list(accumulate(sent)), 0)
        over_rounds(traffic, "Sent so far")
        traffic.yaxis.set_major_formatter(EngFormatter("B"))
        curve(time, *run.series("seconds"), 0)
        over_rounds(time, "Seconds so far")
        for axes in (traffic, time):
            axes.set_ylim(bottom=0)

    if run.history:
        caption = "Traffic counts models and votes in both directions, over all sites."
        yield Plot("cost", "Traffic and time", caption, draw(paint, 2, 2.6))


def study_curves(rows: list[Row]) -> Iterator[Plot]:
    """All in one plot, or one for each value of the settings that every row varies."""
    rows = [row for row in rows if row.runs and row.first.history]
    groups = defaultdict(list)
    for row in rows:
        common = [
            f"{k}={v}" for k, v in row.variation.items() if all(k in r.variation for r in rows)
        ]
        groups[", ".join(common) if len(rows) > len(COLOURS) else ""].append(row)
    for index, (setting, group) in enumerate(list(groups.items())[:MOST_PLOTS]):
        shown = sorted(group, key=lambda row: -row.mean)[:MOST_CURVES]
        caption = "Each line is the mean over seeds; its band runs from the lowest to the highest."
        caption = caption if any(len(row.runs) > 1 for row in shown) else "Each line is one run."
        caption += f" Only the best {MOST_CURVES} are drawn." * (len(shown) < len(group))
        svg = _draw_rows([row for row in group if row in shown], setting)
        title = f"Learning, at {setting}" if setting else "Learning"
        yield Plot(f"learning-{index + 1}" if index else "learning", title, caption, svg)


def _draw_rows(rows: list[Row], setting: str) -> bytes:
    def paint(by_round: Axes, by_traffic: Axes) -> None:
        for index, row in enumerate(rows):
            seeds = [dict(zip(*run.series("accuracy"), strict=True)) for run in row.runs.values()]
            rounds = [number for number in seeds[0] if all(number in seed for seed in seeds)]
            scores = [[seed[number] for seed in seeds] for number in rounds]
            means = list(map(fmean, scores))
            curve(by_round, rounds, means, index, row.case if row.setting == setting else row.name)
            low, high = list(map(min, scores)), list(map(max, scores))
            colour = COLOURS[index % len(COLOURS)]
            by_round.fill_between(rounds, low, high, color=colour, alpha=0.15, linewidth=0)
            sent = list(accumulate(row.first.series("bytes_sent")[1]))
            if sent[-1]:
                curve(by_traffic, [sent[number - 1] for number in rounds], means, index)
        over_rounds(by_round, "Accuracy by round", percent=True)
        over_rounds(by_traffic, "Accuracy by traffic", percent=True)
        by_traffic.set(xlabel="Sent", ylim=by_round.get_ylim())
        by_traffic.locator_params(axis="x", nbins=5)
        by_traffic.xaxis.set_major_formatter(EngFormatter("B"))
        legend(by_round)

    return draw(paint, 2, 3.5 + 0.22 * math.ceil(len(rows) / 2))
