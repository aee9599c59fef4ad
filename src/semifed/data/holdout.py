"""Choosing the images to hold out, and the labels that a simulation keeps."""

import numpy as np

from semifed.data.catalogue import Catalogue, Keys, Split, index_names
from semifed.data.site import UNLABELLED, Indices


def stratified_sample(
    labels: Indices, count: int, rng: np.random.Generator, *, balanced: bool = False
) -> Indices:
    """`count` positions: one of each class first, then in proportion, or evenly if `balanced`."""
    shuffled = rng.permutation(len(labels))
    by_class = shuffled[np.argsort(labels[shuffled], kind="stable")]
    _, sizes = np.unique(labels, return_counts=True)
    place = np.arange(len(labels)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    priority = place if balanced else np.where(place, (place + 0.5) / np.repeat(sizes, sizes), 0)
    return np.sort(by_class[np.lexsort((rng.random(len(labels)), priority))[:count]])


def inseparable(catalogue: Catalogue, digests: Keys) -> Indices:
    """A number for each image, shared by copies of it and by the other images of its group."""
    copies = np.unique(digests, return_inverse=True)[1]
    if catalogue.groups is None:
        return copies
    from scipy.sparse import coo_array, csgraph  # Slow to import, and seldom needed.

    groups, names = index_names(catalogue.groups)
    grouped = groups != UNLABELLED
    links = (copies[grouped], len(copies) + groups[grouped])
    nodes = len(copies) + len(names)
    graph = coo_array((np.ones(grouped.sum()), links), shape=(nodes, nodes))
    units: Indices = csgraph.connected_components(graph, directed=False)[1][copies].astype(np.int64)
    return units


def hold_out(
    catalogue: Catalogue,
    split: Split,
    count: int,
    units: Indices,
    rng: np.random.Generator,
    never: np.ndarray | None = None,
) -> None:
    """Move about `count` labelled training images to `split`, in their classes' proportions.

    Whole units move, their unlabelled images too, and no class loses its last training image.
    """
    rows = catalogue.rows(Split.TRAIN, labelled=True)
    labels, classes = catalogue.labels[rows], len(catalogue.classes)
    sizes = np.bincount(labels, minlength=classes)
    # Shares rounded so that they add up to `count`.
    edges = np.floor(np.cumsum(sizes) * count / len(rows) + 0.5).astype(np.int64)
    wanted = np.diff(edges, prepend=0)
    barred = set() if never is None else set(units[never].tolist())
    by_unit = np.argsort(units[rows], kind="stable")
    present, starts = np.unique(units[rows][by_unit], return_index=True)
    members = np.split(labels[by_unit], starts[1:])

    taken, chosen, moved = np.zeros(classes, np.int64), [], 0
    for index in rng.permutation(len(present)):
        if moved >= count:
            break
        after = taken + np.bincount(members[index], minlength=classes)
        closer = np.square(after - wanted).sum() < np.square(taken - wanted).sum()
        if closer and (after < np.maximum(sizes, 1)).all() and present[index] not in barred:
            taken, moved = after, moved + len(members[index])
            chosen.append(present[index])
    catalogue.splits[(catalogue.splits == Split.TRAIN) & np.isin(units, chosen)] = split
