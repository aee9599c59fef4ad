"""The one way from stored images to a batch on the training device."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from semifed.core.part import View
from semifed.data.augment import Augmentation

# Activations need the rest of a GPU's memory; a larger set is gathered on the host.
LARGEST_SHARE_OF_GPU = 0.25


class Views(Protocol):
    """Hands out rows of the stored data, plain or augmented."""

    @property
    def values_per_row(self) -> int: ...

    def plain(self, rows: Tensor) -> Tensor: ...

    def augmented(self, view: View, rows: Tensor, generator: torch.Generator) -> Tensor: ...


class _Stored:
    def __init__(self, stored: Tensor, device: torch.device) -> None:
        fits = device.type != "cuda" or (
            stored.nbytes <= LARGEST_SHARE_OF_GPU * torch.cuda.mem_get_info(device)[0]
        )
        self._stored = stored.to(device) if fits else stored
        self._device = device

    @property
    def values_per_row(self) -> int:
        return self._stored.shape[1:].numel()

    def _take(self, rows: Tensor) -> Tensor:
        taken = self._stored.index_select(0, rows.to(self._stored.device, non_blocking=True))
        return taken.to(self._device, non_blocking=True)


class PixelViews(_Stored):
    """uint8 images, augmented afresh on the device each time."""

    def __init__(self, images: Tensor, augmentation: Augmentation, device: torch.device) -> None:
        super().__init__(images, device)
        self._make = {
            "labelled": augmentation.labelled,
            "weak": augmentation.weak,
            "strong": augmentation.strong,
        }

    def plain(self, rows: Tensor) -> Tensor:
        return self._take(rows)

    def augmented(self, view: View, rows: Tensor, generator: torch.Generator) -> Tensor:
        return self._make[view](self._take(rows), generator)


@dataclass(frozen=True)
class StoredData:
    """A cache file, which every worker maps and none copies."""

    path: Path
    augmentation: Augmentation

    def open(self, device: torch.device) -> Views:
        stored = torch.from_numpy(np.load(self.path, mmap_mode="c"))
        return PixelViews(stored, self.augmentation, device)
