"""What a client measured in one turn, summed without waiting for the device."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from semifed.core.message import Message
from semifed.data.site import UNLABELLED, Indices

# By name and device, since two parts may log one name from different places.
Totals = dict[tuple[str, torch.device], Tensor]


def _add(totals: Totals, name: str, value: Tensor) -> None:
    if (name, value.device) in totals:
        totals[name, value.device].add_(value)
    else:
        totals[name, value.device] = value.clone()


def _on_host(totals: Totals) -> dict[str, Tensor]:
    merged: dict[str, Tensor] = {}
    for (name, _), total in totals.items():
        merged[name] = merged.get(name, 0) + total.cpu()
    return merged


class TurnLog:
    """In training, the only reader of a simulation's hidden labels."""

    def __init__(self, truth: Indices | None = None) -> None:
        self._truth = truth
        self._truth_on: dict[torch.device, Tensor] = {}
        self._scalars: Totals = {}
        self._pseudo_labels: Totals = {}
        self._counts: Counter[str] = Counter()
        self._times = 1

    @contextmanager
    def repeating(self, times: int) -> Iterator[None]:
        """The device will add each of the block's values this many times."""
        self._times = times
        yield
        self._times = 1

    def add(self, name: str, value: Tensor) -> None:
        _add(self._scalars, name, value.detach().float())
        self._counts[name] += self._times

    def add_pseudo_labels(self, name: str, positions: Tensor, labels: Tensor) -> None:
        device, given = labels.device, labels != UNLABELLED
        truth = torch.full_like(labels, UNLABELLED)
        if self._truth is not None:
            if device not in self._truth_on:
                self._truth_on[device] = torch.from_numpy(self._truth).to(device, non_blocking=True)
            truth = self._truth_on[device][positions.to(device, non_blocking=True)]
        kinds = given, given & (truth != UNLABELLED), given & (truth == labels)
        _add(self._pseudo_labels, name, torch.stack(kinds).sum(1))

    def summarise(self) -> Message:
        """Means and totals only: nothing in it is about one image or one class."""
        scalars, pseudo_labels = _on_host(self._scalars), _on_host(self._pseudo_labels)
        means = {name: total.mean().item() / self._counts[name] for name, total in scalars.items()}
        counts = {name: total.tolist() for name, total in pseudo_labels.items()}
        return Message(values={"means": means, "pseudo_labels": counts})
