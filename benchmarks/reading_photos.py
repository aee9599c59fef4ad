"""Reading photos: our first, uncached pass against one pass of torchvision's ImageFolder.

python benchmarks/reading_photos.py PHOTOS

The test files are made from the pictures in PHOTOS: 12-megapixel JPEGs for the race, and small
ones to see how time and memory grow. Each measurement runs in a fresh process, after its imports.
"""

import io
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

SIDE = 140
REPEATS = 3


def mosaic(pictures, width, height, rng):
    """Real photos side by side, enlarged and with sensor noise, so that it compresses like one."""
    tiles = [
        np.asarray(Image.open(pictures[n]).convert("RGB").resize((100, 100)))
        for n in rng.integers(len(pictures), size=192)
    ]
    sheet = np.vstack([np.hstack(tiles[row : row + 16]) for row in range(0, 192, 16)])
    pixels = np.asarray(Image.fromarray(sheet).resize((width, height), Image.Resampling.BICUBIC))
    noise = rng.standard_normal((height, width, 1), np.float32) * 2
    encoded = io.BytesIO()
    Image.fromarray((pixels + noise).clip(0, 255).astype(np.uint8)).save(
        encoded, "JPEG", quality=90
    )
    return encoded.getvalue()


def make_folder(root, count, files):
    for index in range(count):
        path = root / f"class-{index % 4}" / f"{index}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(files[index % len(files)])
    return root


def ours(folder):
    from semifed.core.progress import Reporter
    from semifed.data.catalogue import ReadOptions
    from semifed.data.decoding import decode_catalogue
    from semifed.data.images import Shape
    from semifed.data.readers import read_data

    return lambda: decode_catalogue(
        read_data(folder, ReadOptions()), Shape(SIDE, 3), Reporter(quiet=True)
    )


def image_folder(folder):
    from torch.utils.data import DataLoader
    from torchvision import datasets, transforms

    fit = transforms.Compose(
        [transforms.Resize(SIDE), transforms.CenterCrop(SIDE), transforms.PILToTensor()]
    )
    return lambda: sum(1 for _ in DataLoader(datasets.ImageFolder(folder, fit), 4, num_workers=2))


def measure(reader, folder):
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, __file__, reader, folder]
        return json.loads(
            subprocess.check_output(command, env=os.environ | {"SEMIFED_CACHE": cache})
        )


def main(source):
    pictures, rng = sorted(Path(source).rglob("*.jpg")), np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as scratch:
        large = [mosaic(pictures, 4000, 3000, rng) for _ in range(4)]
        folder = make_folder(Path(scratch, "large"), 100, large)
        times = {"ours": [], "image_folder": []}
        for _ in range(REPEATS):
            for reader, seen in times.items():
                seen.append(measure(reader, folder)["seconds"])
        mine, theirs = map(statistics.median, times.values())
        print(f"100 JPEGs of 12 megapixels and {statistics.mean(map(len, large)) / 1e6:.1f} MB:")
        print(f"  semifed {mine:.2f} s, ImageFolder {theirs:.2f} s: {theirs / mine:.1f}x")

        small = [mosaic(pictures, 640, 480, rng) for _ in range(4)]
        for name, files, counts in (
            ("12 MP", large, (100, 1000)),
            ("640x480", small, (2000, 20_000)),
        ):
            for count in counts:
                result = measure(
                    "ours", make_folder(Path(scratch, f"{name}-{count}"), count, files)
                )
                print(
                    f"{count:>6,} of {name}: {result['seconds']:.2f} s, peak "
                    f"{result['megabytes']:.0f} MB"
                )


if __name__ == "__main__":
    if len(sys.argv) == 3:
        read = {"ours": ours, "image_folder": image_folder}[sys.argv[1]](sys.argv[2])
        began = time.perf_counter()
        read()
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(json.dumps({"seconds": time.perf_counter() - began, "megabytes": peak}))
    else:
        main(sys.argv[1])
