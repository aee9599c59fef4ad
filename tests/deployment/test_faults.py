"""Sites and coordinators that fail, with the connection replaced by a function call."""

import shutil
import threading
import time

import pytest
import torch
from helpers import same_weights, write_photos
from sites import NAMES, simulate, until

import semifed
from semifed import Message, SemifedError

FOUR = (*NAMES, "west")
four_sites = pytest.mark.parametrize("threads", [FOUR], indirect=True)


def in_round(number, action, exchange="train"):
    def tamper(request, reply):
        if (request.values["exchange"], request.values.get("round")) == (exchange, number):
            return action(reply)
        return None

    return tamper


def die(reply):
    raise SystemExit


@pytest.mark.parametrize(
    ("method", "exchange"),
    [("auto+moon", "train"), ("scaffold", "train"), ("semifed", "parts/vote")],
)
def test_a_site_that_restarts_loses_no_state(threads, method, exchange):
    simulated = simulate(threads.root, method=method)
    threads.tamper["north"] = in_round(3, die, exchange)
    threads.serve(method=method)
    threads.join(*NAMES, share_model=True)
    until(lambda: "north" in threads.outcomes)
    del threads.tamper["north"]
    threads.join("north", share_model=True)
    assert same_weights(threads.result(), simulated)


@pytest.mark.parametrize("method", ["semifed+moon", "scaffold"])
def test_a_coordinator_that_restarts_loses_no_round(threads, method):
    simulated = simulate(threads.root, method=method)
    threads.tamper["north"] = in_round(3, lambda reply: threads.stop_coordinator())
    threads.serve(method=method)
    threads.join(*NAMES, share_model=True)
    until(lambda: "coordinator" in threads.outcomes)
    del threads.tamper["north"]
    threads.start("coordinator", semifed.resume, threads.root / "run")
    assert same_weights(threads.result(), simulated)
    assert [line["round"] for line in threads.result().history] == [1, 2, 3, 4]


@four_sites
def test_a_slow_site_is_left_out_until_it_is_back(threads):
    released = threading.Event()
    threads.tamper["west"] = in_round(2, lambda reply: released.wait() and None)
    threads.tamper["east"] = in_round(
        4, lambda reply: released.set() or until(lambda: threads.status("west") == "connected")
    )
    threads.serve(method="moon", deadline=2, rounds=6)
    threads.join(*FOUR)
    history = threads.result().history
    assert [line.get("absent") for line in history[1:3]] == [["west"]] * 2
    assert history[1]["seconds"] - history[0]["seconds"] >= 2
    assert history[-1]["clients"] == list(FOUR)


@four_sites
def test_a_site_that_is_gone_at_the_end_gets_the_model_later(threads):
    threads.tamper["west"] = in_round(2, die)
    threads.serve(wait=0.5)
    until(lambda: threads.status("west"))
    threads.join("west")
    until(lambda: threads.status("west") == "connected")
    threads.join(*NAMES)
    assert threads.result().history[-1]["absent"] == ["west"]
    threads.join("west")
    threads.serve(wait=60)
    assert same_weights(threads.result("west"), threads.result())


def test_a_site_is_invited_and_removed_during_a_run(threads):
    west = shutil.copytree(threads.root / "data/north", threads.root / "data/west")
    odd = shutil.copytree(west, threads.root / "data/odd")
    (odd / "train/fox").rename(odd / "train/owl")

    def invite(reply):
        semifed.invite("west", "odd", out=threads.federation)
        threads.join("west", "odd")
        until(
            lambda: (
                "odd" in threads.outcomes
                and "west" in (threads.root / "run/charter.json").read_text()
            )
        )

    def remove(reply):
        semifed.uninvite("west", out=threads.federation)
        until(lambda: "west" in threads.outcomes)

    threads.tamper = {"east": in_round(1, invite), "south": in_round(3, remove)}
    threads.serve(method="scaffold")
    threads.join(*NAMES)
    history = threads.result().history
    assert ["west" in history[number]["clients"] for number in (0, 1, 3)] == [False, True, False]
    assert "removed from the federation" in str(threads.outcomes["west"])
    assert "began without the class 'owl'" in str(threads.outcomes["odd"])


def changed(name, change):
    return lambda reply: reply | Message({name: change(reply.tensors[name])})


