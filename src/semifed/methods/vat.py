"""Virtual adversarial training (Miyato et al., 2018)."""

import torch
from torch import Tensor
from torch.nn import functional

from semifed.core.part import Part, Step, Turn
from semifed.core.settings import NonNegative, Positive
from semifed.methods.consistency import kl_divergence


def _unit(directions: Tensor) -> Tensor:
    # Scaled first: the probe's gradient can be so small that its square underflows.
    flat = functional.normalize(directions.flatten(1), p=float("inf"), eps=1e-30)
    return functional.normalize(flat).view_as(directions)


class VirtualAdversarial(Part):
    """weight * KL(p(x) || p(x + r)), for the most harmful r of norm epsilon."""

    name = "vat"
    looks_at = ("labelled", "weak")

    weight: NonNegative = 1.0
    """The factor of the adversarial loss."""
    epsilon: Positive = 2.0
    """The norm of the perturbation, in normalised inputs. Chosen from their size if left out."""
    probe: Positive = 0.01
    """The norm of the random step of the power iteration (the paper's xi)."""

    def loss(self, turn: Turn, step: Step) -> Tensor | None:
        trainee = turn.trainee
        inputs = torch.cat([step.inputs[view] for view in self.looks_at if view in step.inputs])
        noise = torch.randn(inputs.shape, generator=turn.generator)
        direction = _unit(noise.to(inputs.device, non_blocking=True)).requires_grad_()
        with torch.no_grad():
            target = trainee.forward(inputs, full_precision=True).logits
        probed = trainee.forward(inputs + self.probe * direction, full_precision=True).logits
        (steepest,) = torch.autograd.grad(kl_divergence(target, probed), direction)
        attacked = trainee.forward(inputs + self.epsilon * _unit(steepest)).logits
        return self.weight * kl_divergence(target, attacked)
