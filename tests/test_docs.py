"""The docs' examples run as they are written."""

import re
import runpy
import shlex

import pytest
from helpers import REPOSITORY, weights_of, write_photos
from PIL import Image
from typer.testing import CliRunner

import semifed
from semifed.cli import app
from semifed.recipes.reference import reference

DOCS = REPOSITORY / "docs"


def blocks(page, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", (DOCS / page).read_text(), re.DOTALL | re.MULTILINE
    )


@pytest.fixture(autouse=True)
def in_scratch_with_one_core(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")  # Workers take longer to start than these to run.


@pytest.mark.parametrize("page", ["python.md", "adding-a-method.md"])
def test_python_examples(page):
    names = {}
    exec("\n".join(blocks(page, "python")), names)
    assert names["result"].accuracy > 0.2


def test_the_guide_from_photos_to_onnx(tmp_path, capsys):
    pytest.importorskip("onnxruntime").disable_telemetry_events()
    photos = write_photos(tmp_path / "photos")
    for line in "".join(blocks("own-photos.md", "sh")).splitlines():
        words = shlex.split(line)[1:]
        briefly = ["--rounds", "12", "--set", "width=8"] * (words[0] == "run")
        assert CliRunner().invoke(app, words + briefly, catch_exceptions=False).exit_code == 0
    Image.open(next((photos / "dog").iterdir())).save("photo.jpg")
    exec(blocks("using-a-model.md", "python")[0], {})
    assert capsys.readouterr().out.startswith("dog ")


def test_the_guide_to_studies(tmp_path):
    (tmp_path / "mine.toml").write_text(blocks("studies.md", "toml")[0])
    lines = "".join(blocks("studies.md", "sh")).splitlines()
    for line in [*lines, "semifed compare mine.toml --size cpu"]:
        words = shlex.split(line)[1:]
        briefly = ["--rounds=1", "--set=local_steps=1", "--set=width=4", "--set=report=false"]
        words += briefly * (words[0] == "compare")
        assert CliRunner().invoke(app, words, catch_exceptions=False).exit_code == 0
    assert "image/png" in (tmp_path / "mistakes.html").read_text()


def test_a_part_can_refine_the_servers_model(monkeypatch, train):
    monkeypatch.syspath_prepend(REPOSITORY / "examples")
    plain, tuned = (
        weights_of(train(method=method, rounds=1).folder)
        for method in ("fedavg", "proxyfl:ProxyFL")
    )
    changed = [name for name in plain if not plain[name].equal(tuned[name])]
    assert changed == ["head.classifier.weight"]


def test_the_example_method_joins_others_by_name(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(REPOSITORY / "examples")
    settings = {"data": "digits", "labels": 50, "rounds": 2, "width": 8, "quiet": True}
    by_name = semifed.run(method="uda+entropy:Entropy", entropy={"weight": 0.2}, **settings)
    part = runpy.run_path(str(REPOSITORY / "examples/entropy.py"))["Entropy"](weight=0.2)
    by_object = semifed.run(method="uda", parts=[part], **settings)
    assert by_name.history[-1]["loss_entropy"] == by_object.history[-1]["loss_entropy"] > 0


def test_the_settings_reference_is_current():
    assert (DOCS / "settings.md").read_text() == reference(), "run `make docs`"


@pytest.mark.parametrize(
    "page", [REPOSITORY / "README.md", *sorted(DOCS.glob("*.md"))], ids=lambda p: p.name
)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
