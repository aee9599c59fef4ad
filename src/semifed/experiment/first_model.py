"""The weights that round 1 starts from."""

import torch
from torch import nn

from semifed.core.errors import SemifedError
from semifed.core.seeds import derive
from semifed.data.catalogue import fold
from semifed.models.classifier import Classifier, Head
from semifed.models.spec import ModelSpec
from semifed.models.storage import load_model
from semifed.recipes.config import Config
from semifed.runs.saved_model import SavedModel


def first_model(
    spec: ModelSpec, config: Config, network: nn.Module | None, earlier: SavedModel | None
) -> Classifier:
    torch.default_generator.manual_seed(derive(config.seed, "first weights"))
    if earlier:
        return _carried_over(spec, *load_model(earlier.path, network))
    model = spec.build(network, weights=config.weights or config.pretrained)
    if spec.from_timm and config.pretrained and isinstance(model.head, Head):
        # A random classifier would only add noise, and push it into a backbone that is tuned.
        for parameter in model.head.classifier.parameters():
            nn.init.zeros_(parameter)
    return model


@torch.no_grad()
def _carried_over(spec: ModelSpec, earlier: ModelSpec, model: Classifier) -> Classifier:
    """Each class keeps the classifier's row of its name. A new class starts from their mean."""
    old_rows = {fold(name): row for row, name in enumerate(earlier.classes)}
    rows = [old_rows.get(fold(name), -1) for name in spec.classes]
    if rows == list(range(len(earlier.classes))):
        return model
    if not isinstance(model.head, Head):
        raise SemifedError(
            "Your own network brings its own head, so --init needs the same classes as before."
        )
    old = model.head.classifier
    model.head.classifier, model.classes = nn.Linear(old.in_features, len(rows)), len(rows)
    for new, kept in zip(model.head.classifier.parameters(), old.parameters(), strict=True):
        new.copy_(torch.cat([kept, kept.mean(0, keepdim=True)])[rows])
    return model
