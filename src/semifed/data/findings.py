"""What is wrong with a data set as a whole."""

import numpy as np

from semifed.core.errors import SemifedError, counted, some
from semifed.data.catalogue import Catalogue, Keys, Problem, Split, fold, index_names
from semifed.data.site import UNLABELLED, Indices

SKIPPED_SHOWN = 20
# Words that usually mean "no label". They may be classes too, so they are pointed out and kept.
DOUBTFUL_LABELS = {
    "-1",
    "?",
    "-",
    "n/a",
    "na",
    "nan",
    "null",
    "none",
    "unknown",
    "not sure",
    "skip",
}

FLATTERS = "flatters the score"


def refuse_untrainable(catalogue: Catalogue) -> None:
    if not len(catalogue.rows(Split.TRAIN)):
        raise SemifedError("The data has no training images that can be read.")
    present = np.unique(catalogue.labels[catalogue.rows(Split.TRAIN, labelled=True)])
    if not len(present):
        raise SemifedError(
            "No training image has a label. Label a few of each class, by putting them in a folder "
            "for each class or by listing them in a sheet with the columns image and label."
        )
    if len(present) == 1:
        raise SemifedError(
            f"Every labelled training image is of one class, '{catalogue.classes[present[0]]}'. "
            "A classifier needs labels of at least two."
        )


def describe_skipped(skipped: list[Problem]) -> list[str]:
    notes = [f"Left out: {path} ({reason})" for path, reason in skipped[:SKIPPED_SHOWN]]
    if more := len(skipped) - len(notes):
        notes.append(f"Left out {more:,} more, which `semifed inspect` lists.")
    return notes


def findings(catalogue: Catalogue, digests: Keys) -> list[str]:
    """What the user should know, although the run can go on."""
    found, names, labels = list(catalogue.warnings), catalogue.names, catalogue.labels
    train = catalogue.rows(Split.TRAIN)
    for split in (Split.VALIDATION, Split.TEST):
        held = catalogue.rows(split)
        if len(leaked := held[np.isin(digests[held], digests[train])]):
            found.append(
                f"{len(leaked):,} {split.name.lower()} images are also in the training split, "
                f"which {FLATTERS}: {some([names[row] for row in leaked])}."
            )
        if shared := _shared_groups(catalogue, train, held):
            found.append(
                f"Training and {split.name.lower()} images share {counted(len(shared), 'group')}, "
                f"which {FLATTERS}: {some(shared)}."
            )
        if idle := int((labels[held] == UNLABELLED).sum()):
            found.append(f"{idle:,} {split.name.lower()} images have no label, and are not used.")

    known = np.flatnonzero((labels != UNLABELLED) & (catalogue.splits != Split.SKIPPED))
    known = known[np.argsort(digests[known], kind="stable")]
    first, second = known[:-1], known[1:]
    clash = (digests[first] == digests[second]) & (labels[first] != labels[second])
    if pairs := [
        f"{names[a]} = {names[b]}" for a, b in zip(first[clash], second[clash], strict=True)
    ]:
        found.append(
            f"{len(pairs):,} pairs of identical images have different labels: {some(pairs)}."
        )

    taught = set(labels[train].tolist())
    if untaught := [name for index, name in enumerate(catalogue.classes) if index not in taught]:
        found.append(f"These classes have no labelled training image: {some(untaught)}.")
    return found + [
        f"'{name}' is read as a class. If it means no label, add --unlabelled '{name}'."
        for name in catalogue.classes
        if fold(name) in DOUBTFUL_LABELS
    ]


def _shared_groups(catalogue: Catalogue, train: Indices, held: Indices) -> list[str]:
    if catalogue.groups is None:
        return []
    groups, names = index_names(catalogue.groups)
    return [
        names[group] for group in np.intersect1d(groups[train], groups[held]) if group != UNLABELLED
    ]
