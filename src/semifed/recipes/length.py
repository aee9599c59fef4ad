"""How a budget of work is spent: on width, batches, local steps and rounds.

Work is counted in forward passes of one image.
"""

import math
from typing import Any

from semifed.recipes.config import Config
from semifed.recipes.method import AGAINST_DRIFT
from semifed.recipes.situation import Situation

TRAINING_COST = 3
# What each part adds for a labelled and for an unlabelled image, beyond training on its views.
PART_COSTS = {
    "consistency": (0, 1),
    "fixmatch": (0, 1),
    "sage": (0, 2),
    "teacher": (0, 1),
    "vat": (6, 6),
}
MOON_COST = 2
# A smaller set gets the square root of its share of a style's work, and a larger one likewise.
FULL_SIZE = 50_000
# What the votes take of the work, since each unlabelled image is shown to several models.
VOTE_SHARE = 0.15
SCORING_SHARE = 0.04
FEWEST_SCORES = 6

NARROWEST, USUAL_WIDTH, WIDEST, WIDTH_STEP = 64, 96, 256, 32
# Measured: time grows a little slower than the multiply-adds do.
WIDTH_COST_POWER = 1.7
GROWING_BATCHES = range(32, 257, 8)
# Below this share of a style's work, rounds shrink as well as batches.
WORK_FOR_ALL_ROUNDS = 0.25
UNLABELLED_FOR_EACH_LABELLED = 4
SMALLEST_LABELLED_BATCH = 16

Batches = tuple[int, int]


def compact_width(effort: float) -> int:
    """More effort goes partly into a wider network, and partly into more images."""
    width: int = round(USUAL_WIDTH * effort**0.25 / WIDTH_STEP) * WIDTH_STEP
    return min(WIDEST, max(NARROWEST, width))


def _images_in_a_step(config: Config, situation: Situation, batches: Batches) -> list[float]:
    """The labelled and the unlabelled images in one step at each of a round's clients."""
    sampled = min(1, (config.clients_per_round or math.inf) / len(situation.pools))
    return [
        sampled * sum(min(batch, pools[index]) for pools in situation.pools)
        for index, batch in enumerate(batches)
    ]


def _step_work(config: Config, situation: Situation, batches: Batches) -> float:
    trains_on_both = any({"weak", "strong"} & set(part.trains_on) for part in situation.parts)
    costs = [TRAINING_COST, TRAINING_COST * trains_on_both]
    if situation.has("moon"):
        costs = [cost + MOON_COST * bool(cost) for cost in costs]
    for part in situation.parts:
        costs = [a + b for a, b in zip(costs, PART_COSTS.get(part.name, (0, 0)), strict=True)]
    images = _images_in_a_step(config, situation, batches)
    return sum(cost * count for cost, count in zip(costs, images, strict=True))


def _batches_of(config: Config) -> Batches:
    return config.client.batch_size, config.client.unlabelled_batch_size


def _steps_of(config: Config) -> int:
    return (config.rounds or 1) * (config.local_steps or 1)


def passes_over_pools(config: Config, situation: Situation) -> list[float]:
    """How often the run shows each labelled image, and each unlabelled one."""
    images = _images_in_a_step(config, situation, _batches_of(config))
    pools = zip(images, situation.totals, strict=True)
    return [_steps_of(config) * drawn / max(1, total) for drawn, total in pools]


def passes_over_labels(config: Config, situation: Situation) -> float:
    """How often the run's work could show each labelled image, if it all went to them."""
    work = _steps_of(config) * _step_work(config, situation, _batches_of(config))
    return work / TRAINING_COST / max(1, situation.totals[0])


def _budget(config: Config, situation: Situation, work: float) -> float:
    work *= config.effort * math.sqrt(situation.images / FULL_SIZE)
    if situation.style.grows:
        work /= (compact_width(config.effort) / NARROWEST) ** WIDTH_COST_POWER
    return work * (1 - VOTE_SHARE * situation.has("vote"))


def _fewest_steps(situation: Situation) -> int:
    # These act on how far a client has moved, which needs a second step.
    return max(situation.style.fewest_steps, 1 + any(map(situation.has, AGAINST_DRIFT)))


def _most_rounds(config: Config, situation: Situation, work: float) -> int:
    fewest, most = situation.style.rounds
    if not situation.style.grows:
        return most
    share = _budget(config, situation, work) / work / WORK_FOR_ALL_ROUNDS
    # More local steps only enlarge the batch of a server's step, so more effort adds rounds too.
    return max(fewest, round(most * math.sqrt(min(share, max(1, config.effort)))))


def batches(config: Config, situation: Situation) -> dict[str, Any]:
    """A server that optimises gains more from one large step at each client than from several."""
    style = situation.style
    if style.work is None or not style.grows:
        return {}
    ratio = 1.0
    if situation.has("teacher") and situation.totals[1]:
        labelled_sites, unlabelled_sites = (
            sum(map(bool, p)) for p in zip(*situation.pools, strict=True)
        )
        ratio = unlabelled_sites / max(1, labelled_sites) / UNLABELLED_FOR_EACH_LABELLED
    choices = [
        (max(SMALLEST_LABELLED_BATCH, round(size * ratio)), size) for size in GROWING_BATCHES
    ]
    works = [_step_work(config, situation, choice) for choice in choices]
    wanted = _budget(config, situation, style.work) / _most_rounds(config, situation, style.work)
    steps = config.local_steps or max(_fewest_steps(situation), math.ceil(wanted / works[-1]))
    enough = min(wanted / steps, works[-1])
    labelled, unlabelled = next(c for c, work in zip(choices, works, strict=True) if work >= enough)
    if config.local_epochs or config.server.optimizer == "sgd":
        labelled = unlabelled = GROWING_BATCHES[0]
    return {"client": {"batch_size": labelled, "unlabelled_batch_size": unlabelled}}


def length(config: Config, situation: Situation) -> dict[str, Any]:
    style, client = situation.style, config.client
    step_work = _step_work(config, situation, _batches_of(config))
    fewest, most = style.rounds
    if style.work is None:
        steps, fewest = 0.0, math.ceil(most * config.effort)
        most = fewest
    else:
        steps = _budget(config, situation, style.work) / step_work
        fewest = math.ceil(fewest * min(1, config.effort))
        most = _most_rounds(config, situation, style.work)
    local_steps = config.local_steps or max(_fewest_steps(situation), round(steps / most + 0.3))
    if config.local_epochs:
        draws = situation.draws_unlabelled
        epochs = [client.steps_in_epoch(known, rest * draws) for known, rest in situation.pools]
        local_steps = math.ceil(config.local_epochs * sum(epochs) / len(epochs))
    rounds = config.rounds or min(most, max(fewest, round(steps / local_steps)))
    affordable = math.ceil(situation.scored / (SCORING_SHARE * step_work * local_steps))
    eval_every = max(1, min(affordable, math.ceil(rounds / FEWEST_SCORES)))
    return {"rounds": rounds, "local_steps": local_steps, "eval_every": eval_every}
