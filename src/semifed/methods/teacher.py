"""Pseudo-labels from the models that a site already holds. No site sees another's model."""

import math
from dataclasses import replace
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from semifed.core.message import Message, Weights
from semifed.core.part import Part, Pools, Round, Step, Turn, Update
from semifed.core.settings import Count, Decay, NonNegative, Positive, Share
from semifed.methods import class_offsets
from semifed.methods.class_mix import ClassMix


def confidence_weights(confidence: Tensor, doubt: float) -> Tensor:
    """1 above the sample's mean confidence, and a Gaussian tail below (SoftMatch, Chen et al.)."""
    shortfall = (confidence - confidence.mean()).clamp(max=0)
    return torch.exp(-doubt * shortfall.square() / confidence.var(correction=0).clamp(min=1e-6))


class Teacher(Part):
    """The global model and its running average label a fresh sample, for the strong view."""

    name = "teacher"
    replayable = True
    trains_on = ("strong",)

    weight: NonNegative = 1.0
    """The factor of the unlabelled loss."""
    start: Decay = 0.3
    """The share of the run that passes before the teacher is trusted."""
    warm_up: Count = 1
    """Until then, the labelled batch is this many times as large."""
    second_opinions: Share = 0.5
    """The share of each sample, least confident first, that the global model also judges."""
    prior: Share = 0.5
    """The probabilities are multiplied by this power of the site's usual mix of classes."""
    debias: Share = 0.5
    """And divided by this power of the sample's departure from that mix."""
    adjust: Share = 0.5
    """The power of that mix by which the student's probabilities are multiplied in the loss."""
    offset_lr: NonNegative = 0.0
    """The step of the offsets, which cancel whatever the targets favour at every site."""
    doubt: NonNegative = 0.5
    """How fast an image's weight falls once its confidence is below the sample's mean."""
    temperature: Positive = 0.5
    """Below 1, it sharpens the teacher's probabilities."""
    keep: Annotated[float, Field(ge=0.01, le=1)] = 1.0
    """The share of each sample that is kept, most confident first."""
    smoothing: Decay = 0.1
    """Label smoothing of the pseudo-labels."""

    def broadcast(self, server: Round) -> Message:
        if server.number <= self.start * server.rounds:
            return Message()
        offsets = {"offsets": class_offsets.current(server)} if self.offset_lr else {}
        return server.average.as_message("model") | Message(offsets)

    def select(self, turn: Turn, pools: Pools) -> Pools:
        if not turn.inbox:
            return replace(pools, unlabelled=pools.unlabelled[:0], batch_factor=self.warm_up)
        if not len(pools.unlabelled):
            return pools
        wanted = math.ceil(turn.unlabelled_draws / self.keep)
        sample = pools.unlabelled[turn.sample(len(pools.unlabelled), wanted)]
        scores = self._for_this_site(turn, self._joint_opinion(turn, sample), len(pools.unlabelled))

        confidence, labels = scores.softmax(1).max(1)
        weights = confidence_weights(confidence, self.doubt)
        targets = (scores / self.temperature).softmax(1)
        targets = targets * (1 - self.smoothing) + self.smoothing / targets.shape[1]
        order = confidence.argsort(descending=True, stable=True)
        kept = order[: math.ceil(self.keep * len(sample))]
        turn.trainee.log("mask_rate", weights[kept].sum() / len(sample))
        turn.trainee.log_pseudo_labels("pseudo_labels", sample[kept], labels[kept])
        return replace(pools, unlabelled=sample[kept], targets=(weights[:, None] * targets)[kept])

    def _joint_opinion(self, turn: Turn, sample: Tensor) -> Tensor:
        """Log-probabilities. Where the models disagree, confidence falls, and so does weight."""
        trainee = turn.trainee
        average = trainee.frozen(Weights.read(turn.inbox, "model"))
        scores = trainee.log_probabilities(average, sample)
        doubtful = scores.amax(1).argsort(stable=True)[: int(self.second_opinions * len(sample))]
        if len(doubtful):
            latest = trainee.frozen(turn.start)
            second = trainee.log_probabilities(latest, sample[doubtful], mirrored=True)
            # The latest model is erratic while its steps are long, so its say grows to a half.
            scores[doubtful] = scores[doubtful].lerp(second, turn.round / turn.rounds / 2)
        return scores

    def _for_this_site(self, turn: Turn, scores: Tensor, pool: int) -> Tensor:
        """Corrects the teacher's scores for skew, and prepares the student's correction."""
        mix = ClassMix.updated(turn.state, scores, pool)
        adjustment = (self.adjust * mix.skew).to(turn.trainee.parameters.device)
        turn.scratch["adjustment"] = adjustment
        scores = mix.corrected(scores, self.prior, self.debias)
        if not self.offset_lr:
            return scores
        turn.scratch.update(total=torch.zeros_like(adjustment), steps=adjustment.new_zeros(()))
        return scores - self.temperature * turn.inbox.tensors["offsets"]

    def loss(self, turn: Turn, step: Step) -> Tensor | None:
        if step.targets is None:
            return None
        logits = step.outputs["strong"].logits + turn.scratch["adjustment"]
        if self.offset_lr:
            turn.scratch["total"] += class_offsets.bias_gradient(logits, step.targets)
            turn.scratch["steps"] += 1
        return self.weight * step.unlabelled_scale * functional.cross_entropy(logits, step.targets)

    def finish(self, turn: Turn) -> None:
        if "total" in turn.scratch:
            turn.outbox.tensors["gradient"] = (turn.scratch["total"] / turn.scratch["steps"]).cpu()

    def absorb(self, server: Round, update: Update) -> None:
        class_offsets.absorb(server, update)

    def refine(self, server: Round, model: Weights) -> None:
        class_offsets.step(server, self.offset_lr)
