"""Images that are files."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from semifed.data.catalogue import Keys, file_key
from semifed.data.site import Indices


@dataclass(frozen=True)
class FileSource:
    root: Path
    names: Sequence[str]

    @property
    def origin(self) -> str:
        return str(self.root)

    def keys(self) -> Keys:
        return np.fromiter((file_key(self.root / name) for name in self.names), np.uint64)

    def items(self, indices: Indices) -> Iterator[Path]:
        return (self.root / self.names[index] for index in indices)
