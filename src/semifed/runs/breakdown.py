"""Counts by class that only the report needs, stored sparsely."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import coo_array

from semifed.core.errors import unless_damaged
from semifed.core.files import write_atomically
from semifed.core.message import Message


def tally(rows: NDArray[np.int64], columns: NDArray[np.int64], shape: tuple[int, int]) -> coo_array:
    counts = coo_array((np.ones_like(rows), (rows, columns)), shape)
    counts.sum_duplicates()
    return counts


@dataclass(frozen=True)
class Breakdown:
    classes: list[str]
    sites: list[str] = field(default_factory=list)
    counts: Mapping[str, coo_array] = field(default_factory=dict)
    """`confusion` is classes by classes. The pools (`labelled`, `unlabelled`, `held_out`) are
    sites by classes, with one more column for images of no known class."""

    def write(self, path: Path) -> None:
        tensors = {
            name: torch.from_numpy(np.stack([c.row, c.col, c.data]).astype(np.int64))
            for name, c in self.counts.items()
        }
        shapes = {name: list(map(int, c.shape)) for name, c in self.counts.items()}
        values = {"classes": self.classes, "sites": self.sites, "shapes": shapes}
        write_atomically(path, Message(tensors, values).to_bytes())

    @classmethod
    def read(cls, path: Path) -> Self:
        with unless_damaged(path, "Restore it, or delete it for a report with fewer plots."):
            message = Message.from_bytes(path.read_bytes())
        values, counts = message.values, {}
        for name, (rows, columns, data) in message.tensors.items():
            places = rows.numpy(), columns.numpy()
            counts[name] = coo_array((data.numpy(), places), tuple(values["shapes"][name]))
        return cls(values["classes"], values["sites"], counts)
