"""From the clients' mean change to the next global model, and its running average."""

from collections.abc import Sequence
from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor

from semifed.core.message import Message, Weights
from semifed.core.settings import Decay, NonNegative, Settings
from semifed.federation.aggregation import RunningMean, TrimmedMean
from semifed.federation.schedule import Schedule, schedule_factor
from semifed.models.flat import Slot

ADAM_SQUARE_DECAY = 0.99
ADAM_EPSILON = 1e-8
# The quintic iteration of Muon (Jordan et al., 2024), which drives singular values near to 1.
NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)
NEWTON_SCHULZ_STEPS = 4
TINY = 1e-20


def orthogonalise(matrix: Tensor) -> Tensor:
    if len(matrix) > matrix.shape[1]:
        return orthogonalise(matrix.T).T
    linear, cubic, quintic = NEWTON_SCHULZ
    matrix = matrix / matrix.norm().clamp(min=TINY)
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = matrix @ matrix.T
        polynomial = torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic)
        matrix = torch.addmm(matrix, polynomial, matrix, beta=linear)
    return matrix


class ServerStep(Settings):
    """What the server does with the replies. The defaults here are plain FedAvg."""

    weighting: Literal["equal", "size", "pools"] = "size"
    """A client's weight in the mean: the same for all, or the images that it uses, or (`pools`)
    its share of the labelled images for the labelled loss and of the unlabelled for the rest."""
    combine: Literal["mean", "median", "trimmed-mean"] = "mean"
    """The last two work value by value, give every client the same weight, and withstand a
    minority that sends anything at all."""
    trim: Annotated[float, Field(gt=0, lt=0.5)] = 0.2
    """The share of the clients, rounded up, that `trimmed-mean` leaves out at each end."""
    optimizer: Literal["sgd", "adam", "muon"] = "sgd"
    """Treats the mean change as a step. `sgd` with lr 1 and no momentum takes the mean itself."""
    lr: NonNegative = 1.0
    """Its learning rate. With `muon`, the step of each convolution relative to its norm."""
    vector_lr: NonNegative = 0.03
    """With `muon`, the root mean square of the step of every other parameter."""
    momentum: Decay = 0.0
    """Nesterov momentum, or Adam's first decay."""
    schedule: Schedule = "constant"
    """How the learning rate changes over the rounds."""
    warmup: Annotated[int, Field(ge=0)] = 0
    """Rounds over which it first rises."""
    average: Decay = 0.0
    """The decay of a running average of the global model, which is then scored and saved."""

    def combiner(self, start: Weights) -> RunningMean | TrimmedMean:
        if self.combine == "mean":
            return RunningMean(start)
        return TrimmedMean(start, 0.5 if self.combine == "median" else self.trim)

    def apply(
        self,
        model: Weights,
        change: Weights,
        state: Message,
        slots: Sequence[Slot],
        round_number: int,
        rounds: int,
    ) -> Weights:
        """The next model. Buffers are statistics: they take the mean and bypass the optimiser."""
        factor = schedule_factor(self.schedule, round_number, rounds, self.warmup)
        if self.optimizer == "adam":
            step = self._adam(change.parameters, state)
        else:
            step = self._nesterov(change.parameters, state)
        if self.optimizer == "muon":
            parameters = self._muon(model.parameters, step, slots, factor)
        else:
            parameters = model.parameters.add(step, alpha=self.lr * factor)
        return Weights(parameters, model.buffers + change.buffers, model.counters + change.counters)

    def next_average(self, average: Weights, model: Weights, round_number: int) -> Weights:
        if not self.average:
            return model
        # A short memory at first, so that the untrained model is soon forgotten.
        rate = max(1 - self.average, 3 / (round_number + 2))
        return Weights(
            average.parameters.lerp(model.parameters, rate),
            average.buffers.lerp(model.buffers, rate),
            model.counters,
        )

    def _nesterov(self, change: Tensor, state: Message) -> Tensor:
        if not self.momentum:
            return change
        velocity = state.tensors.setdefault("velocity", torch.zeros_like(change))
        return change.add(velocity.mul_(self.momentum).add_(change), alpha=self.momentum)

    def _adam(self, change: Tensor, state: Message) -> Tensor:
        count = state.values["count"] = state.values.get("count", 0) + 1
        mean = state.tensors.setdefault("mean", torch.zeros_like(change))
        square = state.tensors.setdefault("square", torch.zeros_like(change))
        mean.lerp_(change, 1 - self.momentum)
        square.lerp_(change.square(), 1 - ADAM_SQUARE_DECAY)
        scale = (square / (1 - ADAM_SQUARE_DECAY**count)).sqrt_().add_(ADAM_EPSILON)
        return torch.div(mean, scale * (1 - self.momentum**count))

    def _muon(self, start: Tensor, step: Tensor, slots: Sequence[Slot], factor: float) -> Tensor:
        """Every step has a set length, so the clients' learning rate and steps need no tuning."""
        parameters = start.clone()
        for slot in slots:
            weight, direction = parameters[slot.span], step[slot.span]
            if not direction.any():
                continue
            if len(slot.shape) == 4:
                norm = weight.norm()
                direction = orthogonalise(direction.view(slot.shape[0], -1)).flatten()
                weight.add_(direction * (norm / direction.norm()), alpha=self.lr * factor)
                # Holding the norm keeps the relative step steady, as weight decay would.
                weight.mul_(norm / weight.norm().clamp(min=TINY))
            else:
                if len(slot.shape) == 2:
                    direction = orthogonalise(direction.view(slot.shape)).flatten()
                length = direction.square().mean().sqrt().clamp(min=TINY)
                weight.add_(direction / length, alpha=self.vector_lr * factor)
        return parameters
