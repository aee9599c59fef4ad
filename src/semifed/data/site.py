"""What one client holds."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import NDArray

UNLABELLED = -1
NO_SITE = "(no site)"

Indices = NDArray[np.int64]
HoldOut = Literal["validation", "test"]


def is_shared_hold_out(name: str, training_images: int) -> bool:
    """Held-out images that belong to no site are scored by a client, but it is no site to users."""
    return name == NO_SITE and not training_images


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
