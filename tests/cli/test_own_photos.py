import csv
import json

import pytest
from helpers import write_photos
from typer.testing import CliRunner

from semifed import SemifedError
from semifed.cli import app


def semifed(line):
    return CliRunner().invoke(app, line, catch_exceptions=False).stdout


def test_from_a_folder_to_predictions_with_no_code(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, site in enumerate(("north", "[red]south")):
        write_photos(f"photos/{site}", classes=("=1+1", "<b>x", "[bold]y"), seed=seed)
    before = sorted((tmp_path / "photos").rglob("*"))

    found = json.loads(semifed("inspect photos --partition folders --json"))
    assert (found["images"], found["labelled"], found["unlabelled"], found["skipped"]) == (
        180,
        120,
        60,
        [],
    )
    table = semifed("inspect photos --partition folders").splitlines()
    assert ["[red]south", "20", "20", "20", "30", "90"] in [line.split() for line in table]

    semifed(
        "run --data photos --partition folders --rounds 8 --workers 1 --no-mirror "
        "--no-colour --out run"
    )
    summary = json.loads((tmp_path / "run/summary.json").read_text())
    scores = json.loads(semifed("evaluate run --data photos --json"))
    assert (scores["accuracy"], scores["per_site"]) == (summary["accuracy"], summary["per_site"])
    assert "[bold]y" in semifed("evaluate run --data photos")

    for _ in range(2):
        semifed("predict run photos/north/unlabelled --out predictions.csv")
    text = (tmp_path / "predictions.csv").read_text()
    rows = list(csv.DictReader(text.splitlines()))
    assert (list(rows[0]), len(rows)) == (["path", "label", "confidence"], 30)
    assert {row["label"] for row in rows} == {"'=1+1", "<b>x", "[bold]y"}
    assert semifed("predict run/model.safetensors photos/north/unlabelled") == text

    advice = semifed("label run --data photos --out labels.csv").splitlines()[-1]
    assert (
        advice.strip()
        == "semifed run --data labels.csv --partition column:site --no-mirror --no-colour"
    )
    again = json.loads(semifed("inspect labels.csv --partition column:site --json"))
    assert again["sites"] == found["sites"]
    with pytest.raises(SemifedError, match="does not hold predictions"):
        semifed("predict run photos --out labels.csv")
    assert sorted((tmp_path / "photos").rglob("*")) == before
