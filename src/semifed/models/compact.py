"""`compact`: a small network tuned for accuracy per second, for images of any size."""

import torch
from torch import Tensor, nn
from torch.nn import functional

PATCH = 3
# A prior of natural images, since a federation cannot pool patches to measure their covariance.
COLOUR_CORRELATION = 0.9
NEIGHBOUR_CORRELATION = 0.9
LARGEST_UNSTRIDED_SIDE = 16
LARGEST_MAP = 24
BATCH_NORM_MOMENTUM = 0.4
LOGIT_SCALE = 0.12


def whitening_filters(channels: int) -> Tensor:
    """The prior's strongest directions, each scaled to unit variance, and their negatives."""
    offsets = torch.cartesian_prod(torch.arange(PATCH), torch.arange(PATCH)).double()
    # Slightly unequal axes and colours make every direction unique, whichever library finds them.
    offsets *= torch.tensor([1.0, 1.02])
    space = NEIGHBOUR_CORRELATION ** torch.cdist(offsets, offsets)
    own = torch.linspace(1, 1.1, channels, dtype=torch.float64) * (1 - COLOUR_CORRELATION)
    variances, directions = torch.linalg.eigh(torch.kron(COLOUR_CORRELATION + own.diag(), space))
    directions *= (torch.arange(1.0, len(directions) + 1).double().sqrt() @ directions).sign()
    kept = (directions / variances.sqrt()).T.flip(0)[: 16 if channels > 1 else 8]
    filters: Tensor = torch.cat([kept, -kept]).view(-1, channels, PATCH, PATCH).float()
    return filters


class _Block(nn.Module):
    """Convolution, BatchNorm and ReLU. Pooling comes first, which quarters the work of the rest."""

    def __init__(self, inputs: int, outputs: int, *, pool: bool) -> None:
        super().__init__()
        self.pool = pool
        self.conv = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
        self.norm = nn.BatchNorm2d(outputs, momentum=BATCH_NORM_MOMENTUM)
        self.norm.weight.requires_grad_(False)

    def forward(self, maps: Tensor) -> Tensor:
        if self.pool:
            return functional.relu_(
                self.norm(functional.max_pool2d(self.conv(maps), 2, ceil_mode=True))
            )
        return maps + functional.relu_(self.norm(self.conv(maps)))


class Compact(nn.Module):
    def __init__(self, channels: int, side: int, width: int) -> None:
        super().__init__()
        self.stride = 2 if side > LARGEST_UNSTRIDED_SIDE else 1
        self.whiten = nn.Parameter(whitening_filters(channels), requires_grad=False)
        self.features = 2 * width
        stem = len(self.whiten)
        blocks = []
        side //= self.stride
        while side > LARGEST_MAP:
            blocks.append(_Block(stem, stem, pool=True))
            side //= 2
        self.blocks = nn.Sequential(
            *blocks,
            _Block(stem, width, pool=True),
            _Block(width, self.features, pool=True),
            _Block(self.features, self.features, pool=False),
        )

    def forward(self, images: Tensor) -> Tensor:
        maps = functional.conv2d(images, self.whiten, stride=self.stride, padding=PATCH // 2)
        maps = self.blocks(functional.relu_(maps))
        return functional.max_pool2d(maps, maps.shape[2:]).flatten(1) * LOGIT_SCALE
