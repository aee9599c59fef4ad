"""From one catalogue to the sites of a simulated federation."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from semifed.core.errors import SemifedError
from semifed.core.seeds import numpy_generator
from semifed.data import partition as deal
from semifed.data.catalogue import Catalogue, Split, index_names
from semifed.data.holdout import stratified_sample
from semifed.data.partition import DirichletRule, Partition
from semifed.data.site import NO_SITE, UNLABELLED, HoldOut, Indices, Site

SERVER = "server"
# Where the data names no sites, the hold-out is shared among clients in pieces of about this size.
IMAGES_FOR_A_JUDGE = 500
HOLD_OUTS: dict[HoldOut, Split] = {"validation": Split.VALIDATION, "test": Split.TEST}


@dataclass(frozen=True)
class Layout:
    partition: Partition
    clients: int
    labels: int
    """How many training labels to keep."""
    labels_at: str = "clients"
    balanced_labels: bool = False
    dirichlet_rule: DirichletRule = "semifed"
    seed: int = 0


def named_sites(catalogue: Catalogue) -> tuple[Indices, list[str]]:
    """Each image's site. Images that have none form one more."""
    if catalogue.sites is None:
        raise SemifedError(
            "This data does not name its sites. --partition folders needs a folder for each site, "
            "and column:NAME a sheet or Parquet files. Use iid or dirichlet:0.5 to simulate sites."
        )
    return index_names(site if site.strip() else NO_SITE for site in catalogue.sites)


def make_sites(catalogue: Catalogue, layout: Layout) -> list[Site]:
    rows = catalogue.rows(Split.TRAIN)
    truth = catalogue.labels[rows]
    if layout.partition.names_sites:
        site_of, names = named_sites(catalogue)
    else:
        names = [f"client-{index}" for index in range(layout.clients)]
    keepers = _label_keepers(layout, len(names))

    eligible = truth != UNLABELLED
    if layout.partition.names_sites and keepers:
        training_sites = numpy_generator(layout.seed, "keepers").permutation(
            np.unique(site_of[rows][eligible])
        )
        eligible &= np.isin(site_of[rows], training_sites[:keepers])
    candidates = np.flatnonzero(eligible)
    rng = numpy_generator(layout.seed, "labels")
    kept = np.zeros(len(rows), bool)
    kept[
        candidates[
            stratified_sample(
                truth[candidates], layout.labels, rng, balanced=layout.balanced_labels
            )
        ]
    ] = True

    if layout.partition.names_sites:
        owners = site_of[rows]
    else:
        owners = _deal(truth, kept, len(catalogue.classes), keepers, layout)
    if not keepers:
        owners[kept] = len(names)
        names = [*names, SERVER if SERVER not in names else f"{SERVER} (labels)"]

    held_out: list[dict[HoldOut, tuple[Indices, Indices]]] = [{} for _ in names]
    for name, split in HOLD_OUTS.items():
        held = catalogue.rows(split, labelled=True)
        pieces = min(layout.clients, max(2, math.ceil(len(held) / IMAGES_FOR_A_JUDGE)))
        judges = site_of[held] if layout.partition.names_sites else np.arange(len(held)) % pieces
        for index, own in enumerate(_by_owner(judges, len(names))):
            if len(own):
                held_out[index][name] = held[own], catalogue.labels[held[own]]
    visible = np.where(kept, truth, UNLABELLED)
    return [
        Site(name, rows[own], visible[own], truth[own], held)
        for name, own, held in zip(names, _by_owner(owners, len(names)), held_out, strict=True)
    ]


def _by_owner(owners: Indices, count: int) -> list[Indices]:
    return np.split(
        np.argsort(owners, kind="stable"), np.bincount(owners, minlength=count).cumsum()[:-1]
    )


def _label_keepers(layout: Layout, clients: int) -> int:
    """How many clients have labels: none if the server has them."""
    if layout.labels_at == SERVER:
        return 0
    keepers = int(layout.labels_at.partition(":")[2] or clients)
    if keepers > clients:
        raise SemifedError(
            f"--labels-at {layout.labels_at} asks for more than the {clients} clients."
        )
    return keepers


def _deal(truth: Indices, kept: np.ndarray, classes: int, keepers: int, layout: Layout) -> Indices:
    """The labelled and the unlabelled pool are dealt separately, as in SemiFed."""
    owners = np.zeros(len(truth), np.int64)
    larger = max(kept, ~kept, key=np.sum)
    for name, pool, clients in (("labelled", kept, keepers), ("unlabelled", ~kept, layout.clients)):
        if clients and pool.any():
            dealer = _dealer(
                layout, classes, clients, deal.MOON_SMALLEST_CLIENT * np.array_equal(pool, larger)
            )
            owners[pool] = dealer(truth[pool], numpy_generator(layout.seed, "partition", name))
    return owners


def _dealer(
    layout: Layout, classes: int, clients: int, smallest: int
) -> Callable[[Indices, np.random.Generator], Indices]:
    kind, argument = layout.partition.kind, layout.partition.argument
    if kind == "iid" or clients == 1:
        return lambda labels, rng: deal.deal_evenly(len(labels), clients, rng)
    if kind == "classes":
        holds = deal.assign_classes(
            classes, clients, int(argument), numpy_generator(layout.seed, kind)
        )
        return lambda labels, rng: deal.deal_classes(labels, holds, rng)
    if layout.dirichlet_rule == "moon":
        return lambda labels, rng: deal.deal_dirichlet_capped(
            labels, clients, float(argument), rng, smallest
        )
    return lambda labels, rng: deal.deal_dirichlet(labels, clients, float(argument), rng)
