"""A copy of a network that only predicts, and takes other weights again and again."""

import copy
from collections.abc import Iterator

import torch
from torch import nn

from semifed.core.message import Weights
from semifed.models.flat import FlatModel


def _normalised_convolutions(model: nn.Module) -> Iterator[tuple[nn.Module, str, str]]:
    """In torchvision's ResNets, where each BatchNorm is known to follow its convolution."""
    for block in model.modules():
        if type(block).__module__ == "torchvision.models.resnet":
            yield from ((block, f"conv{index}", f"bn{index}") for index in (1, 2, 3))
            if isinstance(shortcut := getattr(block, "downsample", None), nn.Sequential):
                yield shortcut, "0", "1"


class _Folded:
    """A convolution that takes over its BatchNorm, with weights in the precision of its pass."""

    def __init__(self, convolution: nn.Conv2d, norm: nn.BatchNorm2d, dtype: torch.dtype) -> None:
        self._filters, self._statistics = convolution.weight, norm.state_dict()
        self._epsilon = norm.eps
        self._weight = convolution.weight = nn.Parameter(
            torch.empty_like(self._filters, dtype=dtype)
        )
        self._bias = convolution.bias = nn.Parameter(torch.empty_like(norm.bias, dtype=dtype))

    @torch.no_grad()
    def refresh(self) -> None:
        norm = self._statistics
        scale = norm["weight"] * (norm["running_var"] + self._epsilon).rsqrt()
        self._weight.copy_(self._filters * scale[:, None, None, None])
        self._bias.copy_(norm["bias"] - norm["running_mean"] * scale)


class FrozenCopy:
    def __init__(self, model: nn.Module, device: torch.device, fold_to: torch.dtype | None) -> None:
        """With no `fold_to`, it computes exactly what the saved model does."""
        self._flat = FlatModel(copy.deepcopy(model).eval(), device)
        self.module = self._flat.module
        self._folded = []
        for block, first, second in list(_normalised_convolutions(self.module)):
            convolution, norm = getattr(block, first, None), getattr(block, second, None)
            if (
                fold_to
                and type(convolution) is nn.Conv2d
                and type(norm) is nn.BatchNorm2d
                and convolution.bias is None
                and norm.affine
                and norm.track_running_stats
            ):
                self._folded.append(_Folded(convolution, norm, fold_to))
                setattr(block, second, nn.Identity())

    def load(self, weights: Weights) -> None:
        self._flat.load(weights)
        for folded in self._folded:
            folded.refresh()
