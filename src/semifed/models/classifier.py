"""The one shape that every network takes: normalisation, a backbone, and a head."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from semifed.core.part import Output

# A CPU is fastest while a batch's activations stay in its cache; a GPU wants them large.
INFERENCE_VALUES = {"cpu": 128 * 3072, "gpu": 4096 * 3072}


def inference_batch_size(values_per_image: int, device: torch.device) -> int:
    return max(8, INFERENCE_VALUES["cpu" if device.type == "cpu" else "gpu"] // values_per_image)


def padding(images: int, device: torch.device) -> int:
    """cuDNN tunes itself anew for each size of batch, so a GPU gets only powers of two."""
    return (1 << (images - 1).bit_length()) - images if device.type == "cuda" else 0


class Head(nn.Module):
    """A linear classifier, on MOON's projection z = Linear(ReLU(Linear(features))) if asked."""

    def __init__(self, features: int, projection: int, classes: int) -> None:
        super().__init__()
        self.projection = nn.Sequential()
        if projection:
            self.projection.extend(
                [nn.Linear(features, features), nn.ReLU(), nn.Linear(features, projection)]
            )
        self.classifier = nn.Linear(projection or features, classes)

    def forward(self, features: Tensor) -> Output:
        z = self.projection(features)
        return Output(self.classifier(z), z)


class Classifier(nn.Module):
    scale: Tensor
    offset: Tensor

    def __init__(
        self,
        backbone: nn.Module,
        head: nn.Module,
        classes: int,
        mean: Sequence[float],
        std: Sequence[float],
    ) -> None:
        super().__init__()
        self.backbone = backbone
        self.head = head
        self.classes = classes
        self.register_buffer("scale", 1 / (255 * torch.tensor(std)), persistent=False)
        self.register_buffer("offset", -torch.tensor(mean) / torch.tensor(std), persistent=False)

    def prepare(self, images: Tensor) -> Tensor:
        """From levels 0 to 255 as (batch, height, width, channels), to the network's input."""
        # A line at a time: broadcasting over only three channels is several times slower.
        width = images.shape[2]
        lines = torch.addcmul(
            self.offset.repeat(width), images.flatten(2).float(), self.scale.repeat(width)
        )
        return lines.view(images.shape).permute(0, 3, 1, 2)

    def forward(self, inputs: Tensor) -> Output:
        output: Output = self.head(self.backbone(inputs))
        return output

    def head_alone(self) -> Classifier:
        """What trains, and travels, on a frozen backbone. It shares this model's head."""
        return _HeadAlone(nn.Identity(), self.head, self.classes, [0.0], [1.0])


class _HeadAlone(Classifier):
    def prepare(self, images: Tensor) -> Tensor:
        """They are the backbone's features already."""
        return images