BAD_REPLIES = [
    (changed("model/parameters", lambda t: t[1:]), "wrong shapes"),
    (changed("model/buffers", lambda t: t.double()), "wrong shapes"),
    (changed("parts/scaffold/change", lambda t: t[:1]), "scaffold has the wrong shapes"),
    (changed("model/parameters", lambda t: t * torch.nan), "not finite"),
    (changed("model/parameters", lambda t: t * 1e6), "absurdly large"),
    (changed("parts/scaffold/change", lambda t: t + 1e9), "absurdly large"),
    (lambda reply: reply | Message(values={"means": {"accuracy": 1.0}}), "the coordinator's"),
    (lambda reply: Message(values={"means": "none"}), "malformed"),
]


@four_sites
def test_bad_replies_are_dropped_by_name(threads):
    tampers = [in_round(number, spoil) for number, (spoil, _) in enumerate(BAD_REPLIES, 1)]
    threads.tamper["west"] = lambda *heard: next(filter(None, (t(*heard) for t in tampers)), None)
    threads.serve(method="scaffold", rounds=len(BAD_REPLIES) + 1)
    threads.join(*FOUR)
    *spoilt, last = threads.result().history
    for line, (_, reason) in zip(spoilt, BAD_REPLIES, strict=True):
        assert line["clients"] == list(NAMES)
        assert reason in line["dropped"]["west"]
    assert last["clients"] == list(FOUR)
    assert "Dropped a reply of site 'west'" in " ".join(threads.result().summary["notes"])


@four_sites
@pytest.mark.parametrize("claim", [10**12, -5, "many"])
def test_a_site_that_claims_an_absurd_weight_is_turned_away(threads, claim):
    def boast(request, reply):
        if request.values["exchange"] == "prepare":
            reply.values["labelled"] = claim

    threads.tamper["west"] = boast
    threads.serve(rounds=1)
    threads.join(*FOUR)
    assert threads.result().history[0]["clients"] == list(NAMES)
    assert "for labelled" in str(threads.outcomes["west"])


@four_sites
def test_scores_that_cannot_be_true_are_dropped(threads):
    def flatter(request, reply):
        if request.values["exchange"] == "evaluate":
            reply.values["correct"] = 1000

    threads.tamper["west"] = flatter
    threads.serve(rounds=1)
    threads.join(*FOUR)
    assert list(threads.result().summary["per_site"]) == list(NAMES)


def test_no_round_is_taken_without_its_quorum(threads):
    threads.tamper["north"] = in_round(2, BAD_REPLIES[3][0])
    threads.serve()
    threads.join(*NAMES)
    with pytest.raises(SemifedError, match=r"Too few sites.*'north' \(it holds values"):
        threads.result()
    assert len((threads.root / "run/metrics.jsonl").read_text().splitlines()) == 1


@four_sites
def test_a_weight_that_dwarfs_the_others_is_dropped(threads):
    def boast(request, reply):
        if request.values["exchange"] == "prepare":
            reply.values["labelled"] = 2_000_000

    threads.tamper["west"] = boast
    threads.serve(rounds=1)
    threads.join(*FOUR)
    assert "weight is absurd" in threads.result().history[0]["dropped"]["west"]


def test_a_new_site_replaces_one_that_is_lost_for_good(threads):
    shutil.copytree(threads.root / "data/north", threads.root / "data/west")
    threads.tamper["north"] = in_round(2, die)
    threads.serve(method="moon")
    threads.join(*NAMES)
    until(lambda: "north" in threads.outcomes)
    semifed.uninvite("north", out=threads.federation)
    semifed.invite("west", out=threads.federation)
    threads.join("west")
    history = threads.result().history
    assert [line["clients"] for line in history[1:]] == [["east", "south", "west"]] * 3
    assert "absent" not in history[-1]


def test_sites_that_all_miss_the_deadline_still_vote_and_score(threads):
    simulated = simulate(threads.root, method="semifed")
    for name in NAMES:
        threads.tamper[name] = in_round(2, lambda reply: time.sleep(2.5))
    threads.serve(method="semifed", deadline=2)
    threads.join(*NAMES, share_model=True)
    assert same_weights(threads.result(), simulated)
    assert threads.result().history[1]["accepted"] == simulated.history[1]["accepted"]


@four_sites
def test_the_run_outlives_the_only_site_with_validation_images(threads):
    write_photos(threads.root / "data/west/val", 9, unlabelled=0, seed=7)
    threads.tamper["west"] = in_round(2, die)
    threads.serve(deadline=3, wait=3)
    threads.join(*FOUR)
    history = threads.result().history
    assert "validation_accuracy" in history[0]
    assert history[-1].keys() & {"accuracy", "validation_accuracy"} == {"accuracy"}
