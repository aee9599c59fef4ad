"""One image, however it was saved, as upright 8-bit pixels of a given size."""

import io
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from semifed.data.catalogue import Item, Pixels

# Just under the size at which Pillow starts to warn of a decompression bomb.
MAX_PIXELS = 89_000_000
BACKGROUND = "white"
SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".tif", ".tiff", ".webp", ".bmp", ".gif", ".avif"}
    | {".ppm", ".pgm"}
)
# Named, so that no file reaches a decoder that runs another program, as EPS's does.
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "PPM")
# Scanners store 12 or 14 bits in 16.
WHITES = (4095, 16_383, 65_535)
_TOO_LARGE = f"larger than the limit of {MAX_PIXELS // 10**6} megapixels"


class Shape(NamedTuple):
    """Training images are square."""

    side: int
    channels: int
    crop: bool = True
    """Cut the square from the middle, or else stretch the whole image to it."""
    white: int = WHITES[-1]
    """The value of a 16-bit file that stands for white."""

    @property
    def of_array(self) -> tuple[int, int, int]:
        return self.side, self.side, self.channels


def _open(item: Item) -> Image.Image:
    if isinstance(item, np.ndarray):
        return Image.fromarray(item[..., 0] if item.shape[2] == 1 else item)
    return Image.open(io.BytesIO(item) if isinstance(item, bytes) else item, formats=FORMATS)


def _is_grey(image: Image.Image) -> bool:
    return image.mode != "P" and Image.getmodebase(image.mode) == "L"


def upright_and_flat(image: Image.Image) -> Image.Image:
    """An image that is already open, as `decode` would see its file."""
    return _flatten(ImageOps.exif_transpose(image), "L" if _is_grey(image) else "RGB")


def native_shape(item: Item) -> Shape | None:
    """The longer side and the channels, from the header alone."""
    try:
        with _open(item) as image:
            return Shape(max(image.size), 1 if _is_grey(image) else 3)
    except Exception:  # `decode` will name it.
        return None


def brightest_deep_value(item: Item) -> int:
    """Of an image with over 8 bits of whole numbers, and 0 for any other."""
    try:
        with _open(item) as image:
            is_deep = image.mode.startswith("I") and image.width * image.height <= MAX_PIXELS
            return int(np.asarray(image).max()) if is_deep else 0
    except Exception:  # `decode` will name it.
        return 0


def decode(item: Item, shape: Shape) -> Pixels | str:
    """The image at `shape`, or the reason why it cannot be read."""
    if isinstance(item, np.ndarray) and item.shape == shape.of_array:
        return item
    try:
        with _open(item) as image:
            if image.width * image.height > MAX_PIXELS:
                return _TOO_LARGE
            image.draft(None, (shape.side, shape.side))
            ImageOps.exif_transpose(image, in_place=True)
            flat = _flatten(image, "L" if shape.channels == 1 else "RGB", shape.white)
            if shape.crop:
                side = min(flat.size)
                left, top = (flat.width - side) // 2, (flat.height - side) // 2
                flat = flat.crop((left, top, left + side, top + side))
            resized = flat.resize((shape.side, shape.side), Image.Resampling.BICUBIC)
            return np.asarray(resized).reshape(shape.of_array)
    except Image.DecompressionBombError, Image.DecompressionBombWarning:
        return _TOO_LARGE
    except UnidentifiedImageError:
        return "empty, or not an image"
    except Exception as error:  # Decoders raise many kinds of error on a damaged file.
        return f"cannot be read: {getattr(error, 'strerror', None) or error}"


def _flatten(image: Image.Image, mode: str, white: int = WHITES[-1]) -> Image.Image:
    """Eight bits a channel, and no transparency."""
    if image.mode.startswith(("I", "F")):
        image = _to_eight_bits(image, white)
    if image.has_transparency_data:
        image = Image.alpha_composite(
            Image.new("RGBA", image.size, BACKGROUND), image.convert("RGBA")
        )
    return image if image.mode == mode else image.convert(mode)


def _to_eight_bits(image: Image.Image, white: int) -> Image.Image:
    """Pillow's own conversion clips at 255, which turns a 16-bit scan white."""
    values = np.asarray(image)
    full = 1.0 if image.mode == "F" else white
    if not (values.min() >= 0 and values.max() <= full):
        remedy = (
            "set white=65535"
            if 1 < full < values.max() <= WHITES[-1]
            else "save it with 8 or 16 bits"
        )
        raise ValueError(f"its values lie outside 0 to {full}; {remedy}")
    grey = (values * np.float32(255 / full)).round().astype(np.uint8)
    if "transparency" in image.info:
        grey[values == image.info["transparency"]] = 255
    return Image.fromarray(grey)
