"""Pseudo-labels from the running average of the global model. No site sees another's model."""

import math
from dataclasses import replace
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from semifed.core.message import Message, Weights
from semifed.core.part import Part, Pools, Round, Step, Turn
from semifed.core.settings import Decay, NonNegative, Positive, Share


class Teacher(Part):
    """The teacher labels a fresh sample each turn, and its soft labels train the strong view."""

    name = "teacher"
    trains_on = ("strong",)

    weight: NonNegative = 1.0
    """The factor of the unlabelled loss."""
    start: Decay = 0.3
    """The share of the run that passes before the teacher is trusted."""
    temperature: Positive = 0.5
    """Below 1, it sharpens the teacher's probabilities."""
    debias: Share = 0.25
    """They are divided by this power of the site's mean, so that common classes do not snowball."""
    keep: Annotated[float, Field(ge=0.01, le=1)] = 1.0
    """The share of each sample that is kept, most confident first."""
    smoothing: Decay = 0.1
    """Label smoothing of the pseudo-labels."""

    def broadcast(self, server: Round) -> Message:
        has_begun = server.number > self.start * server.rounds
        return server.average.as_message("model") if has_begun else Message()

    def select(self, turn: Turn, pools: Pools) -> Pools:
        if not turn.inbox or not len(pools.unlabelled):
            return replace(pools, unlabelled=pools.unlabelled[:0])
        sample, wanted = pools.unlabelled, math.ceil(turn.unlabelled_draws / self.keep)
        if wanted < len(sample):
            sample = sample[torch.randperm(len(sample), generator=turn.generator)[:wanted]]
        probabilities = turn.trainee.predict(
            turn.trainee.frozen(Weights.read(turn.inbox, "model")), sample
        )
        confidence, labels = probabilities.max(1)
        kept = confidence.argsort(descending=True, stable=True)[
            : math.ceil(self.keep * len(sample))
        ]
        turn.trainee.log("mask_rate", torch.tensor(len(kept) / len(sample)))
        turn.trainee.log_pseudo_labels("pseudo_labels", sample[kept], labels[kept])
        return replace(pools, unlabelled=sample[kept], targets=self._targets(probabilities)[kept])

    def _targets(self, probabilities: Tensor) -> Tensor:
        # Counts, plus one for each class, so that a site of a few images corrects very little.
        counts = probabilities.sum(0) + 1
        return ((probabilities.log() - self.debias * counts.log()) / self.temperature).softmax(1)

    def loss(self, turn: Turn, step: Step) -> Tensor | None:
        if step.targets is None:
            return None
        logits = step.outputs["strong"].logits
        loss = functional.cross_entropy(logits, step.targets, label_smoothing=self.smoothing)
        return self.weight * step.unlabelled_scale * loss
