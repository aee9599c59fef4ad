import io
import struct
import zlib

import numpy as np
import pytest
from helpers import encode, inspect, same_weights, shared, toy_images, write_images
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from semifed.data.images import Shape, decode

RGB = Shape(8, 3)


def saved(image, kind="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


# For each EXIF orientation, how an upright picture is stored.
STORED = {
    1: lambda a: a,
    2: np.fliplr,
    3: lambda a: np.rot90(a, 2),
    4: np.flipud,
    5: lambda a: a.T,
    6: np.rot90,
    7: lambda a: np.rot90(a, 2).T,
    8: lambda a: np.rot90(a, -1),
}


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("orientation", STORED)
def test_every_exif_orientation_comes_out_upright(orientation, kind):
    corners = np.array([[0, 80], [160, 240]], np.uint8)
    exif = Image.Exif()
    exif[0x0112] = orientation
    data = encode(
        STORED[orientation](np.kron(corners, np.ones((48, 32), np.uint8))).copy(), kind, exif=exif
    )
    assert decode(data, Shape(8, 1))[::7, ::7, 0] == pytest.approx(corners, abs=8)


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "PPM"])
def test_sixteen_bit_grey_is_scaled_and_not_clipped(kind):
    assert (decode(encode(np.full((8, 8), 32768, np.uint16), kind), RGB) == 128).all()


@pytest.mark.parametrize(
    ("mode", "kind"),
    [
        ("RGB", "BMP"),
        ("CMYK", "JPEG"),
        ("CMYK", "TIFF"),
        ("P", "GIF"),
        ("P", "PNG"),
        ("RGBA", "PNG"),
    ],
)
def test_a_red_square_is_red_in_every_mode(mode, kind):
    pixels = decode(saved(Image.new("RGB", (20, 12), "red").convert(mode), kind), RGB)
    assert pixels.reshape(-1, 3) == pytest.approx(np.tile([255, 0, 0], (64, 1)), abs=2)


@pytest.mark.parametrize(
    ("mode", "colour", "expected"),
    [("LA", (0, 0), 255), ("LA", (90, 255), 90), ("RGBA", (0, 0, 0, 128), 127)],
)
def test_transparency_lies_on_white(mode, colour, expected):
    assert (decode(saved(Image.new(mode, (8, 8), colour)), RGB) == expected).all()


def test_pngsuite():
    pictures = {path.stem: decode(path, Shape(32, 3)) for path in shared("pngsuite").glob("*.png")}
    for name, pixels in pictures.items():
        assert isinstance(pixels, np.ndarray), name
        assert pixels.std() > 10, name
        if name.startswith("basi"):
            assert (pixels == pictures[name.replace("basi", "basn")]).all(), name
        if name.startswith(("tb", "tp1")):
            assert (pixels[0, 0] == 255).all(), name
    assert 100 < pictures["basn0g16"].mean() < 180


def test_six_suffixes_in_any_case_and_no_litter(tmp_path):
    write_images(tmp_path, "x/a.JPG", "x/b.Jpeg", "x/c.png", "y/d.tif", "y/e.webp", "y/f.bmp")
    before = inspect(tmp_path)
    write_images(
        tmp_path, "__MACOSX/x/a.jpg", "x/.ipynb_checkpoints/c.png", ".ipynb_checkpoints/d.png"
    )
    for litter in (".DS_Store", "x/Thumbs.db", "x/._a.jpg", "~$labels.xlsx"):
        (tmp_path / litter).write_bytes(b"\0\5\26\7")
    assert before["images"] == 6
    assert inspect(tmp_path) == before


def test_broken_images_are_named_before_round_one_and_the_run_goes_on(train, tmp_path):
    photos = write_images(
        tmp_path / "photos", *(f"{c}/{n}.jpg" for c in "ab" for n in range(12)), side=40
    )
    (photos / "a/0.jpg").write_bytes((photos / "a/0.jpg").read_bytes()[:900])
    (photos / "b/0.jpg").write_bytes(b"")
    (photos / "b/phone.heic").write_bytes(b"x")
    found = inspect(photos)
    assert found["images"] == 22
    assert sorted(problem["path"] for problem in found["skipped"]) == [
        "a/0.jpg",
        "b/0.jpg",
        "b/phone.heic",
    ]
    notes = " ".join(train(data=photos, labels=None).summary["notes"])
    assert "a/0.jpg (cannot be read: image file is truncated" in notes
    assert "b/0.jpg (empty, or not an image)" in notes


@pytest.mark.parametrize("side", [9500, 100_000])
def test_an_image_past_the_pixel_limit_is_refused_from_its_header(side, recwarn):
    small = bytearray(encode(np.zeros((2, 2), np.uint8)))
    small[16:24] = struct.pack(">II", side, side)
    small[29:33] = struct.pack(">I", zlib.crc32(small[12:29]))
    assert decode(bytes(small), RGB) == "larger than the limit of 89 megapixels"


@given(st.sampled_from(["PNG", "JPEG", "GIF", "WEBP"]), st.integers(0, 10**6), st.integers(0, 255))
def test_a_damaged_file_gives_pixels_or_a_reason(kind, place, value):
    data = bytearray(encode(np.arange(192, dtype=np.uint8).reshape(8, 8, 3), kind))
    data[place % len(data)] = value
    result = decode(bytes(data), RGB)
    assert isinstance(result, str) or result.shape == (8, 8, 3)


def test_twelve_bit_scans_keep_their_contrast_in_training_and_in_use(train, tmp_path):
    for index, (pixels, label) in enumerate(zip(*toy_images(90, channels=1), strict=True)):
        for folder, scan in (
            ("8", pixels),
            ("12", (pixels * (4095 / 255)).round().astype(np.uint16)),
        ):
            (tmp_path / folder / str(label)).mkdir(parents=True, exist_ok=True)
            Image.fromarray(scan[..., 0]).save(tmp_path / folder / str(label) / f"{index}.png")
    eight, twelve = (train(data=tmp_path / folder, labels=30) for folder in ("8", "12"))
    assert twelve.config.white == 4095
    assert same_weights(eight, twelve)
    answers = [twelve.predict(tmp_path / folder).probabilities for folder in ("8", "12")]
    assert (answers[0] == answers[1]).all()
