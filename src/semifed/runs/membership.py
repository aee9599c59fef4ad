"""Which images a model has learnt from and been scored on, so that no later score is flattered.

Images are known by a hash of their pixels: that reveals no name or label, and survives renaming.
"""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Self

import numpy as np
import safetensors.numpy

from semifed.core.errors import unless_damaged
from semifed.core.files import write_atomically
from semifed.data.catalogue import Catalogue, Keys, Split


@dataclass(frozen=True)
class Membership:
    train: Keys
    validation: Keys
    test: Keys

    @classmethod
    def of(cls, catalogue: Catalogue, digests: Keys, earlier: Membership | None) -> Self:
        """`earlier` is that of the model which this run starts from."""
        train, validation, test = (
            np.unique(digests[catalogue.rows(split)])
            for split in (Split.TRAIN, Split.VALIDATION, Split.TEST)
        )
        return cls(np.union1d(train, earlier.train) if earlier else train, validation, test)

    @classmethod
    def read(cls, path: Path) -> Self:
        with unless_damaged(
            path, "Restore it, or use a copy of the model file from another folder."
        ):
            return cls(**safetensors.numpy.load(path.read_bytes()))

    def write(self, path: Path) -> None:
        arrays = {field.name: getattr(self, field.name) for field in fields(self)}
        write_atomically(path, safetensors.numpy.save(arrays))
