"""Consistency training (UDA, Xie et al., 2020), the first half of SemiFed."""

from torch import Tensor
from torch.nn import functional

from semifed.core.part import Part, Step, Turn
from semifed.core.settings import NonNegative


def kl_divergence(target_logits: Tensor, logits: Tensor) -> Tensor:
    """The mean of KL(target || prediction). No gradient reaches the target."""
    target = target_logits.detach().log_softmax(1)
    return functional.kl_div(logits.log_softmax(1), target, reduction="batchmean", log_target=True)


class Consistency(Part):
    """weight * KL(p(u) || p(RandAugment(u)))"""

    name = "consistency"
    replayable = True
    trains_on = ("strong",)
    looks_at = ("weak",)

    weight: NonNegative = 1.0
    """SemiFed's lambda_u."""

    def loss(self, turn: Turn, step: Step) -> Tensor | None:
        if "strong" not in step.outputs:
            return None
        target = turn.trainee.targets(step.inputs["weak"])
        divergence = kl_divergence(target, step.outputs["strong"].logits)
        return self.weight * step.unlabelled_scale * divergence
