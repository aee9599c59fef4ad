"""A turn's batches: drawn, augmented and on the device, many steps at a time."""

from collections.abc import Iterator

import torch
from torch import Tensor

from semifed.core.part import Pools, View
from semifed.core.seeds import torch_generator
from semifed.data.batches import batch_size, draw_batches
from semifed.federation.learner import Learner
from semifed.federation.recipe import Recipe

# Enough values to amortise each call of the augmentation, in bounded memory.
CHUNK_VALUES = {"cpu": 1024 * 3072, "gpu": 8192 * 3072}

Batch = dict[str, Tensor]
"""Each view's images, and whichever of `labels`, `unlabelled` and `targets` the turn has."""
Chunk = dict[str, Tensor]
"""The batches of several steps, stacked."""


def steps_in(chunk: Chunk) -> int:
    return len(next(iter(chunk.values())))


def chunks(
    learner: Learner, recipe: Recipe, pools: Pools, steps: int, client: str, round_number: int
) -> Iterator[Chunk]:
    key, turn = (recipe.seed, client), round_number - 1
    positions: dict[View, Tensor] = {}
    rest: Chunk = {}
    if len(pools.labelled):
        wanted = recipe.client.batch_size * pools.batch_factor
        drawn = draw_batches(len(pools.labelled), steps, wanted, turn, (*key, "L"))
        positions["labelled"], rest["labels"] = pools.labelled[drawn], pools.labels[drawn]
    if len(pools.unlabelled) and recipe.draws_unlabelled:
        wanted = recipe.client.unlabelled_batch_size
        drawn = draw_batches(len(pools.unlabelled), steps, wanted, turn, (*key, "U"))
        rest["unlabelled"] = pools.unlabelled[drawn]
        positions |= {view: rest["unlabelled"] for view in recipe.views if view != "labelled"}
        if pools.targets is not None:
            rest["targets"] = pools.targets[drawn]

    generators = {view: torch_generator(*key, turn, view) for view in positions}
    values = learner.views.values_per_row * max(drawn.shape[1] for drawn in positions.values())
    length = max(1, CHUNK_VALUES["cpu" if learner.device.type == "cpu" else "gpu"] // values)
    for span in (slice(start, start + length) for start in range(0, steps, length)):
        chunk = {name: t[span].to(learner.device, non_blocking=True) for name, t in rest.items()}
        for view, drawn in positions.items():
            rows = learner.rows[drawn[span]]
            images = learner.views.augmented(view, rows.flatten(), generators[view])
            chunk[view] = torch.unflatten(images, 0, rows.shape)
        yield chunk


def unlabelled_draws(recipe: Recipe, pools: Pools) -> int:
    steps = recipe.steps(len(pools.labelled), len(pools.unlabelled))
    return steps * batch_size(recipe.client.unlabelled_batch_size, len(pools.unlabelled))
