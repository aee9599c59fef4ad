"""The settings that a bare `--method` gets. They need only totals, which a real server has."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from semifed.core.part import Part
from semifed.models.spec import ModelSpec
from semifed.recipes.config import Config, layered

# Work is counted in forward passes of one image. Training on an image costs about three.
TRAINING_COST = 3
# What each part adds for a labelled and for an unlabelled image, beyond training on its views.
PART_COSTS = {"consistency": (0, 1), "fixmatch": (0, 1), "teacher": (0, 1.4), "vat": (6, 6)}
MOON_COST = 2
# An effort of 1 spends this on a set of CIFAR-10's size, and its square root's share on others.
FULL_WORK = 3.4e6
FULL_SIZE = 50_000
# What the votes take of that, since every unlabelled image is shown to several models.
VOTE_SHARE = 0.15
FEWEST_ROUNDS, MOST_ROUNDS = 30, 300
# MOON and FedProx act on how far a client has moved, which needs a second step.
FEWEST_STEPS = 2
SCORING_SHARE = 0.04
FEWEST_SCORES = 10
VOTE_PLACES = (0.5, 0.75)
VOTE_THRESHOLD = 0.8
VAT_STEP_FOR_EACH_VALUE = 0.05

SERVER_OPTIMISERS: dict[str, dict[str, Any]] = {
    "sgd": {},
    "adam": {"lr": 0.01, "momentum": 0.9, "schedule": "linear", "warmup": 4},
    "muon": {"lr": 0.3, "vector_lr": 0.02, "momentum": 0.6, "schedule": "linear", "warmup": 4},
}
# Clients that only probe the gradient, for a server whose steps have a set length.
PROBING_CLIENT = {"lr": 0.05}
# Clients that do the optimising themselves.
LEADING_CLIENT = {
    "lr": 0.03,
    "momentum": 0.9,
    "nesterov": True,
    "weight_decay": 5e-4,
    "schedule": "cosine",
}


@dataclass(frozen=True)
class Situation:
    spec: ModelSpec
    parts: Sequence[Part]
    pools: Sequence[tuple[int, int]]
    """Each site's labelled and unlabelled images."""
    scored: int
    """The images that each scoring takes."""
    mirror: bool

    def has(self, part: str) -> bool:
        return any(other.name == part for other in self.parts)


def vote_schedule(
    places: Sequence[float], thresholds: Sequence[float], rounds: int
) -> dict[str, Any]:
    """Votes at these shares of the run. Of those that fall in one round, the first stays."""
    votes: dict[int, float] = {}
    for index, place in enumerate(places):
        votes.setdefault(
            max(1, math.floor(place * rounds + 1e-9)), thresholds[index % len(thresholds)]
        )
    return {"rounds": list(votes), "thresholds": list(votes.values())}


def with_defaults(config: Config, situation: Situation) -> Config:
    """Each stage sees the user's settings and the stages before it."""
    given = config.given()
    defaults: dict[str, Any] = {}
    for stage in (_optimisers, _augmentation, _length, _parts):
        defaults = layered(defaults, stage(Config(**layered(defaults, given)), situation))
    return Config(**layered(defaults, given))


def _optimisers(config: Config, situation: Situation) -> dict[str, Any]:
    compact = situation.spec.name == "compact"
    optimiser = config.given().get("server", {}).get("optimizer", "muon" if compact else "sgd")
    draws_unlabelled = any(
        {"weak", "strong"} & {*p.trains_on, *p.looks_at} for p in situation.parts
    )
    server = {"optimizer": optimiser, "weighting": "pools" if draws_unlabelled else "size"}
    client = dict(LEADING_CLIENT if optimiser == "sgd" else PROBING_CLIENT)
    if config.client.optimizer == "adamw":
        client = {"lr": 1e-3, "schedule": client.get("schedule", "constant")}
    if compact:
        client |= {"batch_size": 32, "unlabelled_batch_size": 32, "label_smoothing": 0.1}
    if optimiser != "sgd" or situation.has("teacher"):
        server["average"] = 0.9
    return {"client": client, "server": server | SERVER_OPTIMISERS[optimiser]}


def _augmentation(config: Config, situation: Situation) -> dict[str, Any]:
    return {
        "augment": {"shift": max(1, round(situation.spec.side / 16)), "mirror": situation.mirror}
    }


def _step_work(config: Config, situation: Situation) -> float:
    """The work of one step at each of a round's clients."""
    costs = [float(TRAINING_COST), 0.0]
    if any({"weak", "strong"} & set(part.trains_on) for part in situation.parts):
        costs[1] = TRAINING_COST
    if situation.has("moon"):
        costs = [cost + MOON_COST * bool(cost) for cost in costs]
    for part in situation.parts:
        costs = [a + b for a, b in zip(costs, PART_COSTS.get(part.name, (0, 0)), strict=True)]
    batches = config.client.batch_size, config.client.unlabelled_batch_size
    work = sum(
        c * min(b, size)
        for pools in situation.pools
        for c, b, size in zip(costs, batches, pools, strict=True)
    )
    return work * min(1, (config.clients_per_round or math.inf) / len(situation.pools))


def _length(config: Config, situation: Situation) -> dict[str, Any]:
    images = sum(map(sum, situation.pools))
    work = config.effort * FULL_WORK * math.sqrt(images / FULL_SIZE)
    step_work = _step_work(config, situation)
    steps = work * (1 - VOTE_SHARE * situation.has("vote")) / step_work
    local_steps = config.local_steps or max(FEWEST_STEPS, round(steps / MOST_ROUNDS + 0.3))
    if config.local_epochs:
        draws = any({"weak", "strong"} & {*p.trains_on, *p.looks_at} for p in situation.parts)
        epochs = [
            config.client.steps_in_epoch(known, rest * draws) for known, rest in situation.pools
        ]
        local_steps = math.ceil(config.local_epochs * sum(epochs) / len(epochs))
    fewest = math.ceil(FEWEST_ROUNDS * min(1, config.effort))
    rounds = config.rounds or min(MOST_ROUNDS, max(fewest, round(steps / local_steps)))
    affordable = math.ceil(situation.scored / (SCORING_SHARE * step_work * local_steps))
    eval_every = max(1, min(affordable, math.ceil(rounds / FEWEST_SCORES)))
    return {"rounds": rounds, "local_steps": local_steps, "eval_every": eval_every}


def _parts(config: Config, situation: Situation) -> dict[str, Any]:
    spec, sections = situation.spec, {}
    if situation.has("vote"):
        given = config.part_sections.get("vote", {})
        places: Sequence[float] = VOTE_PLACES
        if len(thresholds := given.get("thresholds", ())) > len(places):
            places = [(index + 1) / (len(thresholds) + 1) for index in range(len(thresholds))]
        sections["vote"] = vote_schedule(places, [VOTE_THRESHOLD], config.rounds or 1)
        sections["vote"]["thresholds"] = [VOTE_THRESHOLD]
    if situation.has("vat"):
        sections["vat"] = {
            "epsilon": round(VAT_STEP_FOR_EACH_VALUE * spec.side * spec.channels**0.5, 3)
        }
    return sections
