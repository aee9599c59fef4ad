"""The clients' measurements in one round, merged into one line of the log."""

from collections import defaultdict
from typing import Any

from semifed.core.message import Message


class RoundLog:
    def __init__(self) -> None:
        self.trained: list[str] = []
        self.skipped: list[str] = []
        self.bytes_sent = 0
        self._means: dict[str, list[float]] = defaultdict(list)
        self._pseudo_labels: dict[str, list[list[int]]] = defaultdict(list)

    def add(self, reply: Message) -> None:
        for name, value in reply.values["means"].items():
            self._means[name].append(value)
        for name, counts in reply.values["pseudo_labels"].items():
            self._pseudo_labels[name].append(counts)

    def merge(self, other: RoundLog) -> None:
        self.trained += other.trained
        self.skipped += other.skipped
        self.bytes_sent += other.bytes_sent
        for name, values in other._means.items():
            self._means[name] += values
        for name, counts in other._pseudo_labels.items():
            self._pseudo_labels[name] += counts

    def line(self) -> dict[str, Any]:
        line: dict[str, Any] = {"clients": sorted(self.trained)}
        if self.skipped:
            line["skipped"] = sorted(self.skipped)
        line |= {name: sum(values) / len(values) for name, values in sorted(self._means.items())}
        for name, counts in self._pseudo_labels.items():
            given, checked, right = map(sum, zip(*counts, strict=True))
            line[name] = given
            if checked:
                line[f"{name}_precision"] = right / checked
        return line | {"bytes_sent": self.bytes_sent}
