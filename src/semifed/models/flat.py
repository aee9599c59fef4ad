"""A model whose changing state lives in three vectors, so that each operation on it is one call."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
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


def _view_as(flat: Tensor, shape: Sequence[int]) -> Tensor:
    if len(shape) != 4:
        return flat.view(shape)
    outputs, inputs, height, width = shape
    return flat.view(outputs, height, width, inputs).permute(0, 3, 1, 2)  # channels-last


def by_name(parameters: Tensor, slots: Sequence[Slot]) -> dict[str, Tensor]:
    """Views of the vector, named and shaped as in the model."""
    return {slot.name: _view_as(parameters[slot.span], slot.shape) for slot in slots}


def _pieces(flat: Tensor, tensors: Sequence[Tensor]) -> list[Tensor]:
    pieces = flat.split([tensor.numel() for tensor in tensors]) if tensors else ()
    return [_view_as(piece, tensor.shape) for piece, tensor in zip(pieces, tensors, strict=True)]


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
        module.zero_grad()
        self.live = Weights(
            _gather(self._trainable, torch.float32, device),
            _gather([b for b in buffers if b.is_floating_point()], torch.float32, device),
            _gather([b for b in buffers if b.dtype == torch.int64], torch.int64, device),
        )
        self.slots: list[Slot] = []
        for name, parameter in trainable:
            start = self.slots[-1].span.stop if self.slots else 0
            self.slots.append(Slot(name, parameter.shape, slice(start, start + parameter.numel())))

    @cached_property
    def gradient(self) -> Tensor:
        return torch.zeros_like(self.live.parameters)

    @cached_property
    def _gradient_pieces(self) -> list[Tensor]:
        return _pieces(self.gradient, self._trainable)

    def gather_gradient(self) -> None:
        """Move what `backward` left on each parameter into `gradient`, in one call."""
        found = [torch.zeros_like(p) if p.grad is None else p.grad for p in self._trainable]
        torch._foreach_copy_(self._gradient_pieces, found)
        for parameter in self._trainable:
            parameter.grad = None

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
