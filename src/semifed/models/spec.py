"""What a model is, as plain data, and building it from that."""

from torch import nn

from semifed.core.errors import unknown
from semifed.core.settings import Settings
from semifed.models import moon_cnn
from semifed.models.classifier import Classifier, Head
from semifed.models.compact import Compact
from semifed.models.resnet import small_image_resnet
from semifed.models.user_network import OwnHead, check_contract, user_network

BUILT_IN = ("compact", "moon-cnn", "resnet18", "resnet50")
FROM_PYTHON = "<python>"
"""Stands in the settings for an object that was passed to the Python API."""


def check_model_name(name: str) -> None:
    if name not in ("auto", FROM_PYTHON, *BUILT_IN) and ":" not in name:
        raise unknown("model", name, ["auto", *BUILT_IN, "timm:NAME", "module:callable"])


class ModelSpec(Settings):
    """Saved with the weights: enough to rebuild the network and its preprocessing."""

    name: str
    classes: tuple[str, ...]
    side: int
    channels: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    projection: int = 0
    width: int = 64
    temperature: float = 1.0
    """Logits are divided by it to give calibrated confidence."""

    def build(self, network: nn.Module | None = None) -> Classifier:
        """With fresh weights, drawn from torch's global generator."""
        classes = len(self.classes)
        if self.name in BUILT_IN:
            backbone, features = self._backbone()
            return Classifier(
                backbone, Head(features, self.projection, classes), classes, self.mean, self.std
            )
        own = user_network(self.name if network is None else network, classes)
        model = Classifier(own, OwnHead(), classes, self.mean, self.std)
        check_contract(model, (self.side, self.side, self.channels))
        return model

    def _backbone(self) -> tuple[nn.Module, int]:
        if self.name == "compact":
            compact = Compact(self.channels, self.side, self.width)
            return compact, compact.features
        if self.name == "moon-cnn":
            return moon_cnn.moon_cnn(self.channels, self.side), moon_cnn.FEATURES
        return small_image_resnet(self.name, self.channels)
