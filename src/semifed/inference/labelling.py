"""The sheet of proposed labels, which a person corrects and a new run reads back."""

import copy
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from semifed.core.errors import SemifedError, unless_damaged
from semifed.data.catalogue import Catalogue, Keys, ReadOptions, Split
from semifed.data.readers.files import FileSource
from semifed.data.readers.sheet_layout import FOLDER_COLUMN, PROPOSAL_COLUMNS, SPLIT_COLUMN
from semifed.data.site import UNLABELLED, Indices
from semifed.data.tables import Cell, check_sheet_name, write_sheet
from semifed.inference.loaded import Loaded
from semifed.inference.ranking import rank_for_labelling
from semifed.inference.reading import read_like_run

RANKED = 500


class Proposal(NamedTuple):
    path: str
    position: int
    """Among all the images of the data."""
    label: str
    confidence: float
    agreement: float
    """The share of the run's models, from several rounds, that give this label."""
    label_next: int | None
    """1 for the image most worth labelling, and so on for the first 500."""


@dataclass(frozen=True)
class LabelSheet:
    proposals: list[Proposal]
    """For each unlabelled image: the ranked ones in order, then the rest from the least certain."""
    path: Path | None
    flags: list[str] | None
    """The flags with which `semifed run` treats the sheet as this run treated its data.
    None if the images are not files, since a sheet cannot name those."""


def write_label_sheet(
    loaded: Loaded, data: Any, given: Mapping[str, Any], out: Path | None
) -> LabelSheet:
    if out:
        check_sheet_name(out)
        if out.exists():
            raise SemifedError(
                f"'{out}' exists, and may hold labels that someone typed. Choose another --out."
            )
    run = loaded.saved.config
    catalogue, options = read_like_run(data, run, given)
    decoded = loaded.decode(catalogue)
    splits = _with_runs_hold_outs(loaded, catalogue, decoded.digests)
    rows = np.flatnonzero((catalogue.labels == UNLABELLED) & (splits != Split.SKIPPED))
    if not len(rows):
        raise SemifedError(
            "Every image has a label already. If some labels mean 'none', name them with "
            "--unlabelled."
        )
    inputs = loaded.inputs(catalogue, decoded)
    proposals = _propose(loaded, catalogue, inputs, rows, splits[rows] == Split.TRAIN)
    site_column = options.site_column or "site"
    if out:
        write_sheet(
            out, _rows(catalogue, options, site_column, splits, proposals, out), for_people=True
        )
    flags = ["--partition", f"column:{site_column}"] * bool(catalogue.sites)
    flags += ["--group-column", options.group_column] if options.group_column else []
    flags += [f"--no-{name}" for name in run.augment.switched_off] if run else []
    return LabelSheet(proposals, out, flags if isinstance(catalogue.source, FileSource) else None)


def _with_runs_hold_outs(loaded: Loaded, catalogue: Catalogue, digests: Keys) -> np.ndarray:
    """So that the next run is scored on the same images, and the two can be compared."""
    splits = catalogue.splits.copy()
    if membership := loaded.saved.membership:
        unseen = (splits == Split.TRAIN) & ~np.isin(digests, membership.train)
        splits[unseen & np.isin(digests, membership.validation)] = Split.VALIDATION
        splits[unseen & np.isin(digests, membership.test)] = Split.TEST
    return splits


def _propose(
    loaded: Loaded, catalogue: Catalogue, inputs: Tensor, rows: Indices, trainable: np.ndarray
) -> list[Proposal]:
    logits, features = loaded.outputs(loaded.trained_part, inputs, rows, "Proposing")
    probabilities = (logits / loaded.spec.temperature).softmax(1)
    confidence, labels = probabilities.max(1)
    votes = [labels]
    for number, snapshot in enumerate(loaded.saved.snapshots, 1):
        earlier = copy.deepcopy(loaded.trained_part)
        with unless_damaged(snapshot, "Restore it, or delete it."):
            earlier.load_state_dict(safetensors.torch.load_file(snapshot))
        votes.append(
            loaded.outputs(earlier, inputs, rows, f"Earlier model {number}").logits.argmax(1)
        )
    agreement = (torch.stack(votes) == labels).float().mean(0)

    eligible = torch.from_numpy(np.flatnonzero(trainable))
    ranked = eligible[
        rank_for_labelling(probabilities[eligible], features[eligible], RANKED)
    ].tolist()
    rank = {place: number for number, place in enumerate(ranked, 1)}
    order = ranked + [
        place for place in confidence.argsort(stable=True).tolist() if place not in rank
    ]
    columns = list(
        zip(rows.tolist(), labels.tolist(), confidence.tolist(), agreement.tolist(), strict=True)
    )
    return [
        Proposal(
            catalogue.names[row], row, loaded.spec.classes[label], sure, agreed, rank.get(place)
        )
        for place in order
        for row, label, sure, agreed in [columns[place]]
    ]


def _rows(
    catalogue: Catalogue,
    options: ReadOptions,
    site_column: str,
    splits: np.ndarray,
    proposals: list[Proposal],
    out: Path,
) -> Iterator[list[Cell]]:
    """Every image has a row, so the sheet describes the data. `label` holds only true labels."""
    extras = {site_column: catalogue.sites, options.group_column or "": catalogue.groups}
    carried = {name: values for name, values in extras.items() if name and values is not None}
    source = catalogue.source
    elsewhere = isinstance(source, FileSource) and source.root != out.parent.resolve()
    folder = [source.origin] * elsewhere
    yield ["path", "label", *PROPOSAL_COLUMNS, SPLIT_COLUMN, *carried, *[FOLDER_COLUMN] * elsewhere]

    def row_of(image: int, label: str, *proposed: Cell) -> list[Cell]:
        split = Split(splits[image]).name.lower()
        return [
            catalogue.names[image],
            label,
            *proposed,
            split,
            *(v[image] for v in carried.values()),
            *folder,
        ]

    for _, image, label, confidence, agreement, rank in proposals:
        yield row_of(image, "", label, round(confidence, 3), round(agreement, 2), rank or "")
    for image in np.flatnonzero(
        (catalogue.labels != UNLABELLED) & (splits != Split.SKIPPED)
    ).tolist():
        yield row_of(image, catalogue.classes[catalogue.labels[image]], "", "", "", "")
