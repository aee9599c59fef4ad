"""A client's optimiser: its settings, and one fused update of the parameter vector."""

import math
from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor
from torch.optim.adamw import adamw
from torch.optim.sgd import sgd

from semifed.core.settings import Count, Decay, NonNegative, Positive, Settings
from semifed.federation.schedule import Schedule


class LocalTraining(Settings):
    """What a client does in its turn."""

    optimizer: Literal["sgd", "adamw"] = "sgd"
    """Its state is reset at each turn."""
    lr: NonNegative = 0.01
    """The learning rate."""
    schedule: Schedule = "constant"
    """How it changes over the rounds. `step` divides it by 10 at 50% and at 75% of the run."""
    momentum: Decay = 0.0
    """SGD's momentum."""
    nesterov: bool = False
    """Use Nesterov's form of it."""
    weight_decay: NonNegative = 0.0
    """L2 for SGD, decoupled for AdamW."""
    batch_size: Count = 64
    """Labelled images in a step."""
    unlabelled_batch_size: Count = 64
    """Unlabelled images in a step."""
    label_smoothing: Decay = 0.0
    """The share of each label that is spread over all classes."""
    max_gradient_norm: Positive | None = None
    """Longer gradients are scaled down to this."""

    def steps_in_epoch(self, labelled: int, unlabelled: int) -> int:
        """One pass over the pool that takes longer; the other cycles."""
        return max(
            math.ceil(labelled / self.batch_size),
            math.ceil(unlabelled / self.unlabelled_batch_size),
        )

    def stepper(self, parameters: Tensor, gradient: Tensor, lr: float) -> Callable[[], None]:
        """A fresh optimiser. The functional forms start seconds sooner than the classes."""
        if self.optimizer == "sgd":
            velocity: list[Tensor | None] = [None]
            return lambda: sgd(
                [parameters],
                [gradient],
                velocity,
                fused=True,
                lr=lr,
                momentum=self.momentum,
                nesterov=self.nesterov and self.momentum > 0,
                weight_decay=self.weight_decay,
                dampening=0,
                maximize=False,
            )
        mean, square = torch.zeros_like(parameters), torch.zeros_like(parameters)
        count = parameters.new_zeros(())
        return lambda: adamw(
            [parameters],
            [gradient],
            [mean],
            [square],
            [],
            [count],
            fused=True,
            lr=lr,
            weight_decay=self.weight_decay,
            beta1=0.9,
            beta2=0.999,
            eps=1e-8,
            amsgrad=False,
            maximize=False,
        )
