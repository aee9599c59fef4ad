"""A study's table, as text, Markdown, LaTeX and CSV."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from statistics import fmean
from typing import Any, Self

from rich.filesize import decimal

from semifed.core.files import write_atomically
from semifed.core.text import aligned, printable
from semifed.data.tables import write_sheet
from semifed.report.rows import Row

_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "±": r"$\pm$"}
_LATEX |= {sign: f"\\{sign}" for sign in "&%$#_{}"} | {"[": "{[}", "]": "{]}", "*": "{*}"}


def figures(row: Row) -> dict[str, Any]:
    """Accuracies run from 0 to 1. What is not known is None."""
    summaries, costs = [run.summary for run in row.runs.values()], row.costs.values()

    def mean(values: Sequence[float]) -> float | None:
        return fmean(values) if values else None

    return {
        "case": row.case,
        "variation": row.variation,
        "runs": len(row.runs),
        "diverged": row.diverged,
        "accuracy": row.mean if row.runs else None,
        "spread": row.spread,
        "published": row.published and round(row.published / 100, 6),
        "target": mean([row.targets[seed] for seed in row.runs if seed in row.targets]),
        "reached_target": len(costs),
        "rounds_to_target": mean([rounds for rounds, _ in costs]),
        "bytes_to_target": mean([sent for _, sent in costs]),
        "seconds": mean([summary["seconds"] for summary in summaries]),
        "bytes_sent": mean([summary["bytes_sent"] for summary in summaries]),
    }


def _decimals(rows: Sequence[Row]) -> int:
    """As many as the paper printed, which a number forgets where the last is 0."""
    return max((len(f"{row.published or 0:g}".partition(".")[2]) for row in rows), default=0)


def _in_words(row: Row, decimals: int) -> dict[str, str]:
    own = figures(row)
    words = {"Runs": str(own["runs"]) + f" of {row.planned}" * (own["runs"] < row.planned)}
    words["Runs"] += f", {row.diverged} diverged" * bool(row.diverged)
    if row.runs:
        spread = "" if row.spread is None else f" ± {100 * row.spread:.1f}"
        words["Accuracy, %"] = f"{100 * row.mean:.1f}{spread}"
        words["Time"] = str(timedelta(seconds=round(own["seconds"])))
    if row.published is not None:
        words["Paper"] = f"{row.published:.{decimals}f}"
    if own["target"] is not None:
        words |= {"Target": f"{100 * own['target']:.1f}", "Rounds to it": "never"}
    if reached := own["reached_target"]:
        some = f" ({reached} of {own['runs']})" * (reached < own["runs"])
        at_most = "<= " * (row.first.config.eval_every != 1)
        words["Rounds to it"] = f"{at_most}{own['rounds_to_target']:.0f}{some}"
        words["Sent by then"] = at_most + decimal(round(own["bytes_to_target"]))
    return words


def _varied(rows: Sequence[Row]) -> list[str]:
    return list(dict.fromkeys(key for row in rows for key in row.variation))


@dataclass(frozen=True)
class Table:
    lines: list[list[str]]
    """The heads come first."""
    names: int
    """How many columns hold names, before those that hold figures."""

    @classmethod
    def of(cls, rows: Sequence[Row]) -> Self:
        varied, decimals = _varied(rows), _decimals(rows)
        worded = [_in_words(row, decimals) for row in rows]
        heads = ["Runs", "Accuracy, %", "Paper", "Target", "Rounds to it", "Sent by then", "Time"]
        heads = [head for head in heads if any(head in words for words in worded)]
        lines = [["Method", *varied, *heads]] + [
            [row.case]
            + [row.variation.get(key, "") for key in varied]
            + [words.get(head, "") for head in heads]
            for row, words in zip(rows, worded, strict=True)
        ]
        one_line = [[printable(text).replace("\n", " ") for text in line] for line in lines]
        return cls(one_line, 1 + len(varied))

    def text(self) -> str:
        return aligned(self.lines, self.names)

    def markdown(self) -> str:
        heads, *body = (
            [re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", text) for text in line] for line in self.lines
        )
        rule = ["---"] * self.names + ["---:"] * (len(heads) - self.names)
        return "\n".join(f"| {' | '.join(line)} |" for line in (heads, rule, *body))

    def latex(self) -> str:
        escapes = str.maketrans(_LATEX)
        heads, *body = (
            " & ".join(text.translate(escapes) for text in line) + r" \\" for line in self.lines
        )
        columns = "l" * self.names + "r" * (len(self.lines[0]) - self.names)
        opening = rf"\begin{{tabular}}{{{columns}}}"
        return "\n".join([opening, r"\hline", heads, r"\hline", *body, r"\hline", r"\end{tabular}"])


def write_tables(rows: Sequence[Row], folder: Path) -> None:
    table, varied = Table.of(rows), _varied(rows)
    for suffix, text in {"txt": table.text(), "md": table.markdown(), "tex": table.latex()}.items():
        write_atomically(folder / f"table.{suffix}", f"{text}\n".encode())

    def named(row: Row) -> list[Any]:
        return [row.case, *(row.variation.get(key, "") for key in varied)]

    keys = [key for key in figures(rows[0]) if key not in ("case", "variation")]
    means = [
        named(row) + ["" if own[key] is None else own[key] for key in keys]
        for row, own in zip(rows, map(figures, rows), strict=True)
    ]
    write_sheet(folder / "table.csv", [["case", *varied, *keys], *means])
    keys = ["accuracy", "rounds", "seconds", "bytes_sent"]
    each = [
        [*named(row), seed, *(run.summary[key] for key in keys), run.folder.path.name]
        for row in rows
        for seed, run in row.runs.items()
    ]
    write_sheet(folder / "runs.csv", [["case", *varied, "seed", *keys, "folder"], *each])
