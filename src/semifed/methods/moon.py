"""MOON: model-contrastive federated learning (Li, He and Song, 2021)."""

import torch
from torch import Tensor
from torch.nn import functional

from semifed.core.message import Weights
from semifed.core.part import Part, Step, Turn
from semifed.core.settings import NonNegative, Positive


def contrastive_loss(z: Tensor, z_global: Tensor, z_previous: Tensor, tau: float) -> Tensor:
    """The mean of softplus((cos(z, z_previous) - cos(z, z_global)) / tau)."""
    away = functional.normalize(z_previous) - functional.normalize(z_global)
    return functional.softplus((functional.normalize(z) * away).sum(1) / tau).mean()


def _joined(batches: list[Tensor]) -> Tensor:
    return torch.cat(batches) if len(batches) > 1 else batches[0]


class Moon(Part):
    """Pulls features towards the global model's, and away from the client's previous model's.

    The term needs no label, so it covers every view that the step trains on.
    """

    name = "moon"
    replayable = True

    mu: NonNegative = 1.0
    """The factor of the contrastive term."""
    tau: Positive = 0.5
    """Its temperature."""

    def begin(self, turn: Turn) -> None:
        if turn.state:
            previous = Weights.read(turn.state, "previous")
            turn.scratch["models"] = turn.trainee.frozen(turn.start), turn.trainee.frozen(previous)

    def loss(self, turn: Turn, step: Step) -> Tensor | None:
        if "models" not in turn.scratch or not step.outputs:
            return None
        inputs = _joined([step.inputs[view] for view in step.outputs])
        z = _joined([output.features for output in step.outputs.values()])
        z_global, z_previous = (model(inputs).features for model in turn.scratch["models"])
        return self.mu * contrastive_loss(z, z_global, z_previous, self.tau)

    def finish(self, turn: Turn) -> None:
        turn.state = turn.trainee.weights().as_message("previous")
