"""FixMatch (Sohn et al., 2020)."""

from torch import Tensor
from torch.nn import functional

from semifed.core.part import Part, Step, Turn
from semifed.core.settings import NonNegative, Share


class FixMatch(Part):
    """Cross-entropy on the strong view, to the weak view's label where that is confident."""

    name = "fixmatch"
    replayable = True
    trains_on = ("strong",)
    looks_at = ("weak",)

    weight: NonNegative = 1.0
    """The factor of the unlabelled loss."""
    threshold: Share = 0.95
    """The probability that a pseudo-label needs."""

    def loss(self, turn: Turn, step: Step) -> Tensor | None:
        if step.unlabelled is None:
            return None
        confidence, labels = turn.trainee.targets(step.inputs["weak"]).softmax(1).max(1)
        mask = confidence >= self.threshold
        turn.trainee.log("mask_rate", mask.float().mean())
        turn.trainee.log_pseudo_labels("pseudo_labels", step.unlabelled, labels.where(mask, -1))
        losses = functional.cross_entropy(step.outputs["strong"].logits, labels, reduction="none")
        return self.weight * step.unlabelled_scale * (losses * mask).mean()
