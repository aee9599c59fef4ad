"""The settings that a bare `--method` gets. They need only totals, which a real server has."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from semifed.core.errors import SemifedError
from semifed.core.part import Part
from semifed.federation.recipe import Recipe
from semifed.models.spec import ModelSpec
from semifed.recipes import styles
from semifed.recipes.config import Config, layered
from semifed.recipes.method import AGAINST_DRIFT
from semifed.recipes.styles import Style

# Work is counted in forward passes of one image. Training on an image costs about three.
TRAINING_COST = 3
# What each part adds for a labelled and for an unlabelled image, beyond training on its views.
PART_COSTS = {"consistency": (0, 1), "fixmatch": (0, 1), "teacher": (0, 1), "vat": (6, 6)}
MOON_COST = 2
# A smaller set gets the square root of its share of a style's work, and a larger one likewise.
FULL_SIZE = 50_000
# What the votes take of the work, since each unlabelled image is shown to several models.
VOTE_SHARE = 0.15
SCORING_SHARE = 0.04
FEWEST_SCORES = 10
VOTE_PLACES = (0.5, 0.75)
VOTE_THRESHOLD = 0.8
VAT_STEP_FOR_EACH_VALUE = 0.05
VAT_STEP_FOR_FEATURES = 1.0
# A trained model is continued gently, so that the first rounds do not undo it.
CONTINUED_LR = 0.3


@dataclass(frozen=True)
class Situation:
    spec: ModelSpec
    style: Style
    parts: Sequence[Part]
    pools: Sequence[tuple[int, int]]
    """Each site's labelled and unlabelled images."""
    scored: int
    """The images that each scoring takes."""
    mirror: bool

    def has(self, part: str) -> bool:
        return any(other.name == part for other in self.parts)

    @property
    def draws_unlabelled(self) -> bool:
        return Recipe(1, tuple(self.parts)).draws_unlabelled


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
    style, given = situation.style, config.given()
    optimiser = given.get("server", {}).get("optimizer", style.server_optimizer)
    server = {
        "optimizer": optimiser,
        "weighting": "pools" if situation.draws_unlabelled else "size",
    }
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


def _augmentation(config: Config, situation: Situation) -> dict[str, Any]:
    augment = {"shift": max(1, round(situation.spec.side / 16)), "mirror": situation.mirror}
    return {"augment": augment | situation.style.augment}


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
    style, images = situation.style, sum(map(sum, situation.pools))
    work = config.effort * style.work * math.sqrt(images / FULL_SIZE)
    step_work = _step_work(config, situation)
    steps = work * (1 - VOTE_SHARE * situation.has("vote")) / step_work
    fewest, most = style.rounds
    if not style.work:
        fewest = most = math.ceil(most * config.effort)
    # These act on how far a client has moved, which needs a second step.
    fewest_steps = max(style.fewest_steps, 1 + any(map(situation.has, AGAINST_DRIFT)))
    local_steps = config.local_steps or max(fewest_steps, round(steps / most + 0.3))
    if config.local_epochs:
        draws = situation.draws_unlabelled
        epochs = [
            config.client.steps_in_epoch(known, rest * draws) for known, rest in situation.pools
        ]
        local_steps = math.ceil(config.local_epochs * sum(epochs) / len(epochs))
    if style.work:
        fewest = math.ceil(fewest * min(1, config.effort))
    rounds = config.rounds or min(most, max(fewest, round(steps / local_steps)))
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
        if "rounds" not in given and len(thresholds) > len(sections["vote"]["rounds"]):
            raise SemifedError(
                f"{config.rounds} rounds are too few for {len(thresholds)} vote.thresholds."
            )
    if situation.has("vat"):
        epsilon = round(VAT_STEP_FOR_EACH_VALUE * spec.side * spec.channels**0.5, 3)
        sections["vat"] = {"epsilon": VAT_STEP_FOR_FEATURES if spec.frozen else epsilon}
    return sections
