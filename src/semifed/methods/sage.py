"""SAGE: pseudo-labels blended from the local and the global model (Liu et al., CVPR 2025)."""

import torch
from torch import Tensor
from torch.nn import functional

from semifed.core.part import Part, Step, Turn
from semifed.core.settings import NonNegative, Positive, Share


def blended_targets(local: Tensor, shared: Tensor, threshold: float, half_gap: float) -> Tensor:
    """From the two models' probabilities. A row of zeros where neither is confident."""
    (own_confidence, own), (shared_confidence, theirs) = local.max(1), shared.max(1)
    is_sure = own_confidence >= threshold
    own_share = is_sure * torch.exp2(-(own_confidence - shared_confidence).abs() / half_gap)
    shared_share = (is_sure | (shared_confidence >= threshold)) * (1 - own_share)
    targets = torch.zeros_like(local).scatter_(1, own[:, None], own_share[:, None])
    return targets.scatter_add_(1, theirs[:, None], shared_share[:, None])


class Sage(Part):
    """FixMatch, with a target that moves to the global model's label as the confidences part."""

    name = "sage"
    replayable = True
    trains_on = ("strong",)
    looks_at = ("weak",)

    weight: NonNegative = 1.0
    """The factor of the unlabelled loss."""
    threshold: Share = 0.95
    """The probability that a pseudo-label needs, from either model."""
    half_gap: Positive = 0.05
    """The gap between the two confidences at which each label has half of the target."""

    def begin(self, turn: Turn) -> None:
        turn.scratch["global"] = turn.trainee.frozen(turn.start)

    def loss(self, turn: Turn, step: Step) -> Tensor | None:
        if step.unlabelled is None:
            return None
        weak = step.inputs["weak"]
        local, shared = turn.trainee.targets(weak), turn.scratch["global"](weak).logits
        targets = blended_targets(
            local.softmax(1), shared.softmax(1), self.threshold, self.half_gap
        )
        share, labels = targets.max(1)
        turn.trainee.log("mask_rate", (share > 0).float().mean())
        turn.trainee.log_pseudo_labels(
            "pseudo_labels", step.unlabelled, labels.where(share > 0, -1)
        )
        loss = functional.cross_entropy(step.outputs["strong"].logits, targets)
        return self.weight * step.unlabelled_scale * loss
