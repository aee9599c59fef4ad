import csv
import json

import pytest
import torch
from conftest import TINY
from helpers import command, same_weights, toy_images
from safetensors.torch import load_file

import semifed
from semifed import SemifedError
from semifed.report.rows import Row
from semifed.report.table import Table
from semifed.studies.files import overridden, published_in, read_study, study_names
from semifed.studies.grid import Grid, cells_of


@pytest.fixture
def compare(tmp_path):
    def run(*study, **changes):
        settings = {"data": toy_images(), "out": tmp_path / "study", **TINY, **changes}
        return semifed.compare(*study, quiet=True, **settings)

    return run


def cells(base=(), **grid):
    return cells_of(Grid.parse(grid), semifed.Config(data="digits", **dict(base)), ())


def test_a_run_in_a_study_is_the_run_that_it_would_be_alone(compare, train):
    study = compare(methods=["fedavg", "auto"], seeds=2, workers=2)
    alone = [train(method="auto", seed=seed) for seed in range(2)]
    assert same_weights(study.folder / "auto_seed-1", alone[1])
    accuracies = torch.tensor([run.accuracy for run in alone], dtype=torch.float64)
    assert study.rows[1]["accuracy"] == pytest.approx(accuracies.mean())
    assert study.rows[1]["spread"] == pytest.approx(accuracies.std())
    for name in ("table.txt", "table.md", "table.tex", "table.csv", "runs.csv", "report.html"):
        assert "fedavg" in (study.folder / name).read_text()


def test_methods_share_the_split_and_the_first_weights(compare):
    study = compare(methods=["fedavg", "moon"], server={"optimizer": "sgd", "lr": 0})
    folders = [study.folder / f"{name}_seed-0" for name in ("fedavg", "moon")]
    first, second = (load_file(folder / "model.safetensors") for folder in folders)
    assert first.keys() == second.keys()
    assert all(first[name].equal(second[name]) for name in first if name.endswith("weight"))
    first, second = (load_file(folder / "breakdown.safetensors") for folder in folders)
    assert first["labelled"].equal(second["labelled"])


def test_a_fully_labelled_bound_is_listed_but_not_looked_at_closely(compare, tmp_path):
    few = '{name = "few", method = "fedavg", server.lr = 0}'
    bound = '{name = "bound", method = "fedavg", labels = "all", rounds = 12}'
    (file := tmp_path / "study.toml").write_text(f"cases = [{few}, {bound}]")
    study = compare(file)
    assert study.rows[1]["accuracy"] > study.rows[0]["accuracy"]
    assert "A closer look at few" in (study.folder / "report.html").read_text()


def test_a_papers_figures_keep_their_last_zero():
    rows = [Row("few", {}, published=61.31), Row("all", {}, published=88.9)]
    assert [line[-1] for line in Table.of(rows).lines] == ["Paper", "61.31", "88.90"]


def test_rounds_and_bytes_are_counted_to_the_target(compare):
    study = compare(methods=["fedavg"], target=0.6, rounds=12, eval_every=1)
    log = (study.folder / "fedavg_seed-0" / "metrics.jsonl").read_text().splitlines()
    lines = list(map(json.loads, log))
    first = next(line["round"] for line in lines if line["accuracy"] >= 0.6)
    assert study.rows[0]["rounds_to_target"] == first
    assert study.rows[0]["bytes_to_target"] == sum(line["bytes_sent"] for line in lines[:first])


def test_it_goes_on_where_it_stopped_and_takes_more_seeds(compare, train):
    class Stop(semifed.Part):
        def broadcast(self, server):
            calls.append(server.number)
            if len(calls) == 6:
                raise KeyboardInterrupt
            return semifed.Message()

    calls, settings = [], {"parts": [Stop()], "checkpoint_seconds": 0}
    with pytest.raises(KeyboardInterrupt):
        compare(seeds=2, **settings)
    study = compare(seeds=3, **settings)
    assert calls == [1, 2, 3, 1, 2, 3, 3, 1, 2, 3]
    assert same_weights(study.folder / "fedavg_seed-1", train(method="fedavg", seed=1))
    assert semifed.resume(study.folder, quiet=True).rows[0]["runs"] == 3
    with pytest.raises(SemifedError, match="whose rounds is 3, not 4"):
        compare(seeds=3, rounds=4, **settings)


def test_a_run_that_diverges_is_reported_and_stops_no_other(compare):
    study = compare(method="fedavg", vary={"client.lr": [1e38, 0.01]}, server={"optimizer": "sgd"})
    assert [(row["runs"], row["diverged"]) for row in study.rows] == [(0, 1), (1, 0)]
    assert "0 of 1, 1 diverged" in str(study)


def test_a_parts_setting_is_varied_only_where_it_acts():
    made = cells(cases=[{"method": "fedavg"}, {"method": "moon"}], vary={"moon": {"mu": [1, 5]}})
    assert [(cell.case, cell.variation) for cell in made] == [
        ("fedavg", {}),
        ("moon", {"moon.mu": 1}),
        ("moon", {"moon.mu": 5}),
    ]


