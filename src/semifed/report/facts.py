"""What a run's folder says, as the report needs it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from semifed.recipes.config import Config
from semifed.recipes.method import AGAINST_DRIFT, ARRANGEMENTS, PARTS, names_in
from semifed.runs.breakdown import Breakdown
from semifed.runs.folder import RunFolder, read_json


@dataclass(frozen=True)
class Run:
    """A finished one."""

    folder: RunFolder

    @cached_property
    def summary(self) -> dict[str, Any]:
        return read_json(self.folder.summary)

    @cached_property
    def config(self) -> Config:
        return self.folder.settings()

    @cached_property
    def history(self) -> list[dict[str, Any]]:
        return self.folder.history()

    @cached_property
    def breakdown(self) -> Breakdown:
        path = self.folder.breakdown
        return Breakdown.read(path) if path.exists() else Breakdown([])

    @cached_property
    def baselines(self) -> dict[str, Run]:
        runs = {name: Run(self.folder.baseline(name)) for name in self.summary.get("baselines", ())}
        return {name: run for name, run in runs.items() if run.folder.summary.exists()}

    @property
    def accuracy(self) -> float:
        return float(self.summary["accuracy"])

    @property
    def margin(self) -> float:
        """Half of its 95% interval."""
        low, high = self.summary["interval"]
        return float(high - low) / 2

    @property
    def methods(self) -> set[str]:
        """With parts that were passed from Python, and without `fedavg`, which adds nothing."""
        own = self.config.part_sections.keys() - {kind.name for kind in PARTS}
        return set(names_in(self.config.method)) - {"fedavg"} | own

    @property
    def semi_supervision(self) -> set[str]:
        """Those of its methods that may learn from unlabelled images."""
        return self.methods - {*AGAINST_DRIFT, *ARRANGEMENTS}

    @property
    def is_federated(self) -> bool:
        return self.methods.isdisjoint(ARRANGEMENTS)

    @property
    def has_unlabelled(self) -> bool:
        pool = self.breakdown.counts.get("unlabelled")
        return pool is None or bool(pool.nnz)

    def series(self, key: str) -> tuple[list[int], list[float]]:
        """The rounds that logged it, and its values."""
        lines = [line for line in self.history if key in line]
        return [line["round"] for line in lines], [line[key] for line in lines]

    def cost_of(self, accuracy: float) -> tuple[int, int] | None:
        """The first scored round that reached it, and the bytes sent until then."""
        sent = 0
        for line in self.history:
            sent += line["bytes_sent"]
            if line.get("accuracy", -1) >= accuracy:
                return line["round"], sent
        return None
