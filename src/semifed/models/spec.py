"""What a model is, as plain data, and building it from that."""

from pathlib import Path

from torch import nn

from semifed.core.errors import SemifedError, unknown
from semifed.core.settings import Settings
from semifed.models import moon_cnn, pretrained
from semifed.models.classifier import Classifier, Head
from semifed.models.compact import Compact
from semifed.models.compact_1 import FirstCompact
from semifed.models.resnet import small_image_resnet
from semifed.models.user_network import OwnHead, check_contract, user_network

COMPACTS: dict[str, type[Compact | FirstCompact]] = {"compact": Compact, "compact-1": FirstCompact}
RENAMED_SINCE_FORMAT_1 = {"compact": "compact-1"}
BUILT_IN = (*COMPACTS, "moon-cnn", "resnet18", "resnet50")
FROM_PYTHON = "<python>"
"""Stands in the settings for an object that was passed to the Python API."""


def check_model_name(name: str) -> None:
    if name not in BUILT_IN and name != "auto" and Path(name).exists():
        raise SemifedError(
            f"'{name}' is a path. For a backbone's weights, use --model timm:NAME --weights FILE. "
            "To start from an earlier run, use --init RUN."
        )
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
    crop: bool = True
    white: int = 65_535
    projection: int = 0
    width: int = 64
    frozen: bool = False
    """Only the head is trained."""
    temperature: float = 1.0
    """Logits are divided by it to give calibrated confidence."""

    @property
    def from_timm(self) -> bool:
        return self.name.startswith(pretrained.PREFIX)

    def trained_part(self, model: Classifier) -> Classifier:
        return model.head_alone() if self.frozen else model

    def build(self, network: nn.Module | None = None, *, weights: str | bool = False) -> Classifier:
        """With weights from torch's global generator, or timm's (True), or a file's for timm."""
        classes = len(self.classes)
        if self.name in BUILT_IN or self.from_timm:
            backbone, features = self._backbone(weights)
            return Classifier(
                backbone, Head(features, self.projection, classes), classes, self.mean, self.std
            )
        own = user_network(self.name if network is None else network, classes)
        model = Classifier(own, OwnHead(), classes, self.mean, self.std)
        check_contract(model, (self.side, self.side, self.channels))
        return model

    def _backbone(self, weights: str | bool) -> tuple[nn.Module, int]:
        if self.from_timm:
            backbone = pretrained.timm_backbone(self.name, self.side, weights)
            return backbone, backbone.features
        if self.name in COMPACTS:
            compact = COMPACTS[self.name](self.channels, self.side, self.width)
            return compact, compact.features
        if self.name == "moon-cnn":
            return moon_cnn.moon_cnn(self.channels, self.side), moon_cnn.FEATURES
        return small_image_resnet(self.name, self.channels)
