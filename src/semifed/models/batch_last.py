"""A convolution and its 2x2 pooling as one matrix product, for maps of very few channels.

A CPU's kernels vectorise over channels, and 6 fill a fifth of a register. Here the maps are
(channels, height, width, batch), so every operation vectorises over the images.
"""

from functools import lru_cache
from typing import Any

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


def from_images(images: Tensor) -> Tensor:
    pixels = images.permute(0, 2, 3, 1)
    lines = pixels.flatten(1).T.contiguous()
    return lines.view(*pixels.shape[1:], -1).permute(2, 0, 1, 3).contiguous()


def pooled_convolution(maps: Tensor, convolution: nn.Conv2d) -> Tensor:
    """max_pool2d(convolution(maps), 2), for a convolution with no padding and no stride."""
    weight, images = convolution.weight.to(maps.dtype), maps.shape[-1]
    windows = _windows(*maps.shape[:-1], weight.shape[-1] + 1)
    patches = maps.view(-1, images).index_select(0, windows.flatten())
    # The filters at each of the four places that one pooled value is chosen from.
    placed = [functional.pad(weight, (x, 1 - x, y, 1 - y)) for y in (0, 1) for x in (0, 1)]
    filters = torch.cat(placed).flatten(1)
    products = filters @ patches.view(filters.shape[1], -1)
    larger = _Larger.apply
    pooled: Tensor = larger(larger(products.view(2, 2, len(weight), -1)))
    assert convolution.bias is not None
    pooled = pooled + convolution.bias.to(maps.dtype)[:, None]
    return pooled.view(len(weight), *windows.shape[-2:], images)
