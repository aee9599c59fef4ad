"""Labels for new images, as a stream."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import batched
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray

from semifed.data.catalogue import Item, Problem
from semifed.data.findings import describe_skipped
from semifed.data.images import decode
from semifed.inference.batches import map_batches
from semifed.inference.loaded import Loaded
from semifed.inference.reading import list_images
from semifed.models.classifier import inference_batch_size


@dataclass(frozen=True)
class Predictions:
    paths: list[str]
    """Of the images that could be read; positions, for images that were not files."""
    probabilities: NDArray[np.float32]
    """(images, classes)"""
    classes: Sequence[str]
    skipped: list[Problem]

    @property
    def labels(self) -> list[str]:
        return [self.classes[index] for index in self.probabilities.argmax(1)]

    @property
    def confidence(self) -> NDArray[np.float32]:
        highest: NDArray[np.float32] = self.probabilities.max(1)
        return highest

    def __len__(self) -> int:
        return len(self.paths)

    def __iter__(self) -> Iterator[tuple[str, str, float]]:
        """(path, label, confidence)"""
        return zip(self.paths, self.labels, self.confidence.tolist(), strict=True)

    @classmethod
    def joined(cls, batches: Sequence[Self], classes: Sequence[str]) -> Self:
        none = np.empty((0, len(classes)), np.float32)
        return cls(
            [path for batch in batches for path in batch.paths],
            np.concatenate([none, *(batch.probabilities for batch in batches)]),
            classes,
            [problem for batch in batches for problem in batch.skipped],
        )


def predict_batches(loaded: Loaded, images: Any) -> Iterator[Predictions]:
    model, classes = loaded.classifier, loaded.spec.classes

    def predict(batch: tuple[tuple[str, Item], ...]) -> Predictions:
        decoded = [(name, decode(item, loaded.shape)) for name, item in batch]
        failed = [Problem(name, reason) for name, reason in decoded if isinstance(reason, str)]
        read = [(name, pixels) for name, pixels in decoded if not isinstance(pixels, str)]
        logits = torch.empty(0, len(classes))
        if read:
            pixels = torch.from_numpy(np.stack([pixels for _, pixels in read])).to(loaded.device)
            logits = model(model.prepare(pixels)).logits.cpu()
        probabilities = (logits / loaded.spec.temperature).softmax(1).numpy()
        return Predictions([name for name, _ in read], probabilities, classes, failed)

    skipped: list[Problem] = []
    count, entries = list_images(images, loaded.spec.channels, skipped)
    if skipped:
        yield Predictions([], np.empty((0, len(classes)), np.float32), classes, list(skipped))
    size, done = inference_batch_size(int(np.prod(loaded.shape.of_array)), loaded.device), 0
    with loaded.reporter.task("Predicting", count) as advance:
        for predictions in map_batches(
            predict, batched(entries, size, strict=False), loaded.device
        ):
            skipped += predictions.skipped
            advance(done := done + len(predictions) + len(predictions.skipped))
            yield predictions
    for note in describe_skipped(skipped):
        loaded.reporter.note(note)
