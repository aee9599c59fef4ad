"""Results in words."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any

from rich.filesize import decimal

from semifed.core.errors import counted
from semifed.core.text import aligned, printable

_BASELINES = {"labels-only": "Labels alone", "solo": "Each site alone"}


def describe_accuracy(scores: Mapping[str, Any], kind: str) -> str:
    low, high = scores["interval"]
    interval = f"95% interval {low:.1%} to {high:.1%}"
    return f"{scores['accuracy']:.2%} on {scores['images']:,} {kind} images ({interval})"


def describe_run(summary: Mapping[str, Any], folder: Path) -> str:
    mean = f", the mean of {len(summary['per_client'])} clients" if "per_client" in summary else ""
    lines = [f"Accuracy: {describe_accuracy(summary, summary['scored_on'])}{mean}"]
    for name, baseline in summary.get("baselines", {}).items():
        side = "lower" if baseline["gain"] >= 0 else "higher"
        gain = f"{100 * abs(baseline['gain']):.1f} points {side}"
        lines.append(f"{_BASELINES[name]}: {baseline['accuracy']:.2%}, which is {gain}")
    took = timedelta(seconds=round(summary["seconds"]))
    lines.append(
        f"{counted(summary['rounds'], 'round')} in {took}, {decimal(summary['bytes_sent'])} sent. "
        f"Saved in {folder}"
    )
    return "\n".join(lines)


def say(text: str) -> None:
    print(printable(text))


def _print_table(rows: Sequence[Sequence[str]]) -> None:
    print(f"\n{aligned(rows)}")


def print_evaluation(scores: Mapping[str, Any]) -> None:
    say(f"Accuracy: {describe_accuracy(scores, 'labelled')}")
    say(f"Balanced accuracy, the mean over classes: {scores['balanced_accuracy']:.2%}")
    for title, key in (("Class", "per_class"), ("Site", "per_site")):
        if key in scores:
            rows = [
                [
                    name,
                    f"{own['images']:,}",
                    f"{own['accuracy']:.1%}",
                    "{:.0%} to {:.0%}".format(*own["interval"]),
                ]
                for name, own in scores[key].items()
            ]
            _print_table([[title, "Images", "Accuracy", "95% interval"], *rows])


def print_inspection(found: Mapping[str, Any]) -> None:
    sites = f", at {len(found['sites']):,} sites" if "sites" in found else ""
    say(
        f"{found['images']:,} images{sites}: {found['labelled']:,} labelled in "
        f"{len(found['classes']):,} classes, and {found['unlabelled']:,} unlabelled."
    )
    heads = [*found["classes"], "(unlabelled)", "(all)"]

    def counts(own: Mapping[str, Any]) -> list[str]:
        numbers = [
            *(own["classes"].get(name, 0) for name in found["classes"]),
            own["unlabelled"],
            own["images"],
        ]
        return [f"{number:,}" if number else "." for number in numbers]

    by_split = [[name.capitalize(), *counts(own)] for name, own in found["splits"].items()]
    _print_table(list(zip(["Class", *heads], *by_split, strict=True)))
    if "sites" in found:
        largest_first = sorted(found["sites"].items(), key=lambda entry: -entry[1]["images"])
        _print_table([["Site", *heads], *([name, *counts(own)] for name, own in largest_first)])
    problems = [
        *found["warnings"],
        *(f"Left out: {p['path']} ({p['reason']})" for p in found["skipped"]),
    ]
    say("\nProblems:" if problems else "\nNo problems found.")
    for problem in problems:
        say(f"- {problem}")
