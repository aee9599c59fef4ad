"""Combining the clients' models."""

import torch

from semifed.core.message import Weights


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
