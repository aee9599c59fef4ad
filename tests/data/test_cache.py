import os

import numpy as np
from helpers import write_images

from semifed.core.progress import Reporter
from semifed.data import decoding
from semifed.data.catalogue import ReadOptions
from semifed.data.images import Shape, decode
from semifed.data.readers import read_data


def test_only_new_and_changed_files_are_decoded_again(tmp_path, monkeypatch):
    decoded = []
    monkeypatch.setattr(
        decoding, "decode", lambda item, shape: decoded.append(item.name) or decode(item, shape)
    )

    def load():
        decoded.clear()
        catalogue = read_data(str(tmp_path), ReadOptions())
        cached = decoding.decode_catalogue(catalogue, Shape(8, 3), Reporter(quiet=True))
        expected = [decode(tmp_path / name, Shape(8, 3)) for name in catalogue.names]
        assert (cached.open() == np.stack(expected)).all()
        return cached

    write_images(tmp_path, "a/1.bmp", "a/2.bmp", "b/3.bmp")
    load()
    load()
    assert decoded == []

    # The same size and modification time, as a tool that preserves them would leave.
    before = (tmp_path / "a/1.bmp").stat()
    (tmp_path / "a/1.bmp").write_bytes((tmp_path / "a/2.bmp").read_bytes())
    os.utime(tmp_path / "a/1.bmp", ns=(before.st_atime_ns, before.st_mtime_ns))
    write_images(tmp_path, "a/0.bmp")
    cached = load()
    assert sorted(decoded) == ["0.bmp", "1.bmp"]

    os.truncate(cached.path, 200)
    load()
    for extra in "456":
        write_images(tmp_path, f"b/{extra}.bmp")
        load()
    assert len(list(cached.path.parent.glob("*.npy"))) == 2
