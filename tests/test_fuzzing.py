"""Whatever the parsers are given, the answer is a result or a clear refusal."""

import gzip
import io
import struct
from contextlib import suppress

import numpy as np
import pytest
from helpers import inspect, toy_images, write_parquet
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from semifed import Config, SemifedError
from semifed.cli.options import parse_assignments, parse_variations
from semifed.data.partition import Partition
from semifed.recipes.request import Request
from semifed.studies.files import read_study
from semifed.studies.grid import Grid, cells_of

TYPES = Config.setting_types()
ODD = ["", "0", "-1", "1", "3", "0.5", "1e999", "nan", "9" * 5000, "true", "all", "10%", "[]"]
ODD += [
    "[1, 2]",
    "[[1]]",
    "{}",
    "{a = 1}",
    "1,2",
    "2027-01-01",
    "iid",
    "moon",
    "a:b",
    ":",
    "\0",
    "²",
]
VALUES = st.sampled_from(ODD) | st.text(max_size=12)
KEYS = st.sampled_from([*TYPES, "client", "moon", "vote", "part_sections", ".", "a.b.c"])
reusing_a_folder = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


def test_every_setting_takes_or_refuses_every_odd_value():
    for key in [*TYPES, "client", "vote", "part_sections", "client.lr.x"]:
        for value in ODD:
            with suppress(SemifedError):
                changes = parse_assignments([f"{key}={value}"], TYPES)
                config = Config(data="digits", method="auto+semifed+moon").updated(changes)
                assert Request.of(config).config.to_toml()


@settings(max_examples=200)
@given(st.lists(st.tuples(KEYS, VALUES), max_size=3))
def test_any_flags(pairs):
    flags = [f"{key}={value}" for key, value in pairs]
    with suppress(SemifedError):
        grid = Grid.parse({"vary": parse_variations(flags[:1], TYPES)})
        base = Config().updated(parse_assignments(flags[1:], TYPES))
        assert cells_of(grid, base, ())


@reusing_a_folder
@given(st.lists(st.tuples(st.sampled_from([*Grid.model_fields, "cpu", "vary.rounds"]), VALUES)))
def test_any_study_file(tmp_path, pairs):
    (tmp_path / "study.toml").write_text("\n".join(f"{k} = {v}" for k, v in pairs), "utf-8")
    with suppress(SemifedError):
        base, fields = read_study(tmp_path / "study.toml", "full")
        assert cells_of(Grid.parse(fields), base, ())


@settings(max_examples=200)
@given(st.sampled_from(["iid", "dirichlet", "classes", "column", "folders", ""]), VALUES)
def test_any_partition(kind, argument):
    with suppress(SemifedError):
        assert Partition.parse(f"{kind}:{argument}").kind == kind


def containers(folder):
    images, labels = toy_images(12, side=4, channels=1)
    npz = io.BytesIO()
    np.savez(npz, x_train=images, y_train=labels)
    (folder / "train-labels-idx1-ubyte").write_bytes(struct.pack(">ii", 2049, 12) + bytes(12))
    idx = struct.pack(">iiii", 2051, 12, 4, 4) + images.tobytes()
    parquet = write_parquet(folder / "a.parquet", images[..., 0], labels).read_bytes()
    return {
        "a.npz": npz.getvalue(),
        "train-images-idx3-ubyte": idx,
        "t10k-images-idx3-ubyte.gz": gzip.compress(idx, mtime=0),
        "a.parquet": parquet,
    }


@pytest.mark.parametrize("which", range(4))
@reusing_a_folder
@given(
    st.lists(st.tuples(st.integers(-200, 40), st.integers(0, 255)), max_size=4), st.integers(0, 9)
)
def test_any_damage_to_a_container(tmp_path, which, changes, lost):
    name, contents = list(containers(tmp_path).items())[which]
    damaged = bytearray(contents)
    for place, value in changes:
        damaged[place % len(damaged)] = value
    (tmp_path / name).write_bytes(damaged[: len(damaged) - max(0, lost - 6)])
    with suppress(SemifedError):
        assert inspect(tmp_path / name)["images"] <= 12
