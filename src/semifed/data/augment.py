"""The weak and strong views, made for many images at once with independent draws for each."""

from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from semifed.core.settings import Decay, Settings, Share
from semifed.data.randaugment import randaugment, rotate


class Augmentation(Settings):
    """How images are varied in training."""

    shift: Annotated[int, Field(ge=0, le=256)] = 0
    """The weak view pads by this many pixels and crops back at random."""
    padding: Literal["reflect", "zeros"] = "reflect"
    """What fills the padding."""
    mirror: bool = True
    """Mirror half of the images. Off for digits; `--no-mirror` where left and right differ."""
    rotate: Annotated[float, Field(ge=0, le=180)] = 0.0
    """The weak view turns by up to this many degrees."""
    colour: bool = True
    """Let the strong view change colour and brightness; `--no-colour` where they tell the class."""
    operations: Annotated[int, Field(ge=1, le=10)] = 2
    """RandAugment's operations for each image of the strong view."""
    magnitude: Share = 1.0
    """Each operation's strength is drawn between 0 and this share of its full range."""
    cutout: Share = 0.5
    """The strong view's grey square has a side of up to this share of the image's."""
    strong_labelled: Share = 0.0
    """The share of labelled images that get the strong view in place of the weak one."""
    feature_dropout: Decay = 0.0
    """With a frozen backbone, the share of features that the strong view drops."""

    @property
    def switched_off(self) -> list[str]:
        """The changes that were said to alter an image's class."""
        return [name for name in ("mirror", "colour") if not getattr(self, name)]

    def weak(self, images: Tensor, generator: torch.Generator) -> Tensor:
        """Crop, mirror and turn uint8 images of shape (batch, height, width, channels)."""
        if self.shift or self.mirror:
            images = self._crop_and_mirror(images, generator)
        return rotate(images, self.rotate, generator) if self.rotate else images

    def strong(self, images: Tensor, generator: torch.Generator) -> Tensor:
        return self._randaugment(self.weak(images, generator), generator)

    def labelled(self, images: Tensor, generator: torch.Generator) -> Tensor:
        images = self.weak(images, generator)
        if self.strong_labelled:
            chosen = (torch.rand(len(images), generator=generator) < self.strong_labelled).nonzero()
            rows = chosen[:, 0].to(images.device, non_blocking=True)
            if len(rows):
                images = images.index_copy(0, rows, self._randaugment(images[rows], generator))
        return images

    def _randaugment(self, images: Tensor, generator: torch.Generator) -> Tensor:
        return randaugment(
            images,
            generator,
            operations=self.operations,
            magnitude=self.magnitude,
            cutout=self.cutout,
            colour=self.colour,
        )

    def _crop_and_mirror(self, images: Tensor, generator: torch.Generator) -> Tensor:
        """Two gathers, rows and then columns, which move a line of pixels at a time."""
        count, height, width, channels = images.shape
        device = images.device
        rows, columns = (self._window(count, side, generator, device) for side in (height, width))
        if self.mirror:
            mirrored = torch.rand(count, 1, generator=generator) < 0.5
            columns = torch.where(mirrored.to(device, non_blocking=True), columns.flip(1), columns)
        if self.padding == "zeros":
            images = functional.pad(images, (0, 0, 0, 1, 0, 1))
        rows = rows + torch.arange(count, device=device)[:, None] * images.shape[1]
        columns = columns[:, :, None] * channels + torch.arange(channels, device=device)
        lines = images.flatten(2).flatten(0, 1).index_select(0, rows.flatten())
        columns = columns.view(count, 1, -1).expand(-1, height, -1)
        return lines.view(count, height, -1).gather(2, columns).view(count, height, width, channels)

    def _window(
        self, count: int, side: int, generator: torch.Generator, device: torch.device
    ) -> Tensor:
        """For each image, the source of each line. `side` stands for a line of zeros."""
        shift = min(self.shift, side - 1)
        offsets = torch.randint(-shift, shift + 1, (count, 1), generator=generator)
        lines = torch.arange(side, device=device) + offsets.to(device, non_blocking=True)
        if self.padding == "zeros":
            return lines.masked_fill((lines < 0) | (lines >= side), side)
        return side - 1 - (side - 1 - lines.abs()).abs()
