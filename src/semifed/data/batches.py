"""Which images each step draws."""

import torch
from torch import Tensor

from semifed.core.seeds import torch_generator

# BatchNorm cannot take the variance of one value, so a lone image is shown twice.
SMALLEST_BATCH = 2


def batch_size(wanted: int, pool: int) -> int:
    return max(min(wanted, pool), SMALLEST_BATCH) if pool else 0


def draw_batches(
    pool: int, steps: int, wanted: int, turn: int, key: tuple[int | str, ...]
) -> Tensor:
    """(steps, batch) indices into a pool, cut from an endless series of shuffles of it.

    Each turn goes on where the one before stopped, so short turns still visit every image
    equally often. Every batch is full, which keeps shapes static.
    """
    size = batch_size(wanted, pool)
    start, count = turn * steps * size, steps * size
    shuffles = [
        torch.randperm(pool, generator=torch_generator(*key, epoch))
        for epoch in range(start // pool, (start + count - 1) // pool + 1)
    ]
    return torch.cat(shuffles)[start % pool :][:count].view(steps, size)
