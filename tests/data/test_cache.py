import os

import numpy as np
from helpers import write_images

from semifed.core.progress import Reporter
from semifed.data import cache, decoding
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
    write_images(tmp_path, "b/4.bmp")
    load()
    assert cached.path.exists()
    monkeypatch.setattr(cache, "SECONDS_KEPT", 0)
    write_images(tmp_path, "b/5.bmp")
    assert [load().path] == list(cached.path.parent.glob("*.npy"))


def test_a_failure_that_has_passed_is_not_remembered():
    def load(second):
        rows = [np.zeros(1), second]
        return cache.cached_rows("x", np.arange(2), (1,), float, lambda i: (rows[n] for n in i))

    assert load("no network").failures == load("no network").failures == {1: "no network"}
    assert load(np.ones(1)).open().tolist() == [[0], [1]]
