"""Combining the clients' models."""

import math

import torch
from torch import Tensor

from semifed.core.message import Weights

# Values are ranked this many at a time, so that sorting needs little more memory.
CHUNK = 1 << 18


class RunningMean:
    """The weighted mean of the replies, in the memory of one model.

    It sums changes and not weights, so clients that change nothing change no bit.
    """

    def __init__(self, start: Weights) -> None:
        self._start = start
        self._parameters = torch.zeros_like(start.parameters)
        self._buffers = torch.zeros_like(start.buffers)
        self._counters = start.counters
        self._total = 0.0

    def add(self, weights: Weights, weight: float) -> None:
        self._parameters.add_(weights.parameters - self._start.parameters, alpha=weight)
        self._buffers.add_(weights.buffers - self._start.buffers, alpha=weight)
        self._counters = torch.maximum(self._counters, weights.counters)
        self._total += weight

    def change(self) -> Weights:
        """The mean minus the start."""
        return Weights(
            self._parameters / self._total,
            self._buffers / self._total,
            self._counters - self._start.counters,
        )


class TrimmedMean:
    """Each value's mean without its highest and lowest; at a `trim` of a half, its median.

    Every client counts the same, since its weight is only its own word. It holds all the replies.
    """

    def __init__(self, start: Weights, trim: float) -> None:
        self._start, self._trim = start, trim
        self._replies: list[Weights] = []

    def add(self, weights: Weights, weight: float) -> None:
        self._replies.append(weights)

    def change(self) -> Weights:
        count = len(self._replies)
        cut = min(math.ceil(self._trim * count), (count - 1) // 2)

        def middle(start: Tensor, *replies: Tensor) -> Tensor:
            changes = (torch.stack(replies) - start).sort(0).values[cut : count - cut]
            return changes.mean(0) if start.is_floating_point() else changes[-1]

        return Weights(
            *(
                torch.cat(
                    list(map(middle, *(vector.split(CHUNK) for vector in vectors), strict=True))
                )
                for vectors in zip(self._start, *self._replies, strict=True)
            )
        )
