import json
import random
import signal
import subprocess
import time

import numpy as np
import pytest
import torch
from helpers import COMMAND, same_weights, toy_images, write_parquet, write_photos

import semifed
from semifed import Part, SemifedError
from semifed.data.tables import write_sheet
from semifed.runs.folder import RunFolder


class Stop(Part):
    """Stands in for a crash, once."""

    def begin(self, turn):
        if turn.round == 3 and STOPS:
            raise STOPS.pop()


STOPS = []


def without_times(history):
    return [{key: value for key, value in line.items() if key != "seconds"} for line in history]


def test_the_folder_holds_what_the_contract_says(train):
    result = train(method="semifed+moon+fixmatch", rounds=6, vote={"thresholds": [0.0]})
    for name in ("config.toml", "metrics.jsonl", "summary.json", "model.safetensors", "run.json"):
        assert (result.folder / name).is_file()
    assert [line["round"] for line in result.history] == [1, 2, 3, 4, 5, 6]
    voting = next(line for line in result.history if "accepted" in line)
    losses = {"loss", "loss_supervised", "loss_consistency", "loss_moon"}
    assert losses | {"mask_rate", "accepted_precision", "seconds", "bytes_sent"} <= voting.keys()
    assert voting["clients"] == ["client-0", "client-1", "client-2"]
    summary = result.summary
    assert summary["bytes_sent"] == sum(line["bytes_sent"] for line in result.history)
    assert summary["interval"][0] < summary["accuracy"] <= summary["interval"][1]
    assert (summary["images"], summary["rounds"]) == (48, 6)


def test_a_run_is_never_overwritten(train, tmp_path):
    first = train()
    with pytest.raises(SemifedError, match="never overwritten"):
        train(out=first.folder)
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/config.toml").write_text("precious")
    with pytest.raises(SemifedError, match="not an empty folder"):
        train(out=tmp_path / "mine")
    with (
        RunFolder(tmp_path / "busy").locked(),
        pytest.raises(SemifedError, match="Another process"),
    ):
        train(out=tmp_path / "busy")


def test_one_worker_two_workers_and_a_killed_run_agree_to_the_bit(tmp_path):
    data = write_parquet(tmp_path / "train.parquet", *toy_images())
    settings = tmp_path / "settings.toml"
    settings.write_text(
        f"data = {json.dumps(str(data))}\n"
        'method = "semifed+moon+scaffold"\npartition = "dirichlet:0.5"\ndevice = "cpu"\n'
        "labels = 60\nclients = 4\nclients_per_round = 3\nwidth = 8\nrounds = 36\nlocal_steps = 2\n"
        "checkpoint_seconds = 0.2\nvote = {rounds = [2, 10, 24], thresholds = [0.5], cap = 9}\n"
    )
    one, two = (semifed.run(settings, workers=n, out=tmp_path / str(n), quiet=True) for n in (1, 2))
    assert sum(line.get("accepted", 0) for line in one.history) > 0

    killed = RunFolder(tmp_path / "killed")
    process = subprocess.Popen(
        [*COMMAND, "run", settings, "--out", killed.path, "--workers", "2", "-q"]
    )
    while not killed.metrics.exists() or killed.metrics.read_bytes().count(b"\n") < 12:
        assert process.poll() is None
        time.sleep(0.005)
    process.kill()
    assert process.wait() == -signal.SIGKILL
    assert not killed.summary.exists()
    resumed = semifed.resume(killed.path, workers=1, quiet=True)
    for other in (two, resumed):
        assert (
            RunFolder(other.folder).model.read_bytes() == RunFolder(one.folder).model.read_bytes()
        )
        assert without_times(other.history) == without_times(one.history)


@pytest.mark.parametrize("method", ["moon", "auto+solo"])
@pytest.mark.parametrize("checkpoint_seconds", [0, 1000])
def test_resume_after_an_interruption(train, tmp_path, method, checkpoint_seconds):
    settings = {
        "method": method,
        "parts": [Stop()],
        "rounds": 5,
        "checkpoint_seconds": checkpoint_seconds,
    }
    unbroken = train(**settings)
    STOPS.append(KeyboardInterrupt())
    with pytest.raises(KeyboardInterrupt):
        train(**settings, out=tmp_path / "broken")
    with pytest.raises(SemifedError, match="Pass it again"):
        semifed.resume(tmp_path / "broken", parts=[Stop()])
    with pytest.raises(SemifedError, match="have changed since"):
        semifed.resume(tmp_path / "broken", data=toy_images(seed=1), parts=[Stop()], quiet=True)
    resumed = semifed.resume(tmp_path / "broken", data=toy_images(), parts=[Stop()], quiet=True)
    assert without_times(resumed.history) == without_times(unbroken.history)


def test_a_run_from_a_gpu_goes_on_with_another_device(train, tmp_path):
    folder, objects = RunFolder(tmp_path / "moved"), {"data": toy_images(), "parts": [Stop()]}
    STOPS.append(KeyboardInterrupt())
    with pytest.raises(KeyboardInterrupt):
        train(**objects, rounds=5, out=folder.path)
    folder.manifest.write_text(folder.manifest.read_text().replace('"cpu"', '"cuda:99"'))
    with pytest.raises(SemifedError, match="Use --device"):
        semifed.resume(folder.path, **objects, quiet=True)
    assert len(semifed.resume(folder.path, **objects, device="cpu", quiet=True).history) == 5


