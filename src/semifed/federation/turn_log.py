"""What a client measured in one turn, gathered without waiting for the device."""

from collections import defaultdict

import torch
from torch import Tensor

from semifed.core.message import Message
from semifed.data.site import UNLABELLED, Site


class TurnLog:
    """The only reader of a simulation's hidden labels."""

    def __init__(self) -> None:
        self._scalars: dict[str, list[Tensor]] = defaultdict(list)
        self._pseudo_labels: dict[str, list[tuple[Tensor, Tensor]]] = defaultdict(list)

    def add(self, name: str, value: Tensor) -> None:
        self._scalars[name].append(value.detach())

    def add_pseudo_labels(self, name: str, positions: Tensor, labels: Tensor) -> None:
        self._pseudo_labels[name].append((positions, labels))

    def summarise(self, site: Site) -> Message:
        """Means and totals only: nothing in it is about one image or one class."""
        means = {name: torch.stack(seen).mean().item() for name, seen in self._scalars.items()}
        counts = {}
        for name, batches in self._pseudo_labels.items():
            positions, labels = (torch.cat(column).cpu() for column in zip(*batches, strict=True))
            given = labels != UNLABELLED
            checked = right = 0
            if site.truth is not None:
                truth = torch.from_numpy(site.truth)[positions[given]]
                checked, right = (
                    int((truth != UNLABELLED).sum()),
                    int((truth == labels[given]).sum()),
                )
            counts[name] = [int(given.sum()), checked, right]
        return Message(values={"means": means, "pseudo_labels": counts})
