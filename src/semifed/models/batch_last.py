"""A convolution and its 2x2 pooling as one matrix product, for maps of very few channels.

A CPU's kernels vectorise over channels, and 6 fill a fifth of a register. Here the maps are
(channels, height, width, batch), so every operation vectorises over the images.
"""

from functools import lru_cache
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional


class _Larger(torch.autograd.Function):
    """Of two stacked halves. As in max pooling, the first takes the gradient of a tie."""

    @staticmethod
    def forward(context: Any, halves: Tensor) -> Tensor:
        context.save_for_backward(halves)
        return torch.maximum(halves[0], halves[1])

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        first, second = context.saved_tensors[0]
        to_second = torch.ops.aten.threshold_backward(gradient, second - first, 0)
        return torch.stack([gradient - to_second, to_second])


@lru_cache(maxsize=8)
def _windows(channels: int, height: int, width: int, side: int) -> Tensor:
    """The values that each pooled output depends on, as (channels, side, side, rows, columns)."""
    places = torch.arange(channels * height * width).view(channels, height, width)
    return places.unfold(1, side, 2).unfold(2, side, 2).permute(0, 3, 4, 1, 2).contiguous()


@lru_cache(maxsize=8)
def _placements(outputs: int, channels: int, side: int) -> Tensor:
    """The filters at each of the four places of a pooling, as indices from 1 on. 0 is a zero."""
    filters = torch.arange(1, outputs * channels * side**2 + 1).view(outputs, channels, side, side)
    placed = [functional.pad(filters, (x, 1 - x, y, 1 - y)) for y in (0, 1) for x in (0, 1)]
    return torch.cat(placed).flatten(1)


def from_images(images: Tensor) -> Tensor:
    pixels = images.permute(0, 2, 3, 1)
    lines = pixels.flatten(1).T.contiguous()
    return lines.view(*pixels.shape[1:], -1).permute(2, 0, 1, 3).contiguous()


def patches_of(maps: Tensor, convolution: nn.Conv2d) -> Tensor:
    """(values of a window, rows, columns, batch)"""
    windows = _windows(*maps.shape[:-1], convolution.kernel_size[0] + 1)
    patches = maps.flatten(0, 2).index_select(0, windows.flatten())
    return patches.view(-1, *windows.shape[-2:], maps.shape[-1])


def pooled_convolution(patches: Tensor, convolution: nn.Conv2d) -> Tensor:
    """max_pool2d(convolution(maps), 2), for a convolution with no padding and no stride."""
    weight, bias = convolution.weight, cast(Tensor, convolution.bias)
    filters = functional.pad(weight.flatten(), (1, 0)).take(_placements(*weight.shape[:3]))
    products = filters.to(patches.dtype) @ patches.flatten(1)
    pooled: Tensor = _Larger.apply(_Larger.apply(products.view(2, 2, len(weight), -1)))
    return (pooled + bias.to(patches.dtype)[:, None]).view(len(weight), *patches.shape[1:])
