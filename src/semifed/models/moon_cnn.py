"""The small network of MOON's CIFAR-10 experiments."""

import torch
from torch import Tensor, nn
from torch.utils.weak import WeakTensorKeyDictionary

from semifed.core.errors import SemifedError
from semifed.models.batch_last import from_images, patches_of, pooled_convolution

SMALLEST_SIDE = 16
FEATURES = 84
FIRST_DENSE_LAYER = 7


# MOON shows each batch to three models, whose first layers all need the same patches.
_first_patches = WeakTensorKeyDictionary()


class _MoonCnn(nn.Sequential):
    def forward(self, images: Tensor) -> Tensor:
        layers = list(self)
        # Only in bfloat16 are a CPU's matrix products faster than its convolutions.
        if images.is_cpu and torch.is_autocast_enabled("cpu") and not images.requires_grad:
            images, layers = self._convolved(images), layers[FIRST_DENSE_LAYER:]
        for layer in layers:
            images = layer(images)
        return images

    def _convolved(self, images: Tensor) -> Tensor:
        first, second = (layer for layer in self if isinstance(layer, nn.Conv2d))
        version, patches = _first_patches.get(images, (None, None))
        if version != images._version:
            patches = patches_of(from_images(images.bfloat16()), first)
            _first_patches[images] = images._version, patches
        maps = pooled_convolution(patches, first).relu()
        return pooled_convolution(patches_of(maps, second), second).relu().flatten(0, 2).T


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
