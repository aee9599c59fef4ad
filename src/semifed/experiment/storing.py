"""What the clients train on: the decoded images, or a frozen backbone's features of them."""

import torch

from semifed.core.progress import Reporter
from semifed.data.views import StoredData
from semifed.experiment.dataset import Dataset
from semifed.inference.features import cached_features
from semifed.models.classifier import Classifier
from semifed.recipes.config import Config


def store(
    config: Config, model: Classifier, dataset: Dataset, device: torch.device, reporter: Reporter
) -> StoredData:
    if not config.frozen:
        return StoredData(dataset.decoded.path, config.augment)
    pixel_changes = config.augment.model_copy(update={"feature_dropout": 0, "strong_labelled": 0})
    views = [None, *((pixel_changes, view) for view in range(config.feature_views or 0))]
    origin = dataset.catalogue.source.origin
    plain, *strong = (
        cached_features(model, dataset.decoded, origin, device, reporter, v).path for v in views
    )
    return StoredData(plain, config.augment, strong)
