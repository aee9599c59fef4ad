"""FedProx (Li et al., 2020)."""

from torch import Tensor

from semifed.core.part import Part, Turn
from semifed.core.settings import NonNegative


class FedProx(Part):
    """mu / 2 * ||w - w_global||^2, whose gradient needs no backward pass."""

    name = "fedprox"
    replayable = True

    mu: NonNegative = 0.01
    """The factor of the proximal term."""

    def begin(self, turn: Turn) -> None:
        turn.scratch["anchor"] = turn.trainee.parameters.clone()

    def correct(self, turn: Turn, gradient: Tensor) -> None:
        offset = turn.trainee.parameters - turn.scratch["anchor"]
        turn.trainee.log("loss_fedprox", self.mu / 2 * offset.dot(offset))
        gradient.add_(offset, alpha=self.mu)
