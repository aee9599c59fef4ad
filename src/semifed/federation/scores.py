"""How well a model did on held-out images, as totals that sites can add up."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import functional

from semifed.core.message import Message

# Sites return their summed loss at each temperature, so calibrating needs no logits to leave them.
TEMPERATURES = tuple(2 ** (step / 8) for step in range(-24, 25))
Z_95 = 1.959964


def wilson_interval(correct: float, images: int) -> tuple[float, float]:
    """The 95% confidence interval of an accuracy."""
    centre = correct + Z_95**2 / 2
    reach = Z_95 * math.sqrt(correct * (images - correct) / images + Z_95**2 / 4)
    total = images + Z_95**2
    return max(0.0, (centre - reach) / total), min(1.0, (centre + reach) / total)


@dataclass(frozen=True)
class Scores:
    images: int = 0
    correct: int = 0
    confusion: Tensor | None = None
    """Counts by true class (rows) and predicted class."""
    losses: Tensor | None = None
    """The summed cross-entropy at each of TEMPERATURES."""

    @classmethod
    def of(cls, logits: Tensor, labels: Tensor, *, detailed: bool) -> Self:
        predicted = logits.argmax(1)
        correct = int((predicted == labels).sum())
        if not detailed:
            return cls(len(labels), correct)
        classes = logits.shape[1]
        confusion = torch.bincount(labels * classes + predicted, minlength=classes**2)
        losses = [
            functional.cross_entropy(logits / t, labels, reduction="sum") for t in TEMPERATURES
        ]
        return cls(len(labels), correct, confusion.view(classes, classes), torch.stack(losses))

    def __add__(self, other: Scores) -> Scores:
        def add(left: Tensor | None, right: Tensor | None) -> Tensor | None:
            return right if left is None else left if right is None else left + right

        return Scores(
            self.images + other.images,
            self.correct + other.correct,
            add(self.confusion, other.confusion),
            add(self.losses, other.losses),
        )

    def as_message(self) -> Message:
        tensors = {"confusion": self.confusion, "losses": self.losses}
        return Message(
            {name: tensor for name, tensor in tensors.items() if tensor is not None},
            {"images": self.images, "correct": self.correct},
        )

    @classmethod
    def read(cls, message: Message) -> Self:
        return cls(message.values["images"], message.values["correct"], **message.tensors)

    @property
    def accuracy(self) -> float:
        return self.correct / self.images

    @property
    def best_temperature(self) -> float:
        """The best fit. With no mistake to learn from, that would be certainty, so it stays 1."""
        if self.losses is None or self.correct == self.images:
            return 1.0
        return float(TEMPERATURES[int(self.losses.argmin())])

    def describe(self, classes: list[str] | None = None) -> dict[str, Any]:
        described: dict[str, Any] = {
            "accuracy": self.accuracy,
            "images": self.images,
            "interval": list(wilson_interval(self.correct, self.images)),
        }
        if classes and self.confusion is not None:
            rows = zip(
                classes, self.confusion.sum(1).tolist(), self.confusion.diag().tolist(), strict=True
            )
            per_class = {name: Scores(seen, right).describe() for name, seen, right in rows if seen}
            recalls = [entry["accuracy"] for entry in per_class.values()]
            described |= {"balanced_accuracy": sum(recalls) / len(recalls), "per_class": per_class}
        return described


class Verdict(NamedTuple):
    total: Scores
    by_site: dict[str, Scores]
    classes_by_site: dict[str, Tensor]
    """The held-out images in each class, at the sites that say."""
