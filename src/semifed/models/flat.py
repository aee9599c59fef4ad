"""A model whose changing state lives in three vectors, so that each operation on it is one call."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor, nn

from semifed.core.message import Weights

ALIGNMENT = 16


class Slot(NamedTuple):
    """Where one parameter lies in the vector."""

    name: str
    shape: tuple[int, ...]
    span: slice


def _view_like(flat: Tensor, tensor: Tensor) -> Tensor:
    if tensor.dim() != 4:
        return flat.view(tensor.shape)
    outputs, inputs, height, width = tensor.shape
    return flat.view(outputs, height, width, inputs).permute(0, 3, 1, 2)  # channels-last


def _pieces(flat: Tensor, tensors: Sequence[Tensor]) -> list[Tensor]:
    pieces = flat.split([tensor.numel() for tensor in tensors]) if tensors else ()
    return [_view_like(piece, tensor) for piece, tensor in zip(pieces, tensors, strict=True)]


def _gather(tensors: Sequence[Tensor], dtype: torch.dtype, device: torch.device) -> Tensor:
    """One vector, of which each of `tensors` becomes a view."""
    flat = torch.empty(sum(tensor.numel() for tensor in tensors), dtype=dtype, device=device)
    for tensor, view in zip(tensors, _pieces(flat, tensors), strict=True):
        tensor.data = view.copy_(tensor.detach())
    return flat


class FlatModel:
    """Takes over `module`. Frozen parameters and non-persistent buffers never travel."""

    def __init__(self, module: nn.Module, device: torch.device) -> None:
        self.module = module.to(device)
        for frozen in module.parameters():
            if frozen.dim() == 4:
                frozen.data = frozen.data.contiguous(memory_format=torch.channels_last)
        trainable = [(name, p) for name, p in module.named_parameters() if p.requires_grad]
        # Odd sizes go last, so that the other tensors keep the alignment that fast kernels need.
        trainable.sort(key=lambda entry: entry[1].numel() % ALIGNMENT != 0)
        persistent = module.state_dict().keys()
        buffers = [buffer for name, buffer in module.named_buffers() if name in persistent]
        self._trainable = [parameter for _, parameter in trainable]
        self.live = Weights(
            _gather(self._trainable, torch.float32, device),
            _gather([b for b in buffers if b.is_floating_point()], torch.float32, device),
            _gather([b for b in buffers if b.dtype == torch.int64], torch.int64, device),
        )
        self.slots: list[Slot] = []
        for name, parameter in trainable:
            start = self.slots[-1].span.stop if self.slots else 0
            self.slots.append(Slot(name, parameter.shape, slice(start, start + parameter.numel())))

    def attach_gradient(self) -> Tensor:
        """A vector like the parameters, into which `backward` will accumulate."""
        gradient = torch.zeros_like(self.live.parameters)
        for parameter, view in zip(
            self._trainable, _pieces(gradient, self._trainable), strict=True
        ):
            parameter.grad = view
        return gradient

    def load(self, weights: Weights) -> None:
        for live, new in zip(self.live, weights, strict=True):
            live.copy_(new, non_blocking=True)

    def weights(self) -> Weights:
        """A copy on the CPU."""
        return Weights(*(vector.to("cpu", copy=True) for vector in self.live))

    @contextmanager
    def statistics_kept(self) -> Iterator[None]:
        """Undo whatever the block does to BatchNorm's running statistics."""
        buffers, counters = self.live.buffers.clone(), self.live.counters.clone()
        yield
        self.live.buffers.copy_(buffers)
        self.live.counters.copy_(counters)
