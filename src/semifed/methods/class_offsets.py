"""An offset for each class, which keeps the targets of all sites together from favouring it.

Targets that favour a class everywhere teach the network to favour it, and the next targets then
favour it more. So the offsets move until the unlabelled loss, summed over the sites, has no
gradient for the classifier's biases. What is left of each site's lean is how it differs.
"""

import torch
from torch import Tensor

from semifed.core.part import Round, Update

SQUARE_DECAY = 0.9
EPSILON = 1e-12


def bias_gradient(logits: Tensor, targets: Tensor) -> Tensor:
    """Of the mean cross-entropy, for targets whose sums are their images' weights."""
    return (targets.sum(1, keepdim=True) * logits.detach().softmax(1) - targets).mean(0)


def current(server: Round) -> Tensor:
    return server.state.tensors.get("offsets", torch.zeros(server.classes))


def absorb(server: Round, update: Update) -> None:
    gradient = update.message.tensors.get("gradient")
    # Only a faulty site's gradient has another shape, or is beyond 1.
    if gradient is not None and gradient.shape == (server.classes,):
        weighted = update.share * update.unlabelled_scale * gradient.float().clamp(-1, 1)
        server.scratch["gradient"] = server.scratch.get("gradient", 0) + weighted


def step(server: Round, lr: float) -> None:
    """RMSprop, so that a rare class moves as fast as a common one."""
    if (gradient := server.scratch.get("gradient")) is None:
        return
    state = server.state.tensors
    state["squares"] = gradient.square().lerp(state.get("squares", 0 * gradient), SQUARE_DECAY)
    state["offsets"] = current(server) - lr * gradient / (state["squares"].sqrt() + EPSILON)
