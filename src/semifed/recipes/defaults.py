"""The settings that a bare `--method` gets."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from semifed.core.errors import SemifedError
from semifed.methods.teacher import Teacher
from semifed.recipes import styles
from semifed.recipes.config import Config, layered
from semifed.recipes.length import batches, length, passes_over_labels, passes_over_pools
from semifed.recipes.situation import Situation

PASSES_FOR_LIGHT, PASSES_FOR_FULL = 12, 60
# A run that could show the labels only this often has little to spare for a teacher.
PASSES_FOR_LATEST_START, PASSES_FOR_USUAL_START = 20, 40
LATEST_START = 0.8
# The offsets need many rounds to settle, and a site's mix tells only over many passes.
PASSES_FOR_OFFSETS, ROUNDS_FOR_OFFSETS = 4, 150
# With fixed statistics, Muon's steps were stable at 0.09 and wrecked the model at 0.13.
LONGEST_STEP_ON_FIXED_STATISTICS = 0.06
THRESHOLDED = ("fixmatch", "sage")
VOTE_PLACES = (0.5, 0.75)
VOTE_THRESHOLD = 0.8
VAT_STEP_FOR_EACH_VALUE = 0.05
VAT_STEP_FOR_FEATURES = 1.0
# A trained model is continued gently, so that the first rounds do not undo it.
CONTINUED_LR = 0.3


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
    for stage in (_optimisers, _statistics, _augmentation, batches, length, _strength, _parts):
        defaults = layered(defaults, stage(Config(**layered(defaults, given)), situation))
    return Config(**layered(defaults, given))


def _optimisers(config: Config, situation: Situation) -> dict[str, Any]:
    style, given = situation.style, config.given()
    optimiser = given.get("server", {}).get("optimizer", style.server_optimizer)
    server = {
        "optimizer": optimiser,
        "weighting": "pools" if situation.draws_unlabelled else "size",
    }
    if config.server.combine != "mean":
        server["weighting"] = "equal"
    server |= styles.SERVERS[optimiser]
    if situation.has("teacher"):
        server.setdefault("average", 0.7)
    client: styles.Section = styles.LEADING_CLIENT if optimiser == "sgd" else styles.PROBING_CLIENT
    if (style.client | given.get("client", {})).get("optimizer") == "adamw":
        client = styles.ADAMW_CLIENT
    if config.init and optimiser == "muon":
        server |= {
            key: styles.SERVERS[optimiser][key] * CONTINUED_LR for key in ("lr", "vector_lr")
        }
    sampled = (
        style.most_clients if len(situation.pools) > (style.most_clients or math.inf) else None
    )
    return {"client": client | style.client, "server": server, "clients_per_round": sampled}


def _statistics(config: Config, situation: Situation) -> dict[str, Any]:
    """A skewed batch's own statistics mislead BatchNorm, so a run ends on the global ones."""
    server = config.server
    if not (situation.style.grows and server.optimizer == "muon" and server.schedule == "linear"):
        return {}
    fixed = LONGEST_STEP_ON_FIXED_STATISTICS / max(server.lr, 2 * LONGEST_STEP_ON_FIXED_STATISTICS)
    return {"client": {"batch_statistics": round(1 - fixed, 2)}}


def _augmentation(config: Config, situation: Situation) -> dict[str, Any]:
    augment = {"shift": max(1, round(situation.spec.side / 16)), "mirror": situation.mirror}
    return {"augment": augment | situation.style.augment}


def _strength(config: Config, situation: Situation) -> dict[str, Any]:
    """Augmentation slows learning, and pays only once the images have been seen many times."""
    if not situation.style.grows:
        return {}
    labelled, unlabelled = passes_over_pools(config, situation)
    has_strong_view = situation.draws_unlabelled and bool(unlabelled)
    if has_strong_view and not situation.has("teacher"):
        return {"augment": {"strong_labelled": 0.5 * (labelled >= PASSES_FOR_LIGHT)}}
    passes = unlabelled if has_strong_view else labelled
    strength = styles.LIGHT_AUGMENTATION if passes < PASSES_FOR_FULL else {}
    return {"augment": strength | {"strong_labelled": float(labelled >= PASSES_FOR_LIGHT)}}


def _late_start(config: Config, situation: Situation) -> dict[str, Any]:
    passes = passes_over_labels(config, situation)
    if not situation.style.grows or passes >= PASSES_FOR_USUAL_START:
        return {}
    ends = (PASSES_FOR_LATEST_START, PASSES_FOR_USUAL_START), (LATEST_START, Teacher().start)
    return {"start": round(float(np.interp(passes, *ends)), 2)}


def _long_run(config: Config, situation: Situation) -> dict[str, Any]:
    _, passes = passes_over_pools(config, situation)
    is_long = passes >= PASSES_FOR_OFFSETS and (config.rounds or 1) >= ROUNDS_FOR_OFFSETS
    # Without the offsets, these settings would starve a rare class.
    has_offsets = config.part_sections.get("teacher", {}).get("offset_lr") != 0
    is_allowed = has_offsets and config.server.combine == "mean"
    return styles.LONG_RUN_TEACHER if is_long and is_allowed and situation.style.grows else {}


def _parts(config: Config, situation: Situation) -> dict[str, Any]:
    spec, sections = situation.spec, {}
    if situation.has("vote"):
        given = config.part_sections.get("vote", {})
        places: Sequence[float] = VOTE_PLACES
        if len(thresholds := given.get("thresholds", ())) > len(places):
            places = [(index + 1) / (len(thresholds) + 1) for index in range(len(thresholds))]
        sections["vote"] = vote_schedule(places, [VOTE_THRESHOLD], config.rounds or 1)
        sections["vote"]["thresholds"] = [VOTE_THRESHOLD]
        if "rounds" not in given and len(thresholds) > len(sections["vote"]["rounds"]):
            raise SemifedError(
                f"{config.rounds} rounds are too few for {len(thresholds)} vote.thresholds."
            )
    if situation.has("teacher") and situation.totals[1]:
        sections["teacher"] = (
            situation.style.teacher | _long_run(config, situation) | _late_start(config, situation)
        )
    if config.client.label_smoothing:
        # A model trained on smoothed labels hardly ever reaches the papers' thresholds.
        threshold = round(max(0, 0.95 - 1.5 * config.client.label_smoothing), 3)
        sections |= {name: {"threshold": threshold} for name in THRESHOLDED if situation.has(name)}
    if situation.has("vat"):
        epsilon = round(VAT_STEP_FOR_EACH_VALUE * spec.side * spec.channels**0.5, 3)
        sections["vat"] = {"epsilon": VAT_STEP_FOR_FEATURES if spec.frozen else epsilon}
    return sections
