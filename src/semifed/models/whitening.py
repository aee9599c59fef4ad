"""A first layer that needs no training: it decorrelates the pixels of each patch."""

import torch
from torch import Tensor

PATCH = 3
# A prior of natural images, since a federation cannot pool patches to measure their covariance.
COLOUR_CORRELATION = 0.9
NEIGHBOUR_CORRELATION = 0.9


def whitening_filters(channels: int, count: int) -> Tensor:
    """The prior's strongest directions, each scaled to unit variance, and their negatives."""
    offsets = torch.cartesian_prod(torch.arange(PATCH), torch.arange(PATCH)).double()
    # Slightly unequal axes and colours make every direction unique, whichever library finds them.
    offsets *= torch.tensor([1.0, 1.02])
    space = NEIGHBOUR_CORRELATION ** torch.cdist(offsets, offsets)
    own = torch.linspace(1, 1.1, channels, dtype=torch.float64) * (1 - COLOUR_CORRELATION)
    variances, directions = torch.linalg.eigh(torch.kron(COLOUR_CORRELATION + own.diag(), space))
    directions *= (torch.arange(1.0, len(directions) + 1).double().sqrt() @ directions).sign()
    kept = (directions / variances.sqrt()).T.flip(0)[:count]
    filters: Tensor = torch.cat([kept, -kept]).view(-1, channels, PATCH, PATCH).float()
    return filters
