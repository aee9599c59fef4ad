"""Putting a page together, and saving its plots beside it."""

import base64
from collections.abc import Iterable, Sequence
from datetime import timedelta
from pathlib import Path, PurePath
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from rich.filesize import decimal

from semifed.core.errors import counted
from semifed.core.files import write_atomically
from semifed.core.text import printable
from semifed.recipes.config import Config
from semifed.report import answers, curves, maps
from semifed.report.canvas import Plot
from semifed.report.facts import Run
from semifed.report.rows import Row, ranked
from semifed.report.table import Table
from semifed.runs.folder import read_json

PAGE = "report.html"
MOST_LINES = 1000
MOST_CONFUSIONS = 10
_PATHS = ("data", "init", "weights")


def _render(path: Path, plots: Iterable[Plot], plot_folder: Path | None, **content: Any) -> Path:
    environment = Environment(
        loader=PackageLoader(__package__ or "", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
    )
    environment.filters["base64"] = lambda data: base64.b64encode(data).decode()
    environment.filters["text"] = printable
    plots = list(plots)
    for plot in plots if plot_folder else ():
        write_atomically(Path(plot_folder or "", f"{plot.name}.svg"), plot.svg, durable=False)
    page = environment.get_template("page.html").render(plots=plots, **content)
    write_atomically(path, page.encode(errors="replace"), durable=False)
    return path


def _shown(config: Config) -> dict[str, str]:
    """A page is handed on, so it names files and not where they are."""
    settings = Config(**config.spelt_out()).dotted()
    settings.pop("defaulted", None)
    return {k: PurePath(v).name if k in _PATHS else str(v) for k, v in settings.items()}


def _details(run: Run) -> dict[str, list[list[str]]]:
    """Tables that unfold, each with its heads first."""

    def scores(kind: str, named: dict[str, dict[str, Any]]) -> list[list[str]]:
        ranked = sorted(named.items(), key=lambda entry: entry[1]["accuracy"])[:MOST_LINES]
        return [[kind, "Images", "Accuracy", "95% interval"]] + [
            [
                name,
                f"{own['images']:,}",
                f"{own['accuracy']:.1%}",
                "{:.0%} to {:.0%}".format(*own["interval"]),
            ]
            for name, own in ranked
        ]

    summary, confusion = run.summary, run.breakdown.counts.get("confusion")
    tables = {"Each class, weakest first": scores("Class", summary.get("per_class", {}))}
    by_site = {name: own for name, own in maps.site_scores(run)[0].items() if "images" in own}
    tables["Each site, weakest first"] = scores("Site", by_site)
    if confusion is not None:
        cells = zip(confusion.data, confusion.row, confusion.col, strict=True)
        common = sorted((cell for cell in cells if cell[1] != cell[2]), key=lambda cell: -cell[0])
        names = run.breakdown.classes
        tables["The most common mistakes"] = [["True class → the model's answer", "Images"]] + [
            [f"{names[truth]} → {names[answer]}", f"{count:,}"]
            for count, truth, answer in common[:MOST_CONFUSIONS]
        ]
    return {title: lines for title, lines in tables.items() if len(lines) > 1}


def _plots_of(run: Run) -> list[Plot]:
    kinds = maps.sites, maps.confusion, maps.pools, curves.pseudo_labels, curves.cost
    return [plot for kind in kinds for plot in kind(run)]


def _in_brief(run: Run) -> list[str]:
    config, summary, counts = run.config, run.summary, run.breakdown.counts
    facts = [f"{config.method} with {config.model}"]
    if "labelled" in counts:
        labelled, unlabelled = (int(counts[pool].sum()) for pool in ("labelled", "unlabelled"))
        facts += [counted(len(run.breakdown.sites), "simulated site")]
        facts += [f"{labelled:,} labelled and {unlabelled:,} unlabelled images"]
    elif run.folder.is_served:
        facts += [counted(config.clients, "site")]
    took = timedelta(seconds=round(summary["seconds"]))
    sent = f"{decimal(summary['bytes_sent'])} sent"
    return [*facts, f"{counted(summary['rounds'], 'round')} in {took}", sent]


def write_run_page(run: Run, out: Path | None = None, mistakes: Sequence[Any] = ()) -> Path:
    return _render(
        out or run.folder.path / PAGE,
        [*curves.learning(run), *_plots_of(run)],
        run.folder.path / "plots" if out is None else None,
        title=run.folder.path.absolute().name,
        brief=_in_brief(run),
        answers=list(answers.about_run(run)),
        notes=run.summary.get("notes", []),
        table=None,
        closer_look=None,
        mistakes=mistakes,
        details=_details(run),
        settings=_shown(run.config),
        versions=read_json(run.folder.manifest)["versions"],
    )


def write_study_page(title: str, rows: list[Row], out: Path, plot_folder: Path | None) -> Path:
    """It looks closely at one run of the best row. Every run has such a page of its own."""
    finished = [row for row in rows if row.runs]
    best = next(iter(ranked(rows)), None)
    overview = list(curves.study_curves(rows))
    runs = [(row, seed, run) for row in finished for seed, run in row.runs.items()]
    each = [[row.name, str(seed), f"{run.accuracy:.2%}"] for row, seed, run in runs]
    settings = [_shown(run.config) for *_, run in runs]
    return _render(
        out,
        overview + (_plots_of(best.first) if best else []),
        plot_folder,
        title=title,
        brief=[f"{len(runs):,} of {counted(sum(row.planned for row in rows), 'run')} finished"],
        answers=list(answers.about_study(rows)),
        notes=[],
        table=Table.of(rows),
        closer_look=best and (len(overview), f"{best.name}, seed {next(iter(best.runs))}"),
        mistakes=(),
        details={"Every run": [["Method", "Seed", "Accuracy"], *each]},
        settings={
            key: " | ".join(dict.fromkeys(own[key] for own in settings if key in own))
            for key in dict.fromkeys(key for own in settings for key in own)
        },
        versions=read_json(best.first.folder.manifest)["versions"] if best else {},
    )
