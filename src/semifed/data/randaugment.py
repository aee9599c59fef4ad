"""RandAugment (Cubuk et al., 2020) on whole batches, with independent draws for each image.

Images are uint8, (batch, height, width, channels), on any device. Every draw is made on the
host, so the size of each operation's group is known without waiting for a GPU.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

GREY = 127
LUMA = (0.299, 0.587, 0.114)
MAX_DEGREES = 30.0
MAX_SHEAR = 0.3
MAX_SHIFT = 0.3
MAX_ENHANCE = 0.9

# Operations work on float planes, (batch, channels, height, width), with levels 0 to 255.
# `amount` is (batch, 1, 1, 1), from -1 to 1; 0 changes nothing wherever there is a magnitude.
Operation = Callable[[Tensor, Tensor], Tensor]


def _luma(planes: Tensor) -> Tensor:
    if planes.shape[1] == 1:
        return planes
    red, green, blue = planes.chunk(3, dim=1)
    return (red * LUMA[0]).add_(green, alpha=LUMA[1]).add_(blue, alpha=LUMA[2])


def _push_away(planes: Tensor, base: Tensor, amount: Tensor) -> Tensor:
    return torch.addcmul(planes, planes - base, amount * MAX_ENHANCE).clamp_(0, 255)


def brightness(planes: Tensor, amount: Tensor) -> Tensor:
    return (planes * (1 + amount * MAX_ENHANCE)).clamp_(0, 255)


def saturation(planes: Tensor, amount: Tensor) -> Tensor:
    return _push_away(planes, _luma(planes), amount)


def contrast(planes: Tensor, amount: Tensor) -> Tensor:
    return _push_away(planes, _luma(planes).mean((1, 2, 3), keepdim=True), amount)


def sharpness(planes: Tensor, amount: Tensor) -> Tensor:
    if min(planes.shape[2:]) < 3:
        return planes
    rows = planes[:, :, :-2] + planes[:, :, 1:-1] + planes[:, :, 2:]
    box = rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:]
    smooth = planes.clone()
    smooth[:, :, 1:-1, 1:-1].mul_(4).add_(box).div_(13)
    return _push_away(planes, smooth, amount)


def posterize(planes: Tensor, amount: Tensor) -> Tensor:
    step = torch.exp2((amount.abs() * 4).round())
    return (planes / step).floor_().mul_(step)


def solarize(planes: Tensor, amount: Tensor) -> Tensor:
    return torch.where(planes >= 256 * (1 - amount.abs()), 255 - planes, planes)


def autocontrast(planes: Tensor, amount: Tensor) -> Tensor:
    low = planes.amin((2, 3), keepdim=True)
    span = planes.amax((2, 3), keepdim=True) - low
    flat = span == 0
    return (planes - low.masked_fill(flat, 0)).mul_(255 / span.masked_fill(flat, 255))


def equalize(planes: Tensor, amount: Tensor) -> Tensor:
    levels = planes.flatten(0, 1).flatten(1).long()
    ones = planes.new_ones(1).expand(levels.shape)
    counts = planes.new_zeros(len(levels), 256).scatter_add_(1, levels, ones)
    below = counts.cumsum(1) - counts
    # The brightest level in use must land on 255; a plane with a single level is left alone.
    spread = below.gather(1, levels.amax(1, keepdim=True))
    identity = torch.arange(256, device=planes.device)
    table = torch.where(spread > 0, below * (255 / spread.clamp(min=1)), identity)
    return table.gather(1, levels).view_as(planes)


COLOUR_OPERATIONS: tuple[Operation, ...] = (
    brightness,
    saturation,
    contrast,
    posterize,
    solarize,
    autocontrast,
    equalize,
)
# Draws past the pixel operations mean these, in this order, and then "change nothing".
ROTATE, SHEAR_X, SHEAR_Y, SHIFT_X, SHIFT_Y, IDENTITY = range(6)


def _matrices(move: Tensor, amount: Tensor) -> Tensor:
    """One 3x3 matrix for each image, in coordinates that run from -1 to 1."""
    angle = (move == ROTATE) * amount * math.radians(MAX_DEGREES)
    matrices = torch.eye(3).repeat(len(move), 1, 1)
    matrices[:, 0, 0] = matrices[:, 1, 1] = angle.cos()
    matrices[:, 0, 1] = (move == SHEAR_X) * amount * MAX_SHEAR - angle.sin()
    matrices[:, 1, 0] = (move == SHEAR_Y) * amount * MAX_SHEAR + angle.sin()
    matrices[:, 0, 2] = (move == SHIFT_X) * amount * 2 * MAX_SHIFT
    matrices[:, 1, 2] = (move == SHIFT_Y) * amount * 2 * MAX_SHIFT
    return matrices


def warp(planes: Tensor, matrices: Tensor, fill: float) -> Tensor:
    """Resample each image through its own affine matrix, filling what falls outside."""
    count, _, height, width = planes.shape
    xs = (torch.arange(width, device=planes.device) * 2 + 1) / width - 1
    ys = (torch.arange(height, device=planes.device) * 2 + 1) / height - 1
    affine = matrices[:, :2].to(planes.device, non_blocking=True)
    across = affine[:, None, :, 0] * xs[:, None] + affine[:, None, :, 2]
    down = (affine[:, None, :, 1] * ys[:, None]).repeat(1, 1, width)
    grid = (across.flatten(1)[:, None] + down).view(count, height, width, 2)
    # Interpolating would blur the training images, and not the ones that the model later meets.
    moved = functional.grid_sample(planes - fill, grid, mode="nearest", align_corners=False)
    return moved.add_(fill)


def rotate(images: Tensor, degrees: float, generator: torch.Generator) -> Tensor:
    """Turn each image by its own angle, up to `degrees` either way, on black."""
    amount = (torch.rand(len(images), generator=generator) * 2 - 1) * degrees / MAX_DEGREES
    matrices = _matrices(torch.full((len(images),), ROTATE), amount)
    return _to_images(warp(_to_planes(images), matrices, fill=0))


def _cut_out(planes: Tensor, largest: float, generator: torch.Generator) -> Tensor:
    _, _, height, width = planes.shape
    draws = torch.rand(3, len(planes), 1, generator=generator)
    reach, y, x = draws.to(planes.device, non_blocking=True)
    reach = reach * largest / 2
    rows = (torch.arange(height, device=planes.device) / height - y).abs() < reach
    columns = (torch.arange(width, device=planes.device) / width - x).abs() < reach
    return planes.masked_fill_(rows[:, None, :, None] & columns[:, None, None, :], GREY)


def _to_planes(images: Tensor) -> Tensor:
    return images.permute(0, 3, 1, 2).to(torch.float32, memory_format=torch.contiguous_format)


def _to_images(planes: Tensor) -> Tensor:
    pixels = planes.round_().permute(0, 2, 3, 1)
    return pixels.to(torch.uint8, memory_format=torch.contiguous_format)


def _apply(planes: Tensor, chosen: Tensor, operation: Operation, argument: Tensor) -> None:
    group = chosen.nonzero()[:, 0]
    if len(group):
        rows = group.to(planes.device, non_blocking=True)
        argument = argument[group].to(planes.device, non_blocking=True)
        planes.index_copy_(0, rows, operation(planes.index_select(0, rows), argument))


def randaugment(
    images: Tensor,
    generator: torch.Generator,
    *,
    operations: int = 2,
    magnitude: float = 1.0,
    cutout: float = 0.5,
    colour: bool = True,
) -> Tensor:
    """Apply `operations` random operations of random strength to each image, then cutout."""
    pixel_operations = (sharpness, *COLOUR_OPERATIONS) if colour else (sharpness,)
    shape = (operations, len(images))
    choices = torch.randint(len(pixel_operations) + IDENTITY + 1, shape, generator=generator)
    amounts = (torch.rand(shape, generator=generator) * 2 - 1) * magnitude
    moves = choices - len(pixel_operations)

    planes = _to_planes(images)
    matrices = torch.eye(3).expand(len(images), 3, 3)
    for choice, move, amount in zip(choices, moves, amounts, strict=True):
        for index, operation in enumerate(pixel_operations):
            _apply(planes, choice == index, operation, amount[:, None, None, None])
        matrices = matrices @ _matrices(move, amount)
    moved = ((moves >= 0) & (moves < IDENTITY)).any(0)
    _apply(planes, moved, lambda group, matrix: warp(group, matrix, GREY), matrices)
    return _to_images(_cut_out(planes, cutout, generator))
