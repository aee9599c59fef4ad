"""What one client holds."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import NDArray

UNLABELLED = -1

Indices = NDArray[np.int64]
HoldOut = Literal["validation", "test"]


@dataclass(frozen=True)
class Site:
    name: str
    rows: Indices
    """Its training images, as rows of the stored data."""
    labels: Indices
    """One for each row, or UNLABELLED."""
    truth: Indices | None = None
    """In a simulation, the labels with nothing hidden. Only the diagnostics read them."""
    held_out: dict[HoldOut, tuple[Indices, Indices]] = field(default_factory=dict)
    """The rows and labels on which it scores the global model."""

    @property
    def pool_sizes(self) -> tuple[int, int]:
        """Its labelled and its unlabelled images."""
        labelled = int((self.labels != UNLABELLED).sum())
        return labelled, len(self.rows) - labelled
