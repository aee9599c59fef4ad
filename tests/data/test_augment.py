import numpy as np
import pytest
import torch
from helpers import toy_images
from PIL import Image, ImageEnhance, ImageOps

from semifed.data import randaugment as ops
from semifed.data.augment import Augmentation
from semifed.data.batches import draw_batches


def seeded():
    return torch.Generator().manual_seed(0)


@pytest.mark.parametrize(
    ("operation", "amount", "reference", "tolerance"),
    [
        (ops.brightness, 0.5, lambda image: ImageEnhance.Brightness(image).enhance(1.45), 1.5),
        (ops.saturation, -0.5, lambda image: ImageEnhance.Color(image).enhance(0.55), 1.5),
        (ops.contrast, 1.0, lambda image: ImageEnhance.Contrast(image).enhance(1.9), 1.5),
        (ops.sharpness, 1.0, lambda image: ImageEnhance.Sharpness(image).enhance(1.9), 1.5),
        (ops.posterize, 1.0, lambda image: ImageOps.posterize(image, 4), 0),
        (ops.solarize, 0.5, lambda image: ImageOps.solarize(image, 128), 0),
        (ops.autocontrast, 0.0, ImageOps.autocontrast, 1),
        (ops.equalize, 0.0, ImageOps.equalize, 5),
    ],
)
def test_operations_agree_with_pillow(operation, amount, reference, tolerance):
    pixels = toy_images(1, side=128)[0][0]
    planes = torch.from_numpy(pixels).permute(2, 0, 1)[None].float()
    ours = operation(planes, torch.full((1, 1, 1, 1), amount))[0].permute(1, 2, 0).numpy()
    assert np.abs(ours - np.asarray(reference(Image.fromarray(pixels)))).max() <= tolerance


@pytest.mark.parametrize(("padding", "mode"), [("reflect", "reflect"), ("zeros", "constant")])
def test_the_weak_view_is_a_window_of_the_padded_image(padding, mode):
    images = toy_images(200, side=6)[0]
    views = Augmentation(shift=2, padding=padding).weak(torch.from_numpy(images), seeded()).numpy()
    drawn = set()
    for image, view in zip(images, views, strict=True):
        padded = np.pad(image, ((2, 2), (2, 2), (0, 0)), mode)
        matches = [
            (y, x, flip)
            for y in range(5)
            for x in range(5)
            for flip in (1, -1)
            if (padded[y : y + 6, x : x + 6][:, ::flip] == view).all()
        ]
        assert matches
        drawn.update(matches)
    assert len(drawn) > 45


def test_warp_moves_pixels_as_its_matrix_says():
    planes = torch.arange(16.0).view(1, 1, 4, 4)
    shift_by_one = torch.tensor([[[1, 0, 0.5], [0, 1, 0], [0, 0, 1]]])
    assert ops.warp(planes, shift_by_one, fill=-1)[0, 0, 1].tolist() == [5, 6, 7, -1]


def test_mirroring_and_colour_can_be_switched_off():
    ramp = torch.arange(16, dtype=torch.uint8).view(1, 1, 16, 1).expand(64, 16, 16, 3)
    assert Augmentation(mirror=False).weak(ramp, seeded()).equal(ramp)
    red = torch.tensor([200, 30, 30], dtype=torch.uint8).expand(256, 16, 16, 3)
    centres = Augmentation(colour=False, cutout=0, magnitude=0.5).strong(red, seeded())[:, 8, 8]
    assert (centres == red[:, 8, 8]).all()


@pytest.mark.parametrize("shape", [(40, 2, 2, 1), (40, 9, 9, 3), (1, 28, 28, 1)])
def test_any_shape_keeps_its_shape_and_its_source(shape):
    images = torch.randint(256, shape, dtype=torch.uint8)
    before = images.clone()
    augmentation = Augmentation(shift=4, rotate=10, strong_labelled=0.5)
    for view in (augmentation.strong, augmentation.labelled):
        assert view(images, seeded()).shape == shape
    assert images.equal(before)


def test_short_turns_visit_every_image_equally_often():
    drawn = torch.cat([draw_batches(30, 2, 4, turn, (0,)).flatten() for turn in range(15)])
    assert drawn.bincount().tolist() == [4] * 30
