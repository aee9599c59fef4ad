"""The small network of MOON's CIFAR-10 experiments."""

import torch
from torch import Tensor, nn

from semifed.core.errors import SemifedError
from semifed.models import batch_last

SMALLEST_SIDE = 16
FEATURES = 84
FIRST_DENSE_LAYER = 7


class _MoonCnn(nn.Sequential):
    def forward(self, images: Tensor) -> Tensor:
        layers = list(self)
        # Only in bfloat16 are a CPU's matrix products faster than its convolutions.
        if images.is_cpu and torch.is_autocast_enabled("cpu"):
            maps = batch_last.from_images(images.bfloat16())
            for convolution in (layer for layer in layers if isinstance(layer, nn.Conv2d)):
                maps = batch_last.pooled_convolution(maps, convolution).relu()
            images, layers = maps.flatten(0, 2).T, layers[FIRST_DENSE_LAYER:]
        for layer in layers:
            images = layer(images)
        return images


def moon_cnn(channels: int, side: int) -> nn.Module:
    if side < SMALLEST_SIDE:
        raise SemifedError(
            f"moon-cnn needs images of {SMALLEST_SIDE} pixels or more, and these have {side}. "
            "Use --model compact, or --set image_size=32."
        )
    final_side = ((side - 4) // 2 - 4) // 2
    # Pooling before the ReLU gives the paper's function on a quarter of the values.
    return _MoonCnn(
        nn.Conv2d(channels, 6, 5),
        nn.MaxPool2d(2),
        nn.ReLU(),
        nn.Conv2d(6, 16, 5),
        nn.MaxPool2d(2),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(16 * final_side**2, 120),
        nn.ReLU(),
        nn.Linear(120, FEATURES),
        nn.ReLU(),
    )
