"""The client loop: the one place where a model is trained."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from semifed.core.part import Output, Part, Pools, Step, Turn, View
from semifed.federation.feed import Batch, chunks, steps_in
from semifed.federation.learner import Learner
from semifed.federation.recipe import Recipe
from semifed.federation.replay import FEWEST_STEPS, replay_steps
from semifed.federation.schedule import schedule_factor


@dataclass(frozen=True)
class Assignment:
    """Who trains, when, and how much each of its pools counts."""

    client: str
    round: int
    labelled_scale: float = 1.0
    unlabelled_scale: float = 1.0


def train(
    learner: Learner,
    recipe: Recipe,
    turns: Sequence[tuple[Part, Turn]],
    pools: Pools,
    assignment: Assignment,
) -> Generator[None, None, int]:
    """Run one turn on the learner's model, and return its number of steps.

    It pauses whenever a GPU has been given work enough for another client to be served.
    """
    for part, turn in turns:
        part.begin(turn)
    for part, turn in turns:
        pools = part.select(turn, pools)
    steps = recipe.steps(len(pools.labelled), len(pools.unlabelled))
    in_use = len(pools.labelled) + len(pools.unlabelled) * recipe.draws_unlabelled
    if not steps or in_use < recipe.fewest_images:
        return 0

    settings, flat = recipe.client, learner.flat
    lr = settings.lr * schedule_factor(settings.schedule, assignment.round, recipe.rounds)
    optimisers = settings.optimisers(learner.parameters, flat.gradient, flat.slots, lr)
    step = partial(_step, learner, recipe, turns, assignment, optimisers)
    feed = chunks(learner, recipe, pools, steps, assignment.client, assignment.round)
    if learner.lane and steps >= FEWEST_STEPS:
        yield from replay_steps(learner.lane, step, feed, steps, learner.turn_log)
    else:
        for chunk in feed:
            for index in range(steps_in(chunk)):
                step({name: stacked[index] for name, stacked in chunk.items()})
    for part, turn in turns:
        part.finish(turn)
    return steps


def _step(
    learner: Learner,
    recipe: Recipe,
    turns: Sequence[tuple[Part, Turn]],
    assignment: Assignment,
    optimisers: Sequence[Callable[[], None]],
    batch: Batch,
) -> None:
    settings, gradient = recipe.client, learner.flat.gradient
    inputs = {view: learner.model.prepare(batch[view]) for view in recipe.views if view in batch}
    step = Step(
        inputs,
        _shared_pass(learner, inputs, recipe.trained_views),
        batch.get("labels"),
        batch.get("unlabelled"),
        batch.get("targets"),
        assignment.unlabelled_scale,
    )
    terms = {f"loss_{part.name}": part.loss(turn, step) for part, turn in turns}
    if step.labels is not None:
        terms["loss_supervised"] = assignment.labelled_scale * functional.cross_entropy(
            step.outputs["labelled"].logits, step.labels, label_smoothing=settings.label_smoothing
        )
    _backward(learner, {name: term for name, term in terms.items() if term is not None})
    learner.flat.gather_gradient()
    if settings.max_gradient_norm:
        gradient.mul_((settings.max_gradient_norm / gradient.norm()).clamp(max=1))
    for part, turn in turns:
        part.correct(turn, gradient)
    for optimiser in optimisers:
        optimiser()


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
    outputs = map(Output, logits.split(sizes), features.split(sizes), strict=True)
    return dict(zip(views, outputs, strict=True))
