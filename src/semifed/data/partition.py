"""Ways to deal one pool of images among simulated clients. Each returns an owner for each image."""

import math
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from semifed.core.errors import SemifedError, unknown
from semifed.data.site import UNLABELLED, Indices

MOON_SMALLEST_CLIENT = 10
MOON_REDRAWS = 20
_EXAMPLES = {
    "iid": "iid",
    "dirichlet": "dirichlet:0.5",
    "classes": "classes:2",
    "column": "column:hospital",
    "folders": "folders",
}
DirichletRule = Literal["semifed", "moon"]


@dataclass(frozen=True)
class Partition:
    kind: str
    argument: str

    @classmethod
    def parse(cls, text: str) -> Self:
        kind, _, argument = text.partition(":")
        if kind not in _EXAMPLES:
            raise unknown("partition", kind, _EXAMPLES)
        try:
            if kind in ("dirichlet", "classes"):
                valid = 0 < (float if kind == "dirichlet" else int)(argument) < math.inf
            else:
                valid = bool(argument) == (kind == "column")
        except ValueError:
            valid = False
        if not valid:
            raise SemifedError(f"Bad partition '{text}'. Write it like {_EXAMPLES[kind]}.")
        return cls(kind, argument)

    @property
    def names_sites(self) -> bool:
        return self.kind in ("column", "folders")


def deal_evenly(count: int, clients: int, rng: np.random.Generator) -> Indices:
    return rng.permutation(np.arange(count) % clients)


def _cut(shares: np.ndarray, count: int, rng: np.random.Generator) -> Indices:
    # A random offset, so that rounding does not always favour the last client.
    points = (np.arange(count) + rng.random()) / count
    owners = np.searchsorted(np.cumsum(shares / shares.sum()), points, side="right")
    return rng.permutation(np.minimum(owners, np.flatnonzero(shares)[-1]))


def deal_dirichlet(
    labels: Indices, clients: int, alpha: float, rng: np.random.Generator
) -> Indices:
    """SemiFed's rule: each class is shared out by its own draw."""
    owners = np.empty(len(labels), np.int64)
    for label in np.unique(labels):
        members = labels == label
        owners[members] = _cut(rng.dirichlet([alpha] * clients), int(members.sum()), rng)
    return owners


def deal_dirichlet_capped(
    labels: Indices, clients: int, alpha: float, rng: np.random.Generator, smallest: int
) -> Indices:
    """MOON's rule: a client with its even share gets no more, and each ends with `smallest`."""
    if len(labels) < clients * smallest:
        raise SemifedError(
            f"MOON's split gives every client {smallest} images, but {len(labels):,} images cannot "
            f"cover {clients:,} clients. Use fewer clients, or --set dirichlet_rule=semifed."
        )
    owners = np.empty(len(labels), np.int64)
    classes = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    for _ in range(MOON_REDRAWS):
        sizes = np.zeros(clients, np.int64)
        for members in classes:
            hungry = np.flatnonzero(sizes < len(labels) / clients)
            owners[members] = hungry[_cut(rng.dirichlet([alpha] * len(hungry)), len(members), rng)]
            sizes += np.bincount(owners[members], minlength=clients)
        if sizes.min() >= smallest:
            return owners
    return _top_up(owners, sizes, smallest, rng)


def _top_up(owners: Indices, sizes: Indices, smallest: int, rng: np.random.Generator) -> Indices:
    """With many clients no redraw ever succeeds, so the small ones take others' spare images."""
    shuffled = rng.permutation(len(owners))
    by_owner = shuffled[np.argsort(owners[shuffled], kind="stable")]
    place = np.arange(len(owners)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    takers = np.repeat(np.arange(len(sizes)), np.maximum(smallest - sizes, 0))
    owners[rng.choice(by_owner[place >= smallest], len(takers), replace=False)] = takers
    return owners


def assign_classes(classes: int, clients: int, each: int, rng: np.random.Generator) -> np.ndarray:
    """A (classes, clients) table of who holds what, with `each` classes to a client."""
    if not classes / clients <= each <= classes:
        raise SemifedError(
            f"classes:{each} cannot share {classes} classes among {clients} clients. "
            f"Use a number from {math.ceil(classes / clients)} to {classes}."
        )
    holds = np.zeros((classes, clients), bool)
    for client in range(clients):
        least_held = np.lexsort((rng.random(classes), holds.sum(1)))
        holds[least_held[:each], client] = True
    return holds


def deal_classes(labels: Indices, holds: np.ndarray, rng: np.random.Generator) -> Indices:
    owners = np.empty(len(labels), np.int64)
    for label in np.unique(labels):
        members = labels == label
        holders = np.flatnonzero(holds[label] | (label == UNLABELLED))
        owners[members] = rng.permutation(holders)[
            deal_evenly(int(members.sum()), len(holders), rng)
        ]
    return owners
