"""A client's optimiser: its settings, and one fused update of the parameter vector."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Annotated, Any, Literal

import torch
from pydantic import Field
from torch import Tensor
from torch.optim.adamw import adamw
from torch.optim.sgd import sgd

from semifed.core.settings import Count, Decay, NonNegative, Positive, Settings, Share
from semifed.federation.schedule import Schedule
from semifed.models.flat import Slot


class LocalTraining(Settings):
    """What a client does in its turn."""

    optimizer: Literal["sgd", "adamw"] = "sgd"
    """Its state is reset at each turn."""
    lr: NonNegative = 0.01
    """The learning rate."""
    backbone_lr: Share = 1.0
    """The backbone's learning rate, as a share of the head's."""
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
    batch_statistics: Annotated[float, Field(gt=0, le=1)] = 1.0
    """The share of the run in which BatchNorm normalises by the client's own batch. After that,
    every client uses the global model's statistics, which then stay fixed."""

    def steps_in_epoch(self, labelled: int, unlabelled: int) -> int:
        """One pass over the pool that takes longer; the other cycles."""
        return max(
            math.ceil(labelled / self.batch_size),
            math.ceil(unlabelled / self.unlabelled_batch_size),
        )

    def optimisers(
        self, parameters: Tensor, gradient: Tensor, slots: Sequence[Slot], lr: float
    ) -> list[Callable[[], None]]:
        """Fresh ones, to be called each step: one, or two if the backbone has its own rate."""
        groups: dict[float, list[slice]] = {1.0: [slice(None)]}
        if self.backbone_lr != 1:
            groups = defaultdict(list)
            for slot in slots:
                groups[self.backbone_lr if slot.name.startswith("backbone.") else 1.0].append(
                    slot.span
                )
        return [
            self._optimiser(
                [parameters[s] for s in spans], [gradient[s] for s in spans], lr * share
            )
            for share, spans in groups.items()
        ]

    def _optimiser(
        self, parameters: list[Tensor], gradients: list[Tensor], lr: float
    ) -> Callable[[], None]:
        """The functional forms start seconds sooner than the classes."""
        common: dict[str, Any] = {
            "fused": True,
            "lr": lr,
            "weight_decay": self.weight_decay,
            "maximize": False,
        }
        if self.optimizer == "sgd":
            velocities: list[Tensor | None] = [None] * len(parameters)
            nesterov = self.nesterov and self.momentum > 0
            return partial(
                sgd,
                parameters,
                gradients,
                velocities,
                momentum=self.momentum,
                nesterov=nesterov,
                dampening=0,
                **common,
            )
        means, squares = ([torch.zeros_like(p) for p in parameters] for _ in range(2))
        counts = [p.new_zeros(()) for p in parameters]
        common |= {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "amsgrad": False}
        return partial(adamw, parameters, gradients, means, squares, [], counts, **common)
