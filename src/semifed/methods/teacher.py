"""Pseudo-labels from the running average of the global model. No site sees another's model."""

import math
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional

from semifed.core.message import Message, Weights
from semifed.core.part import Part, Pools, Round, Step, Turn
from semifed.core.settings import Decay, NonNegative, Share


class Teacher(Part):
    """The teacher labels a fresh sample each turn; its surest labels train the strong view."""

    name = "teacher"
    trains_on = ("strong",)

    weight: NonNegative = 1.0
    """The factor of the unlabelled loss."""
    keep: Share = 0.7
    """The share of each sample that is kept, most confident first."""
    start: Decay = 0.2
    """The share of the run that passes before the teacher is trusted."""
    smoothing: Decay = 0.1
    """Label smoothing of the pseudo-labels."""

    def broadcast(self, server: Round) -> Message:
        return server.average.as_message("model") if self._has_begun(server) else Message()

    def _has_begun(self, server: Round) -> bool:
        return server.number > self.start * server.rounds

    def select(self, turn: Turn, pools: Pools) -> Pools:
        if not turn.inbox or not len(pools.unlabelled):
            return replace(pools, unlabelled=pools.unlabelled[:0])
        order = torch.randperm(len(pools.unlabelled), generator=turn.generator)
        sample = pools.unlabelled[order[: math.ceil(turn.unlabelled_draws / self.keep)]]
        teacher = turn.trainee.frozen(Weights.read(turn.inbox, "model"))
        confidence, labels = turn.trainee.predict(teacher, sample).max(1)
        kept = confidence.argsort(descending=True, stable=True)[
            : math.ceil(self.keep * len(sample))
        ]
        turn.trainee.log("mask_rate", torch.tensor(len(kept) / len(sample)))
        turn.trainee.log_pseudo_labels("pseudo_labels", sample[kept], labels[kept])
        return replace(pools, unlabelled=sample[kept], targets=labels[kept])

    def loss(self, turn: Turn, step: Step) -> Tensor | None:
        if step.targets is None:
            return None
        logits = step.outputs["strong"].logits
        loss = functional.cross_entropy(logits, step.targets, label_smoothing=self.smoothing)
        return self.weight * step.unlabelled_scale * loss
