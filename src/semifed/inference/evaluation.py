"""Scoring a saved model on labelled images that it did not learn from."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn import functional

from semifed.core.errors import SemifedError, some
from semifed.data.cache import CachedRows
from semifed.data.catalogue import Catalogue, Keys, Split, fold
from semifed.data.simulate import named_sites
from semifed.data.site import UNLABELLED, Indices
from semifed.federation.scores import Scores
from semifed.inference.loaded import Loaded


class Scored(NamedTuple):
    decoded: CachedRows
    rows: Indices
    classes: list[str]
    labels: torch.Tensor
    logits: torch.Tensor


def score_images(loaded: Loaded, catalogue: Catalogue) -> Scored:
    decoded = loaded.decode(catalogue)
    rows = _fair_rows(loaded, catalogue, decoded.digests)
    classes, labels = _in_models_terms(loaded, catalogue, rows)
    inputs = loaded.inputs(catalogue, decoded)
    logits = loaded.outputs(loaded.trained_part, inputs, rows, "Scoring").logits
    logits = functional.pad(logits, (0, len(classes) - logits.shape[1]), value=float("-inf"))
    return Scored(decoded, rows, classes, labels, logits)


def evaluate(loaded: Loaded, catalogue: Catalogue) -> dict[str, Any]:
    _, rows, classes, labels, logits = score_images(loaded, catalogue)
    result = Scores.of(logits, labels, detailed=True).describe(classes)
    if catalogue.sites is not None:
        site_of, names = named_sites(catalogue)
        right = (logits.argmax(1) == labels).numpy()
        seen, correct = (
            np.bincount(site_of[chosen], minlength=len(names)).tolist()
            for chosen in (rows, rows[right])
        )
        scores = zip(names, map(Scores, seen, correct, strict=True), strict=True)
        result["per_site"] = {name: own.describe() for name, own in scores if own.images}
    return result | {"notes": list(loaded.reporter.notes)}


def _fair_rows(loaded: Loaded, catalogue: Catalogue, digests: Keys) -> Indices:
    """The test split if there is one. Otherwise every labelled image that is new to the model."""
    membership = loaded.saved.membership
    used = np.isin(
        digests, np.union1d(membership.train, membership.validation) if membership else []
    )
    if len(rows := catalogue.rows(Split.TEST, labelled=True)):
        if leaked := int(used[rows].sum()):
            loaded.reporter.note(
                f"The run trained on or was tuned on {leaked:,} of the test images, which "
                "flatters the score."
            )
        return rows
    rows = np.flatnonzero((catalogue.labels != UNLABELLED) & (catalogue.splits != Split.SKIPPED))
    if not len(rows):
        raise SemifedError(
            "No image has a label to score against. For labels from the model, use "
            "`semifed predict`."
        )
    if not membership:
        loaded.reporter.note(
            "Without its run's folder, images that the model trained on cannot be left out."
        )
    elif used[rows].all():
        return _only_used(loaded, rows, np.isin(digests[rows], membership.validation))
    elif left_out := int(used[rows].sum()):
        loaded.reporter.note(
            f"{left_out:,} labelled images are left out, because the run trained on or was "
            "tuned on them."
        )
    fresh: Indices = rows[~used[rows]]
    return fresh


def _only_used(loaded: Loaded, rows: Indices, in_validation: np.ndarray) -> Indices:
    if in_validation.any():
        loaded.reporter.note(
            "No labelled image is new to the model, so this is its validation score."
        )
        return np.compress(in_validation, rows)
    loaded.reporter.note(
        "The run trained on every one of these images, so this score says little about new ones."
    )
    return rows


def _in_models_terms(
    loaded: Loaded, catalogue: Catalogue, rows: Indices
) -> tuple[list[str], torch.Tensor]:
    """Classes are matched by name. Those that the model lacks are added, and count as mistakes."""
    classes = list(loaded.spec.classes)
    known = set(map(fold, classes))
    present = [catalogue.classes[label] for label in np.unique(catalogue.labels[rows])]
    foreign = [name for name in present if fold(name) not in known]
    if len(foreign) == len(present):
        raise SemifedError(
            f"The data's classes ({some(foreign)}) are none of the model's ({some(classes)}). "
            "Check the path, or name the labels with --label-column or --partition folders."
        )
    if foreign:
        loaded.reporter.note(
            f"The model does not know {some(foreign)}, so those images count as mistakes."
        )
    classes += foreign
    number = {fold(name): index for index, name in enumerate(classes)}
    renumbered = torch.tensor([number.get(fold(name), UNLABELLED) for name in catalogue.classes])
    return classes, renumbered[catalogue.labels[rows]]
