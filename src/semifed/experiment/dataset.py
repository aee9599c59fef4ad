"""The data of a run: decoded, with its hold-outs chosen, and checked for what training needs."""

from dataclasses import dataclass, replace

import numpy as np

from semifed.core.errors import SemifedError
from semifed.core.progress import Reporter
from semifed.core.seeds import numpy_generator
from semifed.data.cache import CachedRows
from semifed.data.catalogue import Catalogue, Split, key_of
from semifed.data.decoding import decode_catalogue
from semifed.data.findings import FLATTERS, describe_skipped, findings
from semifed.data.holdout import hold_out, inseparable
from semifed.data.images import Shape
from semifed.recipes.config import Config, count_of
from semifed.runs.membership import Membership


@dataclass(frozen=True)
class Dataset:
    catalogue: Catalogue
    decoded: CachedRows
    membership: Membership

    @property
    def digest(self) -> str:
        """Changes with any pixel, label, class, site or split."""
        catalogue = self.catalogue
        arrays = (self.decoded.digests, catalogue.labels, catalogue.splits)
        described = repr((catalogue.classes, list(catalogue.sites or ()))).encode()
        return f"{key_of(described, *(array.tobytes() for array in arrays)):016x}"


def decode_and_hold_out(
    catalogue: Catalogue,
    shape: Shape,
    config: Config,
    earlier: Membership | None,
    reporter: Reporter,
) -> Dataset:
    """`earlier` is what the model that the run starts from has seen, which must not be held out."""
    # Copied, because holding images out changes the splits, and the baselines need them afresh.
    catalogue = replace(catalogue, splits=catalogue.splits.copy(), skipped=list(catalogue.skipped))
    decoded = decode_catalogue(catalogue, shape, reporter)
    for note in (*describe_skipped(catalogue.skipped), *findings(catalogue, decoded.digests)):
        reporter.note(note)
    seen = np.isin(decoded.digests, earlier.train if earlier else [])
    if leaked := int(seen[catalogue.rows(Split.TEST, labelled=True)].sum()):
        reporter.note(
            f"The earlier run trained on {leaked:,} of the test images, which {FLATTERS}."
        )

    for split, amount in ((Split.TEST, config.test), (Split.VALIDATION, config.validation)):
        labelled = len(catalogue.rows(Split.TRAIN, labelled=True))
        wanted, name = count_of(amount, labelled), split.name.lower()
        if len(catalogue.rows(split, labelled=True)) or not wanted:
            continue
        if wanted >= labelled:
            raise SemifedError(
                f"{name}={amount} leaves none of the {labelled:,} labelled images to train on."
            )
        units = inseparable(catalogue, decoded.digests)
        hold_out(catalogue, split, wanted, units, numpy_generator(config.seed, name), never=seen)
        held = len(catalogue.rows(split, labelled=True))
        reporter.note(
            f"The data has no {name} split, so {held:,} of its {labelled:,} labelled images "
            "are held out."
        )
    return Dataset(catalogue, decoded, Membership.of(catalogue, decoded.digests, earlier))


def refuse_unscorable(dataset: Dataset, config: Config, earlier: Membership | None) -> None:
    catalogue = dataset.catalogue
    if not len(catalogue.rows(Split[config.score_on.upper()], labelled=True)):
        labelled = dataset.decoded.digests[catalogue.rows(Split.TRAIN, labelled=True)]
        if earlier and np.isin(labelled, earlier.train).all():
            raise SemifedError(
                "The model that --init names trained on every labelled image, so none can test it. "
                "Add new labelled images, or the earlier run's test images."
            )
        raise SemifedError(
            f"No labelled image could be held out for {config.score_on}. Label more images (or "
            f"more groups of them), or raise the share, as in --set {config.score_on}=30%."
        )
