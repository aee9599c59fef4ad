"""Dealing one data set, and a budget of its labels, among simulated sites."""

from dataclasses import replace

import numpy as np

from semifed.core.errors import SemifedError
from semifed.data.catalogue import Catalogue, Split
from semifed.data.partition import Partition
from semifed.data.simulate import Layout, make_sites, named_sites
from semifed.data.site import UNLABELLED, Site, is_shared_hold_out
from semifed.experiment.dataset import Dataset
from semifed.recipes.config import Config, count_of
from semifed.recipes.request import Request


def label_budget(catalogue: Catalogue, config: Config) -> tuple[int, bool]:
    """How many training labels a simulation keeps, and whether it calibrates."""
    available = len(catalogue.rows(Split.TRAIN, labelled=True))
    validation = len(catalogue.rows(Split.VALIDATION, labelled=True))
    if config.calibrate and not validation:
        raise SemifedError(
            "Calibrating needs validation images. Hold some out with --set validation=10%."
        )
    calibrate = bool(validation) and (
        config.labels == "all" if config.calibrate is None else config.calibrate
    )
    spent = validation * calibrate
    budget = count_of(config.labels, available + spent)
    if budget > available + spent:
        raise SemifedError(
            f"--labels asks for {budget:,}, but there are {available + spent:,} labels outside the "
            "hold-out. Ask for fewer, or for all."
        )
    classes = len(np.unique(catalogue.labels[catalogue.rows(Split.TRAIN, labelled=True)]))
    if budget - spent < classes:
        calibration = f", after the {spent:,} that calibration uses" if spent else ""
        raise SemifedError(
            f"--labels {config.labels} leaves {max(budget - spent, 0):,} labels{calibration}, "
            f"which is less than one for each of the {classes} classes. Ask for more."
        )
    return budget - spent, calibrate


def deal(request: Request, dataset: Dataset, labels: int) -> list[Site]:
    config = request.config
    layout = Layout(
        request.partition,
        config.clients,
        labels,
        config.labels_at,
        config.balanced_labels,
        config.dirichlet_rule,
        config.seed,
    )
    if request.method.arrangement == "central":
        layout = replace(layout, partition=Partition.parse("iid"), clients=1, labels_at="clients")
    sites = make_sites(dataset.catalogue, layout)
    kept = sum((site.labels != UNLABELLED).sum() for site in sites)
    if kept < labels and config.labels != "all":
        raise SemifedError(
            f"The sites that --labels-at {config.labels_at} picks hold only {kept:,} labels. "
            "Ask for fewer --labels, or for more sites."
        )
    return sites


def with_named_sites(config: Config, catalogue: Catalogue) -> Config:
    site_of, names = named_sites(catalogue)
    sizes = np.bincount(site_of[catalogue.rows(Split.TRAIN)], minlength=len(names))
    sites = len(names) - sum(map(is_shared_hold_out, names, sizes.tolist(), strict=True))
    # A stored run may have counted the shared hold-out as a client.
    if config.given().get("clients", sites) not in (sites, len(names)) and not config.preset:
        raise SemifedError(
            f"The data names {sites} sites, so --clients {config.clients} cannot apply. "
            "Leave it out."
        )
    return config.updated({"clients": sites})
