"""The one way from stored images to a batch on the training device."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from semifed.core.part import View
from semifed.data.augment import Augmentation
from semifed.data.cache import as_tensor

# Activations need the rest of a GPU's memory; a larger set is gathered on the host.
LARGEST_SHARE_OF_GPU = 0.25


class Views(Protocol):
    """Hands out rows of the stored data, plain or augmented."""

    @property
    def values_per_row(self) -> int: ...

    def plain(self, rows: Tensor) -> Tensor: ...

    def mirrored(self, rows: Tensor) -> Tensor:
        """Plain where mirroring is off, or cannot be done."""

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

    def plain(self, rows: Tensor) -> Tensor:
        taken = self._stored.index_select(0, rows.to(self._stored.device, non_blocking=True))
        return taken.to(self._device, non_blocking=True)

    def mirrored(self, rows: Tensor) -> Tensor:
        return self.plain(rows)


class PixelViews(_Stored):
    """uint8 images, augmented afresh on the device each time."""

    def __init__(self, images: Tensor, augmentation: Augmentation, device: torch.device) -> None:
        super().__init__(images, device)
        self._make = {
            "labelled": augmentation.labelled,
            "weak": augmentation.weak,
            "strong": augmentation.strong,
        }
        self._may_mirror = augmentation.mirror

    def mirrored(self, rows: Tensor) -> Tensor:
        return self.plain(rows).flip(2) if self._may_mirror else self.plain(rows)

    def augmented(self, view: View, rows: Tensor, generator: torch.Generator) -> Tensor:
        return self._make[view](self.plain(rows), generator)


class FeatureViews(_Stored):
    """A frozen backbone's features. The weak view is the image itself."""

    def __init__(
        self,
        plain: Tensor,
        strong: Sequence[Tensor],
        augmentation: Augmentation,
        device: torch.device,
    ) -> None:
        super().__init__(plain, device)
        self._strong = [_Stored(view, device) for view in strong] or [self]
        self._augmentation = augmentation

    def augmented(self, view: View, rows: Tensor, generator: torch.Generator) -> Tensor:
        share = {"strong": 1, "labelled": self._augmentation.strong_labelled}.get(view)
        if not share:
            return self.plain(rows)
        choice = torch.randint(len(self._strong), (len(rows),), generator=generator)
        chosen_rows = (choice * len(rows) + torch.arange(len(rows))).to(
            self._device, non_blocking=True
        )
        strong = torch.cat([stored.plain(rows) for stored in self._strong])[chosen_rows]
        keep = 1 - self._augmentation.feature_dropout
        kept = torch.rand(strong.shape, generator=generator) < keep
        strong = strong * kept.to(self._device, non_blocking=True) / keep
        if share == 1:
            return strong
        chosen = torch.rand(len(rows), 1, generator=generator) < share
        return strong.where(chosen.to(self._device, non_blocking=True), self.plain(rows))


@dataclass(frozen=True)
class StoredData:
    """Cache files, which every worker maps and none copies."""

    path: Path
    """Images, or a frozen backbone's features of them."""
    augmentation: Augmentation
    strong_features: Sequence[Path] = ()

    def open(self, device: torch.device) -> Views:
        stored, *strong = (
            as_tensor(np.load(p, mmap_mode="r")) for p in (self.path, *self.strong_features)
        )
        if stored.dtype == torch.uint8:
            return PixelViews(stored, self.augmentation, device)
        return FeatureViews(stored, strong, self.augmentation, device)