def test_baselines_become_lines_of_the_table():
    made = cells({"baselines": True}, cases=[{"method": "uda"}, {"method": "uda+moon"}])
    assert [cell.case for cell in made] == ["uda", "uda+moon", "fedavg", "uda+solo"]


def test_names_that_a_folder_cannot_hold_stay_apart_and_inside():
    names = ["a/b", "a:b", "A:B", "../..", "猫", "犬", "x" * 300, "x" * 301]
    folders = {cell.folder for cell in cells(cases=[{"name": name} for name in names])}
    assert len(folders) == len(names)
    assert all("/" not in name and name[0] != "." and len(name) < 120 for name in folders)


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ({"vary": {"moon.mu": [1]}}, "would have no effect"),
        ({"vary": {"lables": [1]}}, "Did you mean 'labels'"),
        ({"vary": {"labels": 50}}, "give a list"),
        ({"vary": {"seed": [1]}}, "Use --seeds"),
        ({"seeds": 0}, "Bad value 0 for seeds"),
        ({"target": 70}, "Bad value 70 for target"),
        ({"cases": [{"rounds": 1}, {"rounds": 2}]}, "Two cases are called"),
        ({"seeds": 9999, "vary": {"rounds": [*range(1, 9999)]}}, "a study may have 10,000"),
    ],
)
def test_a_bad_grid_is_refused_before_anything_runs(grid, message):
    with pytest.raises(SemifedError, match=message):
        cells(**grid)


@pytest.mark.parametrize("size", ["full", "cpu"])
@pytest.mark.parametrize("name", study_names())
def test_the_papers_studies_are_valid(name, size):
    base, grid = read_study(name, size)
    assert len({(cell.case, str(cell.variation)) for cell in cells_of(Grid(**grid), base, ())}) > 1


def test_a_papers_figures_stay_with_their_settings():
    base, fields = read_study("semifed-table-2", "cpu")

    def published(**given):
        asked, grid = semifed.Config(**given), Grid(**fields)
        unchanged = dict.fromkeys(["seeds", "vary", "target"])
        picked = overridden(grid, asked, "UDA,Fully supervised", unchanged)
        made = cells_of(picked, base.updated(given), (), published_in(grid, base))
        return [(cell.settings["labels"], cell.published) for cell in made]

    assert published(labels=2000, data="/copies/CIFAR-10") == [(2000, 58.24), ("all", 88.9)]
    assert published(labels=3000) == [(3000, None), ("all", 88.9)]
    assert published(labels=2000, data="cifar100") == [(2000, None), ("all", None)]
    assert published(labels=2000, partition="iid") == [(2000, None), ("all", None)]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seeds": [1], "rounds": 2}, "whose rounds is 1, not 2"),
        ({"methods": ["uda"], "rounds": 2}, "whose rounds is 1, not 2"),
        ({"methods": ["moon"]}, "every method gets its head"),
        ({"data": toy_images(seed=1)}, "has changed since"),
    ],
)
def test_a_folder_takes_no_run_that_cannot_be_compared(compare, change, message):
    first = {"methods": ["fedavg"], "rounds": 1}
    compare(**first)
    with pytest.raises(SemifedError, match=message):
        compare(**first | change)
    assert [row["case"] for row in compare(methods=["uda"], rounds=1).rows] == ["fedavg", "uda"]


def test_a_run_that_is_refused_is_named_and_stops_no_other(compare, tmp_path):
    with pytest.raises(SemifedError, match=r"1 of 2 runs.*labels=1_seed-0.*less than one"):
        compare(method="fedavg", vary={"labels": [1, 30]})
    assert "labels=30" in (tmp_path / "study/runs.csv").read_text()


def test_the_command_takes_a_file_and_keeps_text_as_text(tmp_path):
    (tmp_path / "mine.toml").write_text(
        'data = "digits"\nwidth = 8\nreport = false\n'
        'cases = [{ name = "=1+1 | 5% <b>", method = "fedavg" }]\n'
    )
    flags = ["--rounds", 1, "--vary", "labels=20,10%", "--seeds", "4,", "--workers", 1]
    done = command("compare", "mine.toml", *flags, "--out", "study", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "=1+1 | 5% <b>  10%" in done.stdout
    folder = tmp_path / "study"
    runs = list(csv.DictReader((folder / "runs.csv").read_text().splitlines()))
    assert [(run["case"][0], run["labels"], run["seed"]) for run in runs] == [
        ("'", "20", "4"),
        ("'", "10%", "4"),
    ]
    assert r"=1+1 \| 5% \<b\>" in (folder / "table.md").read_text()
    assert r"=1+1 \textbar{} 5\% \textless{}b\textgreater{}" in (folder / "table.tex").read_text()
