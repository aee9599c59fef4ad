"""The small network of MOON's CIFAR-10 experiments."""

from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.weak import WeakTensorKeyDictionary

from semifed.core.errors import SemifedError
from semifed.models.batch_last import from_images, patches_of, pooled_convolution

SMALLEST_SIDE = 16
FEATURES = 84
FLATTENING, FIRST_DENSE_LAYER = 6, 7
HAS_AVX2_ONLY = torch.backends.cpu.get_cpu_capability() == "AVX2"
FLOATS_IN_AVX2_REGISTER = 8


# MOON shows each batch to three models, whose first layers all need the same patches.
_first_patches = WeakTensorKeyDictionary()


def _pooled(maps: Tensor) -> Tensor:
    if maps.requires_grad:
        return functional.max_pool2d(maps, 2)
    # PyTorch's pooling also finds where each maximum was, which takes most of its time.
    rows = torch.maximum(maps[:, :, :-1:2], maps[:, :, 1::2])
    return torch.maximum(rows[..., :-1:2], rows[..., 1::2])


class _MoonCnn(nn.Sequential):
    def forward(self, images: Tensor) -> Tensor:
        layers = list(self)
        # Only in bfloat16 are a CPU's matrix products faster than its convolutions.
        if images.is_cpu and torch.is_autocast_enabled("cpu") and not images.requires_grad:
            images, layers = self._convolved(images), layers[FIRST_DENSE_LAYER:]
        elif images.is_cpu and HAS_AVX2_ONLY and not torch.compiler.is_exporting():
            images, layers = self._convolved_in_whole_registers(images), layers[FLATTENING:]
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

    def _convolved_in_whole_registers(self, images: Tensor) -> Tensor:
        """Kernels are slow on part of a register, so channels of zeros fill it."""
        first, second = (layer for layer in self if isinstance(layer, nn.Conv2d))
        spare = (0, -first.out_channels % FLOATS_IN_AVX2_REGISTER)
        filters = functional.pad(first.weight, (0, 0) * 3 + spare)
        bias = functional.pad(cast(Tensor, first.bias), spare)
        maps = _pooled(functional.conv2d(images, filters, bias)).relu()
        filters = functional.pad(second.weight, (0, 0) * 2 + spare)
        return _pooled(functional.conv2d(maps, filters, second.bias)).relu()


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
