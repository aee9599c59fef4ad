"""Input past each stated limit is refused by a process that has little memory and time."""

import gzip
import os
import struct
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from helpers import write_images
from PIL import Image

CAPPED = """
import resource, sys, psutil, semifed
semifed.run, semifed.inspect, semifed.compare
held = psutil.Process().memory_info().data
resource.setrlimit(resource.RLIMIT_DATA, (held + (1 << 30),) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (int(sum(psutil.Process().cpu_times()[:2])) + 30,) * 2)
for call in sys.argv[1:]:
    try:
        print(eval("semifed." + call))
    except semifed.SemifedError as error:
        print(error)
"""
REFUSALS = {
    "inspect('huge', quiet=True)['skipped']": "89 megapixels",
    "inspect('rows/labels.csv')": "2,000,000",
    "inspect('bytes/labels.csv')": "256 MB",
    "inspect('claims.npz')": "Cannot read",
    "inspect('unpacks.npz')": "8 GB",
    "inspect('train-images-idx3-ubyte.gz')": "8 GB",
    "run(data='digits', image_size=1025)": "1024",
    "run(data='digits', clients=100_001)": "100000",
    "compare(data='digits', seeds=5001, methods='fedavg,moon')": "10,000",
}


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory as Linux does")
def test_each_limit(tmp_path):
    for folder in ("huge", "rows", "bytes"):
        write_images(tmp_path / folder, "cat/a.png", "dog/b.png")
    Image.new("1", (10_000, 9_000)).save(tmp_path / "huge/cat/c.png")
    (tmp_path / "rows/labels.csv").write_text("file,label\n" + "a.png,cat\n" * 2_000_001)
    (tmp_path / "bytes/labels.csv").touch()
    os.truncate(tmp_path / "bytes/labels.csv", 1 << 40)
    with (
        zipfile.ZipFile(tmp_path / "claims.npz", "w") as archive,
        archive.open("x.npy", "w") as file,
    ):
        header = {"descr": "|u1", "fortran_order": False, "shape": (10**6, 1000, 1000)}
        np.lib.format.write_array_header_1_0(file, header)
    with zipfile.ZipFile(tmp_path / "unpacks.npz", "w") as archive:
        archive.writestr("x.npy", b"")
        archive.getinfo("x.npy").file_size = 10**12
    header = struct.pack(">iiii", 2051, 10**6, 1000, 1000)
    (tmp_path / "train-images-idx3-ubyte.gz").write_bytes(gzip.compress(header))

    words = [sys.executable, "-c", CAPPED, *REFUSALS]
    done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    for said, expected in zip(done.stdout.splitlines(), REFUSALS.values(), strict=True):
        assert expected in said