def test_a_part_collects_the_answers_to_its_own_exchange(train):
    totals = []

    class Census(Part):
        def exchange(self, server):
            yield server.model, semifed.Message(values={"factor": 2})

        def answer(self, turn):
            turn.outbox.values["count"] = turn.inbox.values["factor"] * len(turn.pools.labelled)

        def collect(self, server, outbox):
            totals.append(outbox.values["count"])

    train(parts=[Census()], rounds=1, labels=60)
    assert sum(totals) == 120


def test_a_non_finite_loss_names_the_client_and_keeps_the_checkpoint(train, tmp_path):
    class Poison(Part):
        def loss(self, turn, step):
            return torch.tensor(float("nan")) if turn.round == 3 else None

    folder = RunFolder(tmp_path / "poisoned")
    with pytest.raises(SemifedError, match=r"client 'client-\d' is not finite in round 3"):
        train(parts=[Poison()], out=folder.path, checkpoint_seconds=0)
    checkpoint = semifed.Message.from_bytes(folder.checkpoint.read_bytes())
    assert checkpoint.values["round"] == 2
    assert semifed.Weights.read(checkpoint, "server-0/model").is_finite()
    assert not folder.model.exists()


def test_solo_reports_the_mean_and_saves_each_model(train):
    result = train(method="solo", partition="classes:2", rounds=10)
    each = [scores["accuracy"] for scores in result.summary["per_client"].values()]
    assert result.accuracy == pytest.approx(np.mean(each))
    assert max(each) <= 2 / 3
    assert len(list((result.folder / "models").iterdir())) == 3
    assert result.summary["bytes_sent"] == 0


def test_baselines_are_the_runs_that_their_names_say(train):
    result = train(method="auto+moon", moon={"mu": 2}, baselines=True)
    labels_only, solo = train(method="fedavg"), train(method="auto+solo")
    assert same_weights(result.folder / "baselines/labels-only", labels_only)
    assert result.summary["baselines"]["solo"] == {
        "accuracy": solo.accuracy,
        "gain": result.accuracy - solo.accuracy,
    }


def test_tuning_on_validation_never_scores_the_test_images(train):
    images, labels = toy_images(30, seed=1)
    first, second = (
        train(data=semifed.Data(toy_images(), (images, test)), validation=39, score_on="validation")
        for test in (labels, labels[::-1])
    )
    assert first.summary["images"] == 39
    assert without_times(first.history) == without_times(second.history)


def test_labels_that_calibrate_count_against_the_budget(train):
    assert not train(validation=30).config.calibrate
    assert same_weights(
        train(validation=30, labels=90, calibrate=True), train(validation=30, labels=60)
    )


def test_the_callers_state_is_left_as_it_was(train):
    def state():
        return (
            torch.get_rng_state().tolist(),
            np.random.get_state()[1].tolist(),
            random.getstate(),
            torch.get_num_threads(),
        )

    before = state()
    train(threads=2)
    assert state() == before


def test_the_settings_file_repeats_the_baselines_too(train, tmp_path):
    first = train(
        method="uda", rounds=None, local_steps=None, effort=0.03, baselines=True, parts=[Stop()]
    )
    settings = {"data": toy_images(), "parts": [Stop()], "quiet": True}
    again = semifed.run(first.folder / "config.toml", out=tmp_path / "again", **settings)
    alone = [run.folder / "baselines/labels-only" for run in (first, again)]
    assert same_weights(*alone)
    assert RunFolder(alone[1]).settings().rounds > first.config.rounds
    assert "stop" in RunFolder(again.folder / "baselines/solo").settings().part_sections
    shorter = semifed.run(
        first.folder / "config.toml", rounds=2, out=tmp_path / "short", **settings
    )
    assert RunFolder(shorter.folder / "baselines/labels-only").settings().rounds == 2


def test_named_sites_with_few_label_holders(train):
    data = semifed.Data(toy_images(), sites=["north", "south"] * 120)
    with pytest.raises(SemifedError, match=r"hold only \d+ labels"):
        train(data=data, clients=None, labels=150, labels_at="clients:1")
    central = train(data=data, clients=None, method="central", labels_at="server")
    assert central.history[0]["clients"] == ["client-0"]


@pytest.mark.parametrize(
    ("first", "keywords", "message"),
    [
        (toy_images(), {}, "Pass images as data="),
        (None, {"model": torch.nn.Linear}, "an instance of torch.nn.Module"),
        (None, {"parts": [Stop]}, "instances of semifed.Part"),
        (None, {"mine": {"w": 1}}, "a part of your own"),
    ],
)
def test_mistakes_in_python_are_explained(first, keywords, message):
    with pytest.raises(SemifedError, match=message):
        semifed.run(first, **keywords)


def test_an_unreadable_image_without_a_site_makes_no_client(train, tmp_path):
    photos = write_photos(tmp_path / "photos", unlabelled=0)
    rows = [
        (str(path.relative_to(photos)), path.parent.name, *place)
        for path, place in zip(
            sorted(photos.rglob("*.png")),
            [("north", "train"), ("south", "train"), ("", "test")] * 30,
            strict=True,
        )
    ]
    (photos / "cat/broken.png").write_text("no image")
    header, broken = ("image", "label", "site", "split"), ("cat/broken.png", "cat", "", "train")
    write_sheet(photos / "labels.csv", [header, *rows, broken])
    result = train(data=photos / "labels.csv", partition="column:site", clients=2, labels="all")
    assert result.config.clients == 2
