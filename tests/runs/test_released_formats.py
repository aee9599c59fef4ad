"""Folders that released versions wrote. They are never written again."""

import json
import shutil
from pathlib import Path

import pytest

import semifed

RELEASED = Path(__file__).parent / "released"


@pytest.fixture
def released(tmp_path):
    return lambda name: shutil.copytree(RELEASED / name, tmp_path / name)


def test_a_finished_run_scores_what_it_logged(released):
    folder = released("format-1")
    logged = json.loads((folder / "summary.json").read_text())
    scores = semifed.load(folder, quiet=True).evaluate("digits")
    assert (scores["images"], scores["accuracy"]) == (logged["images"], logged["accuracy"])
    assert semifed.resume(folder, quiet=True).config.model == "compact-1"


def test_its_model_starts_a_new_run(released, tmp_path):
    settings = {"data": "digits", "rounds": 2, "local_steps": 1, "workers": 1, "quiet": True}
    result = semifed.run(init=released("format-1"), out=tmp_path / "next", **settings)
    assert result.config.model == "compact-1"
    assert result.accuracy > 0.4


def test_a_stopped_run_goes_on(released):
    folder = released("format-1-stopped")
    before = (folder / "metrics.jsonl").read_text()
    result = semifed.resume(folder, quiet=True)
    assert (folder / "metrics.jsonl").read_text().startswith(before)
    assert [line["round"] for line in result.history] == list(range(1, 21))
    assert result.history[-1]["loss_supervised"] < result.history[0]["loss_supervised"]
    assert semifed.load(folder, quiet=True).evaluate("digits")["accuracy"] == result.accuracy
