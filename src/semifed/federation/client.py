"""The client loop: the one place where a model is trained."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from semifed.core.part import Output, Part, Pools, Step, Turn, View
from semifed.core.seeds import torch_generator
from semifed.data.batches import batch_size, draw_batches
from semifed.federation.learner import Learner
from semifed.federation.recipe import Recipe
from semifed.federation.schedule import schedule_factor

# Images are augmented this many values at a time: enough to amortise each call, in bounded memory.
CHUNK_VALUES = 1024 * 3072


@dataclass(frozen=True)
class Assignment:
    """Who trains, when, and how much each of its pools counts."""

    client: str
    round: int
    labelled_scale: float = 1.0
    unlabelled_scale: float = 1.0


@dataclass(frozen=True)
class _Batch:
    inputs: dict[View, Tensor]
    labels: Tensor | None
    unlabelled: Tensor | None
    targets: Tensor | None


def train(
    learner: Learner,
    recipe: Recipe,
    turns: Sequence[tuple[Part, Turn]],
    pools: Pools,
    assignment: Assignment,
) -> int:
    """Run one turn on the learner's model, and return its number of steps."""
    for part, turn in turns:
        part.begin(turn)
    for part, turn in turns:
        pools = part.select(turn, pools)
    steps = recipe.steps(len(pools.labelled), len(pools.unlabelled))
    if not steps:
        return 0

    settings, gradient = recipe.client, learner.gradient
    lr = settings.lr * schedule_factor(settings.schedule, assignment.round, recipe.rounds)
    optimisers = settings.optimisers(learner.parameters, gradient, learner.flat.slots, lr)
    for batch in _batches(learner, recipe, pools, steps, assignment):
        outputs = _shared_pass(learner, batch.inputs, recipe.trained_views)
        step = Step(
            batch.inputs,
            outputs,
            batch.labels,
            batch.unlabelled,
            batch.targets,
            assignment.unlabelled_scale,
        )
        terms = {f"loss_{part.name}": part.loss(turn, step) for part, turn in turns}
        if batch.labels is not None:
            terms["loss_supervised"] = assignment.labelled_scale * functional.cross_entropy(
                outputs["labelled"].logits, batch.labels, label_smoothing=settings.label_smoothing
            )
        gradient.zero_()
        _backward(learner, {name: term for name, term in terms.items() if term is not None})
        if settings.max_gradient_norm:
            gradient.mul_((settings.max_gradient_norm / gradient.norm()).clamp(max=1))
        for part, turn in turns:
            part.correct(turn, gradient)
        for optimiser in optimisers:
            optimiser()
    for part, turn in turns:
        part.finish(turn)
    return steps


def _backward(learner: Learner, terms: dict[str, Tensor]) -> None:
    if terms:
        first, *others = terms.values()
        loss = sum(others, first)
        torch.autograd.backward(loss)
        for name, term in {"loss": loss, **terms}.items():
            learner.log(name, term)


def _shared_pass(
    learner: Learner, inputs: dict[View, Tensor], trained: Sequence[View]
) -> dict[View, Output]:
    views = [view for view in trained if view in inputs]
    if len(views) <= 1:
        return {view: learner.shared_pass(inputs[view]) for view in views}
    sizes = [len(inputs[view]) for view in views]
    logits, features = learner.shared_pass(torch.cat([inputs[view] for view in views]))
    return dict(zip(views, map(Output, logits.split(sizes), features.split(sizes)), strict=True))


def _batches(
    learner: Learner, recipe: Recipe, pools: Pools, steps: int, assignment: Assignment
) -> Iterator[_Batch]:
    key = (recipe.seed, assignment.client)
    turn = assignment.round - 1
    settings, device = recipe.client, learner.device
    positions: dict[View, Tensor] = {}
    labels = unlabelled = targets = None
    if len(pools.labelled):
        wanted = settings.batch_size * pools.batch_factor
        drawn = draw_batches(len(pools.labelled), steps, wanted, turn, (*key, "L"))
        positions["labelled"] = pools.labelled[drawn]
        labels = pools.labels[drawn].to(device, non_blocking=True)
    if len(pools.unlabelled) and recipe.draws_unlabelled:
        wanted = settings.unlabelled_batch_size
        drawn = draw_batches(len(pools.unlabelled), steps, wanted, turn, (*key, "U"))
        unlabelled = pools.unlabelled[drawn]
        positions |= {view: unlabelled for view in recipe.views if view != "labelled"}
        if pools.targets is not None:
            targets = pools.targets[drawn].to(device, non_blocking=True)

    streams = {
        view: _augmented(learner, view, drawn, torch_generator(*key, turn, view))
        for view, drawn in positions.items()
    }
    for index in range(steps):
        inputs = {view: next(stream) for view, stream in streams.items()}
        yield _Batch(
            inputs, *(None if t is None else t[index] for t in (labels, unlabelled, targets))
        )


def _augmented(
    learner: Learner, view: View, positions: Tensor, generator: torch.Generator
) -> Iterator[Tensor]:
    size = positions.shape[1]
    for chunk in positions.split(max(1, CHUNK_VALUES // (size * learner.views.values_per_row))):
        images = learner.views.augmented(view, learner.rows[chunk.flatten()], generator)
        for batch in images.split(size):
            yield learner.model.prepare(batch)


def unlabelled_draws(recipe: Recipe, pools: Pools) -> int:
    steps = recipe.steps(len(pools.labelled), len(pools.unlabelled))
    return steps * batch_size(recipe.client.unlabelled_batch_size, len(pools.unlabelled))
