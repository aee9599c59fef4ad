"""`compact-1`: the network that runs and models of format 1 know as `compact`."""

from torch import Tensor, nn
from torch.nn import functional

from semifed.models.whitening import PATCH, whitening_filters

LARGEST_UNSTRIDED_SIDE = 16
LARGEST_MAP = 24
BATCH_NORM_MOMENTUM = 0.4
LOGIT_SCALE = 0.12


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


class FirstCompact(nn.Module):
    def __init__(self, channels: int, side: int, width: int) -> None:
        super().__init__()
        self.stride = 2 if side > LARGEST_UNSTRIDED_SIDE else 1
        self.whiten = nn.Parameter(
            whitening_filters(channels, 16 if channels > 1 else 8), requires_grad=False
        )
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
