"""A frozen backbone's features, computed once for each image and cached."""

from collections.abc import Iterator
from itertools import batched
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from semifed.core.progress import Reporter
from semifed.core.seeds import torch_generator
from semifed.data.augment import Augmentation
from semifed.data.cache import CachedRows, as_tensor, cached_rows
from semifed.data.catalogue import key_of
from semifed.data.site import Indices
from semifed.inference.batches import map_batches
from semifed.models.classifier import Classifier, inference_batch_size


def backbone_identity(model: Classifier) -> int:
    weights = (model.scale, model.offset, *model.backbone.state_dict().values())
    return key_of(*(tensor.cpu().contiguous().numpy().tobytes() for tensor in weights))


def cached_features(
    model: Classifier,
    images: CachedRows,
    origin: str,
    device: torch.device,
    reporter: Reporter,
    strong: tuple[Augmentation, int] | None = None,
) -> CachedRows:
    """(images, features), of the images themselves or of one numbered strong view of them."""
    pixels = as_tensor(images.open())

    def features_of(rows: tuple[int, ...]) -> NDArray[Any]:
        batch = pixels[list(rows)]
        if strong:
            # Seeded by its own pixels, so an image's view does not depend on its neighbours.
            augmentation, view = strong
            seeds = (torch_generator(int(images.digests[row]), view) for row in rows)
            batch = torch.cat(list(map(augmentation.strong, batch.split(1), seeds, strict=True)))
        return np.asarray(model.backbone(model.prepare(batch.to(device))).cpu())

    def compute(missing: Indices) -> Iterator[NDArray[Any]]:
        size = inference_batch_size(pixels[0].numel(), device)
        title = f"Features of strong view {strong[1] + 1}" if strong else "Features"
        with reporter.task(title, len(missing)) as advance:
            done = 0
            for features in map_batches(
                features_of, batched(missing.tolist(), size, strict=False), device
            ):
                advance(done := done + len(features))
                yield from features

    family = repr((origin, backbone_identity(model), pixels.shape[1:], strong))
    width = model.backbone.features
    assert isinstance(width, int)
    home = model.scale.device
    try:
        model.eval().to(device)
        return cached_rows(family, images.digests, (width,), np.float32, compute)
    finally:
        model.to(home)
