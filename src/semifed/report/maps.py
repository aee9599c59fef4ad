"""The plots by site and by class."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.ticker import MaxNLocator, PercentFormatter

from semifed.data.site import NO_SITE
from semifed.report.canvas import COLOURS, Plot, draw, short
from semifed.report.facts import Run

MOST_NAMES = 30
MOST_NUMBERS = 12
# Beyond this many sites or classes, a picture shows the largest.
MOST_CELLS = 300
POOLS = {"labelled": "Labelled", "unlabelled": "Unlabelled", "held_out": "Held out"}


def site_scores(run: Run) -> tuple[dict[str, dict[str, Any]], str]:
    """Each site's accuracy, and what it means here."""
    summary, counts = run.summary, run.breakdown.counts
    if "per_client" in summary:
        return summary["per_client"], "Each site's own model, on all the held-out images."
    if summary.get("per_site", {}).keys() - {NO_SITE}:
        return summary["per_site"], "The model on each site's own held-out images."
    if "labelled" not in counts or len(run.breakdown.sites) < 2:
        return {}, ""
    scored = [summary["per_class"].get(name) for name in run.breakdown.classes] + [None]
    pools = counts["labelled"] + counts["unlabelled"]
    right = pools @ np.array([own["accuracy"] if own else 0 for own in scored])
    seen = pools @ np.array([float(bool(own)) for own in scored])
    estimates = zip(run.breakdown.sites, right, seen, strict=True)
    return {name: {"accuracy": part / whole} for name, part, whole in estimates if whole}, (
        "An estimate, since these sites hold out no images of their own: each class's "
        "accuracy, weighted by the site's mix of classes."
    )


def sites(run: Run) -> Iterator[Plot]:
    scores, caption = site_scores(run)
    ranked = sorted(scores.items(), key=lambda entry: entry[1]["accuracy"])
    values, few = [own["accuracy"] for _, own in ranked], len(scores) <= MOST_NAMES

    def paint(axes: Axes) -> None:
        if few:
            axes.barh(range(len(ranked)), values, color=COLOURS[0])
            axes.set_yticks(range(len(ranked)), [short(name) for name, _ in ranked])
            for place, (_, own) in enumerate(ranked):
                if "interval" in own:
                    axes.hlines(place, *own["interval"], color="black")
                axes.text(1.01, place, f"{own['accuracy']:.1%}", va="center")
        else:
            axes.hist(values, np.linspace(0, 1, 41).tolist(), color=COLOURS[0])
            axes.set_ylabel(f"Sites, of {len(values):,}")
            axes.yaxis.set_major_locator(MaxNLocator("auto", integer=True))
        axes.set(xlim=(0, 1), xlabel="Accuracy")
        axes.xaxis.set_major_formatter(PercentFormatter(1))

    if scores:
        caption += " Black lines are 95% intervals." * (few and "interval" in ranked[0][1])
        height = 0.9 + 0.26 * len(scores) if few else 3
        yield Plot("sites", "Accuracy at each site", caption, draw(paint, height=height))


def _largest(sizes: Any) -> np.ndarray:
    return np.sort(np.argsort(-sizes, kind="stable")[:MOST_CELLS])


def _name_ticks(axes: Axes, rows: Sequence[str] | None, columns: Sequence[str]) -> None:
    few_rows = rows if rows and len(rows) <= MOST_NAMES else []
    axes.set_yticks(range(len(few_rows)), list(map(short, few_rows)))
    few = [short(name, 16) for name in columns] if len(columns) <= MOST_NAMES else []
    slant: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    slant = {"rotation": 90} if len(few) > MOST_NUMBERS else slant
    axes.set_xticks(range(len(few)), few, **slant if any(len(n) > 2 for n in few) else {})


def confusion(run: Run) -> Iterator[Plot]:
    whole = run.breakdown.counts.get("confusion")
    if whole is None:
        return
    kept = _largest(whole.sum(1))
    counts = whole.tocsr()[kept][:, kept].toarray()
    shares = counts / np.maximum(whole.sum(1)[kept], 1)[:, None]
    names = [run.breakdown.classes[index] for index in kept]

    def paint(axes: Axes) -> None:
        image = axes.imshow(shares, cmap="Blues", norm=PowerNorm(0.5, 0, 1))
        axes.figure.colorbar(image, format=PercentFormatter(1), label="Share of the true class")
        axes.set(xlabel="The model's answer", ylabel="True class")
        _name_ticks(axes, names, names)
        for row, column in np.argwhere(counts * (len(names) <= MOST_NUMBERS)).tolist():
            ink = "white" if shares[row, column] > 0.35 else "black"
            text = str(counts[row, column])
            axes.text(column, row, text, ha="center", va="center", color=ink, size=9)

    caption = "The diagonal holds the right answers."
    caption += f" Only the {MOST_CELLS} largest classes are drawn." * (len(kept) < whole.shape[0])
    if whole.sum() < run.summary["images"]:
        caption += f" It covers the {whole.sum():,} images of the sites that shared these scores."
    height = min(7, 2.6 + 0.28 * len(names))
    yield Plot("confusion", "What is mistaken for what", caption, draw(paint, height=height))


def pools(run: Run) -> Iterator[Plot]:
    breakdown = run.breakdown
    held = {n: c.tocsr() for n in POOLS if (c := breakdown.counts.get(n)) is not None and c.nnz}
    if not held:
        return
    first, *others = held.values()
    total = sum(others, first)
    rows = _largest(total.sum(1))
    columns = np.array([c for c in _largest(total.sum(0)) if total.sum(0)[c]])
    names = [[*breakdown.classes, "(unknown)"][column] for column in columns]
    site_names = [breakdown.sites[row] for row in rows]

    def paint(*panels: Axes) -> None:
        for axes, (pool, counts) in zip(panels, held.items(), strict=True):
            cells = counts[rows][:, columns].toarray()
            image = axes.imshow(cells, cmap="Blues", aspect="auto", norm=PowerNorm(0.5, 0))
            axes.figure.colorbar(image, ticks=MaxNLocator(5, integer=True))
            axes.set(title=f"{POOLS[pool]}: {counts.sum():,} images", xlabel="Class")
            _name_ticks(axes, site_names if axes is panels[0] else None, names)
        panels[0].set_ylabel("Site")

    caption = "Images by site and class; darker is more."
    if "held_out" in held:
        caption += " Only the held-out images of sites that shared their class scores are known."
    if len(rows) < len(breakdown.sites):
        caption += f" Of {len(breakdown.sites):,} sites, the {MOST_CELLS} largest are drawn."
    height = min(6.5, 2.2 + 0.2 * len(rows))
    yield Plot("pools", "What each site holds", caption, draw(paint, len(held), height))
