"""Results in words."""

from collections.abc import Mapping
from datetime import timedelta
from pathlib import Path
from typing import Any

from rich.filesize import decimal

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
        f"{summary['rounds']:,} rounds in {took}, {decimal(summary['bytes_sent'])} sent. "
        f"Saved in {folder}"
    )
    return "\n".join(lines)
