"""What a run would find in some data, before any training."""

from typing import Any

import numpy as np

from semifed.core.errors import SemifedError
from semifed.core.hardware import find_devices
from semifed.core.progress import Reporter
from semifed.data.catalogue import Catalogue, ReadOptions, Split
from semifed.data.decoding import decode_catalogue, typical_shape
from semifed.data.findings import findings, refuse_untrainable
from semifed.data.partition import Partition
from semifed.data.readers import path_text, read_data
from semifed.data.simulate import named_sites
from semifed.data.site import UNLABELLED, Indices
from semifed.experiment.model_choice import automatic_shape


def inspect(data: Any, *, quiet: bool = False, **options: Any) -> dict[str, Any]:
    """Counts by class, split and site, and every problem. It takes `run`'s reading options."""
    read_options = ReadOptions.parse(options)
    catalogue = read_data(path_text(data), read_options)
    # At the size that a default run takes, which then finds the images in the cache.
    shape = automatic_shape(typical_shape(catalogue), find_devices("auto")[0])
    decoded = decode_catalogue(catalogue, shape, Reporter(quiet=quiet))
    warnings = findings(catalogue, decoded.digests)
    try:
        refuse_untrainable(catalogue)
    except SemifedError as error:
        warnings.insert(0, str(error))

    usable = np.flatnonzero(catalogue.splits != Split.SKIPPED)
    splits = {
        split.name.lower(): catalogue.rows(split)
        for split in (Split.TRAIN, Split.VALIDATION, Split.TEST)
    }
    report = _counts(catalogue, usable)
    report["splits"] = {
        name: _counts(catalogue, rows) for name, rows in splits.items() if len(rows)
    }
    if catalogue.sites is not None or Partition.parse(read_options.partition).names_sites:
        site_of, names = named_sites(catalogue)
        report["sites"] = {
            name: _counts(catalogue, usable[site_of[usable] == n]) for n, name in enumerate(names)
        }
    return report | {
        "skipped": [problem._asdict() for problem in catalogue.skipped],
        "warnings": warnings,
    }


def _counts(catalogue: Catalogue, rows: Indices) -> dict[str, Any]:
    labels = catalogue.labels[rows]
    known = labels[labels != UNLABELLED]
    sizes = np.bincount(known, minlength=len(catalogue.classes)).tolist()
    return {
        "images": len(rows),
        "labelled": len(known),
        "unlabelled": len(rows) - len(known),
        "classes": {
            name: size for name, size in zip(catalogue.classes, sizes, strict=True) if size
        },
    }
