"""`compact`: a small network tuned for accuracy per second, for images of any size."""

from torch import Tensor, nn
from torch.nn import functional

from semifed.models.whitening import PATCH, whitening_filters

DIRECTIONS = 8
LARGEST_UNSTRIDED_SIDE = 32
LARGEST_MAP = 20
BATCH_NORM_MOMENTUM = 0.4
LOGIT_SCALE = 0.12


class _Block(nn.Module):
    """Convolution, BatchNorm and GELU. Pooling comes first, which quarters the work of the rest."""

    def __init__(self, inputs: int, outputs: int, *, pool: bool) -> None:
        super().__init__()
        self.pool = pool
        self.conv = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
        self.norm = nn.BatchNorm2d(outputs, momentum=BATCH_NORM_MOMENTUM)
        self.norm.weight.requires_grad_(False)

    def forward(self, maps: Tensor) -> Tensor:
        if self.pool:
            pooled = functional.max_pool2d(self.conv(maps), 2, ceil_mode=True)
            return functional.gelu(self.norm(pooled))
        return maps + functional.gelu(self.norm(self.conv(maps)))


class Compact(nn.Module):
    def __init__(self, channels: int, side: int, width: int) -> None:
        super().__init__()
        self.stride = 2 if side > LARGEST_UNSTRIDED_SIDE else 1
        self.whiten = nn.Parameter(whitening_filters(channels, DIRECTIONS), requires_grad=False)
        self.features = 3 * width
        self.blocks = nn.Sequential()
        inputs, side = len(self.whiten), side // self.stride
        while side > LARGEST_MAP:
            self.blocks.append(_Block(inputs, width // 2, pool=True))
            inputs, side = width // 2, side // 2
        for outputs in (width, self.features):
            self.blocks.append(_Block(inputs, outputs, pool=True))
            self.blocks.append(_Block(outputs, outputs, pool=False))
            inputs = outputs

    def forward(self, images: Tensor) -> Tensor:
        maps = functional.conv2d(images, self.whiten, stride=self.stride, padding=PATCH // 2)
        maps = self.blocks(functional.relu_(maps))
        features = functional.max_pool2d(maps, maps.shape[2:]).flatten(1).float()
        # Centred, or each step of the classifier would mostly shift whole classes up and down.
        return (features - features.mean(1, keepdim=True)) * LOGIT_SCALE
