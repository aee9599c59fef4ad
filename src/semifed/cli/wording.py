"""Results in words."""

from collections.abc import Mapping
from datetime import timedelta
from pathlib import Path
from typing import Any

from rich.filesize import decimal

_BASELINES = {"labels-only": "Labels alone", "solo": "Each site alone"}


def describe_accuracy(scores: Mapping[str, Any], kind: str) -> str:
    low, high = scores["interval"]
    return f"{scores['accuracy']:.2%} on {scores['images']:,} {kind} images (95% interval {low:.1%} to {high:.1%})"


def describe_run(summary: Mapping[str, Any], folder: Path) -> str:
    mean = f", the mean of {len(summary['per_client'])} clients" if "per_client" in summary else ""
    lines = [f"Accuracy: {describe_accuracy(summary, summary['scored_on'])}{mean}"]
    for name, baseline in summary.get("baselines", {}).items():
        gain = f"{100 * abs(baseline['gain']):.1f} points {'lower' if baseline['gain'] >= 0 else 'higher'}"
        lines.append(f"{_BASELINES[name]}: {baseline['accuracy']:.2%}, which is {gain}")
    took = timedelta(seconds=round(summary["seconds"]))
    lines.append(
        f"{summary['rounds']:,} rounds in {took}, {decimal(summary['bytes_sent'])} sent. Saved in {folder}"
    )
    return "\n".join(lines)
