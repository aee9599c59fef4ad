"""A site's estimate of its own mix of classes, from a model's guesses. It never leaves the site."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from semifed.core.message import Message

# Over about ten turns, the model's swings towards one class or another cancel out.
MEMORY = 0.9
# The squared relative spread of the counts that the model's lasting biases could explain.
MODEL_BIAS = 0.1
# Counts in one sample say little below this size.
SMALL_COUNT = 2


def _counts(scores: Tensor) -> Tensor:
    """Of top classes: summed probabilities would feed an unsure model's errors back to it."""
    return torch.bincount(scores.argmax(1), minlength=scores.shape[1]).float()


@dataclass(frozen=True)
class ClassMix:
    counts: Tensor
    """The guesses for each class, over recent turns."""

    @classmethod
    def updated(cls, state: Message, scores: Tensor, pool: int) -> Self:
        counts = _counts(scores) + MEMORY * state.tensors.get("counts", 0)
        state.tensors["counts"] = counts
        # Seeing the same few images again is no new evidence.
        return cls(counts * (pool / counts.sum()).clamp(max=1))

    @property
    def skew(self) -> Tensor:
        """The log of each class's share, shrunk to 0 where chance or the model could explain it."""
        mean = self.counts.mean()
        spread = (self.counts.var(correction=0) / mean**2 - 1 / mean).clamp(min=0)
        return spread / (spread + MODEL_BIAS) * ((self.counts + 1) / (mean + 1)).log()

    def corrected(self, scores: Tensor, prior: float, debias: float) -> Tensor:
        """Scores leant towards the usual mix, and away from what the model now over-predicts."""
        expected = self.counts * len(scores) / self.counts.sum()
        excess = ((_counts(scores) + SMALL_COUNT) / (expected + SMALL_COUNT)).log()
        return scores + prior * self.skew - debias * excess
