import shutil
from xml.etree import ElementTree

import matplotlib
import pytest
from helpers import REPOSITORY, toy_images, write_photos

import semifed
from semifed.runs.breakdown import Breakdown

ODD_NAMES = ("<img src=x onerror=alert(1)>", "$\\frac{$ & 猫", "_\x1b[31m")


def test_the_page_in_a_browser(train, tmp_path):
    playwright = pytest.importorskip("playwright.sync_api")
    if not (browser_path := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium")
    photos = write_photos(tmp_path / "photos", classes=ODD_NAMES)
    result = train(data=photos, labels=24, baselines=True, report=True)
    with playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=browser_path).new_page(offline=True)
        page.set_viewport_size({"width": 390, "height": 800})
        requests, problems = [], []
        page.on("request", lambda request: requests.append(request.url))
        for event in ("dialog", "console", "pageerror"):
            page.on(event, lambda problem: problems.append(problem))
        page.goto((result.folder / "report.html").as_uri())

        answers = page.locator(".answer").all_inner_texts()
        assert f"right on {result.accuracy:.1%} of 12 held-out" in answers[0]
        assert f"({result.summary['baselines']['labels-only']['accuracy']:.1%})" in answers[1]
        assert "each site alone" in answers[2]
        assert page.evaluate("[...document.images].map(i => i.naturalWidth > 0)") == [True] * 6
        page.get_by_text("Each class, weakest").click()
        assert page.get_by_role("cell", name=ODD_NAMES[0], exact=True).is_visible()
        assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert (requests, problems) == ([(result.folder / "report.html").as_uri()], [])


def test_a_page_holds_no_path_and_no_image_unless_asked(train, tmp_path):
    photos, style = write_photos(tmp_path / "photos", classes=ODD_NAMES), dict(matplotlib.rcParams)
    (photos / "secret-name.png").touch()
    result = train(data=photos, labels=24, rounds=1, report=True, server={"lr": 0, "vector_lr": 0})
    page = (result.folder / "report.html").read_text()
    assert str(tmp_path) not in page
    assert "image/png" not in page
    assert "secret-name" in str(result.summary["notes"])
    assert "secret-name" not in page
    assert ODD_NAMES[0] not in page
    assert (
        ODD_NAMES[1]
        in ElementTree.parse(result.folder / "plots/confusion.svg").getroot().itertext()
    )
    assert dict(matplotlib.rcParams) == style

    (asked,) = semifed.write_report(
        result.folder, out=tmp_path / "a.html", images=photos, quiet=True
    )
    assert asked.read_text().count("image/png") == round(12 * (1 - result.accuracy)) > 0


def test_the_breakdown_counts_every_image_once(train):
    result = train(partition="classes:1", labels=30)
    counts = Breakdown.read(result.folder / "breakdown.safetensors").counts
    assert counts["labelled"].sum() == 30
    assert (counts["labelled"] + counts["unlabelled"]).sum(0).tolist() == [64, 64, 64, 0]
    assert (counts["unlabelled"].toarray() > 0).sum(1).tolist() == [1, 1, 1]
    assert counts["confusion"].trace() == round(48 * result.accuracy)


def test_a_test_set_that_the_sites_share_is_not_shown_as_one_more(train):
    data = semifed.Data(toy_images(), test=toy_images(30, seed=1), sites=["north", "south"] * 120)
    result = train(data=data, clients=2, rounds=1, report=True)
    page = (result.folder / "report.html").read_text()
    assert "2 simulated sites" in page
    assert "(no site)" not in page
    bars = set(ElementTree.parse(result.folder / "plots/sites.svg").getroot().itertext())
    assert {"north", "south"} <= bars
    # The count that a run of 0.2.0 stored.
    assert train(data=data, clients=3, rounds=1).accuracy == result.accuracy
    with pytest.raises(semifed.SemifedError, match="names 2 sites, so --clients 4"):
        train(data=data, clients=4)


def test_runs_stand_side_by_side_and_an_older_one_opens(train, tmp_path):
    older = next((REPOSITORY / "tests/runs/released").rglob("summary.json")).parent
    newer = train(data=toy_images(classes=2), method="semifed").folder
    (page,) = semifed.write_report(older, newer, out=tmp_path / "both.html")
    assert f"<td>{older.name}</td>" in page.read_text()
    assert f"<td>{newer.name}</td>" in page.read_text()
    assert "It is right on" in semifed.write_report(older, out=page)[0].read_text()


def test_tensorboard_gets_each_round(train):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    result = train(tensorboard=True)
    events = EventAccumulator(str(result.folder / "tensorboard")).Reload().Scalars("loss")
    logged = {line["round"]: line["loss"] for line in result.history}
    assert {event.step: event.value for event in events} == pytest.approx(logged)
