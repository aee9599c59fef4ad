"""Folders that released versions wrote. They are never written again."""

import json
import shutil
from pathlib import Path

import pytest

import semifed

RELEASED = Path(__file__).parent / "released"
MODELS = {"format-1": "compact-1", "format-2": "compact"}


@pytest.fixture
def released(tmp_path):
    return lambda name: shutil.copytree(RELEASED / name, tmp_path / name)


@pytest.mark.parametrize(("name", "model"), MODELS.items())
def test_a_finished_run_scores_what_it_logged(released, name, model):
    folder = released(name)
    logged = json.loads((folder / "summary.json").read_text())
    scores = semifed.load(folder, quiet=True).evaluate("digits")
    assert (scores["images"], scores["accuracy"]) == (logged["images"], logged["accuracy"])
    assert semifed.resume(folder, quiet=True).config.model == model
    assert f"{logged['accuracy']:.1%}" in semifed.write_report(folder)[0].read_text()


@pytest.mark.parametrize(("name", "model"), MODELS.items())
def test_its_model_starts_a_new_run(released, tmp_path, name, model):
    settings = {"data": "digits", "rounds": 2, "local_steps": 1, "workers": 1, "quiet": True}
    result = semifed.run(init=released(name), out=tmp_path / "next", **settings)
    assert result.config.model == model
    assert result.accuracy > 0.4


@pytest.mark.parametrize("name", MODELS)
def test_a_stopped_run_goes_on(released, name):
    folder = released(f"{name}-stopped")
    before = (folder / "metrics.jsonl").read_text()
    result = semifed.resume(folder, quiet=True)
    assert (folder / "metrics.jsonl").read_text().startswith(before)
    assert [line["round"] for line in result.history] == list(range(1, 21))
    assert result.config.client.batch_statistics == 1
    assert result.history[-1]["loss_supervised"] < result.history[0]["loss_supervised"]
    assert semifed.load(folder, quiet=True).evaluate("digits")["accuracy"] == result.accuracy
