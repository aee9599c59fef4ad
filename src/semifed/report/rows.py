"""A study's runs, gathered over their seeds."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from semifed.report.facts import Run
from semifed.runs.study import Study

_SPLIT = {"data", "labels", "labels_at", "balanced_labels", "partition", "dirichlet_rule"}
_SPLIT |= {"clients", "test", "validation", "score_on"}


@dataclass
class Row:
    case: str
    variation: dict[str, str]
    published: float | None = None
    runs: dict[int, Run] = field(default_factory=dict)
    """The finished ones, by seed."""
    planned: int = 0
    diverged: int = 0
    targets: dict[int, float] = field(default_factory=dict)
    """The accuracy to reach, by seed."""

    @property
    def first(self) -> Run:
        return next(iter(self.runs.values()))

    @property
    def mean(self) -> float:
        return fmean(run.accuracy for run in self.runs.values())

    @property
    def spread(self) -> float | None:
        """The sample standard deviation."""
        return stdev(run.accuracy for run in self.runs.values()) if len(self.runs) > 1 else None

    @property
    def costs(self) -> dict[int, tuple[int, int]]:
        """Rounds and bytes, of each seed that reached its target."""
        costs = {s: self.runs[s].cost_of(self.targets[s]) for s in self.runs if s in self.targets}
        return {seed: cost for seed, cost in costs.items() if cost}

    @property
    def setting(self) -> str:
        return ", ".join(f"{key}={value}" for key, value in self.variation.items())

    @property
    def name(self) -> str:
        return f"{self.case} ({self.setting})" if self.variation else self.case

    def can_stand_beside(self, other: Row) -> bool:
        """They agree on every varied setting that both have."""
        return all(
            other.variation.get(key, value) == value for key, value in self.variation.items()
        )

    @cached_property
    def split(self) -> dict[str, Any]:
        """The settings that decide who holds which images and labels."""
        return self.first.config.model_dump(include=_SPLIT)


def rows_of(study: Study, folder: Path) -> list[Row]:
    gathered: dict[str, Row] = {}
    for cell in study.cells:
        variation = {key: str(value) for key, value in cell.variation.items()}
        row = Row(cell.case, variation, cell.published)
        row = gathered.setdefault(row.name, row)
        row.planned += 1
        row.diverged += cell.folder in study.diverged
        if cell.run_in(folder).summary.exists():
            row.runs[cell.seed] = Run(cell.run_in(folder))
    rows = list(gathered.values())
    for row in rows:
        row.targets = _targets(row, rows, study.target)
    return rows


def ranked(rows: list[Row]) -> list[Row]:
    """The finished ones, best first. One that has every label is only a bound for the others."""
    finished = (row for row in rows if row.runs)
    return sorted(finished, key=lambda row: (not row.first.has_unlabelled, -row.mean))


def beside(row: Row, rows: list[Row], methods: set[str]) -> Row | None:
    """The best row that has just these methods, on the same split."""
    rivals = [
        other
        for other in rows
        if row.runs
        and other.runs
        and other.first.methods == methods
        and row.can_stand_beside(other)
        and row.split == other.split
    ]
    return max(rivals, key=lambda other: other.mean, default=None)


def _targets(row: Row, rows: list[Row], given: float | None) -> dict[int, float]:
    """Unless one is given: FedAvg's last accuracy, as in MOON, or else the lowest beside it."""
    if given is not None:
        return dict.fromkeys(row.runs, given)
    reference = beside(row, rows, set())
    finals = defaultdict(list)
    for other in [reference] if reference else filter(row.can_stand_beside, rows):
        for seed, run in other.runs.items():
            finals[seed].append(run.accuracy)
    return {seed: min(accuracies) for seed, accuracies in finals.items()}
