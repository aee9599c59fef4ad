"""A model in memory, and its passes over a whole data set."""

from dataclasses import dataclass
from itertools import batched

import torch
from torch import Tensor

from semifed.core.part import Output
from semifed.core.progress import Reporter
from semifed.data.cache import CachedRows, as_tensor
from semifed.data.catalogue import Catalogue
from semifed.data.decoding import decode_catalogue
from semifed.data.findings import describe_skipped
from semifed.data.images import Shape
from semifed.data.site import Indices
from semifed.inference.batches import map_batches
from semifed.inference.features import cached_features
from semifed.models.classifier import Classifier, inference_batch_size
from semifed.models.spec import ModelSpec
from semifed.runs.saved_model import SavedModel


def shape_of(spec: ModelSpec) -> Shape:
    return Shape(spec.side, spec.channels, spec.crop, spec.white)


@dataclass(frozen=True)
class Loaded:
    saved: SavedModel
    spec: ModelSpec
    classifier: Classifier
    device: torch.device
    reporter: Reporter

    @property
    def shape(self) -> Shape:
        return shape_of(self.spec)

    @property
    def trained_part(self) -> Classifier:
        return self.spec.trained_part(self.classifier)

    def decode(self, catalogue: Catalogue) -> CachedRows:
        decoded = decode_catalogue(catalogue, self.shape, self.reporter)
        for note in (*describe_skipped(catalogue.skipped), *catalogue.warnings):
            self.reporter.note(note)
        return decoded

    def inputs(self, catalogue: Catalogue, decoded: CachedRows) -> Tensor:
        """What `trained_part` takes, through the same caches as in training."""
        if self.spec.frozen:
            origin = catalogue.source.origin
            decoded = cached_features(self.classifier, decoded, origin, self.device, self.reporter)
        return as_tensor(decoded.open())

    def outputs(self, model: Classifier, inputs: Tensor, rows: Indices, title: str) -> Output:
        def run(batch: tuple[int, ...]) -> Output:
            logits, features = model(model.prepare(inputs[list(batch)].to(self.device)))
            return Output(logits.cpu(), features.cpu())

        size, outputs = inference_batch_size(inputs[0].numel(), self.device), []
        with self.reporter.task(title, len(rows)) as advance:
            for output in map_batches(run, batched(rows.tolist(), size, strict=False), self.device):
                outputs.append(output)
                advance(min(len(outputs) * size, len(rows)))
        return Output(*map(torch.cat, zip(*outputs, strict=True)))
